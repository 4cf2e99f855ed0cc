"""The index: items prepared for many searches, which can be updated, saved and pickled."""

from __future__ import annotations

import operator
import os
import pickle
from typing import TYPE_CHECKING, Any, SupportsIndex, cast

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._csr import to_scipy
from ._ids import Ids, ids_of
from ._inputs import Input, Stream, name_array, settings_for
from ._io import input_of, whole_input_of
from ._options import Limits, Options, Path, settings_of, without_callbacks
from ._query import OnBatch, run, run_plain
from ._types import bfloat16, from_core

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class _Stored(Input):
    """An index as the items of a search."""

    def __init__(self, core: _core.Index) -> None:
        self.core = core
        self.updates = 0
        self._id_range = (-1, 0, 0)  # as of that many updates

    def count(self) -> int:
        return self.core.size()

    def export(self, stream: int) -> object:
        return self.core

    def names(self, rows: Ids | None = None) -> NDArray[np.object_] | None:
        return name_array(self.core.names(rows))

    def check_mask(self, length: int, name: str) -> None:
        if self._id_range[0] != (updates := self.updates):
            ids = self.core.ids()
            self._id_range = (updates, *((int(ids[0]), int(ids[-1])) if len(ids) else (0, -1)))
        _, least, greatest = self._id_range
        if least < 0 or greatest >= length:
            raise ValueError(
                f"{name}: entry i of a mask stands for the id i, but this one has {length} entries"
                f" and the ids run from {least} to {greatest}; pass the ids themselves"
            )


def _files_of(items: Any, rows: Input) -> tuple[str, ...]:
    """The files that `items` come from, which an index must not be saved over."""
    if isinstance(items, np.memmap) and items.filename:
        return (str(items.filename),)
    return tuple(map(os.path.abspath, rows.paths)) if isinstance(rows, Stream) else ()


def _own_ids(ids: Any) -> Ids | None:
    return None if ids is None else ids_of(ids)[0]


class Index:
    """Items prepared for many searches. Any number of threads may search and update it at once.

    The index owns a copy of the items. With `copy=False` it borrows an array, which must not change
    while the index lives. `ids` gives each item an id of the caller's, any int64 but -1; otherwise
    they count from 0. The other arguments are those of `ilk.search`, and every method that takes
    limits (`threads`, `memory_limit` and so on) falls back on those given here.
    """

    def __init__(
        self,
        items: Any,
        metric: str = "ip",
        *,
        ids: Any = None,
        copy: bool = True,
        **options: Unpack[Options],
    ) -> None:
        settings = settings_of(options)
        rows = input_of(items, "items", settings)
        exported, settings = rows.export(rows.stream), settings_for(rows, settings)
        core = _core.Index.build(exported, str(metric), bool(copy), _own_ids(ids), settings)
        self._adopt(core, options)
        self._inputs = _files_of(items, rows)

    def _adopt(self, core: _core.Index, options: Options) -> Self:
        self._core, self._stored = core, _Stored(core)
        self._options, self._settings = options, settings_of(options)
        self._inputs = ()
        self._names: NDArray[np.object_] | None = None
        return self

    def _settings_for(self, limits: Limits) -> _core.Settings:
        if not limits:
            return self._settings
        if "device" in limits:
            raise TypeError("the device belongs to the index: give it where the index is made")
        given = {name: value for name, value in limits.items() if value is not None}
        return settings_of(cast(Options, {**self._options, **given}))

    def search(
        self,
        queries: Any,
        k: SupportsIndex = 10,
        *,
        allow: Any = None,
        exclude: Any = None,
        threshold: float | None = None,
        table: bool = False,
        on_batch: OnBatch = None,
        **limits: Unpack[Limits],
    ) -> Any:
        """Return scores and ids as `ilk.search` does."""
        settings = self._settings_for(limits)
        if (allow is exclude is threshold is None and on_batch is None and not table) and (
            found := run_plain(self._core, self._core.size(), "", queries, k, settings)
        ):
            return found
        asked = input_of(queries, "queries", settings)
        return run(self._stored, "", asked, k, threshold, allow, exclude, table, on_batch, settings)

    def range_search(
        self,
        queries: Any,
        threshold: float,
        *,
        allow: Any = None,
        exclude: Any = None,
        on_batch: OnBatch = None,
        **limits: Unpack[Limits],
    ) -> Any:
        """Return the table of pairs whose score is `threshold` or better: query, id, score."""
        settings = self._settings_for(limits)
        asked = input_of(queries, "queries", settings)
        return run(
            self._stored, "", asked, None, threshold, allow, exclude, True, on_batch, settings
        )

    def neighbors(
        self,
        k: SupportsIndex = 10,
        *,
        allow: Any = None,
        exclude: Any = None,
        threshold: float | None = None,
        table: bool = False,
        on_batch: OnBatch = None,
        **limits: Unpack[Limits],
    ) -> Any:
        """Find each item's k best among the others. Rows and per-query lists follow `ids`."""
        settings = self._settings_for(limits)
        return run(self._stored, "", None, k, threshold, allow, exclude, table, on_batch, settings)

    def range_neighbors(
        self,
        threshold: float,
        *,
        allow: Any = None,
        exclude: Any = None,
        on_batch: OnBatch = None,
        **limits: Unpack[Limits],
    ) -> Any:
        """Return the table of `range_search` for the items themselves; queries are their ids."""
        settings = self._settings_for(limits)
        return run(
            self._stored, "", None, None, threshold, allow, exclude, True, on_batch, settings
        )

    def _new_rows(self, given: Any, limits: Limits) -> tuple[object, _core.Settings]:
        settings = self._settings_for(limits)
        rows = whole_input_of(given, "rows", settings)
        return rows.export(rows.stream), settings_for(rows, settings)

    def add(self, rows: Any, ids: Any = None, **limits: Unpack[Limits]) -> Ids:
        """Copy rows in, and return their ids: by default, on from the largest ever used."""
        exported, settings = self._new_rows(rows, limits)
        added = self._core.add(exported, _own_ids(ids), settings)
        self._stored.updates += 1
        return added

    def replace(self, ids: Any, rows: Any, **limits: Unpack[Limits]) -> None:
        """Give these items new vectors."""
        self._core.replace(ids_of(ids)[0], *self._new_rows(rows, limits))

    def remove(self, ids: Any, **limits: Unpack[Limits]) -> None:
        """Remove these items, all or none. The others keep their ids."""
        self._core.remove(ids_of(ids)[0], self._settings_for(limits))
        self._stored.updates += 1

    def vectors(self, ids: Any) -> Any:
        """Return a copy of these items' vectors, with one more axis than `ids` has.

        Those of a sparse index come as a `scipy.sparse.csr_array`, with a row for each id.
        """
        flat, shape = ids_of(ids)
        rows = self._core.vectors(flat)
        if isinstance(rows, _core.Csr):
            return to_scipy(rows)
        return from_core(rows).reshape(*shape, rows.shape[1])

    def save(self, path: Path, **limits: Unpack[Limits]) -> None:
        """Write a file for `Index.load`. It appears whole or not at all."""
        self._core.save(path, self._inputs, self._settings_for(limits))

    @classmethod
    def load(cls, path: Path, **options: Unpack[Options]) -> Self:
        """Map a saved index. Each part of the file is checked when it is first used."""
        return cls.__new__(cls)._adopt(_core.Index.load(path, settings_of(options)), options)

    def verify(self, **limits: Unpack[Limits]) -> None:
        """Check the whole file of a loaded index now, and raise ValueError if it is damaged."""
        self._core.verify(self._settings_for(limits))

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        data = self._core.serialise(self._settings)
        options = without_callbacks(self._options)
        ours = ("_core", "_stored", "_options", "_settings", "_inputs", "_names")
        return (
            _unpickle,
            (type(self), pickle.PickleBuffer(data) if int(protocol) >= 5 else data, options),
            {name: value for name, value in vars(self).items() if name not in ours},
        )

    def __len__(self) -> int:
        return self._core.size()

    def __contains__(self, id: object) -> bool:
        try:
            number = operator.index(cast(SupportsIndex, id))
        except TypeError:
            return False
        return -(2**63) <= number < 2**63 and self._core.contains(number)

    @property
    def ids(self) -> Ids:
        """A copy of the items' ids, in rising order."""
        return self._core.ids()

    @property
    def names(self) -> NDArray[np.object_] | None:
        """The names in the files that the index was built from, if any: name i belongs to id i."""
        if self._names is None and (names := self._stored.names()) is not None:
            names.flags.writeable = False
            self._names = names
        return self._names

    @property
    def dimensions(self) -> int:
        """The length of each vector."""
        return self._core.dimensions()

    @property
    def dtype(self) -> np.dtype[Any] | str:
        """The items' element type. Without ml_dtypes, bfloat16 is given by its name."""
        name = self._core.type()
        return np.dtype(name) if name != "bfloat16" else bfloat16() or name

    @property
    def metric(self) -> str:
        """One of "ip", "cosine" and "l2"."""
        return self._core.metric()

    @property
    def device(self) -> str:
        """Where large searches run now: "cpu" or "cuda:N"."""
        return self._core.device()

    @property
    def code_bytes(self) -> int:
        """The memory that the index holds on its device besides the items."""
        return self._core.code_bytes()

    def __repr__(self) -> str:
        return f"<ilk.Index of {len(self)} x {self.dimensions}, {self.metric}, on {self.device}>"


def _unpickle(cls: type[Index], data: Any, options: Options) -> Index:
    """Stored pickles name this function, so its name and arguments must stay."""
    core = _core.Index.deserialise(np.frombuffer(data, np.uint8), settings_of(options))
    return cls.__new__(cls)._adopt(core, options)


def write_index(
    items: Any, path: Path, metric: str = "ip", *, ids: Any = None, **options: Unpack[Options]
) -> int:
    """Write what `Index(items, metric).save(path)` would, without holding the items in memory.

    Returns the number of items.
    """
    settings = settings_of(options)
    rows = input_of(items, "items", settings)
    inputs = _files_of(items, rows)
    exported, settings = rows.export(rows.stream), settings_for(rows, settings)
    return _core.write_index(exported, path, str(metric), _own_ids(ids), inputs, settings)
