"""`allow` and `exclude`, in every form that they take."""

import numpy as np
import pytest
from reference_scan import assert_same, reference_range, reference_search, reference_top

import ilk

ITEMS = np.random.default_rng(0).standard_normal((900, 24), np.float32)
QUERIES = np.random.default_rng(1).standard_normal((40, 24), np.float32)
# Some of each query's best items, so that an entry that is lost changes the answer.
MASK = np.random.default_rng(2).random((40, 900)) < 0.02
np.put_along_axis(MASK, reference_search(ITEMS, QUERIES, 6, "ip")[1][:, ::2], True, axis=1)
MASK[7] = False
LISTS = [np.flatnonzero(row) for row in MASK]
PADDED = np.array([np.pad(ids, (0, 60 - len(ids)), constant_values=-1) for ids in LISTS])


def check(given, mask, device="cpu"):
    index = ilk.Index(ITEMS, device=device)
    for name, allowed in (("allow", mask), ("exclude", ~mask)):
        wanted = reference_top(ITEMS, QUERIES, 30, "ip", allowed)
        assert_same(index.search(QUERIES, 30, **{name: given}), wanted)
        assert_same(ilk.search(ITEMS, QUERIES, 30, device=device, **{name: given}), wanted)


@pytest.mark.parametrize(
    "given",
    [
        LISTS[0],
        LISTS[0].astype(np.uint16)[::-1],
        LISTS[0].astype(">i8"),
        [*LISTS[0].tolist() * 2, -1, 10**12],
        list(LISTS[0]),
        set(LISTS[0].tolist()),
        dict.fromkeys(LISTS[0]).keys(),
        MASK[0],
        MASK[0].tolist(),
    ],
)
def test_one_list_serves_all_queries(given, device):
    check(given, MASK[0], device)


@pytest.mark.parametrize(
    "given",
    [
        LISTS,
        [ids.astype(np.int32)[::-1] for ids in LISTS],
        [ids.astype(np.uint16) for ids in LISTS],
        [ids.tolist() for ids in LISTS],
        tuple(set(ids.tolist()) for ids in LISTS),
        np.array(LISTS, object),
        PADDED,
        np.asfortranarray(PADDED, np.int32),
        np.ma.masked_array(PADDED.clip(0), PADDED < 0),
        MASK,
    ],
)
def test_each_query_has_its_own_list(given, device):
    check(given, MASK, device)


@pytest.mark.parametrize("given", [[], set(), np.empty(0), [[]] * 40, PADDED[:, :0]])
def test_an_empty_list_allows_and_excludes_nothing(given):
    check(given, MASK[7])


@pytest.mark.filterwarnings("ignore:Constructing a DIA")
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
def test_the_rows_of_a_sparse_matrix_are_queries(layout):
    sparse = pytest.importorskip("scipy.sparse")
    for kind in (sparse.csr_matrix, sparse.csr_array):
        rows = kind(MASK * 2.5)
        check(rows.tobsr((2, 3)) if layout == "bsr" else rows.asformat(layout), MASK)


def test_a_stored_zero_counts_but_a_stored_false_does_not():
    sparse = pytest.importorskip("scipy.sparse")
    ratings = sparse.csr_array(MASK * 1.0)
    ratings.data[:] = 0
    check(ratings, MASK)
    mask = sparse.csr_array(np.ones_like(MASK))
    mask.data[:] = MASK.ravel()
    check(mask, MASK)
    assert mask.nnz == MASK.size


def test_a_pandas_column_of_lists_is_read():
    pandas = pytest.importorskip("pandas")
    check(pandas.Series([ids.tolist() for ids in LISTS]), MASK)
    check(pandas.Series(LISTS[0]), MASK[0])


def test_places_that_a_filter_leaves_empty_are_minus_one_and_nan(device):
    scores, ids = ilk.search([[3], [2], [1]], [1], 3, exclude={0, 1}, device=device)
    assert ids.tolist() == [2, -1, -1]
    np.testing.assert_array_equal(scores, [1, np.nan, np.nan])


def test_filters_combine_and_speak_of_the_callers_ids(metric, device):
    ids = np.random.default_rng(3).permutation(900) * 10**10 - 5
    even = np.arange(900) % 2 == 0
    index = ilk.Index(ITEMS, metric, ids=ids, device=device)
    filters = {"allow": ids[even], "exclude": [ids[rows] for rows in LISTS]}
    wanted = reference_top(ITEMS, QUERIES, 8, metric, even & ~MASK, ids=ids)
    assert_same(index.search(QUERIES, 8, **filters), wanted)
    threshold = np.median(wanted[0])
    pairs = reference_range(ITEMS, QUERIES, threshold, metric, even & ~MASK, ids)
    assert_same(index.range_search(QUERIES, threshold, **filters), pairs)


def test_filters_apply_to_self_joins_and_to_streams(device):
    allowed = ~MASK[0] & ~np.eye(900, dtype=bool)
    wanted = reference_top(ITEMS, ITEMS, 3, "ip", allowed)
    assert_same(ilk.neighbors(ITEMS, 3, exclude=LISTS[0], device=device), wanted)
    streams = np.array_split(ITEMS, 7), np.array_split(QUERIES, 3)
    wanted = reference_top(ITEMS, QUERIES, 3, "ip", ~MASK)
    assert_same(ilk.search(*streams, 3, exclude=LISTS, device=device), wanted)


def test_a_mask_over_an_index_must_cover_its_ids():
    index = ilk.Index([[1], [2], [3]])
    index.remove(0)
    assert index.search([1], allow=[True, True, False])[1].tolist() == [1, -1]
    index.add([4])
    with pytest.raises(ValueError, match="3 entries and the ids run from 1 to 3"):
        index.search([1], allow=[True, True, False])


@pytest.mark.parametrize(
    ("exclude", "message"),
    [
        ([1.5], "exclude: expected an integer id that fits int64, found 1.5"),
        ([[1], [2, "x"]], "exclude: query 1: expected an integer id that fits int64, found 'x'"),
        ([[1], [2**63]], "query 1: .* found 9223372036854775808"),
        ([[1], None], "query 1: expected a list of ids, found None"),
        (list(MASK), "query 0: expected an integer id .* found False"),
        (np.array([1.0]), "expected integer ids, found float64"),
        (np.array([2**63], np.uint64), "9223372036854775808 does not fit"),
        ({0: [1]}, "found dict"),
        ("12", "found str"),
        (PADDED[None], "one or two axes"),
        (MASK[0, :5], "the mask has 5 entries, but there are 900 items"),
        (LISTS[:39], r"\b39\b.*\b40\b|\b40\b.*\b39\b"),
    ],
)
def test_a_bad_filter_is_a_value_error_that_names_the_cause(exclude, message):
    with pytest.raises(ValueError, match=message):
        ilk.search(ITEMS, QUERIES, exclude=exclude)
