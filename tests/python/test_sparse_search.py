"""Searches of sparse matrices answer, bit for bit, as those of their dense forms do."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from reference_scan import assert_same, reference_range, reference_top
from sparse_samples import sample, scattered

import ilk

sparse = pytest.importorskip("scipy.sparse")
csr = sparse.csr_array

ITEMS, QUERIES = sample(120, 70), sample(16, 70, seed=1)


def assert_searches_as(items, dense):
    queries = sample(9, dense.shape[1], 0.5)
    assert_same(ilk.search(items, queries, 5), ilk.search(dense, queries, 5))
    assert_same(ilk.search(queries, items, 5, "l2"), ilk.search(queries, dense, 5, "l2"))


@pytest.mark.parametrize("seed", range(12))
def test_any_shape_matches_the_reference(seed, metric, device):
    rng = np.random.default_rng(seed)
    rows, columns, k = rng.integers(1, [400, 300, 40])
    density = 10 ** rng.uniform(-2.5, 0)
    items, queries = sample(rows, columns, density), sample(11, columns, density, seed=1)
    wanted = reference_top(items, queries, k, metric)
    for pair in (csr(items), csr(queries)), (csr(items), queries), (items, csr(queries)):
        assert_same(ilk.search(*pair, k, metric, device=device), wanted)
        assert_same(ilk.Index(pair[0], metric, device=device).search(pair[1], k), wanted)


def test_ranges_joins_and_filters_match_the_dense_search(metric, device):
    items, queries = csr(ITEMS), csr(QUERIES)
    threshold = {"ip": 0.0, "cosine": 0.1, "l2": 4.0}[metric]
    assert_same(
        ilk.range_search(items, queries, threshold, metric, device=device),
        reference_range(ITEMS, QUERIES, threshold, metric),
    )
    assert_same(ilk.neighbors(items, 7, metric, device=device), ilk.neighbors(ITEMS, 7, metric))
    assert_same(
        ilk.range_neighbors(items, threshold, metric, device=device),
        ilk.range_neighbors(ITEMS, threshold, metric),
    )
    seen = sample(16, 120, seed=2) != 0
    filters = {"allow": np.arange(120) % 3 > 0, "exclude": csr(seen), "threshold": threshold}
    assert_same(
        ilk.search(items, queries, 30, metric, device=device, **filters),
        reference_top(ITEMS, QUERIES, 30, metric, filters["allow"] & ~seen, threshold),
    )
    batches = []
    ilk.search(items, queries, 3, metric, on_batch=batches.append, device=device)
    assert_same(map(np.vstack, zip(*batches, strict=True)), ilk.search(ITEMS, QUERIES, 3, metric))


@pytest.mark.filterwarnings("ignore:Constructing a DIA matrix")
@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"])
@pytest.mark.parametrize("dtype", [np.float32, bool, np.int64])
def test_every_format_is_read(layout, kind, dtype):
    dense = sample(30, 20, dtype=dtype)
    options = {"blocksize": (3, 4)} if layout == "bsr" else {}
    assert_searches_as(getattr(sparse, f"{layout}_{kind}")(dense, **options), dense)


@pytest.mark.parametrize("dtype", ["f8", "longdouble", "i1", "u1", "i2", "u2", "i4", "u4", "u8"])
def test_every_real_type_is_read(dtype):
    dense = sample(30, 20, dtype=dtype)
    assert_searches_as(csr(dense), dense)


def test_wide_strided_and_overlong_arrays_are_read():
    rows = csr(ITEMS)
    rows.indptr = rows.indptr.astype(np.int64)
    rows.indices = np.append(rows.indices, 2**40)  # beyond the last offset, so not an entry
    rows.data = np.repeat(np.append(rows.data, np.float32(np.nan)), 2)[::2]
    assert_searches_as(rows, ITEMS)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_duplicates_are_summed_and_the_callers_matrix_is_left_alone(dtype):
    values, (rows, columns), dense = scattered(20, 12, 600, dtype)
    given = [sparse.coo_array((values, (rows, columns)), shape=dense.shape)]
    for kind, major, minor in (csr, rows, columns), (sparse.csc_array, columns, rows):
        order, offsets = np.argsort(major, kind="stable"), np.cumsum([0, *np.bincount(major)])
        given.append(kind((values[order], minor[order], offsets), shape=dense.shape))
    for matrix in given:
        before = pickle.dumps(matrix)
        assert_searches_as(matrix, dense)
        assert pickle.dumps(matrix) == before


def test_true_twice_is_one():
    values, places, _ = scattered(20, 12, 600)
    edges = sparse.coo_array((values > 0, places))
    assert_searches_as(edges, edges.toarray())
    twice = csr(([True, True, False], [1, 1, 0], [0, 3]), shape=(1, 2))
    assert_searches_as(twice, twice.toarray())


def test_a_borrowing_index_shares_the_arrays_and_keeps_them_alive():
    rows = csr(ITEMS)
    held = sys.getrefcount(rows.indices)
    index = ilk.Index(rows, copy=False)
    assert sys.getrefcount(rows.indices) > held
    rows.data[0] = 77
    assert index.vectors(0).data[0] == 77
    rows.data[0] = ITEMS[ITEMS != 0][0]
    del rows
    assert_same(index.search(QUERIES), ilk.search(ITEMS, QUERIES))


def test_a_vector_gives_results_of_one_axis():
    vector = sparse.coo_array(QUERIES[0])
    if vector.ndim != 1:
        pytest.skip("this SciPy has no sparse vectors")
    for query in vector, vector.tocsr(), vector.todok():
        assert_same(ilk.search(csr(ITEMS), query), ilk.search(ITEMS, QUERIES[0]))
    with pytest.raises(ValueError, match=r"items: .* found one axis"):
        ilk.search(vector, QUERIES)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
@pytest.mark.parametrize(("items", "queries"), [(0, 3), (3, 0), (3, 3)])
def test_matrices_without_entries_or_rows(items, queries, layout, metric):
    dense = np.zeros((items, 5), np.float32), np.zeros((queries, 5), np.float32)
    empty = (csr(part).asformat(layout) for part in dense)
    assert_same(ilk.search(*empty, 2, metric), ilk.search(*dense, 2, metric))


def test_rows_may_be_far_wider_than_dense_ones():
    def spread(dense):
        rows = csr(dense)
        # A multiple of 32, plus 1, leaves every term in its lane of the sum.
        return csr((rows.data, rows.indices * (2**24 + 1), rows.indptr), (len(dense), 2**31 - 1))

    assert_same(ilk.search(spread(ITEMS), spread(QUERIES)), ilk.search(ITEMS, QUERIES))


def test_an_index_is_updated_saved_and_pickled(metric, tmp_path):
    own, dense = ilk.Index(csr(ITEMS[:80]), metric), ilk.Index(ITEMS[:80], metric)
    for index, kind in (own, sparse.coo_array), (dense, np.asarray):
        index.add(kind(ITEMS[80:100]))
        index.add(ITEMS[100:], ids=range(500, 520))
        index.replace([5, 81], kind(QUERIES[:2]))
        index.remove([0, 90])
    own.save(tmp_path / "saved.ilk")
    for index in own, pickle.loads(pickle.dumps(own)), ilk.Index.load(tmp_path / "saved.ilk"):
        assert_same(index.search(csr(QUERIES)), dense.search(QUERIES))
        assert_same(index.neighbors(4), dense.neighbors(4))
        vectors = index.vectors([501, 5, 3])
        assert type(vectors) is csr
        np.testing.assert_array_equal(vectors.toarray(), dense.vectors([501, 5, 3]), strict=True)
    assert own.vectors([]).shape == (0, 70)
    assert ilk.write_index(csr(ITEMS), tmp_path / "written.ilk", metric) == len(ITEMS)
    written = ilk.Index.load(tmp_path / "written.ilk")
    assert_same(written.search(QUERIES), ilk.search(ITEMS, QUERIES, 10, metric))


def damaged(layout, **arrays):
    matrix = csr(np.eye(3, dtype=np.float32)).asformat(layout)
    for name, array in arrays.items():
        kind = getattr(matrix, name).dtype if isinstance(array, list) else None
        setattr(matrix, name, np.asarray(array, kind))
    return matrix


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (damaged("csr", indices=[0, 1, 3]), "row 2 has an entry in column 3"),
        (damaged("csr", indices=[0, -1, 2]), "row 1 has an entry in column -1"),
        (damaged("csr", indices=np.array([0, 1, 2**32])), "column 4294967296"),
        (damaged("csr", indices=np.array([0, 1, 1.5])), "must be one axis of integers"),
        (damaged("csr", indices=[0, 1]), "offsets end at 3, but there are 2 indices"),
        (damaged("csr", data=[1, 1]), "and 2 values"),
        (damaged("csr", indptr=[0, 1, 2]), "3 rows need 4 integer offsets"),
        (damaged("csr", indptr=[0, 2**30, 2, 3]), "offsets must not fall"),
        (damaged("csr", indptr=[-9, 1, 2, 3]), "first offset is negative"),
        (damaged("csr", data=[1, np.nan, 1]), "row 1"),
        (damaged("csr", data=np.array([1, 1, 2**53 + 1])), "row 2, column 2 is 9007199254740993"),
        (damaged("csr", data=np.ones(3, complex)), "real numbers, found complex128"),
        (damaged("csc", indices=[0, 1, 2**30]), "row 1073741824, but there are 3 rows"),
        (damaged("csc", indptr=[0, 2, 1, 3]), "column offsets must rise"),
        (damaged("csc", indptr=[0, 1, 2, 4]), "to at most 3"),
        (damaged("bsr", indices=[0, 1, 3]), "block column 3"),
        (damaged("coo", row=[0, -1, 2]), "row -1"),
        (damaged("coo", col=[0, 1]), "2 column indices"),
        (csr((3, 2**31)), "2147483648 columns"),
    ],
)
def test_a_bad_matrix_is_refused(matrix, message):
    with pytest.raises(ValueError, match=f"items: .*{message}"):
        ilk.search(matrix, np.eye(3))
    with pytest.raises(ValueError, match=f"queries: .*{message}"):
        ilk.Index(csr(np.eye(3))).search(matrix)


def test_sparse_batches_are_refused_with_advice():
    for batches in [csr(ITEMS)] * 2, iter([csr(ITEMS)]), iter([ITEMS, csr(ITEMS)]):
        with pytest.raises(ValueError, match=r"is sparse.*vstack"):
            ilk.search(batches, QUERIES)


def test_dense_queries_on_a_gpu_search_sparse_items(gpu, torch, metric):
    queries = torch.from_numpy(QUERIES).cuda()
    found = ilk.Index(csr(ITEMS), metric, device="cuda").search(queries, 5)
    assert all(part.is_cuda for part in found)
    assert_same([part.cpu().numpy() for part in found], reference_top(ITEMS, QUERIES, 5, metric))


def drowned(rows):
    """Every row has every column, and the same values, so that every pair needs its exact score."""
    return csr((np.ones(rows * 8), np.tile(np.arange(8), rows), np.arange(rows + 1) * 8))


def test_ctrl_c_stops_a_sparse_search(ctrl_c, device):
    items = drowned(400_000)
    ilk.neighbors(items[:9], 1, device=device)  # starts the device
    ctrl_c()
    with pytest.raises(KeyboardInterrupt):
        ilk.neighbors(items, 1, device=device)


def test_a_long_search_on_a_gpu_reports_its_progress(gpu):
    shares = []
    _, ids = ilk.neighbors(
        drowned(40_000), 1, device="cuda", progress=lambda _, done, __: shares.append(done)
    )
    assert shares == sorted(shares)
    assert any(0 < share < 1 for share in shares)
    np.testing.assert_array_equal(ids[:, 0], [1] + [0] * 39_999)


def test_an_automatic_index_moves_to_the_gpu_for_heavy_work_alone(gpu):
    items = csr(sample(3000, 300, 0.3))
    ilk.search(items, items[:1], device="cuda")  # starts the device
    index = ilk.Index(items, threads=1)
    index.search(items[:2], 3)
    assert index.device == "cpu"
    assert_same(index.neighbors(3), ilk.neighbors(items, 3, device="cpu"))
    assert index.device == "cuda:0"


def test_scipy_is_not_imported_by_a_dense_search():
    program = "import sys, ilk; ilk.search([[1.0]], [[1.0]]); sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
