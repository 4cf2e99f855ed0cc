"""The problems on which sparse search is timed, and the check of its answers."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from bench import sparse_data
from bench.data import Unavailable
from bench.harness import Settings, Table, summary
from bench.sparse_data import Csr

K = 10
_CHECKED_QUERIES = 32


class Problem:
    """Without queries, it is a self-join."""

    def __init__(self, items: Csr, queries: Csr = None, metric: str = "ip") -> None:
        self.items, self.metric = scipy.sparse.csr_matrix(items), metric
        self.is_join = queries is None
        self.queries = self.items if queries is None else scipy.sparse.csr_matrix(queries)
        count = self.queries.shape[0]
        self.checked = np.unique(np.linspace(0, count - 1, _CHECKED_QUERIES, dtype=int))

    @cached_property
    def _reference(self) -> NDArray[np.float64]:
        """The checked queries' scores, larger for better: under l2, minus the squared distance."""
        items, queries = (
            self.items.astype(np.float64),
            self.queries[self.checked].astype(np.float64),
        )
        scores: NDArray[np.float64] = (queries @ items.T).toarray()
        if self.metric == "l2":
            scores = 2 * scores - np.asarray(items.power(2).sum(1).T + queries.power(2).sum(1))
        if self.is_join:
            scores[np.arange(len(scores)), self.checked] = -np.inf
        return scores

    def agreement(self, ids_of: Callable[[int], Any], tolerance: float) -> float:
        """The share of checked queries whose ids have the reference's best scores, in their order.

        Ties are common, and the reference rounds them apart, so the ids themselves may differ.
        """
        agree = []
        for query, scores in zip(self.checked, self._reference, strict=True):
            best, ids = -np.sort(np.partition(-scores, K)[:K]), ids_of(query)
            found = np.pad(scores[ids], (0, K - len(ids)))  # the peer leaves out scores of 0
            close = abs(found - best) <= tolerance * (1 + abs(best).max())
            agree.append(len(set(ids)) == len(ids) and close.all())
        return float(np.mean(agree))


def _spread(items: Csr, count: int, metric: str = "ip") -> Problem:
    """Some of the items as queries, evenly spaced."""
    rows = np.linspace(0, items.shape[0], count + 2, dtype=int)[1:-1]
    return Problem(items, items[rows], metric)


_PLACES = partial(sparse_data.cities, "name", "subcountry", "country")

CASES: dict[str, Callable[[Settings], Problem]] = {
    "join/names": lambda _: Problem(sparse_data.cities("name")),
    "join/names-region-country": lambda _: Problem(_PLACES()),
    "join/short-records": lambda given: Problem(sparse_data.short_records(given.items)),
    "join/reviews": lambda _: Problem(sparse_data.reviews()),
    "join/learned": lambda given: Problem(sparse_data.learned(given.items // 50, 120)),
    "queries/names-region-country-q1": lambda _: _spread(_PLACES(), 1),
    "queries/names-region-country-q16": lambda _: _spread(_PLACES(), 16),
    "queries/short-records-q1": lambda given: _spread(sparse_data.short_records(given.items), 1),
    "queries/short-records-q16": lambda given: _spread(sparse_data.short_records(given.items), 16),
    "queries/learned-q1": lambda given: Problem(
        sparse_data.learned(given.items // 5, 120), sparse_data.learned(1, 30)
    ),
    "queries/learned": lambda given: Problem(
        sparse_data.learned(given.items // 5, 120), sparse_data.learned(given.queries, 30)
    ),
    "queries/giant-column": lambda _: _spread(sparse_data.with_giant_column(_PLACES()), 200),
    "l2/names": lambda given: _spread(sparse_data.cities("name"), given.queries, "l2"),
    "l2/reviews": lambda given: _spread(sparse_data.reviews(None), given.queries, "l2"),
    "l2/lone-unit-rows": lambda given: _spread(sparse_data.lone_rows(given.items // 5), 50, "l2"),
}
SECTIONS = {
    "join": "Top-10 self-join, building included",
    "queries": "Top 10 on a built index",
    "l2": "Top 10 by Euclidean distance, on a built index",
}
#: From a problem and the threads: a row of the table, how many times faster ilk is, and the share
#: of its answers that are right.
Measure = Callable[[Problem, int], tuple[dict[str, str], float, float]]


def run_cases(key: str, settings: Settings, measure: Measure, peer: str) -> bool:
    """Prints the table of one section."""
    table, exact, ratios, remarks = Table(SECTIONS[key]), True, [], []
    for name, load in CASES.items():
        if name.startswith(f"{key}/") and settings.only.search(name):
            try:
                row, ratio, agreement = measure(load(settings), settings.threads)
            except Unavailable as reason:
                remarks.append(f"Skipped {name}: {reason}.")
                continue
            table.add({"Case": name.removeprefix(f"{key}/")} | row)
            ratios.append(ratio)
            exact &= agreement == 1
    if ratios:
        remarks.append(f"Against {peer}: {summary(ratios)}.")
    if remarks:
        print("", *remarks, sep="\n", flush=True)
    return exact
