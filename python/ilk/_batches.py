"""Rows that Python code reads, handed to the library a batch at a time."""

import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from . import _core
from ._arrays import library_of, on_gpu
from ._csr import is_sparse
from ._types import convert, from_row, native_array, to_core


class Batch(NamedTuple):
    rows: Any
    names: list[bytes] | None = None


class Part(NamedTuple):
    """The batches of one file, or of an iterable."""

    origin: str  #: what messages call it
    batches: Iterable[Batch]
    rows: int = 0  #: how many are expected, if that is known


def rows_in_batch(columns: int, settings: _core.Settings) -> int:
    """Take enough rows to hide the cost of a call, and few enough to respect a small limit."""
    size = min(8 << 20, settings.memory_limit // 16 or 8 << 20)
    return max(1, size // (8 * max(columns, 1)))


def _host_rows(given: Any, origin: str, first_row: int) -> Any:
    if is_sparse(given):
        raise ValueError(
            f"{origin}: the batch at row {first_row} is sparse, and only dense ones are streamed:"
            " stack the batches with scipy.sparse.vstack, or make a call for each"
        )
    if not isinstance(given, np.ndarray) and hasattr(given, "__dlpack__"):
        if on_gpu(given):
            raise ValueError(
                f"{origin}: the batch at row {first_row} is on a GPU: move it to the CPU"
            )
        library = library_of(given)
        given = library.to_host(library.native(given, origin))
    rows = native_array(given, origin, from_row(first_row))
    if rows.ndim not in (1, 2):
        raise ValueError(
            f"{origin}: the batch at row {first_row} has shape {rows.shape},"
            " but should be a matrix with a vector in each row"
        )
    return rows if rows.ndim == 2 else rows.reshape(min(rows.size, 1), rows.size)


def _uniform(parts: list[Part]) -> Iterator[tuple[object, list[bytes] | None, bytes | None]]:
    """Give all batches the first one's type, and check that they are otherwise like it."""
    first: tuple[np.dtype[Any], int, bool] | None = None
    empty = np.empty((0, 0), np.float32)
    for origin, batches, _ in parts:
        done = 0
        for given, names in batches:
            rows = _host_rows(given, origin, done)
            if len(rows) == 0:
                empty = rows
                if first is not None:  # a cancelled job must get its thread back
                    yield to_core(empty), None, None
                continue
            dtype, columns, named = first = first or (rows.dtype, rows.shape[1], names is not None)
            if rows.shape[1] != columns or columns == 0:
                raise ValueError(
                    f"{origin}: row {done} has {rows.shape[1]} values,"
                    f" but should have {columns or 'at least 1'}"
                )
            if named != (names is not None):
                raise ValueError(f"{origin}: either every file has an id column, or none")
            if rows.dtype != dtype:
                rows = convert(rows, dtype, origin, from_row(done))
            yield to_core(np.ascontiguousarray(rows)), names, None if done else os.fsencode(origin)
            done += len(rows)
    if first is None:
        yield to_core(empty), None, None


def source_of(parts: list[Part], *, of_files: bool = True) -> _core.RowSource:
    """Read the first batch now. The rest, if they are of files, may be read from another thread."""
    return _core.open_batches(_uniform(parts), sum(part.rows for part in parts), of_files)
