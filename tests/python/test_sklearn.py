"""`ilk.sklearn.NearestNeighbors` against scikit-learn's own."""

import pickle
import re

import numpy as np
import pytest

import ilk

theirs = pytest.importorskip("sklearn.neighbors").NearestNeighbors
checks = pytest.importorskip("sklearn.utils.estimator_checks")
sparse = pytest.importorskip("scipy.sparse")
ours = ilk.sklearn.NearestNeighbors

SAMPLES = np.random.default_rng(0).standard_normal((400, 8))
QUERIES = np.random.default_rng(1).standard_normal((50, 8))
RADII = {"minkowski": 2.5, "euclidean": 2.5, "l2": 2.5, "sqeuclidean": 6.0, "cosine": 0.3}


@checks.parametrize_with_checks([ours(), ours(metric="cosine"), ours(metric="manhattan")])
def test_scikit_learns_own_checks_pass(estimator, check):
    check(estimator)


def assert_close(found, wanted):
    assert type(found) is type(wanted)
    if isinstance(found, tuple) or found.dtype == object:
        assert np.shape(found[0]) == np.shape(wanted[0])
        for a, b in zip(found, wanted, strict=True):
            assert_close(a, b)
    elif sparse.issparse(found):
        assert_close(found.toarray(), wanted.toarray())
    else:
        np.testing.assert_allclose(found, wanted, atol=1e-5, strict=True)


def assert_agree(parameters, samples, queries, **own):
    a, b = ours(**parameters, **own).fit(samples), theirs(**parameters).fit(samples)
    for name in (
        "effective_metric_",
        "effective_metric_params_",
        "n_features_in_",
        "n_samples_fit_",
    ):
        np.testing.assert_equal(getattr(a, name), getattr(b, name))
    for method, arguments in (
        ("kneighbors", {}),
        ("kneighbors", {"n_neighbors": 9, "return_distance": False}),
        ("kneighbors_graph", {}),
        ("kneighbors_graph", {"mode": "distance"}),
        ("radius_neighbors", {"sort_results": True}),
        ("radius_neighbors_graph", {}),
        ("radius_neighbors_graph", {"mode": "distance", "sort_results": True}),
    ):
        for X in (queries, None):
            assert_close(getattr(a, method)(X, **arguments), getattr(b, method)(X, **arguments))
    return a


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", RADII)
def test_every_method_agrees_with_scikit_learn(name, dtype, device):
    parameters = {"metric": name, "radius": RADII[name]}
    fitted = assert_agree(parameters, SAMPLES.astype(dtype), QUERIES.astype(dtype), device=device)
    assert fitted._index.device == device


@pytest.mark.parametrize(
    "parameters",
    [
        {"algorithm": "kd_tree", "leaf_size": 3, "n_jobs": 1},
        {"algorithm": "ball_tree", "n_jobs": -2},
        {"p": None, "metric_params": {"p": 2}},
        {"p": 1},
        {"metric": "chebyshev"},
        {"metric_params": {"w": np.arange(1.0, 9)}},
        {"metric": lambda a, b: abs(a - b).sum()},
    ],
)
def test_every_parameter_is_honoured(parameters):
    assert_agree({"radius": 2.5, **parameters}, SAMPLES[:60], QUERIES[:9].tolist())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["minkowski", "l2", "cosine"])
def test_sparse_input_runs_in_ilk_and_agrees(name, dtype):
    parameters = {"metric": name, "radius": RADII[name], "algorithm": "brute"}
    samples, queries = (np.where(rows > -0.5, rows, 0).astype(dtype) for rows in (SAMPLES, QUERIES))
    for pair in (
        (sparse.csr_array(samples), sparse.coo_matrix(queries)),
        (sparse.csc_matrix(samples), queries),
        (samples, sparse.csr_array(queries)),
    ):
        assert len(assert_agree(parameters, *pair)._index) == len(samples)


def test_sparse_samples_are_copied(device):
    samples = sparse.csr_array(SAMPLES)
    fitted = ours(device=device).fit(samples)
    samples.data[:] = 0
    for model in fitted, pickle.loads(pickle.dumps(fitted)):
        np.testing.assert_equal(model.kneighbors(QUERIES), ours().fit(SAMPLES).kneighbors(QUERIES))


def test_precomputed_and_fitted_inputs_go_to_scikit_learn():
    distances = np.linalg.norm(SAMPLES[:, None] - SAMPLES, axis=2)
    assert_agree({"metric": "precomputed", "radius": 2.5}, distances, distances[:9])
    refitted = ours().fit(QUERIES).fit(ours().fit(SAMPLES))
    assert_close(refitted.kneighbors(QUERIES), theirs().fit(SAMPLES).kneighbors(QUERIES))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["euclidean", "sqeuclidean", "cosine"])
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_a_returned_distance_is_within_a_radius_of_that_size(kind, name, dtype):
    fitted, queries = ours(metric=name).fit(kind(SAMPLES, dtype=dtype)), kind(QUERIES, dtype=dtype)
    distances, ids = fitted.kneighbors(queries)
    within = fitted.radius_neighbors(queries, distances[:, -1])
    np.testing.assert_array_equal(np.stack(within[0]), distances)
    np.testing.assert_array_equal(np.stack(within[1]), ids)
    below = fitted.radius_neighbors(queries, distances[:, -1] * (1 - 4 * np.finfo(dtype).eps))[1]
    np.testing.assert_array_equal(np.stack(below), ids[:, :-1])


def test_a_squared_radius_includes_the_points_on_it():
    fitted = ours(metric="sqeuclidean").fit([[1, 1], [1, 2], [0, 0]])
    distances, ids = fitted.radius_neighbors([[0, 0]], 2)
    assert (distances[0].tolist(), ids[0].tolist()) == ([0, 2], [2, 0])
    assert fitted.radius_neighbors([[0, 0]], np.inf)[1][0].tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    "misuse",
    [
        lambda kind: kind().kneighbors(QUERIES),
        lambda kind: kind(n_neighbors=0).fit(SAMPLES),
        lambda kind: kind(metric="cosine", algorithm="kd_tree").fit(SAMPLES),
        lambda kind: kind().fit(SAMPLES[:0]),
        lambda kind: kind().fit(SAMPLES * np.nan),
        lambda kind: kind().fit(sparse.csr_array(SAMPLES * np.nan)),
        lambda kind: kind().fit(SAMPLES).kneighbors(QUERIES * np.inf),
        lambda kind: kind().fit(SAMPLES).kneighbors(QUERIES[:, :3]),
        lambda kind: kind().fit(SAMPLES).kneighbors(QUERIES[0]),
        lambda kind: kind().fit(SAMPLES).kneighbors(QUERIES, 401),
        lambda kind: kind().fit(SAMPLES).kneighbors(None, 400),
        lambda kind: kind().fit(SAMPLES).kneighbors(QUERIES, 2.5),
        lambda kind: kind().fit(SAMPLES).kneighbors(QUERIES, 0),
        lambda kind: kind().fit(SAMPLES).kneighbors_graph(mode="other"),
        lambda kind: kind().fit(SAMPLES).radius_neighbors(QUERIES * np.nan),
        lambda kind: kind().fit(SAMPLES).radius_neighbors(None, 1, False, True),
        lambda kind: kind(algorithm="brute").fit(SAMPLES).radius_neighbors(QUERIES, -1),
    ],
)
def test_errors_are_scikit_learns(misuse):
    with pytest.raises((ValueError, TypeError)) as wanted:
        misuse(theirs)
    with pytest.raises(wanted.type, match=re.escape(str(wanted.value))):
        misuse(ours)


def test_feature_names_are_kept_and_checked():
    frame = pytest.importorskip("pandas").DataFrame(SAMPLES, columns=list("abcdefgh"))
    fitted = assert_agree({"radius": 2.5}, frame, frame[:5] + 0.1)
    assert fitted.feature_names_in_.tolist() == list("abcdefgh")
    with pytest.raises(ValueError, match="same order"):
        fitted.kneighbors(frame[list("hgfedcba")])


def test_a_pickle_holds_the_samples_once():
    fitted = ours(metric="cosine").fit(SAMPLES)
    data = pickle.dumps(fitted)
    assert len(data) < 1.2 * SAMPLES.nbytes
    np.testing.assert_equal(pickle.loads(data).kneighbors(QUERIES), fitted.kneighbors(QUERIES))
