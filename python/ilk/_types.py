"""Element types: those that the library reads, and exact conversion of all others."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

#: The types that the library reads in place, by the names that NumPy, torch and CuPy give them.
NATIVE_NAMES = frozenset({"float64", "float32", "float16", "bfloat16", "int8", "uint8", "int32"})
NATIVE = frozenset(np.dtype(name) for name in NATIVE_NAMES - {"bfloat16"})
#: float64 holds every integer up to this size.
WHOLE_FLOAT64 = 2**53
#: Turns a row and a column of an array into those that a message should name.
Locate = Callable[[int, int], tuple[int, int]]


def from_row(first_row: int) -> Locate:
    """Locate the values of a batch that starts at this row."""
    return lambda row, column: (first_row + row, column)


_IN_PLACE = from_row(0)


def bfloat16() -> np.dtype[Any] | None:
    """NumPy's bfloat16, which exists only where ml_dtypes is installed."""
    try:
        import ml_dtypes
    except ImportError:
        return None
    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def is_plain(given: Any) -> bool:
    """Whether this is a NumPy array that the library takes as it is."""
    return type(given) is np.ndarray and given.dtype in NATIVE and given.flags.aligned


def to_core(rows: NDArray[Any]) -> NDArray[Any]:
    """Pass bfloat16 to the library as uint16, since NumPy cannot export it."""
    return rows if rows.dtype in NATIVE else rows.view(np.uint16)


def from_core(rows: NDArray[Any]) -> NDArray[Any]:
    """Undo `to_core`. Without ml_dtypes, bfloat16 is widened to float32."""
    if rows.dtype != np.uint16:
        return rows
    if (dtype := bfloat16()) is not None:
        return rows.view(dtype)
    return (rows.astype(np.uint32) << 16).view(np.float32)


def _refuse_changes(given: NDArray[Any], rows: NDArray[Any], name: str, locate: Locate) -> None:
    """Name the first value of the matrix `given` that differs in `rows`, its conversion."""
    # Python compares its own numbers exactly, and long double holds all of NumPy's.
    common = object if given.dtype == object else np.longdouble
    step = max(1, 2**16 // max(given.shape[1], 1))  # keeps the temporaries small
    for first in range(0, len(given), step):
        before, after = (part[first : first + step].astype(common) for part in (given, rows))
        if (changed := (before != after) & (before == before)).any():
            row, column = np.argwhere(changed)[0]
            place = locate(first + row, column)
            raise ValueError(
                f"{name}: row {place[0]}, column {place[1]} is"
                f" {given[first + row, column]!s}, which {rows.dtype} cannot hold exactly;"
                f" to use the values rounded, convert them to {rows.dtype} first"
            )


def convert(
    given: NDArray[Any], dtype: np.dtype[Any], name: str, locate: Locate = _IN_PLACE
) -> Any:
    """Copy the values as `dtype`, or refuse if that changes one."""
    with np.errstate(all="ignore"):
        rows = given.astype(dtype, order="C")
    if given.dtype.kind in "iu" and dtype == np.float64:  # NumPy takes this for safe
        safe = not _has_large_values(given)
    else:
        safe = np.can_cast(given.dtype, dtype)
    if not safe and given.ndim <= 2:
        _refuse_changes(np.atleast_2d(given), np.atleast_2d(rows), name, locate)
    return rows


def _has_large_values(rows: NDArray[Any]) -> bool:
    return bool(rows.size) and max(float(rows.max()), -float(rows.min())) >= WHOLE_FLOAT64


def _stack(rows: Any, name: str) -> NDArray[Any]:
    try:
        return np.asarray(rows)
    except ValueError:
        lengths = [len(row) if hasattr(row, "__len__") else 0 for row in rows]
        row = next((at for at, length in enumerate(lengths) if length != lengths[0]), None)
        if row is None:
            raise
        raise ValueError(
            f"{name}: row {row} has {lengths[row]} values, but row 0 has {lengths[0]}"
        ) from None


def _gather(given: Any, name: str) -> NDArray[Any]:
    """Make one array of a list, a DataFrame, a column of vectors, or whatever NumPy reads."""
    if "numpy.ma" in sys.modules and np.ma.is_masked(given):
        raise ValueError(f"{name}: some values are masked; fill them or drop their rows")
    rows = _stack(given, name)
    if rows.dtype == object and rows.ndim > 0:
        given = rows.tolist()
        rows = _stack(given, name)
    # NumPy rounds, unasked, large integers that stand among floats.
    column_types = getattr(given, "dtypes", ()) if rows.ndim == 2 else ()  # a Series has just one
    mixed = isinstance(given, list | tuple) or len(set(column_types)) > 1
    if mixed and rows.dtype == np.float64 and rows.ndim <= 2 and _has_large_values(rows):
        exact = given.astype(object) if hasattr(given, "dtypes") else given
        _refuse_changes(
            np.atleast_2d(np.asarray(exact, object)), np.atleast_2d(rows), name, _IN_PLACE
        )
    return rows


def native_array(given: Any, name: str, locate: Locate = _IN_PLACE) -> NDArray[Any]:
    """Return the values as a NumPy array that the library can read, copying only if need be."""
    rows = given if type(given) is np.ndarray and given.dtype != object else _gather(given, name)
    dtype = rows.dtype
    if dtype in NATIVE or dtype.name == "bfloat16":
        return rows if rows.flags.aligned else rows.copy(order="C")
    if dtype == np.bool_:
        return rows.view(np.uint8)
    if dtype.name in NATIVE_NAMES:  # in the other byte order
        return rows.astype(dtype.name, order="C")
    if np.can_cast(dtype, np.float32):
        return rows.astype(np.float32, order="C")
    if dtype.kind not in "iuf":
        raise ValueError(
            f"{name}: expected a dense array of real numbers,"
            f" found {type(given).__name__} of {dtype}"
        )
    converted: NDArray[Any] = convert(rows, np.dtype(np.float64), name, locate)
    return converted
