"""Thresholds, allow-lists and exclusions."""

import gzip
from pathlib import Path

import numpy as np
import pytest


def pairs(done, columns=(0, 2)):
    lines = [line.split("\t") for line in done.stdout.splitlines()[1:]]
    return " ".join(":".join(cells[column] for column in columns) for cells in lines)


@pytest.fixture(autouse=True)
def _inputs(program):
    """Both queries rank the items 3, 2, 1, 0."""
    Path("four.csv").write_text("1\n2\n3\n4\n")
    Path("two.csv").write_text("5\n7\n")
    Path("films.csv").write_text('id,x\nup,1\nnew york,2\n"a, b",3\nup,4\n')
    Path("users.csv").write_text("id,x\n20,1\n10,2\n")


def test_a_threshold_is_inclusive_and_k_caps_it(ilk):
    done = ilk("search four.csv two.csv --threshold 20")
    assert pairs(done) == "0:3 1:3 1:2"
    assert done.stderr.startswith("3 pairs by ip for 2 queries among 4 x 1 items")
    assert pairs(ilk("search four.csv two.csv --threshold 21 -k 1")) == "1:3"
    assert pairs(ilk("search four.csv two.csv --threshold 1 --metric l2")) == "0:3"


@pytest.mark.parametrize(
    "text", ["0\n2\n", "id\r\n2\r\n\r\n# old\r\n0", "id,title\n0,a\n2,b\n", ",id\n0,2\n1,0\n"]
)
def test_one_list_serves_all_queries(ilk, text):
    Path("list").write_text(text)
    assert pairs(ilk("search four.csv two.csv --allow list")) == "0:2 0:0 1:2 1:0"
    assert pairs(ilk("search four.csv two.csv --exclude list")) == "0:3 0:1 1:3 1:1"


@pytest.mark.parametrize(
    "text",
    [
        "1 2\n0 3\n1 3\n",
        "1\t2\t4.5\n0\t3\t1\n1\t3\t2\n",
        "1::2::5\n0::3::1\n1::3::2\n",
        "userId,movieId,rating\n1,2,4.5\n0,3,1\n1,3,2\n",
        ",item_id,user_id\n0,2,1\n1,3,0\n2,3,1\n",
        "who;what\n1;2\n0;3\n1;3\n",
    ],
)
def test_pairs_give_each_query_its_own_list(ilk, text):
    Path("seen.gz").write_bytes(gzip.compress(text.encode()))
    assert pairs(ilk("search four.csv two.csv -k 1 --exclude seen.gz")) == "0:2 1:1"
    done = ilk("search four.csv - --allow seen.gz", input="5\n7\n9\n")
    assert pairs(done) == "0:3 1:3 1:2"


def test_an_empty_list_allows_nothing(ilk):
    Path("none").touch()
    assert pairs(ilk("search four.csv two.csv --allow none")) == ""
    ilk("search four.csv two.csv -k 2 --allow none -o ids.npy")
    assert np.load("ids.npy").tolist() == [[-1, -1], [-1, -1]]


@pytest.mark.parametrize("output", ["first.tsv", "first.csv", "first.npy"])
def test_excluding_a_result_gives_the_next_page(ilk, output):
    ilk(f"search films.csv users.csv -k 2 -o {output}")
    assert pairs(ilk(f"search films.csv users.csv --exclude {output}")) == "0:1 0:0 1:1 1:0"


def test_lists_go_by_name_and_a_repeated_name_stands_for_all_its_rows(ilk):
    Path("list").write_text("new york\na, b\n")
    assert pairs(ilk("search films.csv --exclude list")) == "0:3 1:3 1:0 2:3 2:0 3:0"
    Path("seen").write_text('10,up\n20,"a, b"\n')
    done = ilk("search films.csv users.csv -k 1 --exclude seen")
    assert pairs(done, (4, 5)) == "20:up 10:a, b"


def test_a_self_join_takes_pairs_of_items(ilk):
    Path("seen").write_text("0 3\n3 2\n")
    assert pairs(ilk("search four.csv -k 1 --exclude seen")) == "0:2 1:3 2:3 3:1"


def test_unknown_entries_are_reported(ilk):
    Path("list").write_text("up\ndown\nleft\n")
    done = ilk("search films.csv users.csv -k 1 --exclude list -q")
    assert pairs(done) == "0:2 1:2"
    assert "list:2: there is no item 'down'; passing over 2 such entries" in done.stderr
    Path("list").write_text("3\n")
    assert "give --by-number" in ilk("search films.csv --exclude list", status=1).stderr
    assert pairs(ilk("search films.csv users.csv --allow list --by-number")) == "0:3 1:3"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0\n1.5\n", "list:2: expected the number of an item, found '1.5'"),
        ("0 1\nx 2\n", "list:2: expected the number of a query, found 'x'"),
        ("0 1 2\n1 3\n", "list:2: this line has another number of cells"),
        ("id,near\n0,1\n", "the column 'near' may hold items too"),
        ("0,1,2\n", "may be one list"),
    ],
)
def test_a_doubtful_list_is_refused(ilk, text, message):
    Path("list").write_text(text)
    assert message in ilk("search four.csv two.csv --allow list", status=1).stderr


def test_lemp_has_72_pairs(dense_data, ilk):
    files = [dense_data / f"lemp-gnmf/{side}-gnmf-sample.csv.gz" for side in "hw"]
    assert len(pairs(ilk("search --threshold 0.035", *files)).split()) == 72


def test_no_rated_film_is_recommended(dense_data, ilk):
    file = dense_data / "filmtrust/ratings.txt.gz"
    users, films = np.loadtxt(file, usecols=(0, 1), dtype=int).T
    random = np.random.default_rng(0)
    tastes, kinds = (random.integers(-9, 9, (ids.max() + 1, 8), np.int8) for ids in (users, films))
    np.save("users.npy", tastes)
    np.save("films.npy", kinds)
    ilk("search films.npy users.npy -o top.npy --exclude", file)
    scores = tastes.astype(float) @ kinds.T
    scores[users, films] = -np.inf
    np.testing.assert_array_equal(np.load("top.npy"), np.argsort(-scores, kind="stable")[:, :10])
