"""tests/reference/search.hpp in NumPy, with filters, thresholds and ids."""

import numpy as np


def _sum(terms):
    lanes = np.zeros((len(terms), 32))
    for first in range(0, terms.shape[1], 32):
        chunk = terms[:, first : first + 32]
        lanes[:, : chunk.shape[1]] += chunk
    for half in (16, 8, 4, 2, 1):
        lanes = lanes[:, :half] + lanes[:, half:]
    return lanes[:, 0]


def _scores(rows, query, metric):
    if metric == "l2":
        return np.sqrt(_sum((query - rows) ** 2))
    products = _sum(query * rows)
    if metric == "ip":
        return products
    norms = np.sqrt(_sum(query[None] ** 2)) * np.sqrt(_sum(rows**2))
    return np.divide(products, norms, out=np.zeros_like(norms), where=norms != 0).clip(-1, 1)


def reference_search(items, queries, k, metric):
    """For data too large to score whole in the reference's order."""
    items, queries = items.astype(np.float64), queries.astype(np.float64)
    k = min(k, len(items))
    squares = np.einsum("ij,ij->i", items, items)
    scores, ids = np.empty((len(queries), k)), np.empty((len(queries), k), np.int64)
    for at, (query, rough) in enumerate(zip(queries, queries @ items.T, strict=True)):
        # A float64 product in any order is good to far better than this margin.
        margin = 1e-9 * (squares.max() + query @ query)
        if metric == "l2":
            rough -= squares / 2
        elif metric == "cosine":
            rough /= np.sqrt(squares).clip(min=1e-300)
            margin = 1e-9 * np.linalg.norm(query)
        near = np.flatnonzero(rough >= np.partition(rough, -k)[-k] - margin)
        exact = _scores(items[near], query, metric)
        best = np.argsort(exact if metric == "l2" else -exact, kind="stable")[:k]
        scores[at], ids[at] = exact[best], near[best]
    return scores, ids


def _ranked(items, queries, metric, allowed, threshold, ids):
    """Yields the scores and ids of all that each query finds, best first."""
    items = np.asarray(items).astype(np.float64)
    ids = np.arange(len(items)) if ids is None else np.asarray(ids)
    sign = 1 if metric == "l2" else -1
    allowed = np.broadcast_to(allowed, (len(queries), len(items)))
    for query, keep in zip(np.asarray(queries).astype(np.float64), allowed, strict=True):
        scores = _scores(items, query, metric)
        if threshold is not None:
            keep = keep & (sign * scores <= sign * threshold)
        order = np.lexsort((ids[keep], sign * scores[keep]))
        yield scores[keep][order], ids[keep][order]


def reference_top(items, queries, k, metric, allowed=True, threshold=None, ids=None):
    """Scores every pair. `allowed` is a mask over the items' rows, or one for each query."""
    shape = len(queries), min(k, len(items))
    scores, best = np.full(shape, np.nan), np.full(shape, -1)
    for at, found in enumerate(_ranked(items, queries, metric, allowed, threshold, ids)):
        count = min(k, len(found[0]))
        scores[at, :count], best[at, :count] = found[0][:count], found[1][:count]
    return scores, best


def reference_range(items, queries, threshold, metric, allowed=True, ids=None):
    scores, found = zip(*_ranked(items, queries, metric, allowed, threshold, ids), strict=True)
    return {
        "query": np.repeat(np.arange(len(queries)), [len(row) for row in found]),
        "id": np.concatenate(found),
        "score": np.concatenate(scores),
    }


def assert_same(found, wanted):
    """Compares two pairs of scores and ids, or two tables, bit for bit."""
    if isinstance(wanted, dict):
        assert list(found) == list(wanted)
        found, wanted = found.values(), wanted.values()
    for a, b in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)
