"""Products of sparse matrices with dense ones on the CPU, and the cost of preparing them."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ilk
from bench import sparse_data, sparse_mkl
from bench.data import Unavailable
from bench.harness import Call, Settings, Table, duration, race, times
from bench.sparse_outcomes import Judge, Outcome, Section, report_means, report_preparation

_PAUSE = 2e-3 * sparse_mkl.SPIN_MILLISECONDS
#: ilk's own contenders, and their options.
_FORMS: dict[str, dict[str, Any]] = {
    "ilk": {},
    "our CSR": {"format": "csr"},
    "no reordering": {"reorder": False},
}
_SOME = [
    "dlmc/rn50_mag_0.8_b2g3",
    "dlmc/tf_mag_0.9_ffn1",
    "suitesparse/bayer10",
    "suitesparse/bcsstk13",
    "snap/wiki-Vote",
    "libsvm/rank.test",
]
SECTIONS = {
    "spmm": Section(128, sparse_data.MATRICES),
    "spmv": Section(1, sparse_data.MATRICES),
    "shuffled": Section(128, ["generated/shuffled_band"]),
    "width-4": Section(4, [*_SOME, "generated/power_law"]),
    "width-24": Section(24, _SOME),
    "width-512": Section(512, _SOME),
    "transposed-128": Section(128, _SOME, transposed=True),
    "transposed-1": Section(1, [*_SOME, "generated/power_law"], transposed=True),
    "float64-128": Section(128, _SOME, dtype=np.float64),
    "float64-1": Section(1, [*_SOME, "generated/banded"], dtype=np.float64),
}


def _aligned(shape: tuple[int, ...], dtype: type[np.floating[Any]]) -> NDArray[Any]:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def _race_products(
    calls: dict[str, Call],
    mkl: dict[str, sparse_mkl.Product],
    out: NDArray[Any],
    judge: Judge,
    rounds: int,
) -> tuple[dict[str, float], set[str]]:
    """Returns the times, and who was wrong. Most share `out`, so it is checked after each turn."""
    wrong, last = set(), ""

    def before_turn(name: str) -> None:
        nonlocal last
        if last and not last.startswith(("SciPy", "ilk @")) and not judge.accepts(out):
            wrong.add(last)
        out[judge.rows] = np.nan
        if (last := name) in mkl:
            mkl[name].take_threads()

    timings = race(calls, rounds=rounds, turn_seconds=0.012, pause=_PAUSE, before_turn=before_turn)
    before_turn("")
    made = {name: each.answer for name, each in timings.items() if np.ndim(each.answer) > 0}
    wrong |= {
        name for name, product in made.items() if product is not out and not judge.accepts(product)
    }
    return {name: each.seconds for name, each in timings.items()}, wrong


def _keep_fastest(seconds: dict[str, float], peer: str) -> str:
    """Replaces the times of a peer's settings with the least, and names that setting."""
    settings = {name: seconds.pop(name) for name in list(seconds) if name.startswith(peer)}
    seconds[peer] = min(settings.values())
    return min(settings, key=settings.__getitem__)


def _measure(section: Section, name: str, settings: Settings) -> Outcome:
    matrix = sparse_data.matrix(name, settings.items).astype(section.dtype, copy=False)
    applied = matrix.T if section.transposed else matrix
    width = (section.width,) if section.width > 1 else ()
    out, dense = (_aligned((length, *width), section.dtype) for length in applied.shape)
    np.random.default_rng(0).random(dtype=dense.dtype, out=dense)
    dense -= 0.5

    def prepare(**options: Any) -> ilk.SparseMatrix:
        own = ilk.SparseMatrix(matrix, device="cpu", threads=settings.threads, **options)
        return (own.T if section.transposed else own).prepare(section.width)

    prepare_in_turn = partial(race, turn_seconds=0.003, pause=_PAUSE)
    made = prepare_in_turn({form: partial(prepare, **_FORMS[form]) for form in _FORMS})
    own, for_mkl = made["ilk"].answer, (matrix, section.transposed, dense, out)
    mkl = {} if sparse_mkl.problem() else sparse_mkl.contenders(*for_mkl, settings.threads)

    calls: dict[str, Call] = {
        form: partial(made[form].answer.multiply, dense, out) for form in made
    }
    calls |= {"ilk @": partial(own.__matmul__, dense), "SciPy": partial(applied.__matmul__, dense)}
    if section.transposed:  # that is a view by columns, and a copy by rows may be faster
        calls["SciPy, copied"] = partial(applied.tocsr().__matmul__, dense)
    calls |= {setting: product.call for setting, product in mkl.items()}
    rounds = 3 if name.startswith("generated") else 5
    seconds, wrong = _race_products(calls, mkl, out, Judge(applied, dense), rounds)

    csr_bytes = matrix.data.nbytes + matrix.indices.nbytes + matrix.indptr.nbytes
    notes = {"Bytes / CSR's": f"{own.nbytes / csr_bytes:.2f}"}
    if mkl:
        best = mkl[_keep_fastest(seconds, "MKL")].setting
        made |= prepare_in_turn({"MKL": partial(sparse_mkl.Product, *for_mkl, best)})
        notes["MKL's setting"] = str(best)
    _keep_fastest(seconds, "SciPy")
    preparation = {contender: timing.seconds for contender, timing in made.items()}
    return Outcome(applied, seconds, preparation, sorted(wrong), notes)


def _product_row(outcome: Outcome, width: int) -> dict[str, str]:
    seconds = outcome.product["ilk"]
    row = {
        "Shape": "{:,} x {:,}".format(*outcome.matrix.shape),
        "Entries": f"{outcome.matrix.nnz:,}",
        "ilk": duration(seconds),
        "GFLOP/s": f"{2e-9 * outcome.matrix.nnz * width / seconds:.3g}",
        "with a new result": duration(outcome.product["ilk @"]),
    }
    row |= {f"vs {peer}": times(outcome.gain(peer)) for peer in outcome.peers}
    return row | {"Right": outcome.verdict}


def run_section(key: str, settings: Settings) -> bool:
    section, outcomes, skipped = SECTIONS[key], {}, []
    table = Table(section.title)
    for name in section.matrices:
        if settings.only.search(f"{key}/{name}"):
            try:
                outcomes[name] = _measure(section, name, settings)
            except Unavailable as reason:
                skipped.append(f"Skipped {name}: {reason}.")
                continue
            table.add({"Matrix": name} | _product_row(outcomes[name], section.width))
    if outcomes:
        if problem := sparse_mkl.problem():
            skipped.append(f"Skipped MKL: {problem}.")
        report_means(outcomes, {} if problem else {"MKL": f"This is {sparse_mkl.describe()}."})
        report_preparation(section, outcomes)
    if skipped:
        print("", *skipped, sep="\n")
    return not any({*_FORMS, "ilk @"} & set(outcome.wrong) for outcome in outcomes.values())
