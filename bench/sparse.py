"""Sparse matrices on the CPU: products and search."""

import importlib.metadata

import ilk
from bench import sparse_join, sparse_join_cases, sparse_products
from bench.harness import Settings, processor
from bench.sparse_outcomes import names_of


def case_names() -> list[str]:
    return [*names_of(sparse_products.SECTIONS), *sparse_join_cases.CASES]


def run(settings: Settings) -> bool:
    packages = "scipy", "scikit-learn", "sparse_dot_topn"
    print(
        f"{processor()}, {settings.threads} threads. ilk: {ilk.info()}.\n"
        f"{', '.join(f'{name} {importlib.metadata.version(name)}' for name in packages)}.\n"
        "Times are medians; 'vs' is the peer's time over ilk's. Products go into a given array, but"
        " SciPy, which uses one thread, makes a new one and is compared with ilk doing so."
    )
    verdicts = [sparse_products.run_section(key, settings) for key in sparse_products.SECTIONS]
    verdicts += [sparse_join.run_section(key, settings) for key in sparse_join_cases.SECTIONS]
    return all(verdicts)
