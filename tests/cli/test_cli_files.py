"""ilk search on many files, on rows with names, and into every output format."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest


def records(text):
    return list(csv.DictReader(io.StringIO(text), delimiter="\t"))


def column(done, name="id"):
    return [record[name] for record in records(done.stdout)]


@pytest.fixture
def parts(program):
    """Twelve files, each with one item whose value is the file's number."""
    Path("parts").mkdir()
    for number in range(12):
        np.save(f"parts/part-{number}.npy", np.float32([[number]]))
    Path("parts/_SUCCESS").touch()
    Path("ten.csv").write_text("10\n")


@pytest.mark.usefixtures("parts")
@pytest.mark.parametrize("items", ["parts", "parts/part-*.npy"])
def test_a_folder_or_a_pattern_takes_9_before_10(ilk, items):
    assert column(ilk(f"search {items} ten.csv -k 3 --metric l2")) == ["10", "9", "11"]


@pytest.mark.usefixtures("parts")
def test_listed_files_keep_their_order(ilk):
    files = "parts/part-10.npy parts/part-2.npy"
    done = ilk(f"search --items {files} --queries ten.csv parts/part-1.npy -k 1 --metric l2")
    assert column(done) == ["0", "1"]
    assert done.stderr.startswith("top 1 by l2 for 2 queries among 2 x 1 items")


@pytest.mark.usefixtures("parts")
def test_a_pattern_that_the_shell_expanded_is_never_misread_silently(ilk):
    two = "search parts/part-0.npy parts/part-1.npy"
    assert "taking parts/part-1.npy as the queries" in ilk(f"{two} -q").stderr
    assert "--items FILE..." in ilk(f"{two} parts/part-2.npy", status=2).stderr
    assert ilk("search parts/part-0.npy --queries parts/part-1.npy -q").stderr == ""


@pytest.mark.usefixtures("parts")
def test_errors_name_the_part(ilk):
    np.save("parts/part-7.npy", np.float32([[7], [np.inf]]))
    assert "parts/part-7.npy: row 1" in ilk("search parts ten.csv", status=1).stderr
    assert "no file matches" in ilk("search parts/*.csv", status=1).stderr
    Path("parts/notes.txt").touch()
    assert "files of several kinds" in ilk("search parts", status=1).stderr


@pytest.mark.parametrize("dtype", ["f8", "f2", "i1", "u1", "i4", "i8"])
def test_every_element_type_gives_the_same_result(ilk, dtype):
    np.save("items.npy", np.array([[1, 0], [0, 2], [3, 4]], dtype))
    assert column(ilk("search items.npy queries.csv"), "score") == ["9", "3", "0"]


def test_text_may_keep_float64(ilk):
    Path("a.csv").write_text("0.1\n1\n")
    assert column(ilk("search a.csv --text-type float64"), "score") == ["0.1", "0.1"]
    assert column(ilk("search a.csv"), "score")[0] == str(float(np.float32(0.1)))


def test_each_input_may_have_its_own_options(ilk):
    Path("a").write_text("sku,2020,2021\n17,1,0\n23,0,2\n")
    Path("b").write_bytes(np.int32(2).tobytes() + np.float32([0, 1]).tobytes())
    done = ilk("search a b --items-header --items-id-column sku --queries-format fvecs")
    assert column(done, "name") == ["23", "17"]


def test_names_come_out_after_the_numbers(ilk):
    Path("words.txt").write_text("cat 1 0\nnew york 0 2\ndog 3 4\n")
    Path("asked.csv").write_text('id,vector\n"a,b","[0, 1]"\n')
    assert ilk("search words.txt asked.csv -k 2").stdout == (
        "query\trank\tid\tscore\tquery_name\tname\n"
        "0\t0\t2\t4\ta,b\tdog\n0\t1\t1\t2\ta,b\tnew york\n"
    )
    done = ilk("search words.txt -k 1 --output-format jsonl")
    assert json.loads(done.stdout.splitlines()[1]) == {
        "query": 1,
        "rank": 0,
        "id": 2,
        "score": 8,
        "query_name": "new york",
        "name": "dog",
    }


def test_the_names_of_streamed_queries_stay_with_their_rows(ilk):
    rows = 100_000
    text = "".join(f"q{row},{row % 7},{row % 3}\n" for row in range(rows))
    done = ilk("search items.csv - -k 1 --memory-limit 1M", input=text)
    assert column(done, "query_name") == [f"q{row}" for row in range(rows)]


def test_arrays_hold_what_the_text_does(ilk):
    np.save("a.npy", np.random.default_rng(0).integers(0, 9, (300, 5)).astype(np.uint8))
    search = "search a.npy -k 4 --metric l2"
    table = np.loadtxt(io.StringIO(ilk(search).stdout), skiprows=1).reshape(300, 4, 4)
    ids, scores = table[..., 2], table[..., 3]
    ilk(f"{search} -o ids.npy --scores scores.npy")
    np.testing.assert_array_equal(np.load("ids.npy"), ids)
    np.testing.assert_array_equal(np.load("scores.npy"), scores)
    assert ilk(f"{search} --output-format npy", text=False).stdout == Path("ids.npy").read_bytes()
    ilk(f"{search} -o ids.ivecs")
    np.testing.assert_array_equal(np.fromfile("ids.ivecs", "i4").reshape(300, 5)[:, 1:], ids)
    ilk(f"{search} -o truth.ibin")
    truth = np.fromfile("truth.ibin", "i4")
    assert truth[:1202].tolist() == [300, 4, *ids.ravel()]
    np.testing.assert_array_equal(truth[1202:].view("f4"), np.round(scores**2).ravel())


def test_siftsmall_is_the_same_under_a_1_mb_limit(dense_data, ilk):
    files = [
        dense_data / f"siftsmall/siftsmall_{name}" for name in ["base.fvecs.gz", "query.fvecs"]
    ]
    search = "search -k 100 --metric l2"
    assert ilk(f"{search} --memory-limit 1M", *files).stdout == ilk(search, *files).stdout


def test_real_words_that_are_not_utf8_give_valid_json(dense_data, ilk):
    file = dense_data / "words/pang_lee_polarity_fasttext.vec.gz"
    lines = ilk("search -k 1 --output-format jsonl", file, text=False).stdout.splitlines()
    words = [json.loads(line)["query_name"] for line in lines]
    assert (len(words), words[0]) == (1694, ".")
    assert sum("\ufffd" in word for word in words) == 5
