"""What CPU search is measured against, each at the fastest of its settings, and the reference."""

import ctypes
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import faiss
import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from bench.data import Matrix
from bench.harness import Call, fastest

Ids = NDArray[np.int64]
Floats = NDArray[Any]
T = TypeVar("T")

LIBRARIES = ThreadpoolController()
CHECKED_QUERIES = 32
_TUNING_ITEMS = 16_384
_NEVER = 2**31 - 1


@dataclass(frozen=True)
class Problem:
    items: Matrix
    queries: Matrix
    k: int
    metric: str
    threads: int

    def agreement(self, ids: Ids) -> float:
        """The share of a sample of the queries for which `ids` are the reference's, in order."""
        return float(np.mean([np.array_equal(ids[i], best) for i, best in self._reference.items()]))

    @cached_property
    def _reference(self) -> dict[int, Ids]:
        sample = np.unique(np.linspace(0, len(self.queries) - 1, CHECKED_QUERIES, dtype=int))
        items, queries = _widen(self.items, self.metric), _widen(self.queries[sample], self.metric)
        squares = np.einsum("ij,ij->i", items, items)
        offset = squares / 2 if self.metric == "l2" else 0
        best = {}
        for i, query, rough in zip(sample, queries, queries @ items.T - offset, strict=True):
            # BLAS may round equal rows differently, and the expanded square cancels. So the product
            # only makes a shortlist, with a wide margin, and the plain formula decides.
            margin = 1e-10 * (squares + query @ query)
            near = np.flatnonzero(rough + margin >= np.partition(rough - margin, -self.k)[-self.k])
            terms = (items[near] - query) ** 2 if self.metric == "l2" else items[near] * -query
            best[int(i)] = near[np.argsort(terms.sum(axis=1), kind="stable")[: self.k]]
        return best

    def for_tuning(self) -> "Problem":
        """A batch is tuned on a part of the items. A few queries are cheap enough to use all."""
        if len(self.queries) <= 100:
            return self
        return replace(self, items=self.items[: max(_TUNING_ITEMS, 4 * self.k)])


@dataclass(frozen=True)
class FaissSetting:
    """Faiss's global tuning variables, and whether the caller splits the queries over threads."""

    block: int  # items in one BLAS product; 0 takes Faiss's own SIMD loop
    query_block: int = 4096
    reservoir: bool = False
    split: bool = False

    def __str__(self) -> str:
        product = f"BLAS {self.query_block}x{self.block}" if self.block else "no BLAS"
        return product + ", reservoir" * self.reservoir + ", split" * self.split

    def apply(self) -> None:
        faiss.cvar.distance_compute_blas_threshold = 0 if self.block else _NEVER
        faiss.cvar.distance_compute_blas_database_bs = self.block or 1024
        faiss.cvar.distance_compute_blas_query_bs = self.query_block
        faiss.cvar.distance_compute_min_k_reservoir = 0 if self.reservoir else _NEVER


class Faiss:
    """IndexFlat. For the cosine it holds unit rows, and normalises the queries in each search."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._index = faiss.IndexFlat(problem.items.shape[1], _faiss_metric(problem))
        self._index.add(_unit(problem.items) if problem.metric == "cosine" else problem.items)

    def search(self, queries: Matrix, setting: FaissSetting) -> Ids:
        def ids(part: Matrix) -> Ids:
            part = _unit(part) if self._problem.metric == "cosine" else part
            return np.asarray(self._index.search(part, self._problem.k)[1])

        setting.apply()
        if setting.split:
            return np.concatenate(_split_over_threads(ids, queries, self._problem.threads))
        return ids(queries)


def best_faiss_setting(problem: Problem) -> FaissSetting:
    """Tries the ways to compute the product, then the winner with the other kind of collector."""
    trial = Faiss(problem.for_tuning())

    def best(settings: list[FaissSetting]) -> FaissSetting:
        named = {str(setting): setting for setting in settings}
        trials = {name: partial(trial.search, problem.queries, named[name]) for name in named}
        return named[fastest(trials)]

    settings = [FaissSetting(block) for block in (0, 256, 1024, 4096, 16_384)]
    if len(problem.queries) > 100:
        settings += [FaissSetting(4096, query_block=256)]
        settings += [FaissSetting(block, split=True) for block in (256, 1024, 4096)]
    winner = best([replace(setting, reservoir=problem.k >= 100) for setting in settings])
    return best([winner, replace(winner, reservoir=not winner.reservoir)])


def faiss_range(problem: Problem, threshold: float) -> Call:
    """Range search, at the fastest block size, with the queries split over threads or not."""

    def prepare(task: Problem) -> dict[str, Call]:
        index = faiss.IndexFlat(task.items.shape[1], _faiss_metric(task))
        index.add(task.items)
        search = partial(
            index.range_search, thresh=threshold**2 if task.metric == "l2" else threshold
        )

        def run(setting: FaissSetting) -> Any:
            setting.apply()
            return (
                _split_over_threads(search, task.queries, task.threads)
                if setting.split
                else search(task.queries)
            )

        settings = [
            FaissSetting(block, split=split)
            for block in (256, 1024, 4096)
            for split in (False, True)
        ]
        return {str(setting): partial(run, setting) for setting in [*settings, FaissSetting(0)]}

    return _tuned(prepare, problem)


def faiss_knn(problem: Problem, setting: FaissSetting) -> Any:
    """Faiss's search without an index, which saves copying the items. Not for the cosine."""
    setting.apply()
    return faiss.knn(problem.queries, problem.items, problem.k, _faiss_metric(problem))[1]


def gemm(problem: Problem, dtype: type[np.floating[Any]]) -> Call:
    """The matrix product alone, into a tile that stays in the cache: the floor for that type."""

    def prepare(task: Problem) -> dict[str, Call]:
        items, queries = np.asarray(task.items, dtype), np.asarray(task.queries, dtype)

        def product(block: int, part: Floats) -> None:
            tile = np.empty((block, len(queries)), dtype)
            for first in range(0, len(part), block):
                rows = part[first : first + block]
                np.matmul(rows, queries.T, out=tile[: len(rows)])

        calls: dict[str, Call] = {}
        for block in 512, 2048:
            calls[f"{block} split"] = partial(
                _split_over_threads, partial(product, block), items, task.threads
            )
        for block in 1024, 4096:
            calls[f"{block}"] = partial(product, block, items)
        return calls

    return _tuned(prepare, problem)


def exact_scan(problem: Problem) -> Call:
    """scan.cpp, compiled for this CPU, with the queries split over threads."""
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("scan.cpp"), Path(folder, "scan.so")
        flags = ["-std=c++20", "-O3", "-march=native", "-ffp-contract=off", "-shared", "-fPIC"]
        subprocess.run(["c++", *flags, source, "-o", library], check=True)
        compiled = ctypes.CDLL(str(library)).scan
    pointer, size = ctypes.c_void_p, ctypes.c_int64
    compiled.argtypes = pointer, size, pointer, size, size, ctypes.c_bool, size, pointer

    def padded(rows: Matrix) -> Floats:
        count, width = len(rows), -(-rows.shape[1] // 32) * 32
        memory = np.zeros(count * width + 8)
        aligned = memory[-memory.ctypes.data % 64 // 8 :][: count * width].reshape(count, width)
        aligned[:, : rows.shape[1]] = _widen(rows, problem.metric)
        return aligned

    items, queries, l2 = padded(problem.items), padded(problem.queries), problem.metric == "l2"

    def scan(part: Floats) -> Ids:
        ids = np.empty((len(part), problem.k), np.int64)
        rows = items.ctypes.data, len(items), part.ctypes.data, len(part)
        compiled(*rows, items.shape[1], l2, problem.k, ids.ctypes.data)
        return ids

    return lambda: np.concatenate(_split_over_threads(scan, queries, problem.threads))


def blas_scan(problem: Problem) -> Call:
    """Blocked float64 products, and selection only in the rows that beat their k-th best score."""

    def prepare(task: Problem) -> dict[str, Call]:
        items, k = _widen(task.items, task.metric), task.k
        offsets = np.einsum("ij,ij->i", items, items) / 2 if task.metric == "l2" else None

        def scan(block: int, queries: Floats) -> Ids:
            queries = queries.astype(np.float64)
            best = np.full((len(queries), k), -np.inf)
            ids = np.zeros((len(queries), k), np.int64)
            tile = np.empty((len(queries), block))
            for first in range(0, len(items), block):
                rows = items[first : first + block]
                scores = np.matmul(queries, rows.T, out=tile[:, : len(rows)])
                if offsets is not None:
                    scores -= offsets[first : first + block]
                hit = np.flatnonzero(scores.max(axis=1) > best.min(axis=1))
                merged = np.concatenate([best[hit], scores[hit]], axis=1)
                kept = np.argpartition(merged, -k, axis=1)[:, -k:]
                best[hit] = np.take_along_axis(merged, kept, axis=1)
                earlier = np.take_along_axis(ids[hit], np.minimum(kept, k - 1), axis=1)
                ids[hit] = np.where(kept < k, earlier, kept + (first - k))
            return np.take_along_axis(ids, np.argsort(-best, axis=1), axis=1)

        def search(block: int) -> Ids:
            parts = _split_over_threads(partial(scan, block), task.queries, task.threads)
            return np.concatenate(parts)

        return {str(block): partial(search, block) for block in (max(512, k), max(2048, 4 * k))}

    return _tuned(prepare, problem)


def _tuned(prepare: Callable[[Problem], Mapping[str, Call]], problem: Problem) -> Call:
    return prepare(problem)[fastest(prepare(problem.for_tuning()))]


def _split_over_threads(work: Callable[[Floats], T], rows: Floats, threads: int) -> list[T]:
    """Gives each thread a part of `rows` and a one-thread BLAS, which can beat BLAS's threads."""
    with (
        LIBRARIES.limit(limits=1),
        ThreadPoolExecutor(threads, initializer=faiss.omp_set_num_threads, initargs=(1,)) as pool,
    ):
        return list(pool.map(work, np.array_split(rows, min(threads, len(rows)))))


def _faiss_metric(problem: Problem) -> Any:
    return faiss.METRIC_L2 if problem.metric == "l2" else faiss.METRIC_INNER_PRODUCT


def _unit(rows: Floats) -> Floats:
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    return np.asarray(rows / np.where(norms > 0, norms, 1))


def _widen(rows: Matrix, metric: str) -> Floats:
    wide = rows.astype(np.float64)
    return _unit(wide) if metric == "cosine" else wide
