"""Builds the ground truth for a vector database's benchmark, as ivecs and in big-ann's format.

    python examples/ground_truth.py base.fvecs query.fvecs truth -k 100

writes truth.ivecs and truth.bin. The base is streamed, so it may be larger than memory, and may be
in any format that ilk reads. For an ann-benchmarks HDF5 file, give its name twice.
"""

import argparse
from pathlib import Path

import numpy as np

import ilk


def main() -> None:
    parser = argparse.ArgumentParser(description="Build exact nearest-neighbour ground truth.")
    parser.add_argument("base")
    parser.add_argument("queries")
    parser.add_argument("prefix")
    parser.add_argument("-k", type=int, default=100)
    parser.add_argument("--metric", default="l2")
    parser.add_argument("--memory-limit")
    given = parser.parse_args()

    scores, ids = ilk.search(
        given.base, given.queries, given.k, given.metric, memory_limit=given.memory_limit
    )
    queries, k = ids.shape
    if ids.max(initial=0) >= 2**31:
        parser.error("both formats hold 32-bit ids, and the base has more rows than those number")

    # Each row of an ivecs file starts with its length.
    np.insert(ids, 0, k, axis=1).astype("<i4").tofile(f"{given.prefix}.ivecs")
    with Path(f"{given.prefix}.bin").open("wb") as file:
        np.array([queries, k], "<u4").tofile(file)
        ids.astype("<i4").tofile(file)
        scores.astype("<f4").tofile(file)
    print(f"wrote the {k} best of each of {queries:,} queries to {given.prefix}.ivecs and .bin")


if __name__ == "__main__":
    main()
