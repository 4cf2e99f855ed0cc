"""`ilk.SparseMatrix` with torch's, CuPy's and JAX's arrays on a GPU."""

import pickle

import numpy as np
import pytest
from sparse_samples import assert_product, sample

import ilk

pytestmark = pytest.mark.usefixtures("gpu")

DENSE = sample(300, 200, 0.2)
OPERAND = np.random.default_rng(0).standard_normal((200, 37), np.float32)


@pytest.fixture
def matrix():
    return ilk.SparseMatrix(DENSE)


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture(params=["torch", "cupy"])
def put(request):
    """Copies a NumPy array to the GPU."""
    library = request.getfixturevalue(request.param)
    if request.param == "cupy":
        return library.array
    return lambda array: library.tensor(array, device="cuda")


def get(array):
    return array.get() if hasattr(array, "get") else array.cpu().numpy()


def assert_in_kind(found, like, left, right, dtype=None):
    assert (type(found), found.device) == (type(like), like.device)
    assert_product(get(found), left, right, dtype)


@pytest.mark.parametrize("width", [(), (1,), (5,), (128,), (130,)], ids=str)
@pytest.mark.parametrize("types", ["ff", "fd", "df"])
def test_products_from_either_side_stay_on_the_gpu(put, types, width):
    dense, rng = DENSE.astype(types[0]), np.random.default_rng(1)
    matrix = ilk.SparseMatrix(dense)
    right, left = (rng.standard_normal((n, *width)).astype(types[1]) for n in (200, 300))
    like = put(right)
    assert_in_kind(matrix @ like, like, dense, right)
    assert matrix.gpu_nbytes > 0
    assert_in_kind(matrix.T @ put(left), like, dense.T, left)
    assert_in_kind(matrix.rmatvec(put(left)), like, dense.T, left)
    assert_in_kind(put(left.T.copy()) @ matrix, like, left.T, dense)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "f2", "i4", "i8"])
def test_an_operand_may_have_any_real_type(put, matrix, dtype):
    result = np.float64 if np.dtype(dtype).itemsize > 2 else np.float32
    values = sample(200, 9, 0.5, dtype=dtype)
    operand = put(values)
    assert_in_kind(matrix @ operand, operand, DENSE, values, result)
    assert_in_kind(matrix @ operand[:, 2], operand, DENSE, values[:, 2], result)


@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_an_operand_may_be_any_slice(put, matrix, dtype):
    values = np.random.default_rng(2).standard_normal((400, 200)).astype(dtype)
    operand = put(values)
    for part in np.s_[::2], np.s_[:200, 1:129], np.s_[200:, ::3], np.s_[::2, 7], np.s_[5]:
        assert_in_kind(matrix @ operand[part], operand, DENSE, values[part])
    assert_in_kind(matrix @ operand.T, operand, DENSE, values.T)
    assert_in_kind(matrix @ operand.ravel()[1:201], operand, DENSE, values.ravel()[1:201])


def test_strides_may_be_negative_or_zero(torch, cupy, matrix):
    assert_product(get(matrix @ cupy.array(OPERAND)[::-1, ::-2]), DENSE, OPERAND[::-1, ::-2])
    repeated = torch.tensor(OPERAND[0], device="cuda").expand(200, 37)
    assert_product(get(matrix @ repeated), DENSE, get(repeated))


@pytest.mark.parametrize("shape", [(0, 3, 2), (3, 0, 2), (3, 2, 0), (3, 2, 2)], ids=str)
def test_empty_matrices_give_zeros(put, shape):
    matrix, operand = ilk.SparseMatrix(np.zeros(shape[:2])), put(np.ones(shape[1:]))
    for out in None, put(np.ones(shape[::2])):
        found = get(matrix.multiply(operand, out))
        np.testing.assert_array_equal(found, np.zeros(shape[::2]), strict=True)


def test_out_takes_the_result_on_the_gpu_or_the_host(put, matrix):
    for values in OPERAND, OPERAND[:, 0].copy(), OPERAND.astype(np.float16):
        on_host = np.full((300, *values.shape[1:]), np.nan, np.float32)
        out = put(on_host)
        assert matrix.multiply(put(values), out=out) is out
        assert_product(get(out), DENSE, values)
        assert matrix.multiply(put(values), out=on_host) is on_host
        assert_product(on_host, DENSE, values)


def test_an_unfit_out_is_refused(put, matrix):
    operand = put(OPERAND)
    for out in (
        put(np.zeros((300, 37))),
        put(np.zeros((300, 37), np.int64)),
        put(np.zeros((300, 36), np.float32)),
        put(np.zeros(300 * 37, np.float32)),
        put(np.zeros((300, 37, 1), np.float32)),
        put(np.zeros((37, 300), np.float32)).T,
        put(np.zeros((300, 40), np.float32))[:, :37],
    ):
        with pytest.raises(ValueError, match=r"out: .* float32 with shape \(300, 37\)"):
            matrix.multiply(operand, out)
    with pytest.raises(ValueError, match="out: expected a dense array in host memory"):
        matrix.multiply(OPERAND, put(np.zeros((300, 37), np.float32)))


def test_out_may_adjoin_the_operand_but_not_overlap_it(put, matrix):
    memory = put(np.ones(500, np.float32))
    assert_product(get(matrix.multiply(memory[:200], memory[200:])), DENSE, np.ones(200, "f"))
    with pytest.raises(ValueError, match="overlaps"):
        matrix.multiply(memory[1:201], memory[200:])


def test_a_wrong_shape_is_refused(put, matrix):
    with pytest.raises(ValueError, match=r"shape \(300, 200\) by an array of shape \(37, 200\)"):
        matrix @ put(OPERAND).T
    with pytest.raises(ValueError, match=r"an array of shape \(200, 37\) by a sparse matrix"):
        put(OPERAND) @ matrix
    with pytest.raises(ValueError, match=r"a vector or a matrix, found shape \(200, 37, 1\)"):
        matrix @ put(OPERAND)[..., None]


def test_the_device_decides_where_the_work_is_done(put):
    on_gpu, on_cpu = (ilk.SparseMatrix(DENSE, device=device) for device in ("cuda", "cpu"))
    for values in OPERAND, OPERAND[:, 0].copy():
        assert_product(on_gpu @ values, DENSE, values)
        assert_in_kind(on_cpu @ put(values), put(values), DENSE, values)
    assert on_cpu.gpu_nbytes == 0 < on_gpu.gpu_nbytes


def test_preparing_follows_the_device(put, matrix):
    assert matrix.prepare(37).gpu_nbytes == 0
    on_gpu = ilk.SparseMatrix(DENSE, device="cuda")
    prepared = on_gpu.prepare(37).gpu_nbytes
    assert_product(get(on_gpu @ put(OPERAND)), DENSE, OPERAND)
    assert on_gpu.gpu_nbytes == on_gpu.T.gpu_nbytes == prepared > 0


@pytest.mark.parametrize("width", [(), (4,), (128,)], ids=str)
def test_products_repeat_bit_for_bit_even_from_a_pickle(put, width):
    matrix = ilk.SparseMatrix(sample(500, 5000, 0.2), device="cuda")
    operand = put(np.random.default_rng(3).standard_normal((5000, *width), np.float32))
    first = get(matrix @ operand)
    for same in [matrix] * 5 + [pickle.loads(pickle.dumps(matrix))]:
        assert get(same @ operand).tobytes() == first.tobytes()
        assert same.gpu_nbytes > 0


def occupy_stream(library, busy):
    for _ in range(3):
        library.matmul(busy, busy)


def test_torch_products_wait_their_turn_on_the_callers_stream(torch):
    values = sample(200, 37, 0.5, dtype="i2")  # a type that is copied on its way in
    ready, busy = torch.tensor(values, device="cuda"), torch.ones(8192, 8192, device="cuda")
    operand, matrix = torch.zeros_like(ready), ilk.SparseMatrix(DENSE)
    matrix @ operand
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        occupy_stream(torch, busy)
        operand.copy_(ready)
        product = matrix @ operand
        del matrix  # neither its memory nor the copy's may be reused too early
        torch.zeros(200, 37, device="cuda")
        ilk.SparseMatrix(-DENSE, device="cuda").prepare(37)
        assert_product(get(product), DENSE, values)


def test_cupy_products_wait_their_turn_on_the_callers_stream(cupy, matrix):
    ready, busy = cupy.array(OPERAND), cupy.ones((8192, 8192), np.float32)
    operand = cupy.zeros_like(ready)
    matrix @ operand
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        occupy_stream(cupy, busy)
        operand += ready
        assert_product(get(matrix @ operand), DENSE, OPERAND)


def test_a_matrix_outlives_the_stream_that_it_was_made_on(cupy):
    with cupy.cuda.Stream(non_blocking=True):
        matrix = ilk.SparseMatrix(cupy.array(DENSE), device="cuda")
    assert_product(matrix @ OPERAND, DENSE, OPERAND)


@pytest.mark.parametrize("width", [(), (128,)], ids=str)
@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_prepared_products_are_captured_in_a_graph(torch, dtype, width):
    matrix = ilk.SparseMatrix(DENSE, device="cuda").prepare(*width)
    matrix.T.prepare(*width)
    values = np.random.default_rng(4).standard_normal((2, 200, *width)).astype(dtype)
    operand, graph = torch.tensor(values[0], device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        there = matrix @ operand
        back = matrix.T @ there
    for each in values:
        operand.copy_(torch.tensor(each))
        graph.replay()
        assert_product(get(there), DENSE, each)
        assert_product(get(back), DENSE.T, get(there))


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_jax_in_jax_out(device):
    operand = pytest.importorskip("jax.numpy").asarray(OPERAND)
    product = ilk.SparseMatrix(DENSE, device=device) @ operand
    assert (type(product), product.device) == (type(operand), operand.device)
    assert_product(np.asarray(product), DENSE, OPERAND)
