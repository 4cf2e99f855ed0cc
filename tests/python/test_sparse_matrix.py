"""`ilk.SparseMatrix` against dense float64 products."""

import copy
import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from reference_scan import assert_same
from sparse_samples import assert_product, sample, scattered

import ilk

sparse = pytest.importorskip("scipy.sparse")
solvers = pytest.importorskip("scipy.sparse.linalg")

DENSE = sample(90, 60, 0.3)
OPERAND = np.random.default_rng(0).standard_normal((60, 37), np.float32)


@pytest.fixture(params=[{}, {"reorder": False}, {"format": "csr"}], ids=str)
def options(request):
    return request.param


@pytest.fixture
def matrix():
    return ilk.SparseMatrix(sparse.csr_array(DENSE))


@pytest.mark.parametrize("seed", range(16))
def test_any_shape_and_width_is_multiplied_from_either_side(seed, options):
    rng = np.random.default_rng(seed)
    rows, columns = rng.integers(1, 500, 2)
    own, other = rng.choice([np.float32, np.float64], 2)
    dense = sample(rows, columns, 10 ** rng.uniform(-2.5, 0), dtype=own)
    matrix = ilk.SparseMatrix(sparse.csr_array(dense), **options)
    for width in (), (1,), (rng.integers(2, 17),), (rng.integers(17, 200),):
        right, left = (rng.standard_normal((n, *width)).astype(other) for n in (columns, rows))
        assert_product(matrix @ right, dense, right)
        assert_product(matrix.T @ left, dense.T, left)
        assert_product(left.T @ matrix, left.T, dense)


def test_every_kind_of_matrix_is_taken(matrix):
    for given in DENSE, DENSE.T.copy().T, sparse.csc_matrix(DENSE), sparse.lil_array(DENSE), matrix:
        made = ilk.SparseMatrix(given)
        assert (made.shape, made.nnz, made.dtype) == ((90, 60), np.count_nonzero(DENSE), "float32")
        assert_product(made @ OPERAND, DENSE, OPERAND)
    assert (ilk.SparseMatrix([[0, 2], [3, 0]]) @ [1, 10]).tolist() == [20, 3]


def test_a_pandas_series_is_a_vector(matrix):
    series = pytest.importorskip("pandas").Series(OPERAND[:, 0])
    assert_product(matrix @ series, DENSE, OPERAND[:, 0])
    assert_same(ilk.search(DENSE, series), ilk.search(DENSE, OPERAND[:, 0]))


def test_the_matrix_is_a_tidy_copy():
    values, places, dense = scattered(20, 12, 600)
    rows = sparse.csr_array(dense)
    for matrix in ilk.SparseMatrix(sparse.coo_array((values, places))), ilk.SparseMatrix(rows):
        rows.data[:] = 0
        matrix.tocsr().data[:] = 0
        assert type(matrix.tocsr()) is sparse.csr_array
        assert matrix.tocsr().has_canonical_format
        np.testing.assert_array_equal(matrix.tocsr().toarray(), dense, strict=True)
        np.testing.assert_array_equal(matrix.T.tocsr().toarray(), dense.T, strict=True)


def test_an_operand_may_have_any_strides(options):
    matrix = ilk.SparseMatrix(DENSE, **options)
    record = np.zeros(60, [("flag", "u1"), ("value", "f4")])
    record["value"] = OPERAND[:, 0]
    for operand in (
        OPERAND[::-1, ::-2],
        np.asfortranarray(OPERAND),
        OPERAND[:, 5],
        OPERAND[:, 5:6],
        np.broadcast_to(OPERAND[0], (60, 37)),
        np.broadcast_to(np.float32(2), 60),
        np.frombuffer(b"." + OPERAND.tobytes(), np.float32, offset=1).reshape(60, 37),
        record["value"],
        OPERAND.astype(">f4"),
    ):
        assert_product(matrix @ operand, DENSE, operand, np.float32)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "f2", "i4", "u4", "i8", "f8"])
def test_the_result_is_float64_if_either_side_needs_it(dtype):
    result = np.float64 if np.dtype(dtype).itemsize > 2 else np.float32
    values = sample(60, 9, 0.5, dtype=dtype)
    for operand in values, values[:, 0]:
        assert_product(ilk.SparseMatrix(DENSE) @ operand, DENSE, operand, result)
    assert_product(ilk.SparseMatrix(values.T) @ OPERAND, values.T, OPERAND, result)


@pytest.mark.parametrize("shape", list(itertools.product([0, 3], repeat=3)))
def test_empty_matrices_give_zeros(shape, options):
    matrix = ilk.SparseMatrix(sparse.csr_array(shape[:2]), **options)
    np.testing.assert_array_equal(matrix @ np.ones(shape[1:]), np.zeros(shape[::2]), strict=True)
    np.testing.assert_array_equal(np.ones(shape[0]) @ matrix, np.zeros(shape[1]), strict=True)
    assert pickle.loads(pickle.dumps(matrix)).tocsr().shape == shape[:2]


@pytest.mark.parametrize("width", [(), (3,), (130,)])
@pytest.mark.parametrize("density", [0.05, 0.5, 0.95])
def test_an_infinity_reaches_only_the_rows_that_use_it(density, width, options):
    rng = np.random.default_rng(0)
    rows = sparse.csr_array(np.where(rng.random((200, 200)) < density, np.float32(1), 0))
    operand = np.ones((200, *width), np.float32)
    operand[[0, 77, 199]] = np.inf
    matrix = ilk.SparseMatrix(rows, **options)
    np.testing.assert_array_equal(matrix @ operand, rows @ operand)
    np.testing.assert_array_equal(matrix.T @ operand, rows.T @ operand)


def test_results_are_aligned_and_the_callers_own(matrix):
    results = [matrix @ OPERAND[:, :width] for width in range(1, 9)] + [DENSE.T @ matrix]
    results.append(matrix @ np.broadcast_to(np.float32(1), (60, 100_000)))
    assert {(result.ctypes.data % 64, result.flags.writeable) for result in results} == {(0, True)}
    assert_product(results[0], DENSE, OPERAND[:, :1])


def test_out_takes_the_result(matrix):
    for operand in OPERAND, OPERAND[:, 0], OPERAND.astype(np.float16):
        out = np.full((90, *operand.shape[1:]), np.nan, np.float32)
        assert matrix.multiply(operand, out=out) is out
        assert_product(out, DENSE, operand)


@pytest.mark.parametrize(
    "out",
    [
        np.empty((90, 37)),
        np.empty((90, 36), np.float32),
        np.empty(90 * 37, np.float32),
        np.empty((90, 37), np.float32, order="F"),
        np.frombuffer(bytes(90 * 37 * 4), np.float32).reshape(90, 37),
        [[0.0] * 37] * 90,
    ],
)
def test_an_unfit_out_is_refused(matrix, out):
    with pytest.raises(ValueError, match="out: expected"):
        matrix.multiply(OPERAND, out)


def test_out_may_adjoin_the_operand_but_not_overlap_it(matrix):
    memory = np.ones(150, np.float32)
    assert_product(matrix.multiply(memory[59::-1], memory[60:]), DENSE, memory[:60])
    for operand, out in (memory[1:61], memory[60:]), (memory[:88:-1][1:], memory[:90]):
        with pytest.raises(ValueError, match="overlaps"):
            matrix.multiply(operand, out)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda a: a @ np.ones(90), r"shape \(90, 60\) by an array of shape \(90,\)"),
        (lambda a: np.ones((2, 60)) @ a, r"shape \(2, 60\) by a sparse matrix of shape \(90, 60\)"),
        (lambda a: a @ np.ones((60, 2, 2)), "a vector or a matrix"),
        (lambda a: a @ 2.0, "a vector or a matrix"),
        (lambda a: a @ np.ones(60, complex), "real numbers"),
        (lambda a: a @ np.zeros(60, "datetime64[s]"), "real numbers"),
        (lambda a: a @ np.ma.masked_all(60), "masked"),
        (lambda a: a @ a.T, "is sparse"),
        (lambda a: a @ sparse.csr_array(OPERAND), "is sparse"),
        (lambda a: a.prepare(-1), "1 column or more, not -1"),
        (lambda a: ilk.SparseMatrix(a, format="ell"), "ell"),
        (lambda a: ilk.SparseMatrix(np.ones(3)), "two axes"),
        (lambda a: ilk.SparseMatrix(sparse.csr_array(([1.0], [5], [0, 1]), (1, 2))), "column 5"),
    ],
)
def test_bad_input_is_a_value_error(matrix, misuse, message):
    with pytest.raises(ValueError, match=message):
        misuse(matrix)


def test_a_missing_gpu_is_an_error():
    with pytest.raises(RuntimeError):
        ilk.SparseMatrix(DENSE, device="cuda:99") @ OPERAND


def test_preparing_packs_what_a_product_would():
    matrix = ilk.SparseMatrix(sample(300, 300, 0.5))
    prepared = matrix.prepare(64).nbytes
    assert prepared >= 4 * matrix.nnz
    assert (matrix @ np.ones((300, 64), np.float32)).shape == (300, 64)
    assert matrix.nbytes == matrix.T.nbytes == prepared
    assert matrix.gpu_nbytes == 0


def test_a_copy_or_pickle_keeps_the_entries_and_options():
    matrix = ilk.SparseMatrix(DENSE.T, format="CSR", threads=1, progress=lambda *_: None).T
    for other in pickle.loads(pickle.dumps(matrix)), copy.deepcopy(matrix), matrix.T.T:
        assert repr(other) == f"<ilk.SparseMatrix of 90 x 60, {matrix.nnz} entries of float32, csr>"
        assert_product(other @ OPERAND, DENSE, OPERAND)


def test_it_serves_as_rows_and_as_a_filter(matrix):
    assert_same(ilk.search(matrix, matrix, 4), ilk.search(DENSE, DENSE, 4))
    assert_same(ilk.neighbors(matrix.T, 4), ilk.neighbors(DENSE.T, 4))
    found = ilk.search(DENSE[:60], DENSE, exclude=matrix)
    assert_same(found, ilk.search(DENSE[:60], DENSE, exclude=DENSE != 0))


def test_scipys_solvers_take_it():
    dense = DENSE.astype(np.float64)
    matrix, wanted = ilk.SparseMatrix(dense), np.arange(60.0)
    assert_product(solvers.aslinearoperator(matrix).H @ dense, dense.T, dense)
    found = solvers.lsqr(matrix, dense @ wanted, atol=1e-13, btol=1e-13, iter_lim=999)[0]
    np.testing.assert_allclose(found, wanted, atol=1e-6)
    largest = solvers.svds(matrix, 3, v0=wanted, return_singular_vectors=False)
    np.testing.assert_allclose(np.sort(largest), np.linalg.svd(dense)[1][2::-1])
    normal = dense.T @ dense + np.eye(60)
    solution, status = solvers.cg(ilk.SparseMatrix(normal), normal @ wanted)
    assert status == 0
    np.testing.assert_allclose(solution, wanted, atol=0.1)


def test_threads_share_one_matrix_from_its_first_product():
    dense = sample(600, 600, 0.3)
    matrix, widths = ilk.SparseMatrix(dense), [1, 64, 8, 64] * 4
    with ThreadPoolExecutor(4) as pool:
        products = pool.map(lambda width: dense[:width] @ matrix, widths)
    for width, product in zip(widths, products, strict=True):
        assert_product(product, dense[:width], dense)


def test_ctrl_c_stops_a_long_product(ctrl_c):
    matrix = ilk.SparseMatrix(np.ones((1000, 20_000), np.float32), format="csr", threads=1)
    operand, steps = np.broadcast_to(np.float32(1), (20_000, 20_000)), []
    ctrl_c()
    with pytest.raises(KeyboardInterrupt):
        steps.append(matrix @ operand)
    assert not steps
