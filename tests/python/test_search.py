"""The Python interface on NumPy arrays."""

import gc
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from reference_scan import reference_search

import ilk

ITEMS = np.random.default_rng(0).standard_normal((600, 12), np.float32)
QUERIES = np.random.default_rng(1).standard_normal((70, 12), np.float32)


def assert_same(found, wanted):
    for a, b in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    st.data(),
    st.integers(1, 300),
    st.integers(1, 40),
    st.integers(1, 12),
    st.sampled_from(["ip", "cosine", "l2"]),
)
def test_any_finite_input_matches_the_reference(data, count, dimensions, k, metric):
    finite = st.floats(allow_nan=False, allow_infinity=False, width=32)
    items = data.draw(arrays(np.float32, (count, dimensions), elements=finite))
    queries = data.draw(arrays(np.float32, (3, dimensions), elements=finite))
    wanted = reference_search(items, queries, k, metric)
    assert_same(ilk.search(items, queries, k, metric), wanted)
    assert_same(ilk.Index(items, metric).search(queries, k), wanted)


def test_lists_work_and_one_vector_gives_one_axis():
    items = [[10100, 10100], [10004, 10006], [10001, 10002], [10000, 10000]]
    scores, ids = ilk.search(items, [10000, 10000], 9, metric="L2")
    assert ids.tolist() == [3, 2, 1, 0]
    assert scores.tolist() == np.sqrt([0, 5, 52, 20000]).tolist()


def test_empty_input_gives_empty_results():
    assert ilk.search(ITEMS[:0], QUERIES, 5)[1].shape == (70, 0)
    assert ilk.search([], QUERIES, 5)[1].shape == (70, 0)
    assert ilk.search(ITEMS, [], 5)[1].shape == (0, 5)
    assert ilk.Index(ITEMS).search(QUERIES[:0], 10**30)[1].shape == (0, 600)


def unaligned(rows):
    return np.frombuffer(b"x" + rows.tobytes(), np.float32, offset=1).reshape(rows.shape)


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        unaligned,
        lambda rows: rows.astype(">f4"),
        lambda rows: rows.astype(np.float64),
        lambda rows: rows[::-1].copy()[::-1],
        lambda rows: np.repeat(rows, 2, axis=1)[:, ::2],
        lambda rows: np.hstack([rows, rows])[:, :12],
    ],
)
def test_layout_does_not_change_the_answer(form):
    wanted = reference_search(ITEMS, QUERIES, 5, "ip")
    assert_same(ilk.search(form(ITEMS), form(QUERIES), 5), wanted)
    assert_same(ilk.Index(form(ITEMS), copy=False).search(form(QUERIES), 5), wanted)


def test_any_dlpack_tensor_is_read():
    class Tensor:
        __dlpack__ = staticmethod(ITEMS.__dlpack__)
        __dlpack_device__ = staticmethod(ITEMS.__dlpack_device__)

    assert_same(ilk.search(Tensor(), Tensor(), 3), reference_search(ITEMS, ITEMS, 3, "ip"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"queries": QUERIES[:, :5]}, "5 dimensions but the items have 12"),
        ({"queries": QUERIES[None]}, r"queries: .* shape \(1, 70, 12\)"),
        ({"queries": QUERIES.astype(np.float64) / 3}, "queries: float32 cannot hold these float64"),
        ({"queries": [[2**24 + 1] * 12]}, "float32 cannot hold these int64"),
        ({"queries": [[0.0] * 12, [0.0] * 11 + [np.nan]]}, "queries: row 1, column 11 is NaN"),
        ({"queries": np.ma.masked_less(QUERIES, 0)}, "masked"),
        ({"items": ITEMS[0]}, "items: expected a matrix"),
        ({"items": [["a"] * 12]}, "items: expected a dense array of real numbers"),
        ({"items": ITEMS * 1j}, "complex64"),
        ({"k": 0}, "k is 0"),
        ({"metric": "manhattan"}, "unknown metric 'manhattan'"),
        ({"metric": None}, "unknown metric 'None'"),
        ({"device": "tpu"}, "unknown device 'tpu'"),
        ({"threads": -2}, "threads is -2"),
        ({"memory_limit": "lots"}, "'lots' is not a size"),
    ],
)
def test_bad_input_is_a_value_error_that_names_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        ilk.search(**{"items": ITEMS, "queries": QUERIES, **arguments})


def test_limits_are_bytes_or_text():
    wanted = reference_search(ITEMS, QUERIES, 5, "ip")
    for limit in (1 << 20, 1e6, "1M"):
        assert_same(ilk.search(ITEMS, QUERIES, 5, memory_limit=limit, threads=1), wanted)
    with pytest.raises(MemoryError, match=r"needs .* but the limit is 100B"):
        ilk.Index(ITEMS).search(QUERIES, 5, memory_limit=100)


def test_an_absent_gpu_is_an_error():
    with pytest.raises(RuntimeError, match="cannot use cuda:99: "):
        ilk.Index(ITEMS, device="cuda:99")


def test_an_index_owns_a_copy_or_keeps_what_it_borrows_alive():
    changed = ITEMS.copy()
    owner, borrower = ilk.Index(changed), ilk.Index(ITEMS.copy(), copy=False)
    changed[:] = 0
    gc.collect()
    np.zeros_like(ITEMS).fill(1)  # would land on the borrowed rows, had they been freed
    for index in (owner, borrower):
        assert_same(index.search(QUERIES, 5), reference_search(ITEMS, QUERIES, 5, "ip"))
        assert repr(index) == "<ilk.Index of 600 x 12, ip, on cpu>"


def test_ctrl_c_stops_a_search_that_has_released_the_gil():
    ties = np.ones((2_000_000, 8), np.float32)  # hours of work
    # A shell starts background jobs with the signal ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        ilk.search(ties, ties, 1, device="cpu")
    signal.signal(signal.SIGINT, inherited)


@pytest.mark.parametrize("queries", [1, 20_000])
def test_python_exits_cleanly_while_a_daemon_thread_searches(queries):
    program = f"""
import threading, time, numpy as np, ilk
rows = np.random.default_rng(0).standard_normal((20_000, 32), np.float32)
def serve(index=ilk.Index(rows, device="cpu")):
    while True:
        index.search(rows[:{queries}], 5)
threading.Thread(target=serve, daemon=True).start()
time.sleep(0.1)
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")


def test_load_reads_files_and_raises_what_open_would(tmp_path):
    np.save(tmp_path / "items.npy", ITEMS)
    np.testing.assert_array_equal(ilk.load(tmp_path / "items.npy"), ITEMS, strict=True)
    (tmp_path / "ragged.csv").write_text("1,2\n3\n")
    with pytest.raises(ValueError, match=r"ragged\.csv:2: expected 2 numbers, found 1"):
        ilk.load(str(tmp_path / "ragged.csv"))
    with pytest.raises(FileNotFoundError, match=r"absent\.npy"):
        ilk.load(tmp_path / "absent.npy")
