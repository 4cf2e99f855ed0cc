"""torch, CuPy and JAX tensors go in without a copy, and come back in kind."""

import numpy as np
import pytest
from reference_scan import assert_same, reference_range, reference_search, reference_top
from sparse_samples import assert_product, sample, scattered

import ilk

ITEMS = np.random.default_rng(0).standard_normal((5000, 48), np.float32)
QUERIES = np.random.default_rng(1).standard_normal((90, 48), np.float32)
SCORES, IDS = reference_search(ITEMS, QUERIES, 7, "ip")


def test_torch_in_torch_out_on_the_same_device(torch, device):
    items = torch.tensor(ITEMS, device=device, requires_grad=True)
    queries = torch.tensor(QUERIES, device=device).T.contiguous().T
    index = ilk.Index(items, copy=False)
    assert index.device == device
    for scores, ids in (
        index.search(queries, 7),
        ilk.search(items, queries.double(), 7),
        ilk.search(ITEMS, queries, 7, device="cpu"),
    ):
        assert (str(scores.device), scores.dtype, ids.dtype) == (device, torch.float64, torch.int64)
        assert (scores.tolist(), ids.tolist()) == (SCORES.tolist(), IDS.tolist())
    assert index.search(queries[3], 7)[1].tolist() == IDS[3].tolist()
    assert index.search(queries[:0], 7)[1].shape == (0, 7)
    np.testing.assert_array_equal(index.search(QUERIES, 7)[1], IDS, strict=True)


def on_host(results):
    if isinstance(results, dict):
        return dict(zip(results, on_host(results.values()), strict=True))
    return [np.array(part.tolist()) for part in results]


@pytest.mark.parametrize(
    "dtype",
    ["float64", "float16", "bfloat16", "int8", "uint8", "int32", "int16", "int64", "bool"],
)
def test_torch_tensors_of_any_real_type_are_searched_exactly(torch, device, dtype):
    items = torch.tensor(abs(ITEMS) * 20, device=device).floor().to(getattr(torch, dtype))
    items = items.T.contiguous().T[::2, ::2]
    queries = torch.tensor(QUERIES[:, :24], device=device).double() / 3
    wanted = reference_search(items.double().cpu().numpy(), queries.cpu().numpy(), 7, "l2")
    index = ilk.Index(items, "l2", copy=False)
    assert_same(on_host(index.search(queries, 7)), wanted)
    assert_same(on_host(ilk.search(items, queries, 7, "l2")), wanted)
    assert index.dtype == {"int16": "float32", "bool": "float32", "int64": "float64"}.get(
        dtype, dtype
    )


def test_a_torch_integer_that_float64_cannot_hold_is_refused(torch, device):
    with pytest.raises(ValueError, match="items: row 1, column 0 is 9007199254740993"):
        ilk.Index(torch.tensor([[2**60], [2**53 + 1]], device=device))


def test_torch_tables_and_self_joins_come_back_in_kind(torch, device):
    items, queries = (torch.tensor(rows, device=device) for rows in (ITEMS[:300], QUERIES))
    table, joined = ilk.range_search(items, queries, 15), ilk.neighbors(items, 3)
    assert {str(part.device) for part in (*table.values(), *joined)} == {device}
    assert_same(on_host(table), reference_range(ITEMS[:300], QUERIES, 15, "ip"))
    others = ~np.eye(300, dtype=bool)
    assert_same(on_host(joined), reference_top(ITEMS[:300], ITEMS[:300], 3, "ip", others))


def best_three():
    mask = np.zeros((len(QUERIES), len(ITEMS)), bool)
    np.put_along_axis(mask, IDS[:, :3], True, axis=1)
    return mask


@pytest.mark.filterwarnings("ignore:Sparse")
def test_torch_filters_in_every_form(torch, device):
    index = ilk.Index(torch.tensor(ITEMS, device=device))
    queries = torch.tensor(QUERIES, device=device)
    ids, mask = torch.tensor(IDS, device=device)[:, :3], torch.tensor(best_three(), device=device)
    stored_false = torch.ones_like(mask).to_sparse_csr()
    stored_false.values().copy_(mask.view(-1))
    for exclude in (
        ids,
        ids.int(),
        ids.cpu(),
        list(ids),
        mask,
        mask.float().to_sparse_csr(),
        mask.float().to_sparse_coo(),
        stored_false,
    ):
        assert index.search(queries, 4, exclude=exclude)[1].tolist() == IDS[:, 3:].tolist()
        assert index.search(QUERIES, 3, allow=exclude)[1].tolist() == IDS[:, :3].tolist()
    for shared in (ids[0], mask[0]):
        assert index.search(queries[0], 4, exclude=shared)[1].tolist() == IDS[0, 3:].tolist()
    assert index.search(queries[0], 2, allow=ids[0, :0])[1].tolist() == [-1, -1]
    with pytest.raises(ValueError, match="exclude: expected integer ids"):
        index.search(queries, exclude=ids.float())


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "int64", "bool"])
@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "bsc"])
def test_torch_sparse_tensors_are_searched_as_their_dense_forms(torch, device, layout, dtype):
    dense = torch.tensor(sample(30, 20) * 4, device=device).to(getattr(torch, dtype))
    blocks = {"blocksize": (3, 4)} if layout[0] == "b" else {}
    rows = dense.to_sparse(layout=getattr(torch, f"sparse_{layout}"), **blocks)
    wanted = on_host(ilk.search(dense, dense, 5, "l2"))
    for found in ilk.search(rows, rows, 5, "l2"), ilk.Index(dense, "l2").search(rows, 5):
        assert {(str(part.device), part.layout) for part in found} == {(device, torch.strided)}
        assert_same(on_host(found), wanted)
    assert_same(on_host(ilk.neighbors(rows, 3)), on_host(ilk.neighbors(dense, 3)))
    assert_same(on_host(ilk.range_neighbors(rows, 1)), on_host(ilk.range_neighbors(dense, 1)))


@pytest.mark.filterwarnings("ignore:Sparse")
def test_torch_sparse_tensors_may_be_uncoalesced_vectors_or_need_gradients(torch):
    values, places, dense = scattered(20, 12, 600)
    rows = torch.sparse_coo_tensor(np.stack(places), values, dense.shape, requires_grad=True)
    assert_same(ilk.search(rows, dense), ilk.search(dense, dense))
    assert not rows.is_coalesced()
    vector = torch.tensor(dense[0]).to_sparse()
    assert_same(on_host(ilk.search(rows, vector)), ilk.search(dense, dense[0]))


@pytest.mark.filterwarnings("ignore:Sparse")
def test_bad_torch_sparse_tensors_are_refused(torch):
    unchecked = {"size": (2, 2), "check_invariants": False}
    for rows, message in (
        (torch.sparse_coo_tensor([[2], [0]], [1.0], **unchecked), "row 2"),
        (torch.sparse_csr_tensor([0, 1, 1], [2**32], [1.0], **unchecked), "column 4294967296"),
        (torch.sparse_csr_tensor([0, 1, 9], [0], [1.0], **unchecked), "offsets end at 9"),
        (torch.sparse_csc_tensor([0, 9, 1], [0], [1.0], **unchecked), "offsets must rise"),
        (torch.ones(2, 2, 2).to_sparse_csr(), "found shape"),
        (torch.ones(2, 2).to_sparse(1), "dense axis"),
        (torch.ones(2, 2, dtype=torch.complex64).to_sparse(), "real numbers"),
    ):
        with pytest.raises(ValueError, match=f"items: .*{message}"):
            ilk.Index(rows)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_torch_operands_of_a_sparse_product_come_back_in_kind(torch, device):
    dense, operand = sample(30, 48), torch.tensor(QUERIES, device=device)
    matrix = ilk.SparseMatrix(torch.tensor(dense, device=device).to_sparse_csr())
    for right in operand.T, operand[0], operand.T.bfloat16():
        product = matrix @ right
        assert str(product.device) == device
        assert_product(product.cpu().numpy(), dense, right.float().cpu().numpy())
    assert_product((operand @ matrix.T).cpu().numpy(), QUERIES, dense.T)
    out = torch.empty(30, 90)
    assert matrix.multiply(operand.T, out=out) is out
    assert_product(out.numpy(), dense, QUERIES.T)
    with pytest.raises(ValueError, match="requires a gradient"):
        matrix @ operand.requires_grad_().T
    with torch.no_grad():
        assert_product((matrix @ operand.T).cpu().numpy(), dense, QUERIES.T)


def test_torch_tensors_update_an_index(torch, device):
    items, ids = torch.tensor(ITEMS, device=device), torch.arange(5000, device=device) + 2**40
    index = ilk.Index(items[:3000], ids=ids[:3000])
    index.add(items[3000:] * 2, ids[3000:])
    index.replace(ids[3000:], items[3000:])
    assert_same(index.search(QUERIES, 7), (SCORES, IDS + 2**40))
    index.remove(ids[1:])
    assert index.vectors(ids[0]).tolist() == ITEMS[0].tolist()


def test_a_data_loader_is_a_stream_of_batches(torch):
    items = torch.tensor(ITEMS).bfloat16()
    wanted = reference_search(items.float().numpy(), QUERIES, 7, "ip")
    assert_same(ilk.search(torch.utils.data.DataLoader(items, 700), QUERIES, 7), wanted)


@pytest.mark.usefixtures("gpu")
def test_work_follows_the_callers_stream(torch):
    items, ready = torch.tensor(ITEMS, device="cuda"), torch.tensor(QUERIES, device="cuda")
    index = ilk.Index(items)
    index.search(ready, 7)
    busy = torch.ones(8192, 8192, device="cuda")
    queries = torch.zeros_like(ready)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            busy @= busy
        queries.copy_(ready)  # still waiting its turn when the search begins
        assert index.search(queries, 7)[1].tolist() == IDS.tolist()


@pytest.mark.usefixtures("gpu")
def test_cupy_in_cupy_out():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        scores, ids = ilk.search(cupy.asarray(ITEMS), cupy.asarray(QUERIES, order="F"), 7)
        assert isinstance(scores, cupy.ndarray)
        assert (scores.tolist(), ids.tolist()) == (SCORES.tolist(), IDS.tolist())


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize(
    "dtype", ["float64", "float16", "int8", "uint8", "int32", "int16", "int64"]
)
def test_cupy_arrays_of_any_real_type_are_searched_exactly(dtype):
    cupy = pytest.importorskip("cupy")
    items = (abs(ITEMS) * 20).astype(dtype)
    wanted = reference_search(items[::-1, ::2], QUERIES[:, :24], 7, "l2")
    found = ilk.search(cupy.asarray(items)[::-1, ::2], cupy.asarray(QUERIES)[:, :24], 7, "l2")
    assert_same(on_host(found), wanted)


@pytest.mark.usefixtures("gpu")
def test_cupy_filters_and_tables():
    cupy = pytest.importorskip("cupy")
    sparse = pytest.importorskip("cupyx.scipy.sparse")
    index, queries = ilk.Index(cupy.asarray(ITEMS)), cupy.asarray(QUERIES)
    ids, mask = cupy.asarray(IDS)[:, :3], cupy.asarray(best_three())
    rows = sparse.csr_matrix(
        pytest.importorskip("scipy.sparse").csr_matrix(best_three(), dtype="f")
    )
    for exclude in (ids, ids.astype("int32"), list(ids), mask, rows):
        assert index.search(queries, 4, exclude=exclude)[1].tolist() == IDS[:, 3:].tolist()
    table = index.range_search(queries, 20)
    assert all(isinstance(column, cupy.ndarray) for column in table.values())
    assert_same(on_host(table), reference_range(ITEMS, QUERIES, 20, "ip"))


def test_jax_bfloat16_and_filters_are_read():
    jnp = pytest.importorskip("jax.numpy")
    items = jnp.asarray(ITEMS, jnp.bfloat16)
    index = ilk.Index(items)
    assert index.dtype == "bfloat16"
    wanted = reference_top(np.asarray(items), QUERIES, 7, "ip", ~best_three())
    assert_same(index.search(QUERIES, 7, exclude=jnp.asarray(IDS[:, :3])), wanted)


def test_jax_never_gets_truncated_ids():
    jnp = pytest.importorskip("jax.numpy")
    with pytest.raises(ValueError, match="jax_enable_x64"):
        ilk.Index(ITEMS[:1], ids=[2**40]).search(jnp.asarray(QUERIES), 1)


def test_jax_in_jax_out():
    jax = pytest.importorskip("jax")
    ids = ilk.search(jax.numpy.asarray(ITEMS), jax.numpy.asarray(QUERIES), 7)[1]
    assert isinstance(ids, jax.Array)
    assert ids.tolist() == IDS.tolist()


@pytest.mark.usefixtures("gpu")
def test_an_automatic_index_moves_to_the_gpu_once_that_pays():
    items = np.random.default_rng(2).standard_normal((200_000, 48), np.float32)
    index = ilk.Index(items, threads=1)
    first = index.search(QUERIES[:1], 7)[1]
    assert index.device == "cpu"
    index.search(np.tile(QUERIES, (100, 1)), 7, gpu_memory_limit="1M")
    assert index.device == "cpu"
    many = index.search(np.tile(QUERIES, (100, 1)), 7)[1]
    assert index.device == "cuda:0"
    assert many[0].tolist() == first[0].tolist()
