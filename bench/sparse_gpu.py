"""Sparse matrices on a GPU that already holds the dense operand, against cuSPARSE."""

import contextlib
import statistics
import traceback
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

import ilk
from bench import cusparse, sparse_data, sparse_join_cases, sparse_join_gpu
from bench.data import Unavailable
from bench.gpu_timing import Timer, back_to_back, device_seconds, finished, replayed
from bench.harness import Settings, Table, duration, race, times
from bench.sparse_outcomes import (
    Judge,
    Outcome,
    Section,
    names_of,
    report_means,
    report_preparation,
)

_SMALL_ENTRIES = 4_000_000
_FEW = ["dlmc/rn50_mag_0.8_b2g3", "dlmc/tf_mag_0.9_ffn1", "suitesparse/bayer10", "snap/wiki-Vote"]
SECTIONS = {
    "spmv": Section(1, sparse_data.MATRICES),
    "spmm": Section(128, sparse_data.MATRICES),
    "shuffled": Section(128, ["generated/shuffled_band"]),
    "width-4": Section(4, [*_FEW, "generated/power_law"]),
    "width-24": Section(24, _FEW),
    "width-512": Section(512, _FEW),
    "transposed-1": Section(1, [*_FEW, "generated/power_law"], transposed=True),
    "transposed-128": Section(128, _FEW, transposed=True),
    "float64-1": Section(1, [*_FEW, "generated/banded"], dtype=np.float64),
    "float64-128": Section(128, _FEW, dtype=np.float64),
    "width-130": Section(130, _FEW),
}


class Finalist(NamedTuple):
    seconds: float
    timer: Timer
    product: cusparse.Product  # holds the memory that the timer uses


def _fetch(array: torch.Tensor, rows: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(array[torch.from_numpy(rows).cuda()].cpu())


class Case:
    """A matrix and an operand, and how each side is timed on them."""

    def __init__(self, section: Section, matrix: sparse_data.Csr, threads: int) -> None:
        self._section, self._threads = section, threads
        self._host = matrix.astype(section.dtype, copy=False)
        self._applied = self._host.T if section.transposed else self._host
        self._small = matrix.nnz < _SMALL_ENTRIES
        self._timer_of = replayed if self._small else back_to_back
        self._stored = cusparse.Matrix(self._host, section.transposed)

        rows, columns = self._applied.shape
        width = (section.width,) if section.width > 1 else ()
        dense, out = (self._stored.csr[2].new_empty((length, *width)) for length in (columns, rows))
        dense.uniform_(-0.5, 0.5, generator=torch.Generator(dense.device).manual_seed(0))
        self._dense, self._out, self._judge = dense, out, Judge(self._applied, dense, _fetch)
        #: The operand and the place for the product, by whether they are column-major.
        self._arrays = {False: (dense, out)}
        if width:
            self._arrays[True] = dense.T.contiguous().T, out.view(*width, rows).T

    def _prepare_ilk(self) -> ilk.SparseMatrix:
        own = ilk.SparseMatrix(self._host, device="cuda", threads=self._threads)
        return (own.T if self._section.transposed else own).prepare(self._section.width)

    def _prepare_cusparse(self, setting: cusparse.Setting) -> cusparse.Product:
        stored = cusparse.Matrix(self._host, self._section.transposed)
        return cusparse.Product(stored, *self._arrays[setting.column_major], setting)

    def _heat(self, skipped: Counter[str]) -> dict[cusparse.Setting, Finalist]:
        """Tries each setting of cuSPARSE, and returns the right ones that may be the fastest."""
        tried: dict[cusparse.Setting, Finalist] = {}
        best = float("inf")
        for setting in cusparse.settings(self._section.width):
            dense, out = self._arrays[setting.column_major]
            self._out.fill_(1e30)  # not NaN, which would survive being scaled by 0
            try:
                product = cusparse.Product(self._stored, dense, out, setting)
                # A first call may have to load its kernel.
                if device_seconds(product.call) > 2 * best + 0.02 and not self._small:
                    continue
                if not self._judge.accepts(out):
                    raise cusparse.Refused("wrong product")
                timer = self._timer_of(product.call)
                tried[setting] = Finalist(timer(), timer, product)
                best = min(best, tried[setting].seconds)
            except RuntimeError as reason:  # PyTorch's too: no memory, or a failed capture
                skipped[f"{setting} ({str(reason).splitlines()[0]})"] += 1
        if not tried:
            raise RuntimeError("no setting of cuSPARSE gave the product")
        return {setting: each for setting, each in tried.items() if each.seconds < 1.2 * best}

    def _from_python(self, own: ilk.SparseMatrix) -> tuple[dict[str, float], list[str]]:
        """The host's time for each of a run of plain products, and who was wrong."""
        peer = torch.sparse_csr_tensor(*self._stored.csr, size=self._stored.shape)
        dense, repeats = self._dense, 50 if self._small else 1
        calls = {"ilk @": lambda: own @ dense, "torch @": lambda: peer @ dense}
        runs = {name: finished(call, repeats) for name, call in calls.items()}
        timings = race(runs, rounds=5 if self._small else 3, turn_seconds=0, pause=0)
        wrong = [name for name, each in timings.items() if not self._judge.accepts(each.answer)]
        return {name: each.seconds / repeats for name, each in timings.items()}, wrong

    def measure(self, skipped: Counter[str]) -> Outcome:
        """Counts in `skipped` the settings of cuSPARSE that failed."""
        prepare = partial(race, turn_seconds=0, pause=0)
        with cusparse.silenced():
            finalists = self._heat(skipped)
        made = prepare({"ilk": finished(self._prepare_ilk)})
        own, out = made["ilk"].answer, self._out
        call = partial(own.multiply, self._dense, out)
        first = own.multiply(self._dense, torch.full_like(out, torch.nan))

        timers: dict[Any, Timer] = {setting: each.timer for setting, each in finalists.items()}
        timers["ilk"] = self._timer_of(call)
        rounds = [[timer() for timer in timers.values()] for _ in range(5 if self._small else 3)]
        medians = dict(zip(timers, map(statistics.median, zip(*rounds, strict=True)), strict=True))
        winner = min(finalists, key=medians.__getitem__)

        out.fill_(torch.nan)
        timers["ilk"]()
        wrong = [] if self._judge.accepts(first) else ["ilk"]
        wrong += [] if torch.equal(first, out) else ["ilk does not repeat"]
        from_python, wrong_from_python = self._from_python(own)
        made |= prepare({"cuSPARSE": finished(partial(self._prepare_cusparse, winner))})

        csr_bytes = sum(part.nbytes for part in self._stored.csr)
        return Outcome(
            self._applied,
            {"ilk": medians["ilk"], "cuSPARSE": medians[winner]} | from_python,
            {contender: timing.seconds for contender, timing in made.items()},
            wrong + wrong_from_python,
            {"Bytes / CSR's": f"{own.gpu_nbytes / csr_bytes:.2f}", "Setting": str(winner)},
        )


def _row(outcome: Outcome, width: int) -> dict[str, str]:
    seconds = outcome.product
    return {
        "Entries": f"{outcome.matrix.nnz:,}",
        "ilk": duration(seconds["ilk"]),
        "GFLOP/s": f"{2e-9 * outcome.matrix.nnz * width / seconds['ilk']:,.0f}",
        "cuSPARSE": duration(seconds["cuSPARSE"]),
        "Its setting": outcome.notes.pop("Setting"),
        "vs cuSPARSE": times(outcome.gain("cuSPARSE")),
        "Bytes / CSR's": outcome.notes.pop("Bytes / CSR's"),
        "ilk @": duration(seconds["ilk @"]),
        "vs torch @": times(outcome.gain("torch @")),
        "Right": outcome.verdict,
    }


def _run_section(key: str, settings: Settings) -> bool:
    section, outcomes, failed = SECTIONS[key], {}, False
    table, skipped = Table(section.title), Counter[str]()
    for name in section.matrices:
        if not settings.only.search(f"{key}/{name}"):
            continue
        try:
            matrix = sparse_data.matrix(name, settings.items)
            outcomes[name] = Case(section, matrix, settings.threads).measure(skipped)
        except Unavailable as reason:
            print(f"Skipped {name}: {reason}.")
        except Exception:
            print(f"{key}/{name} failed:\n{traceback.format_exc(limit=-2)}")
            failed = True
            torch.cuda.synchronize()  # raises if the fault has left the GPU unusable
        else:
            table.add({"Matrix": name} | _row(outcomes[name], section.width))
    if outcomes:
        report_means(outcomes, {})
        if skipped:
            counts = ", ".join(f"{setting} on {count}" for setting, count in skipped.items())
            print(f"Skipped cuSPARSE's {counts}.")
        report_preparation(section, outcomes)
    wrong = [name for outcome in outcomes.values() for name in outcome.wrong]
    return not failed and not any(name.startswith("ilk") for name in wrong)


def _run_products(settings: Settings) -> bool:
    cases = [case.split("/", 1) for case in names_of(SECTIONS) if settings.only.search(case)]
    warnings.filterwarnings("ignore", "Sparse")  # PyTorch's notes on its sparse tensors
    with torch.cuda.stream(torch.cuda.Stream()):
        # The matrices reach their cache while the libraries load their kernels. Whatever fails
        # here fails again in its own case.
        with ThreadPoolExecutor() as pool:
            for name in {name for _, name in cases}:
                pool.submit(sparse_data.matrix, name, settings.items)
            for key in {key for key, _ in cases} & {"spmv", "spmm"}:
                with contextlib.suppress(Exception):
                    case = Case(SECTIONS[key], sparse_data.uniform(4096), settings.threads)
                    case.measure(Counter())
        verdicts = [_run_section(key, settings) for key in SECTIONS]
    torch.cuda.empty_cache()
    return all(verdicts)


def case_names() -> list[str]:
    return [*names_of(SECTIONS), *sparse_join_cases.CASES]


def run(settings: Settings) -> bool:
    if not torch.cuda.is_available():
        raise SystemExit("sparse-gpu needs a GPU that PyTorch can use")
    print(
        f"{torch.cuda.get_device_name()}, cuSPARSE {cusparse.version()}, PyTorch"
        f" {torch.__version__}, {settings.threads} threads. ilk: {ilk.info()}.\n"
        "Times are medians; 'vs' is the peer's time over ilk's. Products are timed on the GPU, into"
        " a given array; those marked @ from Python, each making a new one."
    )
    return all([_run_products(settings), sparse_join_gpu.run(settings)])
