"""The `implicit` library as a peer."""

from functools import partial
from typing import Any

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from threadpoolctl import threadpool_limits

from bench.data import Matrix
from bench.harness import Call, fastest


def implicit_recommend(items: Matrix, users: Matrix, seen: Any, threads: int) -> Call:
    """`recommend` for all users, with whichever number of BLAS threads is faster."""
    with threadpool_limits(1, "blas"):  # as it asks to be made
        model = AlternatingLeastSquares(factors=items.shape[1], num_threads=threads)
    model.item_factors, model.user_factors = items, users

    def recommend(count: int, blas_threads: int) -> Any:
        with threadpool_limits(blas_threads, "blas"):
            liked = None if seen is None else seen[:count]
            return model.recommend(np.arange(count), liked, 10, seen is not None)[0]

    trials = {str(blas): partial(recommend, min(len(users), 2000), blas) for blas in (1, threads)}
    return partial(recommend, len(users), int(fastest(trials)))
