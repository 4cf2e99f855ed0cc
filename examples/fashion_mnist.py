"""Finds the nearest Fashion-MNIST training images to each test image. `./dev demo` runs this."""

import sys
import time

import ilk
from bench.data import Matrix, Unavailable, fashion_mnist


def sketch(image: Matrix) -> list[str]:
    """Draws 28 x 28 pixels as 7 lines of 14 characters."""
    cells = image.reshape(7, 4, 14, 2).mean(axis=(1, 3))
    return ["".join(" .:+*#"[int(cell * 6 / 256)] for cell in line) for line in cells]


def main() -> None:
    try:
        items, queries = fashion_mnist()
    except Unavailable as reason:
        sys.exit(str(reason))

    start = time.perf_counter()
    distances, ids = ilk.search(items, queries, 10, metric="l2")
    seconds = time.perf_counter() - start

    for query in range(3):
        columns = [[f"query {query}", "", *sketch(queries[query])]]
        for item, distance in zip(ids[query, :4], distances[query, :4], strict=True):
            columns.append([f"item {item}", f"at {distance:.1f}", *sketch(items[item])])
        print()
        for line in zip(*columns, strict=True):
            print("".join(f"{text:16}" for text in line).rstrip())
    print(
        f"\nFound the exact 10 nearest of {len(items):,} images for each of {len(queries):,} "
        f"queries in {seconds:.2f} s."
    )


if __name__ == "__main__":
    main()
