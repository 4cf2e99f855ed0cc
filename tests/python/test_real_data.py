"""Scores and ids equal the reference's on real data, on each SIMD target and each GPU path."""

import functools
import os
import subprocess
import sys

import numpy as np
import pytest
from reference_scan import assert_same, reference_range, reference_search

import ilk
from bench import data

METRICS = ("ip", "cosine", "l2")
K = 10
DATA = {
    "siftsmall": data.siftsmall,
    "lemp": data.lemp,
    "ada002": data.ada002,
    "fashion_mnist": data.fashion_mnist,
    "minilm": functools.partial(data.minilm, count=2200),
}

# The instruction set is chosen once in a process.
SEARCH = f"""
import sys, numpy as np, ilk
items, queries = np.load(sys.argv[1], mmap_mode="r"), np.load(sys.argv[2])
found = [ilk.search(items, queries, {K}, metric, device="cpu") for metric in {METRICS}]
np.savez(sys.argv[3], *zip(*found), ilk.info()["instruction_set"])
"""


@pytest.fixture(scope="module", params=DATA)
def case(request, tmp_path_factory):
    try:
        items, queries = DATA[request.param]()
    except data.Unavailable as error:
        pytest.skip(str(error))
    queries = queries[: 128 if items.size > 10**7 else 1000]
    folder = tmp_path_factory.mktemp(request.param)
    paths = folder / "items.npy", folder / "queries.npy"
    np.save(paths[0], items)
    np.save(paths[1], queries)
    yield paths, [reference_search(items, queries, K, metric) for metric in METRICS]
    paths[0].unlink()


def run_on(target, program, *arguments):
    return subprocess.run(
        [sys.executable, "-c", program, *arguments],
        env={**os.environ, "ILK_SIMD": target},
        capture_output=True,
        text=True,
    )


def simd_targets():
    refusal = run_on("unknown", "import ilk; ilk.info()").stderr
    return refusal.split("but this CPU runs ")[1].strip().split(", ")


@pytest.mark.parametrize("target", simd_targets())
def test_each_simd_target_matches_the_reference(case, target, tmp_path):
    paths, wanted = case
    run = run_on(target, SEARCH, *paths, tmp_path / "found.npz")
    assert run.returncode == 0, run.stderr
    with np.load(tmp_path / "found.npz") as found:
        scores, ids, used = found.values()
    assert used == target
    np.testing.assert_array_equal(ids, [ids for _, ids in wanted])
    np.testing.assert_array_equal(scores, [scores for scores, _ in wanted])


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("kernel", ["best", "mma"])
def test_each_gpu_path_matches_the_reference(case, kernel, monkeypatch):
    monkeypatch.setenv("ILK_CUDA_KERNEL", kernel)
    paths, wanted = case
    items, queries = map(ilk.load, paths)
    for metric, (scores, ids) in zip(METRICS, wanted, strict=True):
        found = ilk.Index(items, metric, device="cuda").search(queries, K)
        np.testing.assert_array_equal(found[1], ids)
        np.testing.assert_array_equal(found[0], scores)


def test_lemp_has_72_pairs_above_its_threshold(dense_data, device):
    paths = [dense_data / f"lemp-gnmf/{name}-gnmf-sample.csv.gz" for name in "hw"]
    wanted = reference_range(*data.lemp(), 0.035, "ip")
    assert len(wanted["id"]) == 72
    assert_same(ilk.range_search(*paths, 0.035, device=device), wanted)
    assert_same(ilk.Index(paths[0], device=device).range_search(paths[1], 0.035), wanted)


def test_siftsmall_under_one_megabyte_equals_no_limit(dense_data, device):
    names = "base.fvecs.gz", "query.fvecs"
    paths = [dense_data / f"siftsmall/siftsmall_{name}" for name in names]
    wanted = reference_search(*data.siftsmall(), 100, "l2")
    for inputs in (paths, data.siftsmall()):
        for limit in (None, "1M"):
            assert_same(ilk.search(*inputs, 100, "l2", device=device, memory_limit=limit), wanted)


def test_words_come_out_in_results(dense_data):
    path = dense_data / "words/test_glove.txt"
    words = [line.split(" ")[0] for line in path.read_text("utf-8").splitlines()]
    vectors, names = ilk.load(path, names=True)
    assert names.tolist() == words
    table = ilk.Index(path, "cosine").search(vectors[words.index("he")], 2, table=True)
    assert table["name"].tolist() == ["he", "his"]
