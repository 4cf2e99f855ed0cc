"""tests/reference/search.hpp in NumPy, for data too large to score whole in its order."""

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
