"""Search as it is used, on the CPU: ranges, filters, files beyond the limit, and small calls."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import faiss
import numpy as np
from sklearn.neighbors import NearestNeighbors

import ilk
import ilk.sklearn
from bench import data, filters, synthetic
from bench import search_peers as peers
from bench.harness import (
    Settings,
    Table,
    against,
    milliseconds,
    processor,
    race,
    run_scenarios,
    verdict,
)
from bench.recommenders import implicit_recommend
from bench.search_peers import Problem
from bench.synthetic import Shape


def ranges(settings: Settings) -> bool:
    table, exact = Table("Range search, at the threshold that gives about 100 results a query"), []
    for dimensions, metric in (128, "l2"), (128, "ip"), (768, "ip"):
        items, queries = synthetic.gaussian(Shape(settings.items, settings.queries, dimensions))
        index = ilk.Index(items, metric, device="cpu", threads=settings.threads)
        threshold = float(np.median(index.search(queries[:100], 100)[0][:, -1]))
        problem = Problem(items, queries, 100, metric, settings.threads)
        own, other = race(
            {
                "ilk": partial(index.range_search, queries, threshold),
                "Faiss": peers.faiss_range(problem, threshold),
            }
        ).values()
        wide, found = items.astype(np.float64), own.answer
        scores = [
            wide @ q if metric == "ip" else -np.linalg.norm(wide - q, axis=1) for q in queries[:4]
        ]
        bar = threshold if metric == "ip" else -threshold
        exact.append(
            all(
                set(found["id"][found["query"] == q]) == set(np.flatnonzero(row >= bar))
                for q, row in enumerate(scores)
            )
        )
        table.add(
            {"Case": f"gaussian-{dimensions}-{metric}", "Results": f"{len(found['id']):,}"}
            | {"ilk": milliseconds(own.seconds)}
            | against("Faiss", other.seconds, own.seconds)
            | {"Exact": verdict(exact[-1])}
        )
    return all(exact)


def filtered(settings: Settings) -> bool:
    table, exact = Table(filters.TITLE), []
    n, q = settings.items, settings.queries
    for shape in Shape(n, q, 128), Shape(10 * n, q, 128), Shape(n, q, 768), Shape(10 * n, 1, 128):
        items, queries = synthetic.gaussian(shape)
        index = ilk.Index(items, device="cpu", threads=settings.threads)
        exact.append(filters.measure(table, index, items, queries, np.asarray))
    return all(exact)


def recommend(settings: Settings) -> bool:
    table, exact = Table("Each user's top 10 of the items that they have not seen (100 each)"), []
    for source, shape in [
        (synthetic.skewed, Shape(17_770, 20_000, 50)),
        (synthetic.skewed, Shape(136_736, 5_000, 50)),
        (synthetic.mildly_skewed, Shape(136_736, 5_000, 64)),
        (synthetic.gaussian, Shape(136_736, 5_000, 64)),
    ]:
        items, users = source(shape)
        seen = synthetic.seen_items(items, users, 100)
        own, other = race(
            {
                "ilk": partial(
                    ilk.search,
                    items,
                    users,
                    10,
                    exclude=seen,
                    device="cpu",
                    threads=settings.threads,
                ),
                "implicit": implicit_recommend(items, users, seen, settings.threads),
            }
        ).values()
        scores = users[:32].astype(np.float64) @ items.T
        scores[seen[:32].nonzero()] = -np.inf
        exact.append(np.array_equal(own.answer[1][:32], np.argsort(-scores, axis=1)[:, :10]))
        table.add(
            {"Case": f"{source.__name__}-{shape.dimensions}"}
            | {"Users x items": f"{shape.queries:,} x {shape.items:,}"}
            | {"ilk": milliseconds(own.seconds)}
            | against("implicit", other.seconds, own.seconds)
            | {"Exact": verdict(exact[-1])}
        )
    return all(exact)


def estimator(settings: Settings) -> bool:
    table, exact = Table("NearestNeighbors(10): fit, then kneighbors"), []
    cases: list[tuple[int, Any, str]] = [(d, np.float64, "auto") for d in (2, 3, 4, 6, 8, 12, 16)]
    cases += [(d, kind, "brute") for d in (32, 128, 768) for kind in (np.float32, np.float64)]
    for dimensions, kind, algorithm in cases:
        shape = Shape(settings.items, settings.queries * (10 if dimensions < 8 else 2), dimensions)
        items, queries = (rows.astype(kind) for rows in synthetic.gaussian(shape))

        def use(model: Any, items: Any = items, queries: Any = queries) -> Any:
            return model.fit(items).kneighbors(queries)[1]

        options: dict[str, Any] = {
            "n_neighbors": 10,
            "algorithm": algorithm,
            "n_jobs": settings.threads,
        }
        own, other = race(
            {
                "ilk": partial(use, ilk.sklearn.NearestNeighbors(**options)),
                "peer": partial(use, NearestNeighbors(**options)),
            }
        ).values()
        exact.append(Problem(items, queries, 10, "l2", settings.threads).agreement(own.answer))
        table.add(
            {"Case": f"gaussian-{dimensions}-{kind.__name__}", "Queries": f"{shape.queries:,}"}
            | {"algorithm": algorithm, "ilk": milliseconds(own.seconds)}
            | against("scikit-learn", other.seconds, own.seconds)
            | {"Exact": verdict(exact[-1])}
        )
    return min(exact) == 1


_PEAK = """
import sys, ilk
items, queries, threads, limit = sys.argv[1:]
ilk.search(items, queries, device="cpu", threads=int(threads), memory_limit=limit)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def stream(settings: Settings) -> bool:
    table, exact = Table("A file four times the memory limit"), []
    for dimensions, limit in (128, 256 << 20), (768, 256 << 20), (128, 32 << 20):
        items, queries = synthetic.gaussian(
            Shape(limit // dimensions, settings.queries, dimensions)
        )
        with tempfile.TemporaryDirectory() as folder:
            path, query_path = Path(folder, "items.npy"), Path(folder, "queries.npy")
            np.save(path, items)
            np.save(query_path, queries)
            arguments = [str(value) for value in (path, query_path, settings.threads, limit)]
            peak = int(subprocess.check_output([sys.executable, "-c", _PEAK, *arguments])) << 10
            search = partial(ilk.search, device="cpu", threads=settings.threads)
            streamed = partial(search, path, queries, memory_limit=limit)
            for cache, before in ("warm", lambda: None), ("cold", partial(_evict, path)):
                own, whole, read = race(
                    {
                        "streamed": streamed,
                        "in memory": partial(search, items, queries),
                        "read": partial(_read, path),
                    },
                    before=before,
                ).values()
                exact.append(np.array_equal(own.answer[1], whole.answer[1]))
                table.add(
                    {"Items": "{:,} x {}".format(*items.shape), "Limit": f"{limit >> 20} MB"}
                    | {"Page cache": cache, "Streamed": milliseconds(own.seconds)}
                    | {"In memory": milliseconds(whole.seconds)}
                    | {"Plain read": milliseconds(read.seconds)}
                    | {"Of the slower": f"{max(whole.seconds, read.seconds) / own.seconds:.0%}"}
                    | {"Peak of the process": f"{peak >> 20} MB", "Same": verdict(exact[-1])}
                )
    return all(exact)


def _evict(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _read(path: Path) -> None:
    buffer = bytearray(4 << 20)
    with path.open("rb", buffering=0) as file:
        while file.readinto(buffer):
            pass


def calls(settings: Settings) -> bool:
    items, queries = synthetic.gaussian(Shape(1000, 1, 64))
    large = synthetic.gaussian(Shape(10 * settings.items, 1, 128))[0]
    index, grown = ilk.Index(items), ilk.Index(large, threads=settings.threads)
    with tempfile.TemporaryDirectory() as folder:
        tiny, saved = Path(folder, "tiny.csv"), Path(folder, "large.ilk")
        np.savetxt(tiny, items[:20, :4], delimiter=",")
        grown.save(saved)
        size = f"{len(large):,} x 128"
        contenders: dict[str, Callable[[], Any]] = {
            "`index.search`, 1,000 x 64": partial(index.search, queries),
            "`ilk.search`, 1,000 x 64": partial(ilk.search, items, queries),
            "`ilk search` on a tiny file": partial(
                subprocess.check_output, [data.program(), "search", tiny, tiny, "-q"]
            ),
            f"`Index.load`, {size}": partial(ilk.Index.load, saved),
            "The same, and its first search": lambda: ilk.Index.load(saved).search(large[0]),
            "Adding one row to that many": partial(grown.add, large[:1]),
            "Replacing one": partial(grown.replace, [7], large[:1]),
        }
        timings = race(contenders)
    table = Table("Small calls")
    for name, timing in timings.items():
        table.add({"Call": name, "Time": milliseconds(timing.seconds)})
    return True


SCENARIOS = [ranges, filtered, recommend, estimator, stream, calls]


def case_names() -> list[str]:
    return [scenario.__name__ for scenario in SCENARIOS]


def run(settings: Settings) -> bool:
    print(
        f"{processor()}, {settings.threads} threads. ilk: {ilk.info()}. Faiss {faiss.__version__}."
    )
    return run_scenarios(SCENARIOS, settings)
