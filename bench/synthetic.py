"""Seeded random inputs: plain ones, ones shaped like real embeddings, and hostile ones."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_matrix

from bench.data import Data, Matrix


class Shape(NamedTuple):
    items: int
    queries: int
    dimensions: int


def gaussian(shape: Shape) -> Data:
    return _normal(1, shape.items, shape.dimensions), _normal(2, shape.queries, shape.dimensions)


def skewed(shape: Shape, sigma: float = 1.0) -> Data:
    """Log-normal item norms, as in a recommender's factors."""
    items, queries = gaussian(shape)
    items *= np.exp(sigma * _normal(3, shape.items, 1))
    return items, queries


def mildly_skewed(shape: Shape) -> Data:
    return skewed(shape, sigma=0.5)


def seen_items(items: Matrix, users: Matrix, count: int) -> Any:
    """A sparse matrix of about `count` items for each user, drawn in proportion to their norms."""
    weights = np.linalg.norm(items.astype(np.float64), axis=1)
    seen = np.random.default_rng(4).choice(
        len(items), len(users) * count, p=weights / weights.sum()
    )
    rows = np.repeat(np.arange(len(users), dtype=np.int32), count)
    ones = np.ones(len(seen), np.float32)
    return csr_matrix((ones, (rows, seen.astype(np.int32))), (len(users), len(items)))


def common_direction(shape: Shape) -> Data:
    """Every row holds one vector five times as long as the rest of it: cosines are near 0.96."""
    items, queries = gaussian(shape)
    common = 5 * _normal(3, 1, shape.dimensions)
    return items + common, queries + common


def outlier_coordinates(shape: Shape) -> Data:
    """Three coordinates sit 50 standard deviations out, and vary ten times as much as the rest."""
    items, queries = gaussian(shape)
    for rows in items, queries:
        outliers = rows[:, 1 :: shape.dimensions // 3 + 1]
        outliers *= 10
        outliers += 50
    return items, queries


def decaying_spectrum(shape: Shape) -> Data:
    """Coordinate i has standard deviation 1 / i."""
    items, queries = gaussian(shape)
    scale = (1 / np.arange(1, shape.dimensions + 1)).astype(np.float32)
    return items * scale, queries * scale


def equal_rows(shape: Shape) -> Data:
    items, queries = gaussian(shape)
    return np.repeat(items[:1], shape.items, axis=0), queries


def near_equal_rows(shape: Shape) -> Data:
    """The rows differ in their last few bits."""
    items, queries = gaussian(shape)
    return _normal(3, 1, shape.dimensions) + np.float32(1e-6) * items, queries


def tight_clusters(shape: Shape) -> Data:
    """Four far-apart clusters, so that no one centre helps, with the queries inside them."""
    centres = _normal(3, 4, shape.dimensions)
    items, queries = (
        centres[np.arange(len(rows)) % 4] + np.float32(1e-4) * rows for rows in gaussian(shape)
    )
    return items, queries


def ascending_scores(shape: Shape) -> Data:
    """Rows of one norm on an arc that turns towards the queries: each beats all before it."""
    plane = np.linalg.qr(_normal(3, shape.dimensions, 2))[0].T
    angles = np.linspace(1.5, 0.5, shape.items)
    items = np.stack([np.cos(angles), np.sin(angles)], axis=1) @ plane
    queries = plane[0] + 0.01 * _normal(2, shape.queries, shape.dimensions)
    return items.astype(np.float32), queries.astype(np.float32)


def giant_row(shape: Shape) -> Data:
    """One row is 10^12 times as long as the others, which ruins any scale or mean they share."""
    items, queries = gaussian(shape)
    items[shape.items // 2] *= 1e12
    return items, queries


def _normal(seed: int, rows: int, columns: int) -> Matrix:
    return np.random.default_rng(seed).standard_normal((rows, columns), np.float32)
