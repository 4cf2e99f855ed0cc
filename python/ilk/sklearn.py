"""Drop-in replacements for scikit-learn's estimators."""

from __future__ import annotations

import copy
import math
import numbers
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import scipy.sparse
import sklearn.neighbors
from joblib import effective_n_jobs
from sklearn.base import BaseEstimator
from sklearn.utils import assert_all_finite
from sklearn.utils.validation import check_is_fitted, validate_data

from ._index import Index
from ._options import Limits, Size

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = ["NearestNeighbors"]

#: ilk's metric for each of scikit-learn's that it serves.
_METRICS = {"euclidean": "l2", "l2": "l2", "sqeuclidean": "l2", "cosine": "cosine"}
_FITTED_INPUTS = (BaseEstimator, sklearn.neighbors.BallTree, sklearn.neighbors.KDTree)
_Base: Any = sklearn.neighbors.NearestNeighbors


def _split(values: Any, queries: Any, count: int) -> Any:
    """Make the array of arrays, one for each query, that scikit-learn returns."""
    bounds = np.searchsorted(queries, np.arange(count + 1)).tolist()
    return np.fromiter(map(values.__getitem__, map(slice, bounds, bounds[1:])), object, count)


class NearestNeighbors(_Base):  # type: ignore[misc]
    """`sklearn.neighbors.NearestNeighbors`, with its parameters, attributes and methods.

    Euclidean, squared Euclidean and cosine searches run in ilk, exactly, whatever `algorithm` and
    `leaf_size` say. All others run in scikit-learn. `device` and `memory_limit` are those of
    `ilk.Index`. Dense samples are not copied, so they must not change after `fit`.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **_Base._parameter_constraints,
        "device": [str],
        "memory_limit": [numbers.Real, str, None],
    }

    def __init__(
        self,
        *,
        n_neighbors: int | None = 5,
        radius: float | None = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str = "auto",
        memory_limit: Size = None,
    ) -> None:
        super().__init__(
            n_neighbors=n_neighbors,
            radius=radius,
            algorithm=algorithm,
            leaf_size=leaf_size,
            metric=metric,
            p=p,
            metric_params=metric_params,
            n_jobs=n_jobs,
        )
        self.device = device
        self.memory_limit = memory_limit

    def _ilk_metric(self) -> str | None:
        """Which of the keys of `_METRICS` the parameters amount to, if any."""
        extra, metric = dict(self.metric_params or {}), self.metric
        if metric == "minkowski" and extra.pop("p", self.p) == 2 and extra.pop("w", None) is None:
            metric = "euclidean"
        return metric if isinstance(metric, str) and metric in _METRICS and not extra else None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the samples in the rows of X. y is ignored."""
        self._validate_params()
        self.__dict__.pop("_index", None)
        metric = self._ilk_metric()
        if metric is None or isinstance(X, _FITTED_INPUTS):
            super().fit(X, y)
            return self
        self._check_algorithm_metric()
        self._fit_X = self._validate(X, reset=True)
        # With these, scikit-learn's own methods still serve what ilk does not, by brute force.
        self._fit_method, self._tree = "brute", None
        self.effective_metric_: str = metric
        self.effective_metric_params_: dict[str, Any] = {}
        self.n_samples_fit_ = self._fit_X.shape[0]
        self._build()
        return self

    def _validate(self, X: Any, reset: bool) -> Any:
        own = reset and scipy.sparse.issparse(X)  # scikit-learn too copies sparse samples
        # ilk finds values that are not finite as it goes, which saves a pass.
        return validate_data(
            self, X, reset=reset, accept_sparse="csr", copy=own, ensure_all_finite=False
        )

    @contextmanager
    def _errors_as_sklearn(self, X: Any) -> Iterator[None]:
        try:
            yield
        except ValueError:
            assert_all_finite(X, estimator_name=type(self).__name__, input_name="X")
            raise

    def _limits(self) -> Limits:
        threads = None if self.n_jobs in (None, -1) else effective_n_jobs(self.n_jobs)
        return {"threads": threads, "memory_limit": self.memory_limit}

    def _build(self) -> None:
        metric = _METRICS[self.effective_metric_]
        with self._errors_as_sklearn(self._fit_X):
            self._index = Index(
                self._fit_X, metric, copy=False, device=self.device, **self._limits()
            )

    def _serves(self) -> bool:
        check_is_fitted(self)
        return hasattr(self, "_index")

    def _distances(self, scores: Any) -> Any:
        """Turn ilk's scores into the metric's distances, in place."""
        if self.effective_metric_ == "cosine":
            return np.subtract(1, scores, out=scores)
        return np.square(scores, out=scores) if self.effective_metric_ == "sqeuclidean" else scores

    def _narrowed(self, distances: Any, queries: Any) -> Any:
        """Round to float32 where scikit-learn computes in it."""
        both = self._fit_X, self._fit_X if queries is None else queries
        narrow = all(rows.dtype == np.float32 for rows in both) and (
            self.effective_metric_ == "cosine"
            or (self.effective_metric_ == "euclidean" and all(map(scipy.sparse.issparse, both)))
        )
        return distances.astype(np.float32) if narrow else distances

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Return the distances and indices of each row's nearest samples, nearest first.

        Without X, each sample's nearest among the others.
        """
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        if not (
            self._serves()
            and isinstance(k, numbers.Integral)
            and 0 < int(k) <= self.n_samples_fit_ - (X is None)
        ):
            return super().kneighbors(X, n_neighbors, return_distance)  # or raises its own error
        if X is None:
            scores, ids = self._index.neighbors(int(k), **self._limits())
        else:
            X = self._validate(X, reset=False)
            with self._errors_as_sklearn(X):
                scores, ids = self._index.search(X, int(k), **self._limits())
        return (self._narrowed(self._distances(scores), X), ids) if return_distance else ids

    def _threshold(self, radius: float) -> float:
        """A score that every pair within `radius` reaches."""
        slack = 2.0**-22  # covers the rounding of distances to float32
        if self.effective_metric_ == "cosine":
            return max(1 - radius - slack, -1.0)
        return (
            math.sqrt(radius) if self.effective_metric_ == "sqeuclidean" else radius * (1 + slack)
        )

    def radius_neighbors(
        self,
        X: Any = None,
        radius: Any = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Return the distances and indices of the samples within `radius` of each row, inclusive.

        They always come nearest first. Without X, those around each sample, leaving itself out.
        """
        if not self._serves() or (sort_results and not return_distance):
            return super().radius_neighbors(X, radius, return_distance, sort_results)
        X = None if X is None else self._validate(X, reset=False)
        count = self.n_samples_fit_ if X is None else X.shape[0]
        radii = np.asarray(self.radius if radius is None else radius, np.float64)
        if radii.shape not in ((), (count,)):
            raise ValueError(
                f"radius has shape {radii.shape}: give one, or one for each of {count}"
            )
        if not radii.min() >= 0:
            raise ValueError(f"radius == {radii.min()}, must be >= 0.")
        threshold = self._threshold(float(radii.max()))
        if X is None:
            pairs = self._index.range_neighbors(threshold, **self._limits())
        else:
            with self._errors_as_sklearn(X):
                pairs = self._index.range_search(X, threshold, **self._limits())

        queries, ids, scores = pairs["query"], pairs["id"], pairs["score"]
        limits = radii[queries] if radii.ndim else radii[None]
        if self.effective_metric_ == "sqeuclidean":
            # The square of a rounded root may exceed the radius that the pair lies exactly on.
            within = scores <= np.sqrt(limits)
            distances = np.minimum(self._distances(scores), limits)
        else:
            exact = self._distances(scores)
            distances = self._narrowed(exact, X)
            within = (exact <= limits) | (distances <= limits)
        if not within.all():
            queries, ids, distances = queries[within], ids[within], distances[within]
        indices = _split(ids, queries, count)
        return (_split(distances, queries, count), indices) if return_distance else indices

    def __getstate__(self) -> dict[str, Any]:
        """Leave the index out: it is quicker to rebuild than to store the samples twice."""
        state: dict[str, Any] = copy.copy(super().__getstate__())
        if "_index" in state:
            state["_index"] = None
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_index" in state:
            self._build()
