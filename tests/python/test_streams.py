"""Files and iterables of batches as inputs, and the names that come with them."""

import itertools
import subprocess
import sys
import threading

import numpy as np
import pytest
from reference_scan import assert_same, reference_search, reference_top

import ilk

ITEMS = np.random.default_rng(0).standard_normal((20_000, 24), np.float32)
QUERIES = np.random.default_rng(1).standard_normal((30, 24), np.float32)
WANTED = reference_search(ITEMS, QUERIES, 5, "l2")


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_paths_stand_for_items_and_queries(tmp_path, device):
    parts = [tmp_path / "a.npy", "b.npy"]
    for path, rows in zip([*parts, "q.npy"], [ITEMS[:7000], ITEMS[7000:], QUERIES], strict=True):
        np.save(path, rows)
    source = ilk.open(parts)
    for items in (parts, source, source):
        assert_same(ilk.search(items, "q.npy", 5, "l2", device=device, memory_limit="1M"), WANTED)
    index = ilk.Index(parts[0], "l2", device=device)
    index.add(parts[1])
    assert_same(index.search("q.npy", 5), WANTED)
    assert index.names is None
    np.testing.assert_array_equal(ilk.load(parts), ITEMS, strict=True)


@pytest.mark.parametrize("dtype", ["float64", "float16", "int8", "uint8", "int32"])
def test_load_keeps_the_element_type(dtype):
    np.save("items.npy", items := abs(QUERIES * 20).astype(dtype))
    rows, names = ilk.load("items.npy", names=True)
    np.testing.assert_array_equal(rows, items, strict=True)
    assert names is None


def test_load_raises_what_open_would(tmp_path):
    (tmp_path / "ragged.csv").write_text("1,2\n3\n")
    with pytest.raises(ValueError, match=r"ragged\.csv:2: expected 2 numbers, found 1"):
        ilk.load("ragged.csv")
    with pytest.raises(FileNotFoundError, match=r"absent\.npy"):
        ilk.load(tmp_path / "absent.npy")
    with pytest.raises(ValueError, match="list of files is empty"):
        ilk.load([])


def test_the_layout_can_be_stated(tmp_path):
    (tmp_path / "table").write_text("1,2,3\n7,0.1,0.2\n")
    layout = {"format": "csv", "header": True, "id_column": 0, "text_type": np.float64}
    for rows, names in (
        ilk.load("table", names=True, **layout),
        ilk.load(ilk.open("table", **layout), names=True),
    ):
        assert (rows.tolist(), names.tolist()) == ([[0.1, 0.2]], ["7"])


def test_names_come_out_in_tables_and_survive_saving(tmp_path):
    (tmp_path / "items.csv").write_bytes(b"word,x,y\ncat,1,0\ndog,0,2\ncaf\xe9,3,4\n")
    (tmp_path / "queries.csv").write_text("word,x,y\nlion,1,0\nwolf,0,2.5\n")
    names = ["cat", "dog", b"caf\xe9".decode(errors="surrogateescape")]
    ilk.write_index("items.csv", "items.ilk", "l2")
    index = ilk.Index.load("items.ilk")
    assert index.names.tolist() == ilk.Index("items.csv").names.tolist() == names
    for table in (
        ilk.search("items.csv", "queries.csv", 1, "l2", table=True),
        ilk.range_search("items.csv", "queries.csv", 0.5, "l2"),
        index.search("queries.csv", 1, table=True),
    ):
        assert table["query_name"].tolist() == ["lion", "wolf"]
        assert table["name"].tolist() == ["cat", "dog"]
    table = ilk.neighbors("items.csv", 1, "l2", table=True)
    assert (table["query_name"].tolist(), table["name"].tolist()) == (names, ["dog", "cat", "dog"])
    index.add([9, 9])
    assert index.search([9, 9], 2, table=True)["name"].tolist() == [None, names[2]]


def test_the_names_of_streamed_queries_reach_each_batch(tmp_path):
    lines = (f"q{row},{row % 7},1.5\n" for row in range(60_000))
    (tmp_path / "queries.csv").write_text("word,x,y\n" + "".join(lines))
    batches = []
    ilk.search(
        ITEMS[:9, :2], "queries.csv", 2, table=True, on_batch=batches.append, memory_limit="1M"
    )
    assert len(batches) > 1
    for batch in batches:
        assert batch["query_name"].tolist() == [f"q{row}" for row in batch["query"]]


def batches(rows):
    """Uneven pieces in various layouts and types, some of them empty."""
    cuts = [0, 1, 1, len(rows) // 3, len(rows) // 2]
    forms = itertools.cycle([np.asarray, np.asfortranarray, np.ndarray.tolist, np.float64])
    return (form(part) for form, part in zip(forms, np.split(rows, cuts), strict=False))


@pytest.mark.parametrize("limit", [None, "1M"])
def test_any_iterable_of_batches_is_streamed(limit, device):
    options = {"device": device, "memory_limit": limit}
    assert_same(ilk.search(batches(ITEMS), batches(QUERIES), 5, "l2", **options), WANTED)
    assert_same(ilk.Index(batches(ITEMS), "l2", device=device).search(QUERIES, 5), WANTED)
    assert ilk.search(iter([]), QUERIES, **options)[1].shape == (30, 0)
    assert ilk.search(ITEMS, iter([]), **options)[1].shape == (0, 10)


def test_a_stream_that_is_needed_twice_spills_to_temp_dir(tmp_path):
    items = np.random.default_rng(2).standard_normal((1200, 400), np.float32)
    wanted = reference_top(items, items[:5], 2, "ip", ~np.eye(5, 1200, dtype=bool))
    found = ilk.neighbors(batches(items), 2, memory_limit="1M", temp_dir=tmp_path)
    assert_same([part[:5] for part in found], wanted)
    assert not list(tmp_path.iterdir())
    with pytest.raises(OSError, match="absent"):
        ilk.neighbors(batches(items), 2, memory_limit="1M", temp_dir=tmp_path / "absent")


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (ITEMS[:2, :5], "items: row 20000 has 5 values, but should have 24"),
        (np.full((1, 24), 0.1), "items: row 20000, column 0 is 0.1, which float32 cannot hold"),
        (ITEMS[None, :2], r"the batch at row 20000 has shape \(1, 2, 24\)"),
        (ITEMS[:2] * np.nan, "items: row 20000, column 0 is NaN"),
        ("text", "expected a dense array of real numbers, found str"),
    ],
)
def test_a_bad_batch_is_an_error_that_names_the_row(last, message):
    with pytest.raises(ValueError, match=message):
        ilk.search([ITEMS, last], QUERIES, memory_limit="1M")


def test_what_an_iterator_raises_reaches_the_caller_and_leaves_no_file(tmp_path):
    def failing():
        yield ITEMS
        raise LookupError("the database went away")

    with pytest.raises(LookupError, match="went away"):
        ilk.search(failing(), QUERIES, memory_limit="1M")
    with pytest.raises(LookupError, match="went away"):
        ilk.write_index(failing(), "items.ilk", memory_limit="1M")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("threads", [1, None])
@pytest.mark.parametrize("rows", [0, 1000])
def test_ctrl_c_stops_an_endless_stream(ctrl_c, threads, rows):
    endless = itertools.chain([ITEMS], itertools.repeat(ITEMS[:rows]))
    ctrl_c()
    with pytest.raises(KeyboardInterrupt):
        ilk.search(endless, QUERIES, device="cpu", threads=threads, memory_limit="1M")


def test_python_exits_cleanly_while_a_daemon_thread_streams():
    program = """
import itertools, threading, time, numpy as np, ilk
rows = np.random.default_rng(0).standard_normal((100, 32), np.float32)
arguments = {"memory_limit": "1M", "device": "cpu", "progress": lambda *report: None}
work = lambda: ilk.search(itertools.repeat(rows), rows, **arguments)
threading.Thread(target=work, daemon=True).start()
time.sleep(0.2)
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")


def test_an_iterable_is_read_on_the_callers_thread():
    readers = set()

    def batches():
        for _ in range(100):
            readers.add(threading.get_ident())
            yield np.ones((1000, 16), np.float32)

    ilk.search(batches(), np.ones((1, 16)), memory_limit="1M")
    assert readers == {threading.get_ident()}


def test_a_mask_must_fit_a_file_of_known_length(tmp_path):
    np.save(path := tmp_path / "items.npy", np.eye(3))
    with pytest.raises(ValueError, match="2 entries, but there are 3 items"):
        ilk.search(path, np.eye(3), allow=np.ones(2, bool))
