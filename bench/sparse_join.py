"""Top-10 search of sparse rows: self-joins, building included, and queries on a built index."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import sparse_dot_topn
from numpy.typing import NDArray
from sklearn.neighbors import NearestNeighbors
from sparse_dot_topn import unchecked

import ilk
from bench import sparse_data
from bench.data import Unavailable
from bench.harness import Call, Settings, Table, duration, fastest, race, summary, times, verdict
from bench.sparse_data import Csr

K = 10
_CHECKED_QUERIES = 32
_TUNING_QUERIES = 500
_PAUSE = 0.03  # outlasts the spinning of libgomp's idle threads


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


class Peer(NamedTuple):
    name: str
    setting: str
    call: Call
    ids_of: Callable[[Any, int], Any]  # from its answer, for one query


def _dot_topn(problem: Problem, threads: int) -> Peer:
    """It has no self-join, so it finds one item more. Its ids are spared the sort into order."""
    items, top = problem.items, K + problem.is_join

    def transpose(parts: int) -> list[Csr]:
        """Its manual advises splitting many items, so that the accumulator stays in the cache."""
        step = -(-items.shape[0] // parts)
        pieces = (
            [items[at : at + step] for at in range(0, items.shape[0], step)]
            if parts > 1
            else [items]
        )
        return [piece.T.tocsr() for piece in pieces]

    def search(queries: Csr, pieces: list[Csr], workers: int) -> Csr:
        if workers > 1:
            found = [
                unchecked.sp_matmul_topn_mt(queries, each, top, False, 0.0, workers)
                for each in pieces
            ]
        else:
            found = [
                unchecked.sp_matmul_topn(queries, each, top, False, 0.0, 1.0) for each in pieces
            ]
        return sparse_dot_topn.zip_sp_matmul_topn(top, found) if len(found) > 1 else found[0]

    def ids_of(answer: Csr, query: int) -> Any:
        row = answer[query]
        ids = row.indices[np.argsort(-row.data, kind="stable")]
        return (ids[ids != query] if problem.is_join else ids)[:K]

    count = problem.queries.shape[0]
    sample = problem.queries[:: min(max(1, count // _TUNING_QUERIES), 20)]
    built = {parts: transpose(parts) for parts in (1, 4, 16)}
    choices = {
        f"{workers} thr., {parts} part{'s' * (parts > 1)}": (parts, workers)
        for parts in built
        for workers in sorted({1, threads} if count < 100 else {threads})
    }
    setting = fastest(
        {
            name: partial(search, sample, built[parts], workers)
            for name, (parts, workers) in choices.items()
        },
        pause=0,
    )
    parts, workers = choices[setting]
    call: Call = partial(search, problem.queries, built[parts], workers)
    if problem.is_join:
        call = lambda: search(items, transpose(parts), workers)  # noqa: E731
    return Peer("sparse_dot_topn", setting, call, ids_of)


def _scikit_learn(problem: Problem, threads: int) -> Peer:
    """For l2, which sparse_dot_topn lacks. The metric's two names lead to different code."""

    def search(metric: str, jobs: int) -> Callable[[Csr], Any]:
        model = NearestNeighbors(n_neighbors=K, algorithm="brute", metric=metric, n_jobs=jobs)
        return partial(model.fit(problem.items).kneighbors, return_distance=False)

    models = {metric: search(metric, threads) for metric in ("euclidean", "l2")}
    sample = problem.queries[: _TUNING_QUERIES // 2]
    setting = fastest({name: partial(model, sample) for name, model in models.items()}, pause=0)
    call = partial(models[setting], problem.queries)
    return Peer("scikit-learn", setting, call, lambda answer, query: answer[query])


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


def _measure(problem: Problem, threads: int) -> tuple[dict[str, str], float, float]:
    """Returns a row of the table, how many times faster ilk is, and its agreement."""
    items, metric = problem.items, problem.metric
    peer = (_scikit_learn if metric == "l2" else _dot_topn)(problem, threads)
    calls: dict[str, Call] = {"peer": peer.call}
    if problem.is_join:
        calls["ilk"] = lambda: ilk.neighbors(items, K, metric, device="cpu", threads=threads)
    else:
        calls["build"] = lambda: ilk.Index(items, metric, device="cpu", threads=threads)
        calls["ilk"] = partial(calls["build"]().search, problem.queries, K)
    timings = race(calls, turn_seconds=0.05, pause=_PAUSE)
    own, other = timings["ilk"], timings["peer"]
    agreement = problem.agreement(own.answer[1].__getitem__, 1e-11)
    row = {
        "Items": "{:,} x {:,}".format(*items.shape),
        "Entries a row": f"{items.nnz / items.shape[0]:.0f}",
        "Queries": f"{problem.queries.shape[0]:,}",
        "ilk": duration(own.seconds),
        peer.name: duration(other.seconds),
        "vs": times(other.seconds / own.seconds),
        "Exact": verdict(agreement),
        "Peer agrees": f"{problem.agreement(partial(peer.ids_of, other.answer), 1e-4):.0%}",
        "Peer's setting": peer.setting,
    }
    if "build" in timings:
        row["Building ilk's index"] = duration(timings["build"].seconds)
    return row, other.seconds / own.seconds, agreement


def run_section(key: str, settings: Settings) -> bool:
    table, exact, ratios, remarks = Table(SECTIONS[key]), True, [], []
    for name, load in CASES.items():
        if name.startswith(f"{key}/") and settings.only.search(name):
            try:
                row, ratio, agreement = _measure(load(settings), settings.threads)
            except Unavailable as reason:
                remarks.append(f"Skipped {name}: {reason}.")
                continue
            table.add({"Case": name.removeprefix(f"{key}/")} | row)
            ratios.append(ratio)
            exact &= agreement == 1
    if ratios:
        remarks.append(f"Against the peer: {summary(ratios)}.")
    if remarks:
        print("", *remarks, sep="\n", flush=True)
    return exact
