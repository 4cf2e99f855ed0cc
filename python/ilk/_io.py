"""Files and iterables as rows: streamed into a job, or loaded whole."""

from __future__ import annotations

import contextlib
import dataclasses
import numbers
import os
import pathlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np

from . import _core
from ._batches import Batch, Part, source_of
from ._csr import is_sparse, to_scipy
from ._inputs import Input, Rows, SparseRows, Stream
from ._options import Path, Progress, settings_of
from ._types import from_core

if TYPE_CHECKING:
    from typing_extensions import Unpack

#: The formats that Python packages read.
_SUFFIXES = {".h5": "hdf5", ".hdf5": "hdf5", ".parquet": "parquet", ".pq": "parquet"}
_MAGIC = {b"\x89HDF": "hdf5", b"PAR1": "parquet"}


class _Layout(TypedDict, total=False):
    format: str | None
    header: bool | None
    id_column: str | int | None
    text_type: Any
    tensor: str | None
    dataset: str | None
    columns: int | str | Sequence[str] | None


@dataclasses.dataclass(frozen=True)
class Source:
    """Files, and how to read them. `ilk.open` makes one, and each job that takes it reads anew."""

    paths: tuple[str, ...]
    format: str | None = None
    header: bool | None = None
    id_column: str | int | None = None
    text_type: Any = None
    tensor: str | None = None
    dataset: str | None = None
    columns: int | str | Sequence[str] | None = None


def open(paths: Path | Iterable[Path], **layout: Unpack[_Layout]) -> Source:
    """Name files whose rows, one after the other, are to be streamed as items or queries.

    Plain paths do as well, wherever none of these keywords is needed:

    format: such as "npy", "csv", "libsvm", "hdf5" or "parquet", for files whose names do not tell.
    header: whether the first row of a CSV file holds column names.
    id_column: the CSV or Parquet column that names the rows, by its name or its number.
    text_type: what numbers written as text are rounded to, "float32" or "float64"; by default
        float64 in Matrix Market and LIBSVM files, and float32 in others.
    tensor: which tensor of a safetensors file.
    dataset: which HDF5 dataset; by default "train" for items and "test" for queries.
    columns: the Parquet column of lists, or the columns of numbers, that hold the vectors. For
        LIBSVM files, the width of the rows; by default, that which their largest feature needs.
    """
    listed = [paths] if isinstance(paths, str | bytes | os.PathLike) else paths
    files: list[str] = []
    for path in map(os.fsdecode, listed):
        # A Parquet data set is a folder of parts. For any other, the library says what is wrong.
        folder = pathlib.Path(path)
        parts = sorted(folder.glob("[!._]*.parquet")) if path and folder.is_dir() else []
        files += [str(part) for part in parts] or [path]
    if not files:
        raise ValueError("the list of files is empty")
    return Source(tuple(files), **layout)


def _python_format(path: str, named: str | None) -> str | None:
    if named:
        return named.lower() if named.lower() in _SUFFIXES.values() else None
    file = pathlib.Path(path)
    if file.suffix or not file.is_file():  # a pipe cannot be read twice
        return _SUFFIXES.get(file.suffix.lower())
    with file.open("rb") as start:
        return _MAGIC.get(start.read(4))


@contextlib.contextmanager
def _needing(package: str, extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"reading {extra} files needs {package}: pip install {package}"
        ) from error


def _width(columns: object) -> int:
    """What `columns` asks of the library's readers, for which 0 is nothing."""
    if not isinstance(columns, numbers.Integral):
        return 0
    if not 0 < int(columns) < 2**31:
        raise ValueError(f"columns is {columns}: give a width from 1 to {2**31 - 1}")
    return int(columns)


def _open_files(source: Source, role: str, settings: _core.Settings) -> _core.RowSource:
    paths = source.paths
    formats = [_python_format(path, source.format) for path in paths]
    for path, found in zip(paths, formats, strict=True):
        if found != formats[0]:
            raise ValueError(
                f"{paths[0]} and {path}: HDF5 and Parquet do not mix with other formats"
            )
    if formats[0] == "hdf5":
        with _needing("h5py", "HDF5"):
            from . import _hdf5
        return source_of([_hdf5.open_part(path, source.dataset, role, settings) for path in paths])
    if formats[0] == "parquet":
        with _needing("pyarrow", "Parquet"):
            from . import _parquet
        if isinstance(source.columns, int | np.integer):
            raise ValueError(f"columns is {source.columns}: give the names of Parquet columns")
        return source_of(
            [_parquet.open_part(path, source.columns, source.id_column, settings) for path in paths]
        )
    return _core.open_files(
        paths,
        source.format or "",
        source.header,
        "" if source.id_column is None else str(source.id_column),
        source.tensor or "",
        None if source.text_type is None else np.dtype(source.text_type).name,
        _width(source.columns),
        settings,
    )


def _stream_of(given: Any, role: str, settings: _core.Settings) -> Stream | None:
    """Open `given`, unless it is something for NumPy or DLPack to read."""
    first = given[0] if isinstance(given, list | tuple) and given else None
    if isinstance(given, str | os.PathLike) or isinstance(first, str | os.PathLike):
        given = open(given)
    if isinstance(given, Source):
        return Stream(_open_files(given, role, settings), given.paths)
    if "h5py" in sys.modules and isinstance(given, sys.modules["h5py"].HLObject):
        from . import _hdf5

        part = _hdf5.open_part(given, None, role, settings)
        return Stream(source_of([part]), (given.file.filename,))
    whole = isinstance(given, Sequence) or hasattr(given, "shape") or hasattr(given, "__array__")
    listed = first is not None and (getattr(first, "ndim", 0) == 2 or is_sparse(first))
    if listed or (isinstance(given, Iterable) and not whole):
        return Stream(source_of([Part(role, map(Batch, given))], of_files=False))
    return None


def input_of(given: Any, role: str, settings: _core.Settings) -> Input:
    """Take an array, a sparse matrix, files or batches. Messages call them `role`."""
    rows: Input
    if type(given) is not np.ndarray and is_sparse(given):
        rows = SparseRows(given, role)
    elif not hasattr(given, "__dlpack__") and (stream := _stream_of(given, role, settings)):
        return stream
    else:
        rows = Rows(given, role)
    if rows.is_vector and role == "items":
        raise ValueError("items: expected a matrix with a vector in each row, found one axis")
    return rows


def whole_input_of(given: Any, role: str, settings: _core.Settings) -> Input:
    """The same, but files and batches are read into memory."""
    rows = input_of(given, role, settings)
    if not isinstance(rows, Stream):
        return rows
    loaded = rows.source.load(settings)
    if isinstance(loaded, _core.Csr):
        return SparseRows(loaded, role)
    return Rows(from_core(loaded), role)


def load(
    path: Path | Iterable[Path] | Source,
    *,
    names: bool = False,
    threads: int | None = None,
    progress: Progress = None,
    **layout: Unpack[_Layout],
) -> Any:
    """Read files whole, into one matrix of their own element type.

    It is a NumPy array or, for sparse files, a `scipy.sparse.csr_array`. With `names=True`, return
    the matrix and an array of the rows' names, such as LIBSVM's labels, or None if they have none.
    The other keywords are those of `ilk.open` and `ilk.search`.
    """
    settings = settings_of({"threads": threads, "progress": progress})
    source = path if isinstance(path, Source) else open(path)
    stream = Stream(_open_files(dataclasses.replace(source, **layout), "items", settings))
    loaded = stream.source.load(settings)
    rows = to_scipy(loaded) if isinstance(loaded, _core.Csr) else from_core(loaded)
    return (rows, stream.names()) if names else rows
