"""ilk search and ilk index on sparse files, against the readers of SciPy and scikit-learn."""

import gzip
import io
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest

sparse = pytest.importorskip("scipy.sparse")
scipy_io = pytest.importorskip("scipy.io")
datasets = pytest.importorskip("sklearn.datasets")

FORMATS = ["csr", "csc", "coo", "bsr", "dia"]
CSR = {"format": b"csr", "shape": (2, 3), "data": [1.0, 2], "indices": [2, 0], "indptr": [0, 1, 2]}
COO = {"format": b"coo", "shape": (2, 3), "data": [1.0, 2]}


def random_matrix(rows=12, columns=18, dtype="float64", seed=0):
    random = np.random.default_rng(seed)
    values = random.uniform(1, 100, (rows, columns)) * (random.random((rows, columns)) < 0.3)
    if np.dtype(dtype).kind != "u":
        values *= random.choice([-1, 1], values.shape)
    return values.astype(dtype)


def products(ilk, items, queries, **options):
    """The product of every query with every item."""
    ilk(f"search {items} {queries} -k 1000000 -o ids.npy --scores scores.npy", **options)
    return np.take_along_axis(np.load("scores.npy"), np.argsort(np.load("ids.npy")), axis=1)


def assert_holds(ilk, file, expected, **options):
    np.save("identity.npy", np.eye(expected.shape[1]))
    np.testing.assert_array_equal(products(ilk, file, "identity.npy", **options).T, expected)


def column(done, name):
    header, *rows = (line.split("\t") for line in done.stdout.splitlines())
    return [row[header.index(name)] for row in rows]


@pytest.mark.parametrize("layout", FORMATS)
@pytest.mark.parametrize("dtype", ["f8", "f4", "bool", "i1", "u2", "i4", "i8", "u8"])
def test_npz_of_every_layout_and_type(ilk, layout, dtype):
    dense = random_matrix(dtype=dtype)
    matrix = sparse.csr_matrix(dense)
    matrix = matrix.tobsr((2, 3)) if layout == "bsr" else matrix.asformat(layout)
    sparse.save_npz("a.npz", matrix, compressed=dtype < "i")
    assert_holds(ilk, "a.npz", dense)


@pytest.mark.parametrize("layout", FORMATS)
def test_npz_with_zip64_wide_indices_and_foreign_orders(ilk, layout, monkeypatch):
    dense = random_matrix()
    matrix = sparse.csr_matrix(dense)
    sparse.save_npz("a.npz", matrix.tobsr((3, 2)) if layout == "bsr" else matrix.asformat(layout))
    with np.load("a.npz") as saved:
        arrays = {name: saved[name] for name in saved.files}
    for name, array in arrays.items():
        if array.ndim > 0:
            arrays[name] = array.astype(f">{array.dtype.kind}8", order="F")
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    np.savez("a.npz", **{**arrays, "format": layout})
    assert b"PK\x06\x06" in Path("a.npz").read_bytes()
    assert_holds(ilk, "a.npz", dense)


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        ({**CSR, "indices": [2, 2], "indptr": [0, 2, 2]}, [[0, 0, 3], [0, 0, 0]]),
        ({**CSR, "indptr": [0, 0, 1]}, [[0, 0, 0], [0, 0, 1]]),
        ({**CSR, "shape": (3,), "indptr": [0, 2]}, [[2, 0, 1]]),
        ({**CSR, "data": [], "indices": np.int32([]), "indptr": [0, 0, 0]}, np.zeros((2, 3))),
        ({**COO, "row": [1, 1], "col": [0, 0]}, [[0, 0, 0], [3, 0, 0]]),
        ({**COO, "coords": [[1, 0], [2, 1]]}, [[0, 2, 0], [0, 0, 1]]),
        ({**COO, "shape": (3,), "coords": [[2, 1]]}, [[0, 2, 1]]),
        (
            {**COO, "format": b"dia", "data": [[1, 2, 3, 4]] * 3, "offsets": [-1, 2, 9]},
            [[0, 0, 3], [1, 0, 0]],
        ),
    ],
)
def test_npz_that_is_untidy_or_has_one_axis(ilk, arrays, expected):
    np.savez("a.npz", **arrays)
    assert_holds(ilk, "a.npz", np.array(expected))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.eye(2)}, "holds 'x.npy': save one dense array with numpy.save"),
        ({}, "holds nothing"),
        (COO, "lacks row.npy"),
        ({**CSR, "format": b"lil"}, "the format is 'lil'"),
        ({**CSR, "format": np.array("csr", dtype=object)}, "not a short string"),
        ({**CSR, "data": np.array([1, 2], dtype=object)}, "is a pickle"),
        ({**CSR, "data": [1j, 2]}, "data.npy: the array holds 'c16'"),
        ({**CSR, "data": [2**53 + 1, 2]}, "which float64 cannot hold"),
        ({**CSR, "data": [[1, 2]]}, "data.npy: the array has 2 axes, not 1"),
        ({**CSR, "shape": (2, 3, 4)}, "shape.npy: the array has 3 axes"),
        ({**CSR, "shape": (2, 2**31)}, "shape.npy: element 1 is 2147483648"),
        ({**CSR, "shape": (2**31 - 1, 3)}, "indptr.npy: its length is 3"),
        ({**CSR, "indices": [3, 0]}, "indices.npy: element 0 is 3, which is not from 0 to 2"),
        ({**CSR, "indices": [0, -1]}, "indices.npy: element 1 is -1"),
        ({**CSR, "indices": [0.0, 1.0]}, "floats, not integers"),
        ({**CSR, "indices": [0]}, "indices.npy: its length is 1"),
        ({**CSR, "indptr": [1, 1, 2]}, "it starts at 1"),
        ({**CSR, "indptr": [0, 2, 1]}, "element 2 is less"),
        ({**CSR, "indptr": [0, 1, 3]}, "indptr.npy: element 2 is 3"),
        ({**CSR, "format": b"bsr", "data": np.ones((2, 1, 2))}, "do not tile"),
        ({**COO, "row": [0, 2], "col": [0, 0]}, "row.npy: element 1 is 2"),
        ({**COO, "coords": [[0, 2], [0, 0]]}, "entry 1 is at (2, 0)"),
        ({**COO, "format": b"dia", "data": [[1]], "offsets": [0, 1]}, "its length is 2"),
    ],
)
def test_a_fault_in_npz_names_the_array(ilk, arrays, message):
    np.savez("a.npz", **arrays)
    assert message in ilk("search a.npz", status=1).stderr


def test_npz_that_is_damaged_or_claims_too_much(ilk):
    np.savez("a.npz", **CSR)
    whole = Path("a.npz").read_bytes()
    Path("a.npz").write_bytes(whole.replace(np.float64(2).tobytes(), np.float64(3).tobytes()))
    assert "data.npy: cannot unpack it (CRC error)" in ilk("search a.npz", status=1).stderr
    Path("a.npz").write_bytes(whole[:-40])
    assert "truncated" in ilk("search a.npz", status=1).stderr

    np.savez("a.npz", **{name: CSR[name] for name in CSR if name != "data"})
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": (10**15,)}
    )
    with zipfile.ZipFile("a.npz", "a") as archive:
        archive.writestr("data.npy", header.getvalue())
    assert "data.npy: the file is truncated" in ilk("search a.npz", status=1).stderr


@pytest.mark.parametrize("kind", [np.array, sparse.coo_matrix])
@pytest.mark.parametrize("dtype", ["f8", "i8"])
@pytest.mark.parametrize(
    ("symmetry", "sign"), [("general", 0), ("symmetric", 1), ("skew-symmetric", -1)]
)
def test_matrix_market_as_scipy_writes_it(ilk, kind, dtype, symmetry, sign):
    dense = random_matrix(70, 70, dtype)
    scipy_io.mmwrite("a.mtx", kind(dense + sign * dense.T), symmetry=symmetry, comment="a\nnote")
    assert_holds(ilk, "a.mtx", sparse.coo_matrix(scipy_io.mmread("a.mtx")).toarray())


@pytest.mark.parametrize("zero_based", [True, False])
def test_libsvm_as_scikit_learn_writes_it(ilk, zero_based):
    labels = sparse.csr_matrix(random_matrix(12, 3, bool, seed=1))
    options = {"multilabel": True, "zero_based": zero_based, "query_id": np.arange(12)}
    datasets.dump_svmlight_file(random_matrix(), labels, "train", comment="note", **options)
    matrix, _ = datasets.load_svmlight_file("train", multilabel=True, zero_based=True)
    assert_holds(ilk, "train", matrix.toarray())


def test_real_files_agree_with_scipy_and_scikit_learn(ilk, sparse_data):
    files = [*sparse_data.glob("suitesparse/*"), *sparse_data.glob("libsvm/*")]
    assert files
    for file in files:
        if ".mtx" in file.suffixes:
            matrix = sparse.csr_matrix(scipy_io.mmread(file))
        else:
            matrix, _ = datasets.load_svmlight_file(file, zero_based=True)
        probes = np.random.default_rng(0).normal(size=(2, matrix.shape[1]))
        np.save("probes.npy", probes)
        error = abs(products(ilk, file, "probes.npy").T - matrix @ probes.T)
        assert (error <= 1e-13 * (abs(matrix) @ abs(probes.T))).all(), file


@pytest.mark.parametrize("limit", ["1G", "4M"])
def test_packed_and_piped_files_of_any_kind_and_type_join(ilk, limit):
    dense = random_matrix(30_000, 18, "f4")
    sparse.save_npz("a.npz", sparse.csc_matrix(dense[:-20]))
    scipy_io.mmwrite("b.mtx", sparse.coo_matrix(dense[-20:-10].astype("f8")), precision=17)
    sparse.save_npz("c.npz", sparse.csr_matrix(dense[-10:]))
    Path("c.gz").write_bytes(gzip.compress(Path("c.npz").read_bytes()))
    items = f"--memory-limit {limit} --items - b.mtx c.gz --queries"
    assert_holds(ilk, items, dense, input=Path("a.npz").read_bytes(), text=False)


@pytest.mark.parametrize(
    "options", ["-k 3", "--metric l2 --threshold 200", "--metric cosine --exclude list"]
)
def test_sparse_files_find_what_dense_ones_do(ilk, options):
    Path("list").write_text("0 1\n2 3\n")
    for name, dense in [
        ("i", random_matrix(40, dtype="i4")),
        ("q", random_matrix(5, dtype="i4", seed=1)),
    ]:
        np.save(f"{name}.npy", dense)
        sparse.save_npz(f"{name}.npz", sparse.csr_matrix(dense))
    expected = ilk(f"search i.npy q.npy {options}").stdout
    for files in ["i.npz q.npz", "i.npz q.npy", "i.npy q.npz"]:
        done = ilk(f"search {files} {options}")
        assert done.stdout == expected
        assert ("40 x 18 sparse items" in done.stderr) == files.startswith("i.npz")
        assert ("5 sparse queries" in done.stderr) == files.endswith("q.npz")
    assert ilk(f"search i.npz {options}").stdout == ilk(f"search i.npy {options}").stdout


def test_libsvm_files_of_two_widths_share_their_columns(ilk):
    Path("train.txt").write_text("cat 0:9 2:1\ndog 2:3\n")
    Path("test.txt").write_text("pet 2:2 7:1\n")
    done = ilk("search train.txt test.txt")
    assert column(done, "score") == ["6", "2"]
    assert column(done, "name") == ["dog", "cat"]
    assert column(done, "query_name") == ["pet", "pet"]
    Path("list").write_text("cat\n")
    assert column(ilk("search train.txt test.txt --allow list"), "id") == ["0"]
    assert "2 x 9 sparse items" in ilk("search train.txt test.txt --columns 9").stderr
    refused = ilk("search train.txt test.txt --queries-columns 3", status=1)
    assert "test.txt:1: feature 7 does not fit in 3 columns" in refused.stderr
    ilk("search train.txt --columns -3", status=2)


def test_an_index_of_sparse_items_is_built_changed_and_searched(ilk):
    dense = random_matrix(dtype="i4")
    for name, rows in [("a", dense[:8]), ("b", dense[8:]), ("c", 2 * dense[:1])]:
        sparse.save_npz(f"{name}.npz", sparse.csr_matrix(rows))
    assert "8 x 18 sparse float64 items" in ilk("index a.npz -o a.ilk").stderr
    assert "sparse: yes" in ilk("index info a.ilk").stdout
    Path("ids").write_text("0\n")
    ilk("index add a.ilk b.npz")
    ilk("index replace a.ilk c.npz --ids ids")
    ilk("index verify a.ilk")
    assert_holds(ilk, "a.ilk", np.vstack([2 * dense[:1], dense[1:]]))
    ilk("index remove a.ilk --ids ids")
    assert "11 x 18 sparse items" in ilk("search a.ilk").stderr


@pytest.mark.parametrize("options", ["a.npz", "a.ilk a.npz --metric ip --gpu-memory-limit 200K"])
def test_a_gpu_prints_what_the_cpu_does(ilk, options):
    if "cuda:0" not in ilk("info").stdout:
        (pytest.fail if os.environ.get("ILK_REQUIRE_GPU") == "1" else pytest.skip)("no GPU")
    sparse.save_npz("a.npz", sparse.csr_matrix(random_matrix(2000, 30)))
    ilk("index a.npz -o a.ilk")
    line = f"search {options} -k 3 --device"
    assert ilk(f"{line} cuda").stdout == ilk(f"{line} cpu").stdout
