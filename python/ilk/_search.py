"""Exact top-k search."""

import operator
from typing import Any, SupportsIndex

from . import _core
from ._arrays import Rows, rows_of

#: A number of bytes, or a size such as "4G".
Size = int | str | None


def _items_of(items: Any) -> Rows:
    rows = rows_of(items, "items")
    if rows.is_vector:
        raise ValueError("items: expected a matrix with a vector in each row, found one axis")
    return rows


def _resources(
    device: object, threads: int | None, memory: Size, gpu_memory: Size, stream: int
) -> _core.Resources:
    count = None if threads is None else operator.index(threads)
    return _core.Resources(str(device), count, memory, gpu_memory, stream)


def _new_results(queries: Rows, k: SupportsIndex, items: int) -> tuple[int, Any, Any]:
    """Check k, and return it with empty scores and ids."""
    k = min(operator.index(k), 2**62)
    columns = _core.result_columns(k, items)
    return k, *queries.new_results((columns,) if queries.is_vector else (queries.count, columns))


def search(
    items: Any,
    queries: Any,
    k: SupportsIndex = 10,
    metric: str = "ip",
    *,
    device: object = "auto",
    threads: int | None = None,
    memory_limit: Size = None,
    gpu_memory_limit: Size = None,
) -> tuple[Any, Any]:
    """Find each query's k best items, exactly. To search the same items again, use `Index`.

    `items` and `queries` hold a float32 vector in each row: NumPy arrays, or DLPack tensors on the
    CPU or a GPU. `metric` is "ip", "cosine" or "l2". `device` is "auto", "cpu", "cuda" or "cuda:N".

    Returns float64 scores and int64 ids with min(k, len(items)) columns, best first and with ties
    going to the lower id, in the queries' kind of array. One query vector gives one-axis results.
    """
    stored, asked = _items_of(items), rows_of(queries, "queries")
    stream = asked.stream or stored.stream
    k, scores, ids = _new_results(asked, k, stored.count)
    _core.search(
        stored.export(stream),
        asked.export(stream),
        k,
        asked.export_result(scores),
        asked.export_result(ids),
        str(metric),
        _resources(device, threads, memory_limit, gpu_memory_limit, stream),
    )
    return asked.deliver(scores), asked.deliver(ids)


class Index:
    """Items prepared for many searches, from any number of threads.

    The index owns a copy of the items. With `copy=False` it borrows them, and they must not change
    while it is in use. The other arguments are those of `search`.
    """

    def __init__(
        self,
        items: Any,
        metric: str = "ip",
        *,
        copy: bool = True,
        device: object = "auto",
        threads: int | None = None,
        memory_limit: Size = None,
        gpu_memory_limit: Size = None,
    ) -> None:
        stored = _items_of(items)
        self._threads = threads
        self._memory_limit = memory_limit
        self._gpu_memory_limit = gpu_memory_limit
        self._size = stored.count
        self._index = _core.Index(
            stored.export(stored.stream),
            str(metric),
            bool(copy),
            _resources(device, threads, memory_limit, gpu_memory_limit, stored.stream),
        )

    def search(
        self,
        queries: Any,
        k: SupportsIndex = 10,
        *,
        threads: int | None = None,
        memory_limit: Size = None,
        gpu_memory_limit: Size = None,
    ) -> tuple[Any, Any]:
        """Return scores and ids as `ilk.search` does. Limits left out are those of the index."""
        asked = rows_of(queries, "queries")
        k, scores, ids = _new_results(asked, k, self._size)
        self._index.search(
            asked.export(asked.stream),
            k,
            asked.export_result(scores),
            asked.export_result(ids),
            _resources(
                "auto",
                self._threads if threads is None else threads,
                self._memory_limit if memory_limit is None else memory_limit,
                self._gpu_memory_limit if gpu_memory_limit is None else gpu_memory_limit,
                asked.stream,
            ),
        )
        return asked.deliver(scores), asked.deliver(ids)

    def __len__(self) -> int:
        return self._size

    @property
    def dimensions(self) -> int:
        """The length of each vector."""
        return self._index.dimensions()

    @property
    def metric(self) -> str:
        """One of "ip", "cosine" and "l2"."""
        return self._index.metric()

    @property
    def device(self) -> str:
        """Where large searches run now: "cpu" or "cuda:N"."""
        return self._index.device()

    @property
    def code_bytes(self) -> int:
        """The memory that the index holds on its device besides the items."""
        return self._index.code_bytes()

    def __repr__(self) -> str:
        return f"<ilk.Index of {len(self)} x {self.dimensions}, {self.metric}, on {self.device}>"
