"""Searches that use their items once."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, SupportsIndex

from ._io import input_of
from ._options import Options, settings_of
from ._query import OnBatch, run, run_plain
from ._types import is_plain

if TYPE_CHECKING:
    from typing_extensions import Unpack


def search(
    items: Any,
    queries: Any,
    k: SupportsIndex = 10,
    metric: str = "ip",
    *,
    allow: Any = None,
    exclude: Any = None,
    threshold: float | None = None,
    table: bool = False,
    on_batch: OnBatch = None,
    **options: Unpack[Options],
) -> Any:
    """Find each query's k best items, exactly. To search the same items again, use `Index`.

    Returns float64 scores and int64 ids with min(k, len(items)) columns, best first and with ties
    going to the lower id, in the queries' kind of array. One query vector gives one-axis results.
    Places that a filter or the threshold leaves empty have the id -1 and the score NaN.

    items, queries: a vector in each row, as a NumPy array or a DLPack tensor on the CPU or a GPU;
        as a sparse matrix of SciPy's, torch's or ilk's; or, streamed, as a path, a list of paths,
        `ilk.open(...)`, or an iterable of dense batches.
    metric: "ip", "cosine" or "l2".
    allow, exclude: ids or a boolean mask for all queries; or, for each query, a list of lists, a
        matrix of ids padded with -1, or a sparse matrix.
    threshold: the worst score to return.
    table: return the columns query, rank, id and score, and the names of rows that have them.
    on_batch: a function that is given the results a batch at a time; the call then returns None.
    device: "auto", "cpu", "cuda" or "cuda:N".
    threads, memory_limit, gpu_memory_limit, temp_dir: what the job may use; sizes are bytes, or
        text such as "4G".
    progress: True or False for a bar, or a function of (step, done, total). By default, long jobs
        show a bar on a terminal or in a notebook.
    """
    settings = settings_of(options)
    if (
        (allow is exclude is threshold is None and on_batch is None and not table)
        and is_plain(items)
        and items.ndim == 2
        and (found := run_plain(items, len(items), str(metric), queries, k, settings))
    ):
        return found
    stored, asked = input_of(items, "items", settings), input_of(queries, "queries", settings)
    return run(stored, str(metric), asked, k, threshold, allow, exclude, table, on_batch, settings)


def range_search(
    items: Any,
    queries: Any,
    threshold: float,
    metric: str = "ip",
    *,
    allow: Any = None,
    exclude: Any = None,
    on_batch: OnBatch = None,
    **options: Unpack[Options],
) -> Any:
    """Find every pair whose score is `threshold` or better. The arguments are those of `search`.

    Returns a table with the columns query, id and score, ordered by query and then best first.
    """
    settings = settings_of(options)
    stored, asked = input_of(items, "items", settings), input_of(queries, "queries", settings)
    return run(
        stored, str(metric), asked, None, threshold, allow, exclude, True, on_batch, settings
    )


def neighbors(
    items: Any,
    k: SupportsIndex = 10,
    metric: str = "ip",
    *,
    allow: Any = None,
    exclude: Any = None,
    threshold: float | None = None,
    table: bool = False,
    on_batch: OnBatch = None,
    **options: Unpack[Options],
) -> Any:
    """Find each item's k best among the other items. The rest is as in `search`."""
    settings = settings_of(options)
    stored = input_of(items, "items", settings)
    return run(stored, str(metric), None, k, threshold, allow, exclude, table, on_batch, settings)


def range_neighbors(
    items: Any,
    threshold: float,
    metric: str = "ip",
    *,
    allow: Any = None,
    exclude: Any = None,
    on_batch: OnBatch = None,
    **options: Unpack[Options],
) -> Any:
    """Find every pair of different items, in both orders, as `range_search` would."""
    settings = settings_of(options)
    stored = input_of(items, "items", settings)
    return run(stored, str(metric), None, None, threshold, allow, exclude, True, on_batch, settings)
