"""What a search takes for its items or its queries: an array, a stream of rows, or an index."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._arrays import NUMPY, SPARSE_TORCH, library_of
from ._csr import csr_of
from ._types import is_plain


class Input:
    """The defaults suit rows that are not in an array of the caller's."""

    #: Results come in this library's kind of array, on the device of `like`.
    library = NUMPY
    like: Any = None
    #: The CUDA stream that the library is working on.
    stream = 0
    #: Whether the caller gave one vector, not a matrix.
    is_vector = False

    def count(self) -> int | None:
        """The number of rows, if that is known before they are read."""
        return None

    def export(self, stream: int) -> object:
        """Give the rows to the library, which will read them on `stream`."""
        raise NotImplementedError

    def names(self, rows: NDArray[np.int64] | None = None) -> NDArray[np.object_] | None:
        """The names of these rows, or of all, if they have any."""
        return None

    def check_mask(self, length: int, name: str) -> None:
        """Refuse a boolean mask over these items that cannot be meant for them."""
        _check_mask(length, self.count(), name)


def settings_for(rows: Input, settings: _core.Settings) -> _core.Settings:
    """Make a job follow the CUDA stream that its rows are on."""
    return settings.on_stream(rows.stream) if rows.stream else settings


def _check_mask(length: int, items: int | None, name: str) -> None:
    if items not in (None, length):
        raise ValueError(f"{name}: the mask has {length} entries, but there are {items} items")


def name_array(names: list[str | None] | None) -> NDArray[np.object_] | None:
    return None if names is None else np.array(names, object)


class Rows(Input):
    """An array of any supported kind, copied only if the library cannot read its type."""

    def __init__(self, given: Any, name: str) -> None:
        if is_plain(given):
            array = given
        else:
            self.library, self.like = library_of(given), given
            array = self.library.native(given, name)
            self.stream = self.library.stream(given)
        if array.ndim == 1:
            self.is_vector = array.shape[0] > 0
            array = array.reshape(int(self.is_vector), array.shape[0])
        elif array.ndim != 2:
            raise ValueError(
                f"{name}: expected a matrix with a vector in each row,"
                f" found shape {tuple(array.shape)}"
            )
        self.array = array

    def count(self) -> int:
        return int(self.array.shape[0])

    def export(self, stream: int) -> object:
        if self.like is None:
            return self.array
        if stream == self.stream:
            return self.library.export_in_turn(self.array, stream)
        return self.library.export(self.array, stream)


class SparseRows(Input):
    """A sparse matrix of any supported kind, copied only as far as its format or types need."""

    def __init__(self, given: Any, name: str) -> None:
        if isinstance(given, _core.Csr):
            self.csr = given
            return
        self.csr, self.is_vector = csr_of(given, name), given.ndim == 1
        if hasattr(given, "layout"):
            self.library, self.like = SPARSE_TORCH, given

    def count(self) -> int:
        return self.csr.rows()

    def export(self, stream: int) -> object:
        return self.csr


class Stream(Input):
    """Rows that are read once, as the job goes."""

    def __init__(self, source: _core.RowSource, paths: tuple[str, ...] = ()) -> None:
        self.source = source
        self.paths = paths

    def export(self, stream: int) -> object:
        return self.source

    def check_mask(self, length: int, name: str) -> None:
        _check_mask(length, self.source.rows(), name)

    def names(self, rows: NDArray[np.int64] | None = None) -> NDArray[np.object_] | None:
        return name_array(self.source.names(rows))
