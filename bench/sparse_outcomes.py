"""What the benchmarks of sparse products share on every device: cases, checks and tables."""

import math
import operator
import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench import sparse_data
from bench.harness import Table, duration, summary

_CHECKED_ROWS = 1024
_REPAID_WITHIN = 20
_ALLOCATING = "SciPy", "torch @"
_NOT_TO_REPAY = "no reordering", "torch @"


class Section(NamedTuple):
    width: int  # of the dense operand; 1 is a vector
    matrices: list[str]
    transposed: bool = False
    dtype: type[np.floating[Any]] = np.float32

    @property
    def title(self) -> str:
        operand = "a vector" if self.width == 1 else f"{self.width} dense columns"
        return f"{'A.T' if self.transposed else 'A'} times {operand}, {self.dtype.__name__}"


def names_of(sections: Mapping[str, Section]) -> list[str]:
    return [f"{key}/{name}" for key, section in sections.items() for name in section.matrices]


@dataclass
class Outcome:
    matrix: sparse_data.Csr
    product: dict[str, float]  # seconds, by contender
    preparation: dict[str, float]
    wrong: list[str]
    notes: dict[str, str]

    def gain(self, peer: str) -> float:
        """A peer that allocates its result meets an ilk that does."""
        return self.product[peer] / self.product["ilk @" if peer in _ALLOCATING else "ilk"]

    def repaid(self, peer: str) -> float:
        """After how many products ilk has made up for its longer preparation."""
        saved = self.product[peer] * (1 - 1 / self.gain(peer))
        spent = self.preparation["ilk"] - self.preparation.get(peer, 0)
        return max(math.ceil(spent / saved), 0) if saved > 0 else math.inf

    @property
    def verdict(self) -> str:
        return f"NO ({', '.join(self.wrong)})" if self.wrong else "yes"

    @property
    def peers(self) -> list[str]:
        return [name for name in self.product if not name.startswith("ilk")]


class Judge:
    """Tells whether a product is as near to the float64 one as a sum in any order would be.

    `fetch(array, rows)` brings rows of the operand or of a product to NumPy.
    """

    def __init__(
        self,
        matrix: sparse_data.Csr,
        dense: Any,
        fetch: Callable[[Any, NDArray[Any]], NDArray[Any]] = operator.getitem,
    ) -> None:
        count = matrix.shape[0]
        self.rows = np.linspace(0, count - 1, min(count, _CHECKED_ROWS), dtype=np.int64)
        self._fetch = fetch
        part = matrix[self.rows].tocsr()
        used = np.unique(part.indices)
        part, operand = part[:, used].astype(np.float64), fetch(dense, used)
        limits, operand = np.finfo(operand.dtype), operand.astype(np.float64)
        terms = (np.diff(part.indptr) + 1).reshape(-1, *[1] * (dense.ndim - 1))
        self._wanted = part @ operand
        self._bound = terms * (limits.eps * (abs(part) @ abs(operand)) + limits.tiny)

    def accepts(self, product: Any) -> bool:
        return bool((abs(self._fetch(product, self.rows) - self._wanted) <= self._bound).all())


def _count(products: float) -> str:
    return "never" if products == math.inf else f"{products:,.0f}"


def report_preparation(section: Section, outcomes: dict[str, Outcome]) -> None:
    table = Table(f"Preparing for {section.title}, and the products that repay it")
    repaid: dict[str, list[float]] = {}
    for name, outcome in outcomes.items():
        row = {"Matrix": name} | {who: duration(time) for who, time in outcome.preparation.items()}
        for peer in outcome.peers:
            if peer not in _NOT_TO_REPAY:
                row[f"Repaid vs {peer}"] = _count(outcome.repaid(peer))
                repaid.setdefault(peer, []).append(outcome.repaid(peer))
        table.add(row | outcome.notes)
    print()
    for peer, counts in repaid.items():
        within = sum(count <= _REPAID_WITHIN for count in counts)
        print(
            f"Products that repay it against {peer}: median {_count(statistics.median(counts))};"
            f" within {_REPAID_WITHIN} on {within} of {len(counts)}."
        )


def report_means(outcomes: dict[str, Outcome], caveats: Mapping[str, str]) -> None:
    """`caveats` holds a sentence for some of the peers."""
    print()
    groups = {"All": "", "Pruned layers": "dlmc/", "Generated": "generated/"}
    for group, prefix in groups.items():
        members = [outcome for name, outcome in outcomes.items() if name.startswith(prefix)]
        if not members or (prefix and len(members) == len(outcomes)):
            continue
        for peer in members[0].peers:
            text = summary([outcome.gain(peer) for outcome in members])
            caveat = f" {caveats[peer]}" if peer in caveats and not prefix else ""
            print(f"{group} ({len(members)}) against {peer}: {text}.{caveat}")
