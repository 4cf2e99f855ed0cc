"""The command line of the benchmarks: sets up the environment, then runs one job's module."""

import argparse
import importlib
import os
import re
import sys
from pathlib import Path

from bench.harness import Settings

# A job is a module with `run(Settings) -> bool`. Here are its default items and queries.
JOBS = {
    "search": (100_000, 1_000),
    "search-work": (100_000, 1_000),
    "search-gpu": (1 << 20, 10_240),
    "search-scale": (1 << 20, 10_240),
    "sparse": (500_000, 2_000),
    "sparse-gpu": (2_000_000, 2_000),
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description="Times ilk and its peers.")
    parser.add_argument("job", choices=JOBS)
    parser.add_argument(
        "--only",
        metavar="PATTERN",
        type=re.compile,
        default="",
        help="run the cases whose SECTION/NAME matches this regular expression: 'k10/.*-128'",
    )
    parser.add_argument("--list", action="store_true", help="name the cases and stop")
    parser.add_argument("--threads", type=int, default=2, help="for every contender (default: 2)")
    parser.add_argument("--items", type=int, help="rows of generated data; real may have fewer")
    parser.add_argument("--queries", type=int, help="queries in a batch")
    arguments = parser.parse_args()

    # OpenBLAS reads these as it loads, and the first two can halve a peer's speed.
    os.environ.pop("OPENBLAS_CORETYPE", None)
    os.environ.pop("OPENBLAS_L2_SIZE", None)
    # The OpenBLAS in Faiss's wheel does not know the latest Xeons, and would use SSE3 on them.
    if "avx512vl" in Path("/proc/cpuinfo").read_text():
        os.environ["OPENBLAS_CORETYPE"] = "SkylakeX"
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = str(arguments.threads)

    items, queries = JOBS[arguments.job]
    settings = Settings(
        only=arguments.only,
        threads=arguments.threads,
        items=arguments.items or items,
        queries=arguments.queries or queries,
    )
    job = importlib.import_module("bench." + arguments.job.replace("-", "_"))
    names = [name for name in job.case_names() if settings.only.search(name)]
    if not names:
        parser.error(f"no case matches '{settings.only.pattern}': --list alone names them all")
    if arguments.list:
        print(*names, sep="\n")
    elif not job.run(settings):
        print("\nA case failed, or ilk was wrong in the rows marked NO", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
