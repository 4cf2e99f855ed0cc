"""The formats that are read through h5py and pyarrow."""

import subprocess
import sys

import numpy as np
import pytest
from reference_scan import assert_same, reference_search

import ilk

h5py = pytest.importorskip("h5py")
pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

ITEMS = np.random.default_rng(0).standard_normal((15_000, 24), np.float32)
QUERIES = np.random.default_rng(1).standard_normal((30, 24), np.float32)
WANTED = reference_search(ITEMS, QUERIES, 5, "l2")


@pytest.fixture
def ann_file(tmp_path):
    with h5py.File(path := tmp_path / "set.hdf5", "w") as file:
        file.create_dataset("train", data=ITEMS, chunks=(700, 24), compression="gzip")
        file["test"], file["neighbors"], file["labels"] = QUERIES, WANTED[1], np.arange(5)
    return path


def test_hdf5_items_are_train_and_queries_are_test(ann_file, device):
    options = {"device": device, "memory_limit": "1M"}
    assert_same(ilk.search(ann_file, ann_file, 5, "l2", **options), WANTED)
    with h5py.File(ann_file) as file:
        assert_same(ilk.search(file, file, 5, "l2", **options), WANTED)
        assert_same(ilk.Index(file["train"], "l2", device=device).search(file["test"], 5), WANTED)
    np.testing.assert_array_equal(ilk.load(ann_file), ITEMS, strict=True)
    np.testing.assert_array_equal(ilk.load(ann_file, dataset="neighbors"), WANTED[1])


def test_the_only_hdf5_matrix_needs_no_name_and_the_file_no_suffix(tmp_path):
    with h5py.File(tmp_path / "vectors", "w") as file:
        file["embeddings"], file["labels"] = QUERIES.astype(">f2"), np.arange(30)
    np.testing.assert_array_equal(ilk.load(tmp_path / "vectors"), QUERIES.astype("f2"), strict=True)


def test_hdf5_errors_name_the_cause(ann_file, tmp_path):
    with pytest.raises(ValueError, match=r"no dataset 'base'; .* neighbors, test, train"):
        ilk.load(ann_file, dataset="base")
    with pytest.raises(ValueError, match=r"set\.hdf5:/labels: expected a matrix"):
        ilk.load(ann_file, dataset="labels")
    with pytest.raises(FileNotFoundError):
        ilk.load(tmp_path / "absent.h5")
    with pytest.raises(ValueError, match="do not mix"):
        ilk.load([ann_file, "other.npy"])
    ann_file.write_bytes(ann_file.read_bytes()[:-1000])
    with pytest.raises(ValueError, match=r"set\.hdf5: not a whole HDF5 file"):
        ilk.load(ann_file)


def write(path, **columns):
    pq.write_table(pa.table(columns), path, row_group_size=4000)
    return path


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float32()), pa.large_list(pa.float32()), pa.list_(pa.float32(), 24)]
)
def test_a_parquet_list_column_is_streamed_from_many_files(kind, tmp_path, device):
    paths = [
        write(
            tmp_path / f"part-{part}.parquet",
            year=np.zeros(len(rows), int),
            id=pa.array([f"doc{row}" for row in rows], pa.string()),
            emb=pa.array(list(ITEMS[rows]), kind),
        )
        for part, rows in enumerate(np.split(np.arange(15_000), [0, 9000]))
    ]
    assert_same(ilk.search(paths, QUERIES, 5, "l2", device=device, memory_limit="1M"), WANTED)
    table = ilk.search(tmp_path, QUERIES, 5, "l2", device=device, table=True)
    assert table["name"].tolist() == [f"doc{row}" for row in WANTED[1].ravel()]
    np.testing.assert_array_equal(ilk.load(paths), ITEMS, strict=True)


def test_parquet_columns_of_numbers_make_vectors(tmp_path):
    path = write(tmp_path / "t.parquet", user=[7, 9], x=[0.5, 1.5], y=[2.0, 3.0], note=["a", "b"])
    with pytest.raises(ValueError, match="'user' may be ids or values"):
        ilk.load(path)
    rows, names = ilk.load(path, id_column="user", names=True)
    assert (rows.tolist(), names.tolist()) == ([[0.5, 2], [1.5, 3]], ["7", "9"])
    rows, names = ilk.load(path, columns=["y", "user"], id_column=3, names=True)
    assert (rows.tolist(), names.tolist()) == ([[2, 7], [3, 9]], ["a", "b"])


def test_a_pandas_index_gives_names(tmp_path):
    frame = pytest.importorskip("pandas").DataFrame(
        {"x": [1, 2], "y": [3, 4]}, [10, 10], dtype="i1"
    )
    frame.to_parquet(tmp_path / "t.parquet")
    rows, names = ilk.load(tmp_path / "t.parquet", names=True)
    assert (rows.dtype, rows.tolist(), names.tolist()) == (np.int8, [[1, 3], [2, 4]], ["10", "10"])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (None, "row 9000 is null"),
        ([1.0], "row 9000 has 1 values, but row 0 has 2"),
        ([1.0, None], "row 9000, column 1 is null"),
        ([1.0, np.inf], "row 9000, column 1 is infinite"),
    ],
)
def test_a_bad_parquet_row_is_named_with_its_file(row, message, tmp_path):
    good = [[1.0, 2.0]] * 9000
    paths = [write(tmp_path / "a.parquet", v=good), write(tmp_path / "b.parquet", v=[*good, row])]
    with pytest.raises(ValueError, match=rf"b\.parquet: {message}"):
        ilk.search(paths, [1, 1], memory_limit="1M")


def test_parquet_errors_name_the_cause(tmp_path):
    path = write(tmp_path / "t.parquet", a=[[1.0]], b=[[2.0]], c=["text"], d=pa.array([None], "f4"))
    for layout, message in (
        ({}, "give columns= one of a, b"),
        ({"columns": "e"}, "no column is 'e'; there are a, b, c, d"),
        ({"columns": "c"}, "'c' holds string"),
        ({"columns": "d"}, "row 0 is null in 'd'"),
    ):
        with pytest.raises(ValueError, match=message):
            ilk.load(path, **layout)
    with pytest.raises(FileNotFoundError):
        ilk.load(tmp_path / "absent.parquet")
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(ValueError, match=r"t\.parquet: not a whole Parquet file"):
        ilk.load(path)


def test_a_missing_reader_says_what_to_install():
    program = "import sys, ilk; sys.modules['pyarrow'] = None; ilk.load('items.parquet')"
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.stderr.endswith("reading Parquet files needs pyarrow: pip install pyarrow\n")
