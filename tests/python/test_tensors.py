"""torch, CuPy and JAX tensors go in without a copy, and come back in kind."""

import numpy as np
import pytest
from reference_scan import reference_search

import ilk

ITEMS = np.random.default_rng(0).standard_normal((5000, 48), np.float32)
QUERIES = np.random.default_rng(1).standard_normal((90, 48), np.float32)
SCORES, IDS = reference_search(ITEMS, QUERIES, 7, "ip")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(params=["cpu", "cuda:0"])
def device(request):
    if request.param != "cpu":
        request.getfixturevalue("gpu")
    return request.param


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
    with pytest.raises(ValueError, match="float32 cannot hold"):
        index.search(queries.double() / 3, 7)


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
