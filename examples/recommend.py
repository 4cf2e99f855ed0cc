"""Recommends to every user the ten best items that they have not seen, from matrix factors.

    python examples/recommend.py [RATINGS]

RATINGS has a `user item rating` line for each rating, as FilmTrust's ratings.txt does. Without it
the example makes up its own.
"""

import sys
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import svds

import ilk

rng = np.random.default_rng(0)


def read_pairs(path: str) -> Any:
    return np.unique(np.loadtxt(path, np.int64, usecols=(0, 1)), axis=0)


def made_up_pairs(users: int = 1500, items: int = 2000) -> Any:
    """Users see the 30 items that suit their taste best, give or take."""
    appeal = rng.standard_normal((users, 6)) @ rng.standard_normal((6, items))
    seen = np.argsort(-appeal - rng.gumbel(size=appeal.shape), axis=1)[:, :30]
    return np.column_stack([np.repeat(np.arange(users), 30), seen.ravel()])


def main() -> None:
    pairs = rng.permutation(read_pairs(sys.argv[1]) if sys.argv[1:] else made_up_pairs())
    shape = tuple(pairs.max(axis=0) + 1)
    print(f"{len(pairs):,} pairs of {shape[0]:,} users and {shape[1]:,} items")

    # Hide a tenth of the pairs, and factorise the rest. Factors from ALS or BPR serve just as well.
    hidden, known = np.split(pairs, [len(pairs) // 10])
    seen = csr_array((np.ones(len(known), np.float32), tuple(known.T)), shape=shape)
    u, s, vt = svds(seen, k=6, v0=np.ones(min(shape), np.float32))
    user_factors, item_factors = u * s, vt.T

    # Row i of the sparse matrix holds the items that user i must not be offered.
    index = ilk.Index(item_factors, metric="ip")
    scores, offered = index.search(user_factors, k=10, exclude=seen)

    user = hidden[0, 0]
    print(f"for user {user}:", *map("{} ({:.2f})".format, offered[user, :5], scores[user, :5]))
    for name, chosen in (("seen", known), ("hidden", hidden)):
        share = (offered[chosen[:, 0]] == chosen[:, 1:]).any(axis=1).mean()
        print(f"{name} items offered: {share:.1%}")


if __name__ == "__main__":
    main()
