"""Sparse files are loaded as SciPy's matrices, and are taken wherever rows are."""

import sys

import numpy as np
import pytest
from reference_scan import assert_same
from sparse_samples import assert_product, sample

import ilk

sparse = pytest.importorskip("scipy.sparse")
matrix_market = pytest.importorskip("scipy.io")

DENSE = sample(40, 25, 0.4, dtype=np.float64)


@pytest.fixture(params=["mtx", "npz", "svm"])
def path(request, tmp_path):
    path = tmp_path / f"rows.{request.param}"
    if request.param == "mtx":
        matrix_market.mmwrite(path, sparse.coo_array(DENSE), precision=17)
    elif request.param == "npz":
        sparse.save_npz(path, sparse.csc_array(DENSE))
    else:
        rows = (
            [f"{at}:{value!r}" for at, value in enumerate(row) if value] for row in DENSE.tolist()
        )
        path.write_text("".join(f"{i % 2} {' '.join(row)}\n" for i, row in enumerate(rows)))
    return path


def test_a_file_loads_as_a_csr_array_of_the_callers_own(path):
    rows = ilk.load(path)
    assert type(rows) is sparse.csr_array
    assert rows.indices.dtype == rows.indptr.dtype == np.int32
    np.testing.assert_array_equal(rows.toarray(), DENSE, strict=True)
    rows.data *= 2
    np.testing.assert_array_equal(rows.toarray(), 2 * DENSE)
    np.testing.assert_array_equal(ilk.load([path, path]).toarray(), np.vstack([DENSE, DENSE]))


def test_a_path_is_searched_added_and_multiplied(path, metric):
    wanted = ilk.search(DENSE, DENSE, 5, metric)
    for items, queries in (path, path), (DENSE, path), (path, DENSE):
        assert_same(ilk.search(items, queries, 5, metric), wanted)
    index = ilk.Index(sparse.csr_array((0, 25)), metric)
    index.add(path)
    assert_same(index.search(DENSE, 5), wanted)
    assert_product(ilk.SparseMatrix(path) @ DENSE.T, DENSE, DENSE.T)


def test_libsvm_files_have_labels_a_width_and_a_text_type(tmp_path):
    path = tmp_path / "train.svm"
    path.write_text("+1 1:0.1 2:2\n-1 2:3\n")
    rows, labels = ilk.load(path, names=True, columns=np.int64(6), text_type="float32")
    assert (rows.shape, rows.dtype, labels.tolist()) == ((2, 6), np.float32, ["+1", "-1"])
    assert ilk.load(path).data.tolist() == [0.1, 2, 3]
    assert ilk.search(path, rows, 1, table=True)["name"].tolist() == ["-1", "-1"]
    with pytest.raises(ValueError, match=r"train\.svm:1"):
        ilk.load(path, columns=1)
    with pytest.raises(ValueError, match="columns is 0"):
        ilk.load(path, columns=0)


def test_only_a_sparse_result_needs_scipy(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.sparse", None)
    assert_same(ilk.neighbors(path), ilk.neighbors(DENSE))
    with pytest.raises(ImportError, match="pip install scipy"):
        ilk.load(path)


def test_real_matrices_load_as_in_scipy(sparse_data):
    paths = sorted(sparse_data.glob("suitesparse/*.mtx.gz"))
    assert paths
    for path in paths:
        assert (ilk.load(path) != sparse.csr_array(matrix_market.mmread(path))).nnz == 0
