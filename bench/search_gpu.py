"""Dense search on a GPU that already holds the data, against PyTorch in float32."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

import ilk
from bench.gpu_timing import finished
from bench.harness import (
    Call,
    Settings,
    Table,
    Timing,
    against,
    fastest,
    milliseconds,
    race,
    verdict,
)

_CHECKED_QUERIES = 256
_QUERY_TILES = (256, 1024, 2048)


class Case(NamedTuple):
    dimensions: int
    metric: str = "ip"
    k: int = 10
    single: bool = False  # one query, not the batch
    skewed: bool = False  # log-normal item norms, sigma = 1

    @property
    def name(self) -> str:
        source = "skewed" if self.skewed else "gaussian"
        return f"{source}-{self.dimensions}-{self.metric}-k{self.k}" + "-q1" * self.single


CASES = [
    case
    for d in (128, 768)
    for case in (
        Case(d),
        Case(d, k=100),
        Case(d, k=1000),
        Case(d, single=True),
        Case(d, "l2"),
        Case(d, "cosine"),
        Case(d, skewed=True),
    )
]


class Torch:
    """Products of a tile of queries with all items, then topk. Items are prepared beforehand."""

    def __init__(self, items: torch.Tensor, metric: str) -> None:
        # A query's own norm changes no rank, so it is left alone.
        self._items = torch.nn.functional.normalize(items, dim=1) if metric == "cosine" else items
        self._offsets = items.square().sum(dim=1) / -2 if metric == "l2" else None

    def search(self, queries: torch.Tensor, k: int, tile: int) -> torch.Tensor:
        found = [self._scores(part).topk(k, dim=1).indices for part in queries.split(tile)]
        return found[0] if len(found) == 1 else torch.cat(found)

    def gemm(self, queries: torch.Tensor, tile: int) -> None:
        for part in queries.split(tile):
            torch.mm(part, self._items.T)  # the allocator hands back the same tile each time

    def _scores(self, queries: torch.Tensor) -> torch.Tensor:
        if self._offsets is None:
            return torch.mm(queries, self._items.T)
        return torch.addmm(self._offsets, queries, self._items.T)


def case_names() -> list[str]:
    return [f"gpu/{case.name}" for case in CASES]


def run(settings: Settings) -> bool:
    if not torch.cuda.is_available():
        raise SystemExit("search-gpu needs a GPU that PyTorch can use")
    torch.set_float32_matmul_precision("highest")  # no TF32
    print(
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, TF32 off. "
        f"ilk: {ilk.info()}.\n"
        f"Times are medians; 'vs' is the peer's time over ilk's. Ids are compared with a float64 "
        f"reference on up to {_CHECKED_QUERIES} queries a case."
    )
    table = Table(f"{settings.items:,} items and {settings.queries:,} queries (q1: one query)")
    gemm_seconds: dict[tuple[int, bool], float] = {}
    exact = [
        _run_case(case, settings, table, gemm_seconds)
        for case, name in zip(CASES, case_names(), strict=True)
        if settings.only.search(name)
    ]
    return all(exact)


def _run_case(
    case: Case, settings: Settings, table: Table, gemm_seconds: dict[tuple[int, bool], float]
) -> bool:
    torch.manual_seed(case.dimensions)
    items = torch.randn(settings.items, case.dimensions, device="cuda")
    queries = torch.randn(1 if case.single else settings.queries, case.dimensions, device="cuda")
    if case.skewed:
        items *= torch.randn(settings.items, 1, device="cuda").exp()
    k = min(case.k, settings.items)

    step = max(1, len(queries) // _CHECKED_QUERIES)
    reference = Torch(items.double(), case.metric).search(queries[::step].double(), k, tile=64)
    torch.cuda.empty_cache()  # ilk sizes its workspace by what is free

    def agreement(timing: Timing) -> float:
        same = (timing.answer[::step] == reference).all(dim=1)
        return int(same.sum()) / len(same)

    build = partial(ilk.Index, items, metric=case.metric, device="cuda", threads=settings.threads)
    built = race({"build": finished(build)}, turn_seconds=0, pause=0)["build"]
    index, peer = built.answer, Torch(items, case.metric)
    contenders = {
        "ilk": finished(lambda: index.search(queries, k)[1]),
        "torch": _best_tile(lambda rows, tile: peer.search(rows, k, tile), queries),
    }
    shape = case.dimensions, case.single
    if shape not in gemm_seconds:  # the product's time depends on nothing else
        contenders["GEMM"] = _best_tile(peer.gemm, queries)
    timings = race(contenders, turn_seconds=0.05, pause=0)
    if "GEMM" in timings:
        gemm_seconds[shape] = timings["GEMM"].seconds

    own = timings["ilk"]
    table.add(
        {"Case": case.name, "ilk": milliseconds(own.seconds)}
        | against("matmul + topk", timings["torch"].seconds, own.seconds)
        | against("GEMM", gemm_seconds[shape], own.seconds)
        | {
            "Exact": verdict(agreement(own)),
            "torch's ids agree": f"{agreement(timings['torch']):.1%}",
            "Build": milliseconds(built.seconds),
        }
    )
    return agreement(own) == 1


def _best_tile(work: Callable[[torch.Tensor, int], Any], queries: torch.Tensor) -> Call:
    probe = queries[: max(_QUERY_TILES)]
    trials = {str(tile): finished(partial(work, probe, tile)) for tile in _QUERY_TILES}
    return finished(partial(work, queries, int(fastest(trials, pause=0))))
