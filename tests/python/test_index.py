"""An index's lifetime: ids, updates, files, pickles, threads and forks."""

import copy
import gc
import multiprocessing
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from reference_scan import assert_same, reference_search, reference_top

import ilk

ITEMS = np.random.default_rng(0).standard_normal((1200, 24), np.float32)
QUERIES = np.random.default_rng(1).standard_normal((30, 24), np.float32)
IDS = (np.random.default_rng(2).permutation(1200) - 100) * 10**12


def assert_holds(index, rows):
    """`rows` maps each id to its vector."""
    ids = sorted(rows)
    items = np.array([rows[id] for id in ids], np.float64)
    assert (len(index), index.ids.tolist()) == (len(ids), ids)
    np.testing.assert_array_equal(index.vectors(ids), items)
    assert_same(index.search(QUERIES, 9), reference_top(items, QUERIES, 9, index.metric, ids=ids))


def test_ties_go_to_the_lower_of_the_callers_ids(device):
    index = ilk.Index([[1], [1], [1], [0]], ids=[30, -7, 2**62, 5], device=device)
    assert index.search([1], 4)[1].tolist() == [-7, 30, 2**62, 5]
    assert index.ids.tolist() == [-7, 5, 30, 2**62]
    assert index.neighbors(1)[1].tolist() == [[30], [-7], [-7], [-7]]
    assert index.range_neighbors(1)["query"].tolist() == [-7, -7, 30, 30, 2**62, 2**62]
    assert [id in index for id in (np.int8(5), 6, -1, 2**70, "5")] == [True] + [False] * 4


@pytest.mark.parametrize("own", [True, False])
def test_ids_stay_stable_through_updates(metric, own, device):
    given = ITEMS[:800].copy()
    index = ilk.Index(given, metric, copy=own, device=device)
    rows = dict(enumerate(ITEMS[:800]))
    index.remove(range(700, 800))
    index.remove(3)
    assert index.add(ITEMS[800:]).tolist() == list(range(800, 1200))
    assert index.add(QUERIES[0], 5000).tolist() == [5000]
    index.replace([10, 900], QUERIES[1:3].astype(np.float64) / 3)
    rows |= dict(enumerate(ITEMS[800:], 800)) | {5000: QUERIES[0]}
    rows |= dict(zip([10, 900], QUERIES[1:3].astype(np.float64) / 3, strict=True))
    assert_holds(index, {id: row for id, row in rows.items() if id != 3 and not 700 <= id < 800})
    assert index.dtype == np.float64
    np.testing.assert_array_equal(given, ITEMS[:800])


def test_an_index_may_start_empty_and_become_so(device):
    index = ilk.Index(ITEMS[:0], device=device)
    assert index.search(QUERIES)[1].shape == (30, 0)
    index.add(iter([ITEMS[:500], ITEMS[500:]]), IDS)
    assert_holds(index, dict(zip(IDS.tolist(), ITEMS, strict=True)))
    assert index.vectors(index.search(QUERIES, 2)[1]).shape == (30, 2, 24)
    index.remove(index.ids)
    assert index.search(QUERIES[0])[1].shape == (0,)


@pytest.mark.parametrize(
    ("update", "message"),
    [
        (lambda index: index.add(QUERIES[:2], [77, 4]), r"\b4\b"),
        (lambda index: index.add(QUERIES[:2], [77, 77]), "77"),
        (lambda index: index.add(QUERIES[:2], [77, -1]), "-1"),
        (lambda index: index.add(QUERIES[:2], [77]), "ids"),
        (lambda index: index.add(QUERIES[:, :5]), "dimensions"),
        (lambda index: index.add(QUERIES * np.nan), "NaN"),
        (lambda index: index.replace([4, 77], QUERIES[:2]), "77"),
        (lambda index: index.remove([4, 77]), "77"),
        (lambda index: index.remove(np.ones(20, bool)), "expected integer ids, found bool"),
        (lambda index: index.vectors([77]), "77"),
    ],
)
def test_a_refused_update_changes_nothing(update, message):
    index = ilk.Index(ITEMS[:20])
    with pytest.raises(ValueError, match=message):
        update(index)
    assert_holds(index, dict(enumerate(ITEMS[:20])))


def test_a_saved_index_loads_updates_and_saves_over_itself(metric, device, tmp_path):
    path, items = tmp_path / "items.ilk", ITEMS.astype(np.float16)
    rows = dict(zip(IDS.tolist(), items, strict=True))
    ilk.Index(items, metric, ids=IDS, device=device).save(path)
    index = ilk.Index.load(path, device=device)
    index.verify()
    assert (index.metric, index.dtype, index.dimensions) == (metric, np.float16, 24)
    assert_holds(index, rows)
    index.remove(IDS[:100])
    index.save(str(path))
    for loaded in (index, ilk.Index.load(path, device=device)):
        assert_holds(loaded, {id: rows[id] for id in IDS[100:].tolist()})


def test_write_index_streams_and_spares_its_input(tmp_path):
    np.save(source := tmp_path / "items.npy", ITEMS)
    assert ilk.write_index(source, tmp_path / "items.ilk", "l2", ids=IDS) == 1200
    assert_holds(
        ilk.Index.load(tmp_path / "items.ilk"), dict(zip(IDS.tolist(), ITEMS, strict=True))
    )
    for items in (source, np.load(source, mmap_mode="r")):
        with pytest.raises(ValueError, match=r"items\.npy"):
            ilk.write_index(items, source)
    np.testing.assert_array_equal(np.load(source), ITEMS)


@pytest.mark.parametrize("share", [0, 0.3, 0.6, 0.999, "truncated"])
def test_a_damaged_index_is_a_value_error_that_names_the_file(share, tmp_path):
    ilk.Index(ITEMS).save(path := tmp_path / "items.ilk")
    data = bytearray(path.read_bytes())
    if share == "truncated":
        del data[-100:]
    else:
        data[int(share * len(data))] ^= 1
    path.write_bytes(data)
    with pytest.raises(ValueError, match=r"items\.ilk"):
        ilk.Index.load(path).verify()


def test_files_that_cannot_be_used_raise_what_open_would(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.ilk"):
        ilk.Index.load(tmp_path / "absent.ilk")
    with pytest.raises(FileNotFoundError):
        ilk.Index(ITEMS).save(tmp_path / "absent/items.ilk")


def out_of_band(index):
    buffers = []
    data = pickle.dumps(index, 5, buffer_callback=buffers.append)
    assert len(data) < 1000
    return pickle.loads(data, buffers=buffers)


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.copy,
        copy.deepcopy,
        out_of_band,
        *(lambda index, p=p: pickle.loads(pickle.dumps(index, p)) for p in (2, 4, 5)),
    ],
)
def test_copies_and_pickles_are_independent(duplicate, device):
    index = ilk.Index(ITEMS, "cosine", ids=IDS, device=device, progress=lambda *report: None)
    index.note = "kept"
    other = duplicate(index)
    index.remove(IDS[:600])
    assert (other.metric, other.device, other.note) == ("cosine", device, "kept")
    assert_holds(other, dict(zip(IDS.tolist(), ITEMS, strict=True)))


def test_an_index_whose_callback_refers_to_it_is_collected():
    class Service:
        def __init__(self):
            self.index = ilk.Index(ITEMS, progress=self.report)

        def report(self, step, done, total):
            self.step = step

    service = weakref.ref(Service())
    gc.collect()
    assert service() is None


def test_a_search_sees_an_update_whole_or_not_at_all(device):
    index, done = ilk.Index(ITEMS[:600], device=device), threading.Event()
    states = [reference_search(ITEMS[:count], QUERIES, 5, "ip")[1] for count in (600, 1200)]

    def search():
        while not done.is_set():
            ids = index.search(QUERIES, 5)[1]
            assert any(np.array_equal(ids, state) for state in states)
            # The index may grow or shrink between sizing the results and filling them.
            found = index.search(QUERIES[0], 2000)[1]
            assert (found >= 0).sum() in (600, 1200)

    with ThreadPoolExecutor(3) as pool:
        searches = [pool.submit(search) for _ in range(3)]
        try:
            for _ in range(60):
                index.remove(index.add(ITEMS[600:], range(600, 1200)))
        finally:
            done.set()
        for running in searches:
            running.result()


def test_threads_that_add_at_once_get_distinct_ids(device):
    index, parts = ilk.Index(ITEMS[:0], device=device), np.split(ITEMS, 60)
    with ThreadPoolExecutor(4) as pool:
        ids = np.concatenate(list(pool.map(index.add, parts)))
    assert_holds(index, dict(zip(ids.tolist(), ITEMS, strict=True)))
    assert len(index) == 1200


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_during_searches_and_updates_can_do_both():
    index, done = ilk.Index(ITEMS, device="cpu"), threading.Event()
    wanted = reference_search(ITEMS, QUERIES, 5, "ip")

    def repeat(work):
        while not done.is_set():
            work()

    def child():
        index.replace(range(300), ITEMS[:300])
        assert_same(index.search(QUERIES, 5), wanted)

    with ThreadPoolExecutor(2) as pool:
        works = lambda: index.search(ITEMS, 5), lambda: index.replace(range(300), ITEMS[:300])
        running = [pool.submit(repeat, work) for work in works]
        try:
            for _ in range(10):
                process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
                process.start()
                process.join(60)
                assert process.exitcode == 0
        finally:
            done.set()
        for work in running:
            work.result()


def test_an_index_is_not_saved_over_its_input(tmp_path):
    np.save(path := tmp_path / "items.npy", np.eye(3))
    with pytest.raises(ValueError, match="would overwrite the input"):
        ilk.Index(path).save(path)
    np.testing.assert_array_equal(ilk.load(path=path), np.eye(3))


def test_a_call_may_set_a_limit_below_the_codes():
    items = np.random.default_rng(0).standard_normal((40_000, 64), np.float32)
    found = ilk.Index(items, device="cpu").search(items[:3], 5, memory_limit="1M")
    assert_same(found, reference_search(items, items[:3], 5, "ip"))
