"""ilk search and ilk info: results, messages and exit statuses."""

import gzip
import io
import re
from pathlib import Path

import numpy as np
import pytest

HEADER = "query\trank\tid\tscore\n"
BY_IP = HEADER + "0\t0\t2\t9\n0\t1\t0\t3\n0\t2\t1\t0\n"


def table(text, k):
    """The ids and the scores, with a row for each query."""
    rows = np.loadtxt(io.StringIO(text), skiprows=1)
    return rows[:, 2].astype(int).reshape(-1, k), rows[:, 3].reshape(-1, k)


def test_the_default_is_inner_product_as_tsv(ilk):
    done = ilk("search items.csv queries.csv")
    assert done.stdout == BY_IP
    assert re.fullmatch(r"top 3 by ip for 1 query among 3 x 2 items in [\d.]+ s\n", done.stderr)


@pytest.mark.parametrize(("metric", "best"), [("ip", "2\t9"), ("cosine", "0\t1"), ("L2", "0\t2")])
def test_the_metric_chooses_the_score(ilk, metric, best):
    done = ilk(f"search items.csv queries.csv -k 1 --metric {metric}")
    assert done.stdout == f"{HEADER}0\t0\t{best}\n"


def test_without_queries_each_item_finds_the_others(ilk):
    assert ilk("search items.csv -k 1").stdout == HEADER + "0\t0\t2\t3\n1\t0\t2\t8\n2\t0\t1\t8\n"


def test_resources_do_not_change_the_result(ilk):
    limits = "--device cpu --threads 1 --memory-limit 64M --gpu-memory-limit 1G"
    assert ilk(f"search items.csv queries.csv {limits}").stdout == BY_IP


def test_the_suffix_csv_writes_commas_and_quiet_says_nothing(ilk):
    done = ilk("search items.csv queries.csv -o out.csv --quiet")
    assert (done.stdout, done.stderr) == ("", "")
    assert Path("out.csv").read_text() == BY_IP.replace("\t", ",")


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_arrays_from_numpy_are_read_from_a_file_or_a_gzipped_pipe(ilk, order, dtype):
    np.save("items.npy", np.array([[1, 0], [0, 2], [3, 4]], dtype, order=order))
    assert ilk("search items.npy queries.csv").stdout == BY_IP
    packed = gzip.compress(Path("items.npy").read_bytes())
    assert ilk("search - queries.csv", input=packed, text=False).stdout.decode() == BY_IP


def test_format_names_what_standard_input_holds(ilk):
    row = np.int32(2).tobytes() + np.float32([3, 4]).tobytes()
    Path("items").write_bytes(row)
    done = ilk("search items - --format fvecs", input=row, text=False)
    assert done.stdout.decode() == HEADER + "0\t0\t0\t25\n"


def test_header_and_no_header_settle_column_numbers(ilk):
    Path("a.csv").write_text("0,1\n2.5,3\n4,5\n")
    assert "--header or --no-header" in ilk("search a.csv", status=1).stderr
    assert ilk("search a.csv --header").stdout == HEADER + "0\t0\t1\t25\n1\t0\t0\t25\n"
    assert table(ilk("search a.csv --no-header -k 1").stdout, 1)[1].tolist() == [[5], [25], [25]]


@pytest.mark.parametrize(
    "files", ["empty.fvecs queries.csv", "items.csv empty.fvecs", "empty.fvecs"]
)
def test_an_empty_input_gives_the_header_alone(ilk, files):
    Path("empty.fvecs").touch()
    assert ilk(f"search {files}").stdout == HEADER


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nan.npy queries.csv", "nan.npy: row 1, column 0 is NaN"),
        ("items.csv nan.npy", "nan.npy: row 1, column 0 is NaN"),
        ("nan.npy", "nan.npy: row 1, column 0 is NaN"),
        (
            "items.csv wide.csv",
            "the queries have 3 dimensions but the items have 2 "
            "(queries: wide.csv, items: items.csv)",
        ),
        ("ragged.csv", "ragged.csv:2: expected 2 numbers, found 1"),
        ("none.csv", "none.csv: cannot open: No such file or directory"),
        ("items.csv --device cuda:99", "cannot use cuda:99"),
    ],
)
def test_bad_input_names_its_file_and_leaves_no_output(ilk, arguments, message):
    np.save("nan.npy", np.float32([[1, 2], [np.nan, 4]]))
    Path("wide.csv").write_text("4,5,6\n")
    Path("ragged.csv").write_text("4,5\n6\n")
    before = set(Path().iterdir())
    assert ilk(f"search {arguments} -o out.tsv", status=1).stderr.startswith(f"ilk: {message}")
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "ilk [OPTIONS] [SUBCOMMAND]"),
        ("find", "find"),
        ("search", "ITEMS is required"),
        ("search a b c", "not expected: c"),
        ("search - -", "only one of ITEMS and QUERIES"),
        ("search a -k 0", "k is 0"),
        ("search a -k -3", "k is -3"),
        ("search a -k 2.5", "-k: '2.5' is not a whole number"),
        ("search a -k 99999999999999999999", "out of range"),
        ("search a --metric dot", "use ip, cosine or l2"),
        ("search a --device tpu", "unknown device 'tpu'"),
        ("search a --threads -1", "threads is -1"),
        ("search a --memory-limit lots", "--memory-limit: 'lots' is not a size"),
        ("search a --gpu-memory-limit 0", "'0' is not a size"),
        ("search a --format xml", "use npy, fvecs, ivecs"),
        ("search a --header --no-header", "not both"),
        ("search a -o out.json", "use .tsv, .csv, .jsonl"),
        ("search a --output-format xml", "unknown output format 'xml'"),
        ("search a --threshold 1 -o out.npy", "a range search"),
        ("search a --threshold nan", "'nan' is not a finite number"),
        ("search a --text-type int8", "use float32 or float64"),
        ("search a --items b", "not expected: a"),
        ("index a", "--output is required"),
        ("index -o part-0.npy part-1.npy", "no name for an index"),
        ("index remove a.ilk", "--ids is required"),
    ],
)
def test_bad_usage_exits_with_2(ilk, line, message):
    done = ilk(line, status=2)
    assert message in done.stderr
    assert done.stdout == ""


@pytest.mark.parametrize("line", ["--help", "search --help"])
def test_the_example_in_the_help_runs(ilk, line):
    np.save("items.npy", np.float32([[1, 0]]))
    ilk(ilk(line).stdout.split("Example:")[1].strip().removeprefix("ilk "))
    assert Path("top.tsv").read_text() == HEADER + "0\t0\t0\t1\n"


def test_info_agrees_with_version_and_accounts_for_cuda(ilk):
    info = dict(line.split(": ", 1) for line in ilk("info").stdout.splitlines())
    assert ilk("--version").stdout == f"ilk {info['version']}\n"
    assert list(info)[:4] == ["version", "instruction set", "threads", "memory limit"]
    assert "cuda:0" in info or info["cuda"].startswith("unusable: ")


def test_siftsmall_matches_its_published_truth(dense_data, ilk):
    folder = dense_data / "siftsmall"
    files = folder / "siftsmall_base.fvecs.gz", folder / "siftsmall_query.fvecs"
    ids, _ = table(ilk("search -k 100 --metric l2", *files).stdout, 100)
    truth = np.fromfile(folder / "siftsmall_groundtruth.ivecs", np.int32).reshape(-1, 101)[:, 1:]
    # The published order of equal distances differs.
    np.testing.assert_array_equal(np.sort(ids), np.sort(truth))


def test_lemp_factors_match_numpy(dense_data, ilk):
    files = [dense_data / f"lemp-gnmf/{side}-gnmf-sample.csv.gz" for side in "hw"]
    items, queries = (np.loadtxt(file, np.float32, delimiter=",").astype(float) for file in files)
    ids, scores = table(ilk("search -k 10", *files).stdout, 10)
    products = queries @ items.T
    np.testing.assert_allclose(scores, -np.sort(-products)[:, :10], rtol=1e-13)
    np.testing.assert_allclose(scores, np.take_along_axis(products, ids, 1), rtol=1e-13)


def test_ada002_neighbours_match_numpy(dense_data, ilk):
    file = dense_data / "ada002/products_ada002.npy"
    rows = np.load(file).astype(float)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    cosines = rows @ rows.T
    np.fill_diagonal(cosines, -2)
    ids, _ = table(ilk("search -k 5 --metric cosine", file).stdout, 5)
    np.testing.assert_array_equal(ids, np.argsort(-cosines, kind="stable")[:, :5])
