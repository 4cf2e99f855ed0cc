"""The way from any search call into the library, and from there to its result."""

import operator
from collections.abc import Callable
from typing import Any, SupportsIndex

import numpy as np

from . import _core
from ._ids import lists_of
from ._inputs import Input
from ._types import is_plain

#: Equal-length arrays by column name, ready for `pandas.DataFrame`.
Table = dict[str, Any]
#: Takes the results of consecutive queries, in the form that the call would return them.
OnBatch = Callable[[Any], object] | None

_INT64 = np.dtype(np.int64)


def _ranks(queries: Any) -> Any:
    """Number the rows of each run of one query."""
    starts = np.flatnonzero(np.diff(queries, prepend=queries[:1] - 1))
    return np.arange(len(queries)) - np.repeat(starts, np.diff(starts, append=len(queries)))


def _table(found: tuple[Any, ...], items: Input, asked: Input, ranked: bool) -> Table:
    queries, ids, scores = found
    columns = {"query": queries, **({"rank": _ranks(queries)} if ranked else {})}
    columns |= {"id": ids, "score": scores}
    table = {name: asked.library.deliver(asked.like, values) for name, values in columns.items()}
    names = {"query_name": asked.names(queries), "name": items.names(ids)}
    return table | {name: values for name, values in names.items() if values is not None}


def _matrices(found: tuple[Any, ...], asked: Input) -> tuple[Any, ...]:
    return tuple(
        asked.library.deliver(asked.like, values[0] if asked.is_vector else values)
        for values in found
    )


def run_plain(
    items: object, size: int, metric: str, queries: Any, k: object, settings: _core.Settings
) -> tuple[Any, Any] | None:
    """An unfiltered top k of NumPy queries, or None if the arguments need `run`.

    On a small search, `run`'s dispatch would take a fifth of the time.
    """
    if not (type(k) is int and k > 0 and size and is_plain(queries) and queries.ndim == 2):
        return None
    shape = len(queries), k if k < size else size
    scores, ids = np.empty(shape), np.empty(shape, _INT64)
    _core.search_into(items, metric, queries, None, None, scores, ids, settings)
    return scores, ids


def run(
    items: Input,
    metric: str,
    queries: Input | None,
    k: SupportsIndex | None,
    threshold: float | None,
    allow: Any,
    exclude: Any,
    table: bool,
    on_batch: OnBatch,
    settings: _core.Settings,
) -> Any:
    """Search. Without `queries` this is the self-join, and without `k` a range search."""
    asked = queries or items
    if stream := asked.stream or items.stream:
        settings = settings.on_stream(stream)
    if k is not None:
        k = operator.index(k)
    elif not table:
        raise TypeError("k is None: give a number, or use a range search")
    if allow is not None:
        allow = lists_of(allow, "allow", items, stream)
    if exclude is not None:
        exclude = lists_of(exclude, "exclude", items, stream)
    stored = items.export(stream)

    # Where the shape is known, the library writes straight into arrays on the queries' device.
    if queries and k and k > 0 and threshold is None and on_batch is None and not table:
        count, size = queries.count(), items.count()
        if count and size:
            library, like = queries.library, queries.like
            shape = (min(k, size),) if queries.is_vector else (count, min(k, size))
            scores, ids, to_scores, to_ids = library.new_results(like, shape)
            rows = queries.export(stream)
            _core.search_into(stored, metric, rows, allow, exclude, to_scores, to_ids, settings)
            return library.deliver(like, scores), library.deliver(like, ids)

    def finish(found: tuple[Any, ...]) -> Any:
        return _table(found, items, asked, k is not None) if table else _matrices(found, asked)

    found = _core.search(
        stored,
        metric,
        queries.export(stream) if queries else None,
        allow,
        exclude,
        None if k is None else max(-(2**62), min(k, 2**62)),
        None if threshold is None else float(threshold),
        bool(table),
        None if on_batch is None else lambda batch: on_batch(finish(batch)),
        settings,
    )
    return None if found is None else finish(found)
