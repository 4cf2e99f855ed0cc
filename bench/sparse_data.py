"""Sparse matrices for the benchmarks, as SciPy's CSR arrays: real ones, and generated ones.

Other packages read the files, so that a fault in ilk's readers cannot hide one in its products.
"""

import csv
import io
import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np
import scipy.io
import scipy.sparse
from sklearn.datasets import load_svmlight_file
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from bench.data import read, shared

Csr: TypeAlias = Any

_ROW_ENTRIES = 24  # of a generated matrix, on average


def _tidy(matrix: Any, dtype: type[np.floating[Any]] = np.float64) -> Csr:
    """Sorted and summed, with the int32 indices that suit every peer."""
    rows = scipy.sparse.csr_array(matrix, dtype=dtype)
    rows.sum_duplicates()
    rows.indices, rows.indptr = (np.asarray(part, np.int32) for part in (rows.indices, rows.indptr))
    return rows


def _from_lengths(lengths: Any, indices: Any, columns: int, values: Any = None) -> Csr:
    """Values that are not given are drawn from a normal distribution."""
    if values is None:
        values = np.random.default_rng(0).standard_normal(len(indices), np.float32)
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    arrays = values, indices.astype(np.int32), offsets
    return _tidy(scipy.sparse.csr_array(arrays, shape=(len(lengths), columns)), np.float32)


def _file(name: str) -> bytes:
    return read(shared(f"sparse/{name}.gz"))


def _suitesparse(name: str) -> Csr:
    return _tidy(scipy.io.mmread(io.BytesIO(_file(f"suitesparse/{name}.mtx"))))


def _dlmc(name: str) -> Csr:
    shape, offsets, indices = _file(f"dlmc/{name}.smtx").decode().splitlines()[:3]
    lengths = np.diff(np.array(offsets.split(), np.int64))
    return _from_lengths(lengths, np.array(indices.split(), np.int32), int(shape.split(",")[1]))


def _snap(name: str) -> Csr:
    """The adjacency matrix, without the node numbers that the file does not use."""
    edges = np.array(re.findall(rb"(?m)^(\d+)\s+(\d+)", _file(f"snap/{name}.txt")), np.int64)
    nodes, ends = np.unique(edges, return_inverse=True)
    entries = np.ones(len(edges)), tuple(ends.reshape(-1, 2).T)
    return _tidy(scipy.sparse.coo_array(entries, shape=(len(nodes), len(nodes))))


def _libsvm(name: str) -> Csr:
    return _tidy(load_svmlight_file(io.BytesIO(_file(f"libsvm/{name}.svm")))[0])


def _zipf(rng: np.random.Generator, count: int, choices: int, flat: float) -> Any:
    """Numbers below `choices`, of which the i-th commonest has a chance of about 1 / (flat + i)."""
    ranks = flat * np.expm1(rng.random(count) * np.log1p(choices / flat))
    return rng.permutation(choices).astype(np.int32)[ranks.astype(np.int32).clip(max=choices - 1)]


def banded(rows: int) -> Csr:
    """Each place within 24 of the diagonal is filled with a chance of one half."""
    steps = np.arange(-_ROW_ENTRIES, _ROW_ENTRIES + 1, dtype=np.int32)
    band = np.arange(rows, dtype=np.int32)[:, None] + steps
    kept = np.random.default_rng(1).integers(2, size=band.shape, dtype=bool)
    kept &= (band >= 0) & (band < rows)
    return _from_lengths(kept.sum(axis=1), band[kept], rows)


def shuffled_band(rows: int) -> Csr:
    return _tidy(banded(rows)[np.random.default_rng(7).permutation(rows)], np.float32)


def power_law(rows: int) -> Csr:
    """Rows have Pareto-distributed lengths, and columns Zipf-distributed ones."""
    rng = np.random.default_rng(2)
    lengths = ((1 + rng.pareto(1.5, rows)) * _ROW_ENTRIES / 3).clip(max=rows).astype(np.int64)
    return _from_lengths(lengths, _zipf(rng, lengths.sum(), rows, 30), rows)


def uniform(rows: int) -> Csr:
    rng = np.random.default_rng(3)
    lengths = rng.poisson(_ROW_ENTRIES, rows)
    return _from_lengths(lengths, rng.integers(rows, size=lengths.sum(), dtype=np.int32), rows)


_FILES = {
    _dlmc: "rn50_mag_0.8_b2g3 rn50_mag_0.95_b3g4 tf_l0_0.8_ffn2 tf_mag_0.5_attq tf_mag_0.7_ffn1"
    " tf_mag_0.9_ffn1 tf_mag_0.98_ffn1 tf_vd_0.9_ffn1",
    _suitesparse: "Franz6_id1959_aug adder_dcop_05 bayer10 bcspwr10 bcsstk13 cryg2500 lp_e226"
    " rajat01 zenios",
    _snap: "ca-GrQc wiki-Vote",
    _libsvm: "agaricus.test heart_scale rank.test",
}
_REAL: dict[str, Callable[[], Csr]] = {
    f"{reader.__name__[1:]}/{name}": partial(reader, name)
    for reader, names in _FILES.items()
    for name in names.split()
}
_GENERATED = {f"generated/{make.__name__}": make for make in (banded, power_law, uniform)}
MATRICES = [*_REAL, *_GENERATED]
_GENERATED["generated/shuffled_band"] = shuffled_band


@cache
def matrix(name: str, rows: int) -> Csr:
    """One of `MATRICES`, or the shuffled band. `rows` is for the generated ones."""
    return _REAL[name]() if name in _REAL else _GENERATED[name](rows)


def _tf_idf(texts: list[str], **options: Any) -> Csr:
    return _tidy(TfidfVectorizer(dtype=np.float32, **options).fit_transform(texts), np.float32)


@cache
def cities(*fields: str) -> Csr:
    """TF-IDF of the character trigrams in these fields of 34,032 cities."""
    table = csv.DictReader(io.StringIO(_file("names/world-cities.csv").decode()))
    texts = [" ".join(city[field] for field in fields) for city in table]
    return _tf_idf(texts, analyzer="char_wb", ngram_range=(3, 3))


@cache
def reviews(norm: str | None = "l2") -> Csr:
    """TF-IDF of the words of 8,000 film reviews."""
    text = re.sub(r"__label__\S+", "", read(shared("text/imdb.train.gz")).decode())
    return _tf_idf(text.rstrip("\n").split("\n"), norm=norm)


def _corpus(lengths: Any, terms: int, flat: float, seed: int) -> Csr:
    rng = np.random.default_rng(seed)
    weights = rng.gamma(2, size=lengths.sum())
    return _from_lengths(lengths, _zipf(rng, lengths.sum(), terms, flat), terms, weights)


@cache
def short_records(rows: int) -> Csr:
    """Unit rows of about 8 out of two million terms, none of them common. Few pairs share one."""
    lengths = 1 + np.random.default_rng(4).poisson(7, rows)
    return normalize(_corpus(lengths, 2_000_000, 3000, 5))


@cache
def learned(rows: int, entries: int) -> Csr:
    """Like a learned sparse encoder's output: about `entries` positive weights on 30,522 tokens."""
    return _corpus(1 + np.random.default_rng(6).poisson(entries, rows), 30_522, 50, entries)


def with_giant_column(rows: Csr) -> Csr:
    """An unscaled feature that all rows have, beside which their differences vanish."""
    giant = scipy.sparse.csr_array(np.full((rows.shape[0], 1), 30, np.float32))
    return _tidy(scipy.sparse.hstack([giant, rows]), np.float32)


@cache
def lone_rows(rows: int) -> Csr:
    """float64 unit rows that seldom share a column, so that distances differ in their last bits."""
    return normalize(_corpus(np.full(rows, 8), 20_000_000, 1e9, 8).astype(np.float64))
