"""The Python interface on NumPy arrays."""

import gc
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from reference_scan import assert_same, reference_range, reference_search, reference_top

import ilk

ITEMS = np.random.default_rng(0).standard_normal((600, 12), np.float32)
QUERIES = np.random.default_rng(1).standard_normal((70, 12), np.float32)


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
        ({"queries": [[0.0] * 12, [0.0] * 11 + [np.nan]]}, "queries: row 1, column 11 is NaN"),
        ({"queries": np.ma.masked_less(QUERIES, 0)}, "masked"),
        ({"items": ITEMS[0]}, "items: expected a matrix"),
        ({"items": [["a"] * 12]}, "items: expected a dense array of real numbers"),
        ({"items": ITEMS * 1j}, "complex64"),
        ({"queries": None}, "queries: expected a dense array of real numbers"),
        ({"k": 0}, "k is 0"),
        ({"k": -(10**30)}, "k is -"),
        ({"threshold": np.nan}, "threshold"),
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


def test_ctrl_c_stops_a_search_that_has_released_the_gil(ctrl_c):
    ties = np.ones((2_000_000, 32), np.float32)  # hours of work
    ctrl_c()
    with pytest.raises(KeyboardInterrupt):
        ilk.search(ties, ties, 1, device="cpu")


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


def test_a_daemon_thread_may_report_progress_after_python_has_ended():
    program = """
import ctypes, threading, numpy as np, ilk
libc = ctypes.CDLL(None)  # keeps the process alive for a while after the interpreter
libc["__cxa_atexit"](libc.usleep, ctypes.c_void_p(400_000), None)
rows = np.random.default_rng(0).standard_normal((200_000, 32), np.float32)
reported = threading.Event()
arguments = {"device": "cpu", "threads": 1, "progress": lambda *report: reported.set()}
threading.Thread(target=lambda: ilk.search(rows, rows, **arguments), daemon=True).start()
reported.wait()
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")


def test_importing_ilk_imports_none_of_its_extras():
    program = "import sys, ilk; ilk.search([[1]], [[1]], exclude=[[1]]); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert not loaded & {"scipy", "sklearn", "pyarrow", "h5py", "pandas", "ml_dtypes", "torch"}


def test_a_misspelt_keyword_is_a_type_error():
    with pytest.raises(TypeError, match="'thread'"):
        ilk.search(ITEMS, QUERIES, thread=1)
    with pytest.raises(TypeError, match="device belongs to the index"):
        ilk.Index(ITEMS).search(QUERIES, device="cpu")


def test_k_may_be_nearly_all_of_the_items(device):
    items = np.arange(5000, dtype=np.float32)[:, None]
    for scores, ids in (
        ilk.search(items, [0], 4096, "l2", device=device),
        ilk.Index(items, "l2", device=device).search([0], 4096),
    ):
        assert ids.tolist() == scores.tolist() == list(range(4096))


def test_the_threshold_is_inclusive(metric, device):
    threshold = reference_search(ITEMS, QUERIES, 4, metric)[0][0, -1]
    wanted = reference_range(ITEMS, QUERIES, threshold, metric)
    assert (wanted["query"] == 0).sum() == 4
    index = ilk.Index(ITEMS, metric, device=device)
    assert_same(ilk.range_search(ITEMS, QUERIES, threshold, metric, device=device), wanted)
    assert_same(index.range_search(QUERIES, threshold), wanted)
    wanted = reference_top(ITEMS, QUERIES, 6, metric, threshold=threshold)
    assert_same(ilk.search(ITEMS, QUERIES, 6, metric, threshold=threshold, device=device), wanted)
    assert_same(index.search(QUERIES[0], 6, threshold=threshold), [part[0] for part in wanted])


def test_a_self_join_leaves_out_the_item_but_not_its_duplicates(metric, device):
    items = np.vstack([ITEMS[:200], ITEMS[:20]])
    others = ~np.eye(len(items), dtype=bool)
    index = ilk.Index(items, metric, device=device)
    wanted = reference_top(items, items, 5, metric, others)
    assert_same(ilk.neighbors(items, 5, metric, device=device), wanted)
    assert_same(index.neighbors(5), wanted)
    assert index.neighbors(1000)[1].shape == (220, 219)
    threshold = np.median(wanted[0])
    pairs = reference_range(items, items, threshold, metric, others)
    assert_same(ilk.range_neighbors(items, threshold, metric, device=device), pairs)
    assert_same(index.range_neighbors(threshold), pairs)


def test_a_table_has_a_row_for_each_place_that_is_filled():
    table = ilk.search(
        [[3], [2], [1]], [[1], [1], [-1]], 2, exclude=[[0, 1], [0, 1, 2], []], table=True
    )
    assert {name: column.tolist() for name, column in table.items()} == {
        "query": [0, 2, 2],
        "rank": [0, 0, 1],
        "id": [2, 2, 1],
        "score": [1, -1, -2],
    }
    assert [len(column) for column in ilk.search(ITEMS, [], table=True).values()] == [0] * 4


def test_results_stream_out_in_order(device):
    queries = np.tile(QUERIES, (30, 1))
    index, batches = ilk.Index(ITEMS, device=device, memory_limit="2M"), []
    assert index.search(queries, 300, on_batch=batches.append) is None
    assert len(batches) > 1
    assert_same(map(np.vstack, zip(*batches, strict=True)), index.search(queries, 300))

    batches.clear()
    index.range_search(queries, 0, on_batch=batches.append)
    assert len(batches) > 1
    joined = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    assert_same(joined, reference_range(ITEMS, queries, 0, "ip"))


def test_an_error_in_on_batch_stops_the_search():
    with pytest.raises(ZeroDivisionError):
        ilk.neighbors(ITEMS, on_batch=lambda batch: 1 / 0)
