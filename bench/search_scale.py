"""Search on a GPU at the scale of real work, with the data on the host unless it says otherwise."""

import os
import resource
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import ilk
from bench import filters, synthetic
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

_PEER_USERS = 50_000


class _GpuPeak:
    """The most GPU memory taken while it is open, beyond what was in use before."""

    def __enter__(self) -> "_GpuPeak":
        torch.cuda.empty_cache()
        self._before = self._least = torch.cuda.mem_get_info()[0]
        self._open = True
        self._watching = ThreadPoolExecutor(1).submit(self._watch)
        return self

    def _watch(self) -> None:
        while self._open:
            self._least = min(self._least, torch.cuda.mem_get_info()[0])
            time.sleep(0.002)

    def __exit__(self, *_: object) -> None:
        self._open = False
        self._watching.result()
        self.bytes = self._before - self._least


def _generated(rows: int, columns: int, kind: Any, queries: Any, threads: int) -> tuple[Any, Any]:
    """Gaussian rows on the host, and the top 10 of `queries` among them by a float64 product."""
    step = 1 << 18
    staging = torch.empty(step, columns, dtype=kind, pin_memory=True)
    items = np.empty((rows, columns), staging.numpy().dtype)
    asked, scores, ids = torch.as_tensor(queries).cuda().double(), [], []
    with ThreadPoolExecutor(threads) as pool:
        for first in range(0, rows, step):
            part = torch.randn(min(step, rows - first), columns, device="cuda", dtype=kind)
            best = (asked @ part.double().T).topk(min(10, len(part)))
            scores.append(best.values)
            ids.append(best.indices + first)
            source = staging[: len(part)].copy_(part).numpy()
            places = np.array_split(items[first : first + step], threads)
            list(pool.map(np.copyto, places, np.array_split(source, threads)))
    return items, torch.cat(ids, 1).gather(1, torch.cat(scores, 1).topk(10).indices).cpu().numpy()


def stream(settings: Settings) -> bool:
    """Comes first, since memory that ilk has kept from earlier jobs would hide its peak."""
    limit = 2 << 30
    exact: list[bool] = []
    table = Table("Items four times the GPU memory limit of 2 GB, and 1,000 queries")
    for dimensions in 768, 128:
        queries = synthetic.gaussian(Shape(1, 1000, dimensions))[1]
        items, wanted = _generated(
            limit // dimensions, dimensions, torch.float32, queries[:16], settings.threads
        )
        search = partial(ilk.search, device="cuda", threads=settings.threads)
        search(items[:5000], queries)
        if not exact:
            with _GpuPeak() as peak:
                search(items, queries, gpu_memory_limit=limit)
        pinned = torch.as_tensor(items).pin_memory()
        resident = pinned.cuda()
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "items.npy")
            np.save(path, items)
            sources = {"NumPy array": items, "pinned tensor": pinned, "cached file": path}
            timings = race(
                {
                    name: partial(search, source, queries, gpu_memory_limit=limit)
                    for name, source in sources.items()
                }
                | {
                    "copy": partial(resident.copy_, pinned),
                    "resident": partial(search, resident, queries),
                },
                pause=0,
            )
        copy, whole = timings.pop("copy").seconds, timings.pop("resident").seconds
        for name, own in timings.items():
            exact.append(np.array_equal(own.answer[1][:16], wanted))
            table.add(
                {"Items": "{:,} x {}".format(*items.shape), "From": name}
                | {"Streamed": milliseconds(own.seconds), "Pinned copy": milliseconds(copy)}
                | {"Items on the GPU": milliseconds(whole)}
                | {"Of the slower": f"{max(copy, whole) / own.seconds:.0%}"}
                | {"Exact": verdict(exact[-1])}
            )
    print(f"\nThe first search took {peak.bytes >> 20:,} MB of GPU memory at its peak.")
    return all(exact)


def split(settings: Settings) -> bool:
    queries = synthetic.gaussian(Shape(1, 1024, 768))[1]
    items, wanted = _generated(50_000_000, 768, torch.float16, queries[:16], settings.threads)
    with _GpuPeak() as peak:
        start = time.perf_counter()
        # The limit keeps the vectors off a card that could hold them.
        index = ilk.Index(
            items, copy=False, device="cuda", gpu_memory_limit="60G", threads=settings.threads
        )
        build = time.perf_counter() - start
    timings = race({f"{n:,}": partial(index.search, queries[:n]) for n in (1, 32, 1024)}, pause=0)
    exact = np.array_equal(timings["1,024"].answer[1][:16], wanted)
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
    Table("50,000,000 x 768 float16: codes on the GPU, vectors on the host").add(
        {"Build": f"{build:.1f} s", "Vectors": f"{items.nbytes / 1e9:.1f} GB"}
        | {"Codes": f"{index.code_bytes / 1e9:.1f} GB", "GPU peak": f"{peak.bytes / 1e9:.1f} GB"}
        | {"Host peak": f"{host / 1e9:.1f} GB"}
        | {f"Batch of {name}": milliseconds(timing.seconds) for name, timing in timings.items()}
        | {"Exact": verdict(exact)}
    )
    return exact


def factors(settings: Settings) -> bool:
    table = Table(f"All users' top 10, host to host. Peers take {_PEER_USERS:,} users, scaled up")
    exact = []
    for name, shape in (
        ("Netflix", Shape(17_770, 480_189, 50)),
        ("Yahoo", Shape(136_736, 1_823_179, 50)),
    ):
        items, users = synthetic.skewed(shape)
        some = Problem(items, users[:_PEER_USERS], 10, "ip", settings.threads)
        setting = peers.best_faiss_setting(Problem(items, users[:8192], 10, "ip", settings.threads))
        search = partial(ilk.search, items, users, 10, threads=settings.threads)
        gpu, cpu, *others = race(
            {
                "GPU": partial(search, device="cuda"),
                "CPU": partial(search, device="cpu"),
                "Faiss": partial(peers.Faiss(some).search, some.queries, setting),
                "implicit": implicit_recommend(items, some.queries, None, settings.threads),
            }
        ).values()
        faiss, implicit = (other.seconds * len(users) / _PEER_USERS for other in others)
        exact.append(Problem(items, users, 10, "ip", settings.threads).agreement(gpu.answer[1]))
        table.add(
            {"Shape": name, "ilk, GPU": milliseconds(gpu.seconds)}
            | against("Faiss", faiss, gpu.seconds)
            | against("implicit", implicit, gpu.seconds)
            | {"ilk, CPU": milliseconds(cpu.seconds), "Exact": verdict(exact[-1])}
        )
    return min(exact) == 1


def stages(settings: Settings) -> bool:
    shape, exact = Shape(1 << 20, 8192, 50), []
    table = Table("What each stage buys: 1,048,576 x 50 items and 8,192 queries, host to host")
    landing = torch.empty(256, shape.items, pin_memory=True)

    def product(items: Any, queries: Any, select_on_gpu: bool) -> Any:
        stored, found = torch.as_tensor(items).cuda(), []
        for part in torch.as_tensor(queries).cuda().split(len(landing)):
            scores = part @ stored.T
            found.append((scores if select_on_gpu else landing.copy_(scores)).topk(10).indices)
        return torch.cat(found).cpu()

    def search(items: Any, queries: Any, device: str, early_stop: str) -> Any:
        os.environ["ILK_EARLY_STOP"] = early_stop
        return ilk.search(items, queries, device=device, threads=settings.threads)[1]

    for norms in "skewed", "flat":
        items, queries = synthetic.skewed(shape)
        if norms == "flat":
            items /= np.linalg.norm(items, axis=1, keepdims=True)
        timings = race(
            {
                "ilk on the CPU": partial(search, items, queries, "cpu", "1"),
                "GPU product alone": partial(product, items, queries, False),
                "Selection on the GPU": partial(product, items, queries, True),
                "8-bit screen": partial(search, items, queries, "cuda", "0"),
                "Early termination": partial(search, items, queries, "cuda", "1"),
            },
            pause=0,
        )
        problem = Problem(items, queries, 10, "ip", settings.threads)
        exact.append(problem.agreement(timings["Early termination"].answer))
        table.add(
            {"Norms": norms}
            | {name: milliseconds(timing.seconds) for name, timing in timings.items()}
            | {"Exact": verdict(exact[-1])}
        )
    return min(exact) == 1


def filtered(settings: Settings) -> bool:
    table, exact = Table(filters.TITLE + "; all on the GPU"), []
    for rows, dimensions in (1 << 20, 128), (1 << 20, 768), (10 << 20, 128), (10 << 20, 768):
        items = torch.randn(rows, dimensions, device="cuda")
        queries = torch.randn(settings.queries, dimensions, device="cuda")
        index = ilk.Index(items, copy=False, threads=settings.threads)
        place = partial(torch.as_tensor, device="cuda")
        exact.append(filters.measure(table, index, items, queries, place))
    return all(exact)


SCENARIOS = [stream, factors, stages, filtered, split]


def case_names() -> list[str]:
    return [scenario.__name__ for scenario in SCENARIOS]


def run(settings: Settings) -> bool:
    if not torch.cuda.is_available():
        raise SystemExit("search-scale needs a GPU that PyTorch can use")
    torch.set_num_threads(settings.threads)
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}; {processor()}, {settings.threads} threads.")
    return run_scenarios(SCENARIOS, settings)
