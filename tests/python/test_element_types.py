"""Element types and layouts: searched as stored, or else converted exactly or refused."""

import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from reference_scan import assert_same, reference_search, reference_top

import ilk

VALUES = abs(np.random.default_rng(0).standard_normal((700, 20))) * 25
QUERIES = np.random.default_rng(1).standard_normal((140, 20)) * 25  # no narrower type holds these


@pytest.fixture(params=["float64", "float32", "float16", "bfloat16", "int8", "uint8", "int32"])
def dtype(request):
    if request.param == "bfloat16":
        return np.dtype(pytest.importorskip("ml_dtypes").bfloat16)
    return np.dtype(request.param)


def test_neither_items_nor_queries_are_rounded(dtype, metric, device):
    items = VALUES.astype(dtype)
    index = ilk.Index(items, metric, device=device)
    assert index.dtype == dtype
    np.testing.assert_array_equal(index.vectors([5, 2]), items[[5, 2]], strict=True)
    for queries in (QUERIES, QUERIES.astype(np.float32), items[:3]):
        wanted = reference_search(items, queries, 5, metric)
        assert_same(ilk.search(items, queries, 5, metric, device=device), wanted)
        assert_same(index.search(queries, 5), wanted)


def read_only(rows):
    return np.frombuffer(rows.tobytes(), rows.dtype).reshape(rows.shape)


IN_PLACE = {
    "fortran": np.asfortranarray,
    "reversed": lambda rows: rows[::-1, ::-1],
    "strided": lambda rows: rows[::2, ::3],
    "one row repeated": lambda rows: np.broadcast_to(rows[0], rows.shape),
    "one column repeated": lambda rows: np.broadcast_to(rows[:, :1], rows.shape),
    "read-only": read_only,
}


@pytest.mark.parametrize("layout", IN_PLACE)
def test_layout_does_not_change_the_answer(dtype, layout, device):
    items, queries = map(IN_PLACE[layout], (VALUES.astype(dtype), QUERIES))
    wanted = reference_search(items, queries, 5, "ip")
    assert_same(ilk.search(items, queries, 5, device=device), wanted)
    for copy in (True, False):
        assert_same(ilk.Index(items, copy=copy, device=device).search(queries, 5), wanted)


@pytest.mark.parametrize("layout", [*IN_PLACE, "mapped"])
def test_numpy_makes_no_copy(dtype, layout, tmp_path):
    items = np.ones((60_000, 30), dtype)
    if layout == "mapped":
        items.tofile(tmp_path / "items")
        items = np.memmap(tmp_path / "items", dtype, "r", shape=items.shape)
    else:
        items = IN_PLACE[layout](items)
    tracemalloc.start()
    ids = ilk.search(items, items[0], 2, device="cpu")[1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert ids.tolist() == [0, 1]
    assert peak < items.size // 2


def unaligned(rows):
    return np.frombuffer(b"x" + rows.tobytes(), rows.dtype, offset=1).reshape(rows.shape)


@pytest.mark.parametrize(
    "items",
    [
        VALUES > 20,
        unaligned(VALUES),
        *(VALUES.astype(dtype) for dtype in ("i2", "u2", "u4", "i8", "u8", ">f2", ">f8", ">i8")),
        VALUES.astype(np.longdouble),
        VALUES.astype(np.int64) * 2**55,
        VALUES.astype(object),
        VALUES.tolist(),
        list(VALUES),
    ],
)
def test_other_types_are_converted_exactly(items):
    wanted = reference_search(np.array(items, np.float64), QUERIES, 5, "l2")
    assert_same(ilk.search(items, QUERIES, 5, "l2"), wanted)


def test_data_frames_and_columns_of_vectors_are_read():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(VALUES).astype({0: "int64", 1: "bool", 2: "Float64"})
    wanted = reference_search(frame.to_numpy(np.float64), QUERIES, 5, "ip")
    assert_same(ilk.search(frame, pandas.Series(list(QUERIES)), 5), wanted)
    with pytest.raises(ValueError, match="row 0, column 1 is 9007199254740993"):
        ilk.Index(pandas.DataFrame({"a": [0.5], "b": [2**53 + 1]}))


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ([[1, 2], [3, 2**53 + 1]], "items: row 1, column 1 is 9007199254740993, which float64"),
        ([[0.5, 2**53 + 1]], "row 0, column 1 is 9007199254740993"),
        (np.array([[2**63 - 1]]), "is 9223372036854775807"),
        (np.array([[2**64 - 1]], np.uint64), "is 18446744073709551615"),
        (np.ones((1, 1), np.longdouble) / 3, "is 0.3333333333333333333"),
        ([[1, 2], [3, 4], [5]], "items: row 2 has 1 values, but row 0 has 2"),
        ([[1, None]], "expected a dense array of real numbers"),
    ],
)
def test_values_that_would_change_are_refused_by_name(items, message):
    with pytest.raises(ValueError, match=message):
        ilk.Index(items)


def test_float16_is_summed_beyond_its_own_range(device):
    row = np.array([[300, 300]], np.float16)
    assert ilk.search(row, row, 1, device=device)[0].tolist() == [[180000]]


@pytest.mark.parametrize("name", ["items", "queries"])
def test_a_float64_row_that_could_overflow_is_an_error(name, metric, device):
    arguments = {"items": VALUES.copy(), "queries": QUERIES.copy()}
    arguments[name][17, 3] = 2e150
    with pytest.raises(ValueError, match=rf"{name}: row 17\b"):
        ilk.search(**arguments, metric=metric, device=device)


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.data(), st.integers(1, 300), st.integers(1, 40), st.sampled_from(["ip", "cosine", "l2"]))
def test_float64_of_any_magnitude_matches_the_reference(data, count, dimensions, metric):
    values = st.floats(-1e149, 1e149)
    items = data.draw(arrays(np.float64, (count, dimensions), elements=values))
    queries = data.draw(arrays(np.float64, (3, dimensions), elements=values))
    wanted = reference_top(items, queries, 4, metric)
    assert_same(ilk.search(items, queries, 4, metric), wanted)
    assert_same(ilk.Index(items, metric).search(queries, 4), wanted)


def test_without_ml_dtypes_bfloat16_comes_back_widened(monkeypatch):
    items = VALUES.astype(pytest.importorskip("ml_dtypes").bfloat16)
    index = ilk.Index(items)
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    assert index.dtype == "bfloat16"
    np.testing.assert_array_equal(index.vectors(index.ids), items.astype(np.float32), strict=True)
