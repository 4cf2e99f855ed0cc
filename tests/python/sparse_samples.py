"""Seeded sparse matrices for the tests, and how products are judged."""

import numpy as np


def sample(rows, columns, density=0.2, seed=0, dtype=np.float32):
    """A dense array of mostly zeros, with rows of very different lengths and every 7th empty."""
    rng = np.random.default_rng([seed, rows, columns])
    kept = rng.random((rows, columns)) < density * rng.exponential(size=(rows, 1))
    kept[3::7] = False
    values = rng.standard_normal((rows, columns))
    if np.dtype(dtype).kind != "f":
        values = np.ceil(abs(values) * 3) * (np.sign(values) if np.dtype(dtype).kind == "i" else 1)
    return np.where(kept, values, 0).astype(dtype)


def scattered(rows, columns, entries, dtype=np.float32):
    """Values, rows and columns in no order, many of them in one place; and their dense sum."""
    rng = np.random.default_rng(entries)
    places = rng.integers(rows, size=entries), rng.integers(columns, size=entries)
    values = rng.standard_normal(entries).astype(dtype)
    dense = np.zeros((rows, columns), dtype)
    np.add.at(dense, places, values)
    return values, places, dense


def assert_product(found, left, right, dtype=None):
    """`found` must be as close to the float64 product as a sum in any order would be."""
    assert found.dtype == (dtype or np.result_type(left, right))
    left, right = left.astype(np.float64), right.astype(np.float64)
    wanted = left @ right
    assert found.shape == wanted.shape
    bound = (left.shape[-1] + 2) * np.finfo(found.dtype).eps * (abs(left) @ abs(right))
    np.testing.assert_array_less(abs(found - wanted), bound + 1e-300)
