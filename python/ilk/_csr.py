"""SciPy's and torch's sparse matrices as the library's compressed rows, and those as SciPy's.

Neither package checks a matrix's indices, and their conversions crash on bad ones. So the formats
that are made of index arrays are checked and converted here.
"""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._arrays import library_of
from ._types import native_array, to_core

Array = NDArray[Any]
Shape = tuple[int, int]

_INT32_MAX = 2**31 - 1


class HasCsr:
    """A sparse matrix of ilk's own."""

    def _csr(self) -> _core.Csr:
        raise NotImplementedError


def is_sparse(given: Any) -> bool:
    """Tell without importing anyone."""
    if "torch" in sys.modules and isinstance(given, sys.modules["torch"].Tensor):
        return given.layout != sys.modules["torch"].strided and "sparse" in str(given.layout)
    # Another thread may be halfway through importing SciPy.
    is_scipys = getattr(sys.modules.get("scipy.sparse"), "issparse", None)
    return isinstance(given, HasCsr) or (is_scipys is not None and bool(is_scipys(given)))


def _check_indices(indices: Array, count: int, axis: str, name: str) -> None:
    if indices.ndim != 1 or indices.dtype.kind not in "iu":
        raise ValueError(f"{name}: the {axis} indices must be one axis of integers")
    for index in (indices.min(), indices.max()) if indices.size else ():
        if not 0 <= index < count:
            raise ValueError(
                f"{name}: an entry is in {axis} {index}, but there are {count} {axis}s"
            )


def _check_offsets(offsets: Array, count: int, axis: str, name: str) -> None:
    if offsets.shape != (count + 1,) or offsets.dtype.kind not in "iu":
        raise ValueError(
            f"{name}: {count} {axis}s need {count + 1} integer offsets,"
            f" found {offsets.size} of {offsets.dtype}"
        )


def _expand(offsets: Array, count: int, entries: int, axis: str, name: str) -> Array:
    """Undo the compression of an axis: give each entry its row, or its column."""
    _check_offsets(offsets, count, axis, name)
    if offsets[0] != 0 or offsets[-1] > entries or (offsets[1:] < offsets[:-1]).any():
        raise ValueError(f"{name}: the {axis} offsets must rise from 0 to at most {entries}")
    kind = np.int32 if count <= _INT32_MAX else np.int64
    return np.repeat(np.arange(count, dtype=kind), np.diff(offsets).astype(np.intp))


def _from_rows(shape: Shape, offsets: Array, indices: Array, values: Array, name: str) -> _core.Csr:
    """The library itself checks int32 indices and the offsets, and sorts and sums the entries."""
    _check_offsets(offsets, shape[0], "row", name)
    if values.ndim != 1:
        raise ValueError(f"{name}: expected one axis of values, found shape {values.shape}")
    if values.dtype == np.bool_:
        return _from_compressed(shape, "row", offsets, indices, values, name)
    if indices.dtype != np.int32 or indices.ndim != 1:
        _check_indices(indices[: offsets[-1]], shape[1], "column", name)

    def locate(_: int, entry: int) -> tuple[int, int]:
        return int(np.searchsorted(offsets, entry, "right")) - 1, int(indices[entry])

    values = native_array(values[: max(offsets[-1], 0)], name, locate)
    return _core.Csr(
        shape[1],
        _packed(offsets, np.int64),
        _packed(indices, np.int32),
        to_core(np.ascontiguousarray(values))[None],
        name,
    )


def _packed(array: Array, dtype: type[np.integer[Any]]) -> Array:
    packed = np.ascontiguousarray(array, dtype)
    return packed if packed.flags.aligned else packed.copy()


def _from_entries(shape: Shape, rows: Array, columns: Array, values: Array, name: str) -> _core.Csr:
    """Entries of one place keep their order, so that their sum is that of the dense form."""
    if not rows.shape == columns.shape == values.shape:
        raise ValueError(
            f"{name}: there are {rows.size} row indices, {columns.size} column indices"
            f" and {values.size} values"
        )
    _check_indices(rows, shape[0], "row", name)
    if values.dtype == np.bool_:  # True twice is still 1
        _check_indices(columns, shape[1], "column", name)
        places = np.sort(
            rows[values].astype(np.int64) * shape[1] + columns[values].astype(np.int64)
        )
        rows, columns = np.divmod(places[np.diff(places, prepend=-1) != 0], shape[1])
        values = np.ones(len(rows), np.uint8)
    kind = np.int32 if rows.dtype == np.int32 else np.int64
    offsets, order = _core.group_by_row(_packed(rows, kind), shape[0])
    if order is not None:
        columns, values = columns[order], values[order]
    return _from_rows(shape, offsets, columns, values, name)


def _from_compressed(
    shape: Shape, axis: str, offsets: Array, indices: Array, values: Array, name: str
) -> _core.Csr:
    """`axis` is the compressed one, "row" or "column". `values` may be a stack of blocks."""
    height, width = values.shape[1:] if values.ndim == 3 else (1, 1)
    grid = shape[0] // max(height, 1), shape[1] // max(width, 1)
    entries = min(len(indices), len(values))
    major = _expand(offsets, grid[axis != "row"], entries, axis, name)
    minor, values = indices[: len(major)], values[: len(major)]
    rows, columns = (major, minor) if axis == "row" else (minor, major)
    if values.ndim == 3:
        _check_indices(rows, grid[0], "block row", name)
        _check_indices(columns, grid[1], "block column", name)
        rows = rows.astype(np.int64)[:, None, None] * height + np.arange(height)[:, None]
        columns = columns.astype(np.int64)[:, None, None] * width + np.arange(width)
        stored = values != 0  # the zeros of a block are only its padding
        rows, columns, values = (
            np.broadcast_to(part, values.shape)[stored] for part in (rows, columns, values)
        )
    return _from_entries(shape, rows, columns, values, name)


def _from_scipy(given: Any, shape: Shape, name: str) -> _core.Csr:
    if given.format == "csr":
        return _from_rows(shape, given.indptr, given.indices, given.data, name)
    if given.format in ("csc", "bsr"):
        axis = "column" if given.format == "csc" else "row"
        return _from_compressed(shape, axis, given.indptr, given.indices, given.data, name)
    if given.format in ("coo", "dok"):
        entries = given.tocoo()
        return _from_entries(shape, entries.row, entries.col, entries.data, name)
    return _from_scipy(given.tocsr(), shape, name)


def _from_torch(given: Any, shape: Shape, name: str) -> _core.Csr:
    if given.dense_dim():
        raise ValueError(f"{name}: the sparse tensor has a dense axis; call to_dense() on it")
    library, tensor = library_of(given), given.detach()
    layout = str(tensor.layout).removeprefix("torch.sparse_")
    values = tensor._values() if layout == "coo" else tensor.values()  # also when uncoalesced
    if values.is_floating_point():
        values = library.native(values, name)
    values = library.to_host(values)
    if layout == "coo":
        places = library.to_host(tensor._indices())
        rows = places[0] if len(places) == 2 else np.zeros_like(places[0])
        return _from_entries(shape, rows, places[-1], values, name)
    if layout in ("csr", "bsr"):
        axis, arrays = "row", (tensor.crow_indices(), tensor.col_indices())
    else:
        axis, arrays = "column", (tensor.ccol_indices(), tensor.row_indices())
    offsets, indices = map(library.to_host, arrays)
    if layout == "csr":
        return _from_rows(shape, offsets, indices, values, name)
    return _from_compressed(shape, axis, offsets, indices, values, name)


def csr_of(given: Any, name: str) -> _core.Csr:
    """Borrow the arrays of a sparse matrix, or else convert them. A vector becomes one row."""
    if isinstance(given, HasCsr):
        return given._csr()
    shape = tuple(given.shape)
    if len(shape) not in (1, 2):
        raise ValueError(
            f"{name}: expected a matrix with a vector in each row, found shape {shape}"
        )
    if shape[-1] > _INT32_MAX:
        raise ValueError(f"{name}: {shape[-1]} columns; sparse rows can have up to {_INT32_MAX}")
    if "complex" in str(given.dtype):
        raise ValueError(f"{name}: expected a sparse matrix of real numbers, found {given.dtype}")
    convert = _from_torch if hasattr(given, "layout") else _from_scipy
    return convert(given, shape if len(shape) == 2 else (1, shape[0]), name)


def to_scipy(rows: _core.Csr) -> Any:
    """A `csr_array` that takes over the memory, with int32 indices where they suffice."""
    try:
        from scipy.sparse import csr_array
    except ImportError as error:
        raise ImportError("a sparse result needs SciPy: pip install scipy") from error
    offsets, indices, values = rows.arrays()
    first, shape = offsets[0], (rows.rows(), rows.columns())
    kind = np.int32 if max(len(values), *shape) <= _INT32_MAX else np.int64
    arrays = values[first:], indices[first:], (offsets - first).astype(kind)
    return csr_array(arrays, shape=shape)
