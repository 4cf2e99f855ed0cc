"""Matches names that are spelt differently, by the cosine of their character trigrams (TF-IDF).

    pip install scikit-learn
    python examples/match_names.py [KNOWN.csv [WANTED.csv]] > matches.csv

Each file has a header, and names in its first column. With one file, its names are matched against
each other, which finds duplicates. With none, the example takes a few names of its own.
"""

import argparse
import csv
import gzip
import sys

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

import ilk

KNOWN = ["São Paulo", "Saint Petersburg", "Frankfurt am Main", "Rio de Janeiro", "San Francisco"]
WANTED = ["sao paolo", "St. Petersburg", "Frankfurt/Main", "Janeiro, Rio de", "Timbuktu"]


def read_names(path: str) -> list[str]:
    opener = gzip.open if path.endswith(".gz") else open
    with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
        return [row[0] for row in csv.reader(file) if row][1:]


def as_text(name: str) -> str:
    """Keeps a terminal from obeying a name, and a spreadsheet from taking it for a formula."""
    name = "".join(" " if ord(c) < 32 or 127 <= ord(c) < 160 else c for c in name)
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def main() -> None:
    parser = argparse.ArgumentParser(description="Matches names by their character trigrams.")
    parser.add_argument("known", nargs="?")
    parser.add_argument("wanted", nargs="?")
    parser.add_argument("-k", type=int, default=1, help="the most matches for a name")
    parser.add_argument("--threshold", type=float, default=0.4, help="the least cosine")
    arguments = parser.parse_args()
    known = read_names(arguments.known) if arguments.known else KNOWN
    wanted = read_names(arguments.wanted) if arguments.wanted else [] if arguments.known else WANTED

    # Fitted on both lists, so that a trigram which no known name has still counts against a match.
    trigrams = TfidfVectorizer(
        analyzer="char_wb", ngram_range=(3, 3), strip_accents="unicode", dtype=np.float32
    )
    vectors = trigrams.fit_transform(known + wanted)  # a SciPy sparse matrix

    index = ilk.Index(vectors[: len(known)], metric="cosine")
    k, threshold = arguments.k, arguments.threshold
    if arguments.known and not arguments.wanted:
        wanted, pairs = known, index.neighbors(k, threshold=threshold, table=True)
    else:
        pairs = index.search(vectors[len(known) :], k, threshold=threshold, table=True)

    output = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    output.writerow(["name", "match", "cosine"])
    for query, match, cosine in zip(pairs["query"], pairs["id"], pairs["score"], strict=True):
        output.writerow([as_text(wanted[query]), as_text(known[match]), round(float(cosine), 3)])


if __name__ == "__main__":
    main()
