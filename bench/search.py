"""Dense search on the CPU: the cases, and what each is timed against."""

import io
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import faiss
import numpy as np

import ilk
from bench import data, synthetic
from bench import search_peers as peers
from bench.harness import Settings, Table, against, milliseconds, processor, race, summary, verdict
from bench.search_peers import Ids, Problem

_SINGLE_QUERIES = 8


class Case(NamedTuple):
    source: Callable[..., data.Data]
    dimensions: int | None  # None for real data
    metric: str
    k: int = 10
    queries: int | None = None  # None for the whole batch

    @property
    def name(self) -> str:
        k = self.k != 10 and f"k{self.k}"
        queries = self.queries and f"q{self.queries}"
        parts = self.source.__name__, self.dimensions, self.metric, k, queries
        return "-".join(str(part) for part in parts if part)

    def load(self, settings: Settings) -> Problem:
        count = self.queries or settings.queries
        if self.dimensions is None:
            items, queries = self.source()
        else:
            items, queries = self.source(synthetic.Shape(settings.items, count, self.dimensions))
        items = items[: settings.items]
        k = min(self.k, len(items))
        return Problem(items, queries[:count], k, self.metric, settings.threads)


@dataclass
class Outcome:
    seconds: float
    ids: Ids
    peers: dict[str, float]  # seconds
    notes: dict[str, str] = field(default_factory=dict)


def batch(problem: Problem, *, in_full: bool = False) -> Outcome:
    """A batch of queries on a built index. `in_full` adds the GEMM and the cost of building."""
    index, peer, setting = _index(problem), peers.Faiss(problem), peers.best_faiss_setting(problem)
    contenders: dict[str, Callable[[], Any]] = {
        "ilk": lambda: index.search(problem.queries, problem.k)[1],
        "Faiss": lambda: peer.search(problem.queries, setting),
    }
    if in_full:
        contenders |= {"GEMM": peers.gemm(problem, np.float32), "build": lambda: _index(problem)}
    timings = race(contenders)
    outcome = Outcome(
        timings["ilk"].seconds,
        timings["ilk"].answer,
        {name: timings[name].seconds for name in ("Faiss", "GEMM") if name in timings},
        _faiss_notes(problem, timings["Faiss"].answer, setting),
    )
    if in_full:
        build, (count, dimensions) = timings["build"].seconds, problem.items.shape
        faiss_query = timings["Faiss"].seconds / len(problem.queries)
        outcome.notes |= {
            "Build": milliseconds(build),
            "in Faiss queries": f"{build / faiss_query:.0f}",
            "Bytes added a row": f"d + {index.code_bytes / count - dimensions:.0f}",
        }
    return outcome


def batch_in_full(problem: Problem) -> Outcome:
    return batch(problem, in_full=True)


def one_at_a_time(problem: Problem) -> Outcome:
    index, peer = _index(problem), peers.Faiss(problem)
    singles = np.split(problem.queries, len(problem.queries))
    setting = peers.best_faiss_setting(replace(problem, queries=singles[0]))
    own, other = race(
        {
            "ilk": lambda: [index.search(query, problem.k)[1] for query in singles],
            "Faiss": lambda: [peer.search(query, setting) for query in singles],
        }
    ).values()
    return Outcome(
        own.seconds / len(singles),
        np.concatenate(own.answer),
        {"Faiss": other.seconds / len(singles)},
        _faiss_notes(problem, np.concatenate(other.answer), setting),
    )


def one_shot(problem: Problem) -> Outcome:
    setting = peers.best_faiss_setting(problem)
    own, indexed, direct = race(
        {
            "ilk": lambda: _search(problem, problem.items, problem.queries),
            "indexed": lambda: peers.Faiss(problem).search(problem.queries, setting),
            "direct": lambda: peers.faiss_knn(problem, setting),
        }
    ).values()
    others = {"Faiss add + search": indexed.seconds, "faiss.knn": direct.seconds}
    return Outcome(own.seconds, own.answer, others, _faiss_notes(problem, indexed.answer, setting))


def worst(problem: Problem) -> Outcome:
    index = _index(problem)
    own, exact, blas = race(
        {
            "ilk": lambda: index.search(problem.queries, problem.k)[1],
            "exact": peers.exact_scan(problem),
            "BLAS": peers.blas_scan(problem),
        }
    ).values()
    others = {"exact scan": exact.seconds, "BLAS scan": blas.seconds}
    shares = (f"{problem.agreement(scan.answer):.0%}" for scan in (exact, blas))
    return Outcome(own.seconds, own.answer, others, {"Scans' ids agree": ", ".join(shares)})


def command_line(problem: Problem) -> Outcome:
    program = data.program()
    with tempfile.TemporaryDirectory() as folder:
        items, queries = Path(folder, "items.npy"), Path(folder, "queries.npy")
        np.save(items, problem.items)
        np.save(queries, problem.queries)
        command = [program, "search", str(items), str(queries), "-k", str(problem.k), "--quiet"]
        command += [
            "--metric",
            problem.metric,
            "--device",
            "cpu",
            "--threads",
            str(problem.threads),
        ]
        own, python = race(
            {
                "program": lambda: subprocess.check_output(command),
                "python": lambda: _search(problem, np.load(items), np.load(queries)),
            }
        ).values()
    ids = np.loadtxt(io.BytesIO(own.answer), np.int64, skiprows=1, usecols=2)
    return Outcome(
        own.seconds, ids.reshape(-1, problem.k), {"np.load + ilk.search": python.seconds}
    )


class Section(NamedTuple):
    title: str
    measure: Callable[[Problem], Outcome]
    cases: list[Case]


_MIXED = [
    Case(synthetic.gaussian, 128, "l2"),
    Case(synthetic.gaussian, 768, "ip"),
    Case(data.fashion_mnist, None, "l2"),
    Case(data.minilm, None, "cosine"),
]

SECTIONS = {
    "k10": Section(
        "k = 10, and building the index",
        batch_in_full,
        [
            Case(synthetic.gaussian, 64, "ip"),
            Case(synthetic.gaussian, 128, "ip"),
            Case(synthetic.gaussian, 128, "l2"),
            Case(synthetic.gaussian, 256, "cosine"),
            Case(synthetic.gaussian, 384, "l2"),
            Case(synthetic.gaussian, 768, "ip"),
            Case(synthetic.gaussian, 1536, "cosine"),
            Case(data.fashion_mnist, None, "l2"),
            Case(data.minilm, None, "cosine"),
            Case(data.siftsmall, None, "l2"),
        ],
    ),
    "k100": Section("k = 100", batch, [case._replace(k=100) for case in _MIXED]),
    "k1000": Section("k = 1,000", batch, [case._replace(k=1000) for case in _MIXED]),
    "single": Section(
        "One query at a time (the time of one)",
        one_at_a_time,
        [case._replace(queries=_SINGLE_QUERIES) for case in _MIXED],
    ),
    "skewed": Section(
        "Log-normal norms (sigma = 1; mildly, 0.5)",
        batch,
        [
            Case(synthetic.skewed, 64, "ip"),
            Case(synthetic.skewed, 128, "ip"),
            Case(synthetic.mildly_skewed, 128, "ip"),
        ],
    ),
    "hard": Section(
        "Distributions that are hard to screen",
        batch,
        [
            Case(synthetic.common_direction, 384, "ip"),
            Case(synthetic.common_direction, 384, "cosine"),
            Case(synthetic.outlier_coordinates, 384, "ip"),
            Case(synthetic.outlier_coordinates, 384, "cosine"),
            Case(synthetic.decaying_spectrum, 384, "cosine"),
            Case(synthetic.decaying_spectrum, 384, "l2"),
        ],
    ),
    "oneshot": Section(
        "One search with no index built",
        one_shot,
        [case._replace(queries=count) for case in _MIXED[:3] for count in (1, 10)],
    ),
    "worst": Section(
        "Worst inputs",
        worst,
        [
            Case(synthetic.equal_rows, 128, "ip"),
            Case(synthetic.equal_rows, 128, "l2"),
            Case(synthetic.equal_rows, 16, "cosine"),
            Case(synthetic.equal_rows, 768, "l2", queries=200),
            Case(synthetic.near_equal_rows, 128, "ip"),
            Case(synthetic.tight_clusters, 128, "ip"),
            Case(synthetic.tight_clusters, 128, "l2"),
            Case(synthetic.tight_clusters, 384, "l2"),
            Case(synthetic.ascending_scores, 128, "cosine"),
            Case(synthetic.giant_row, 128, "l2"),
            Case(synthetic.gaussian, 128, "ip", k=6_000, queries=200),
            Case(synthetic.gaussian, 128, "ip", k=50_000, queries=200),
        ],
    ),
    "cli": Section(
        "The ilk program, from npy files to TSV",
        command_line,
        [Case(data.siftsmall, None, "l2"), *_MIXED[:2]],
    ),
}


def case_names() -> list[str]:
    return [f"{key}/{case.name}" for key, section in SECTIONS.items() for case in section.cases]


def run(settings: Settings) -> bool:
    blas = ", ".join(
        "{internal_api} {version} ({architecture})".format_map({"architecture": "?"} | library)
        for library in peers.LIBRARIES.select(user_api="blas").info()
    )
    print(
        f"{processor()}, {settings.threads} threads. ilk: {ilk.info()}.\n"
        f"Faiss {faiss.__version__} ({faiss.get_compile_options().strip()}), "
        f"NumPy {np.__version__}; {blas}.\n"
        f"Times are medians; 'vs' is the peer's time over ilk's. Ids are compared with a float64 "
        f"reference on up to {peers.CHECKED_QUERIES} queries a case."
    )
    verdicts = [_run_section(key, section, settings) for key, section in SECTIONS.items()]
    return all(verdicts)


def _run_section(key: str, section: Section, settings: Settings) -> bool:
    table, exact = Table(section.title), True
    ratios: dict[str, list[float]] = {}
    remarks = []
    for case in section.cases:
        if not settings.only.search(f"{key}/{case.name}"):
            continue
        try:
            problem = case.load(settings)
            outcome = section.measure(problem)
        except data.Unavailable as reason:
            remarks.append(f"Skipped {case.name}: {reason}.")
            continue
        agreement = problem.agreement(outcome.ids)
        exact &= agreement == 1
        row = {
            "Case": case.name,
            "Items": "{:,} x {}".format(*problem.items.shape),
            "Queries": f"{len(problem.queries):,}",
            "ilk": milliseconds(outcome.seconds),
        }
        for peer, seconds in outcome.peers.items():
            row |= against(peer, seconds, outcome.seconds)
            ratios.setdefault(peer, []).append(seconds / outcome.seconds)
        table.add(row | {"Exact": verdict(agreement)} | outcome.notes)
    for peer, values in ratios.items():
        remarks.append(f"Against {peer}: {summary(values)}.")
    if remarks:
        print("", *remarks, sep="\n", flush=True)
    return exact


def _index(problem: Problem) -> ilk.Index:
    return ilk.Index(problem.items, metric=problem.metric, device="cpu", threads=problem.threads)


def _search(problem: Problem, items: data.Matrix, queries: data.Matrix) -> Any:
    return ilk.search(
        items, queries, problem.k, metric=problem.metric, device="cpu", threads=problem.threads
    )[1]


def _faiss_notes(problem: Problem, ids: Ids, setting: peers.FaissSetting) -> dict[str, str]:
    return {"Faiss's ids agree": f"{problem.agreement(ids):.0%}", "Faiss's setting": str(setting)}
