"""Top-10 search of sparse rows: self-joins, building included, and queries on a built index."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import sparse_dot_topn
from sklearn.neighbors import NearestNeighbors
from sparse_dot_topn import unchecked

import ilk
from bench.harness import Call, Settings, duration, fastest, race, times, verdict
from bench.sparse_data import Csr
from bench.sparse_join_cases import K, Problem, run_cases

_TUNING_QUERIES = 500
_PAUSE = 0.03  # outlasts the spinning of libgomp's idle threads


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


def _measure(problem: Problem, threads: int) -> tuple[dict[str, str], float, float]:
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
    return run_cases(key, settings, _measure, "the peer")
