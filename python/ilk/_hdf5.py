"""HDF5 files, such as those of ann-benchmarks, streamed through h5py."""

from collections.abc import Iterator
from typing import Any

import h5py

from . import _core
from ._batches import Batch, Part, rows_in_batch


def _choose(group: Any, dataset: str | None, role: str) -> Any:
    if isinstance(group, h5py.Dataset):
        return group
    usual = "test" if role == "queries" else "train"
    if isinstance(found := group.get(dataset or usual), h5py.Dataset):
        return found
    matrices = [name for name, entry in group.items() if getattr(entry, "ndim", 0) == 2]
    if dataset is None and len(matrices) == 1 and matrices[0] not in ("train", "test"):
        return group[matrices[0]]
    raise ValueError(
        f"{group.file.filename}: there is no dataset '{dataset or usual}';"
        f" give dataset= one of {', '.join(matrices or group) or 'none: the file is empty'}"
    )


def _batches(rows: Any, settings: _core.Settings) -> Iterator[Batch]:
    step = rows_in_batch(rows.shape[1], settings)
    if rows.chunks:  # a chunk that two batches share would be unpacked twice
        step = max(1, step // rows.chunks[0]) * rows.chunks[0]
    for first in range(0, max(len(rows), 1), step):
        yield Batch(rows[first : first + step])


def open_part(given: Any, dataset: str | None, role: str, settings: _core.Settings) -> Part:
    """Stream a path, or an h5py file, group or dataset. `role` is "items" or "queries"."""
    if isinstance(given, str):
        try:
            given = h5py.File(given, "r")  # it stays open for as long as the dataset lives
        except OSError as error:
            if error.errno:
                raise
            raise ValueError(f"{given}: not a whole HDF5 file: {error}") from error
    rows = _choose(given, dataset, role)
    origin = f"{rows.file.filename}:{rows.name}"
    if rows.ndim != 2:
        raise ValueError(
            f"{origin}: expected a matrix with a vector in each row, found shape {rows.shape}"
        )
    return Part(origin, _batches(rows, settings), len(rows))
