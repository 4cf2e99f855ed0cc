"""The programs in examples/ run, and print or write what they should."""

import csv
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from reference_scan import reference_search

import ilk

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def run(name, *arguments):
    done = subprocess.run([sys.executable, EXAMPLES / name, *arguments], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


@pytest.mark.parametrize("ratings", ["made up", "filmtrust"])
def test_recommend_offers_hidden_items_and_no_seen_ones(ratings, request):
    pytest.importorskip("scipy")
    if ratings == "filmtrust":
        output = run(
            "recommend.py", request.getfixturevalue("dense_data") / "filmtrust/ratings.txt.gz"
        )
        assert output.startswith("35,494 pairs")
    else:
        output = run("recommend.py")
    assert "seen items offered: 0.0%" in output
    assert float(re.search("hidden items offered: (.*)%", output)[1]) > 10  # chance gives 0.5


def test_ground_truth_writes_both_formats(tmp_path):
    items, queries = np.split(np.random.default_rng(0).integers(0, 256, (3020, 16), "u1"), [3000])
    np.save(tmp_path / "base.npy", items)
    np.save(tmp_path / "query.npy", queries)
    paths = (tmp_path / name for name in ("base.npy", "query.npy", "truth"))
    assert "7 best of each of 20 queries" in run("ground_truth.py", *paths, "-k", "7")
    scores, ids = reference_search(items, queries, 7, "l2")
    np.testing.assert_array_equal(ilk.load(tmp_path / "truth.ivecs"), ids)
    parts = np.array([20, 7], "<u4"), ids.astype("<i4"), scores.astype("<f4")
    assert (tmp_path / "truth.bin").read_bytes() == b"".join(part.tobytes() for part in parts)


def test_ground_truth_agrees_with_siftsmalls_own(dense_data, tmp_path):
    base, queries, published = (
        dense_data / f"siftsmall/siftsmall_{name}"
        for name in ("base.fvecs.gz", "query.fvecs", "groundtruth.ivecs")
    )
    run("ground_truth.py", base, queries, tmp_path / "truth", "--memory-limit", "2M")
    # The two order ties differently.
    found, wanted = (np.sort(ilk.load(path)) for path in (tmp_path / "truth.ivecs", published))
    np.testing.assert_array_equal(found, wanted)


def matches(*arguments):
    pytest.importorskip("sklearn")
    return list(csv.reader(run("match_names.py", *arguments).splitlines()))[1:]


def test_match_names_finds_other_spellings_and_leaves_out_strangers():
    assert [row[:2] for row in matches()] == [
        ["sao paolo", "São Paulo"],
        ["St. Petersburg", "Saint Petersburg"],
        ["Frankfurt/Main", "Frankfurt am Main"],
        ["Janeiro, Rio de", "Rio de Janeiro"],
    ]


def test_match_names_writes_names_as_text(tmp_path):
    names = ["=SUM(A1:A9)", " @home", "-2+3", 'Say "hi", Al', "two\nlines\x1b[2J", "007"]
    with (tmp_path / "names.csv").open("w", newline="") as file:
        csv.writer(file).writerows([name] for name in ["name", *names, *names])
    wanted = ["'=SUM(A1:A9)", "' @home", "'-2+3", 'Say "hi", Al', "two lines [2J", "007"]
    assert matches(tmp_path / "names.csv") == [[name, name, "1.0"] for name in wanted * 2]


def test_match_names_finds_misspelt_cities(sparse_data, tmp_path):
    (tmp_path / "wanted.csv").write_text("city\nAmsterdamm\nJohanesburg\n")
    found = matches(sparse_data / "names/world-cities.csv.gz", tmp_path / "wanted.csv")
    assert [row[1] for row in found] == ["Amsterdam", "Johannesburg"]


@pytest.mark.skipif(
    importlib.util.find_spec("sentence_transformers") is None,
    reason="needs sentence-transformers, which ./dev examples installs",
)
def test_semantic_search_finds_each_questions_answer():
    assert re.findall(r"#(\d+)", run("semantic_search.py"))[::2] == ["101", "102", "311"]
