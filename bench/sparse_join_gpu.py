"""Sparse search on a GPU against ilk on the CPU, with host arrays in and out."""

from dataclasses import replace
from functools import partial

import numpy as np

import ilk
from bench.harness import Call, Settings, duration, race, times, verdict
from bench.sparse_join_cases import SECTIONS, K, Problem, run_cases

_FEW_THREADS = 2


def _measure(problem: Problem, threads: int) -> tuple[dict[str, str], float, float]:
    items, metric = problem.items, problem.metric

    def search(device: str, workers: int) -> Call:
        if problem.is_join:
            return partial(ilk.neighbors, items, K, metric, device=device, threads=workers)
        index = ilk.Index(items, metric, device=device, threads=workers)
        return partial(index.search, problem.queries, K)

    calls = {f"CPU, {n} threads": search("cpu", n) for n in sorted({_FEW_THREADS, threads})}
    once = race(calls, rounds=1, turn_seconds=0, pause=0)
    quick = {name: call for name, call in calls.items() if once[name].seconds < 0.15}
    on_gpu = search("cuda", threads)
    on_gpu()  # loads the kernels, and fills the memory pool
    timings = once | race(quick | {"GPU": on_gpu}, turn_seconds=0.03, pause=0)

    own = timings.pop("GPU")
    row = {"Queries": f"{problem.queries.shape[0]:,}", "GPU": duration(own.seconds)}
    for name, other in timings.items():
        row |= {name: duration(other.seconds), f"vs {name}": times(other.seconds / own.seconds)}
    same = all(map(np.array_equal, own.answer, other.answer))
    agreement = problem.agreement(own.answer[1].__getitem__, 1e-11) if same else 0
    return row | {"Exact": verdict(agreement)}, other.seconds / own.seconds, agreement


def run(settings: Settings) -> bool:
    """The GPU must return the CPU's very bits, for every query."""
    smaller = replace(settings, items=settings.items // 4)  # the CPU job's sizes, by default
    verdicts = [run_cases(key, smaller, _measure, "the CPU") for key in SECTIONS]
    return all(verdicts)
