"""What every benchmark shares: timing contenders in turn, and printing Markdown tables.

This module loads before the environment is set up, so it must not import NumPy.
"""

import platform
import re
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Call = Callable[[], Any]

# OpenBLAS's idle threads spin for about 0.1 s, at the expense of whoever runs next.
SPIN_SECONDS = 0.15
# A call this long averages out the drift by itself.
LONG_SECONDS = 4


@dataclass(frozen=True)
class Settings:
    only: re.Pattern[str]
    threads: int
    items: int
    queries: int


@dataclass(frozen=True)
class Timing:
    seconds: float  # the median of all calls
    answer: Any  # what the last call returned


def race(
    contenders: Mapping[str, Call],
    *,
    rounds: int = 3,
    turn_seconds: float = 0.1,
    pause: float = SPIN_SECONDS,
    before: Call = lambda: None,
    before_turn: Callable[[str], Any] = lambda name: None,
) -> dict[str, Timing]:
    """Gives each contender a turn in each round, so that drift in the machine hits all alike.

    A call that is shorter than a turn repeats until the turn is over, and one of several seconds is
    made only once. `before` precedes each call, and `before_turn` each turn, untimed.
    """
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    answers: dict[str, Any] = {}
    for _ in range(rounds):
        for name, call in contenders.items():
            if min(samples[name], default=0) > LONG_SECONDS:
                continue
            before_turn(name)
            time.sleep(pause)
            turn_end = time.perf_counter() + turn_seconds
            while True:
                answers[name] = None  # freeing the last answer is not part of the next call
                before()
                start = time.perf_counter()
                answers[name] = call()
                end = time.perf_counter()
                samples[name].append(end - start)
                if end >= turn_end:
                    break
    return {name: Timing(statistics.median(samples[name]), answers[name]) for name in contenders}


def fastest(trials: Mapping[str, Call], *, pause: float = 0.02) -> str:
    """Names the fastest of a peer's settings: one heat for all, then a final for the best three."""
    heat = race(trials, rounds=1, turn_seconds=0.02, pause=pause)
    finalists = sorted(heat, key=lambda name: heat[name].seconds)[:3]
    final = race(
        {name: trials[name] for name in finalists}, rounds=1, turn_seconds=0.05, pause=pause
    )
    return min(final, key=lambda name: min(final[name].seconds, heat[name].seconds))


def run_scenarios(scenarios: Iterable[Callable[[Settings], bool]], settings: Settings) -> bool:
    """Runs those whose name is asked for. Each prints its table and says whether ilk was exact."""
    verdicts = [run(settings) for run in scenarios if settings.only.search(run.__name__)]
    return all(verdicts)


class Table:
    """A Markdown table that appears row by row. The first row's keys are its header."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._started = False

    def add(self, row: Mapping[str, str]) -> None:
        if not self._started:
            print(f"\n### {self._title}\n\n| {' | '.join(row)} |\n|{'---|' * len(row)}")
            self._started = True
        print(f"| {' | '.join(row.values())} |", flush=True)


def milliseconds(seconds: float) -> str:
    value = seconds * 1e3
    return f"{value:,.0f} ms" if value >= 100 else f"{value:.3g} ms"


def duration(seconds: float) -> str:
    return milliseconds(seconds) if seconds >= 0.9995e-3 else f"{seconds * 1e6:.3g} µs"


def times(ratio: float) -> str:
    return f"{ratio:.0f}x" if ratio >= 100 else f"{ratio:.3g}x"


def summary(ratios: Sequence[float]) -> str:
    return f"geometric mean {times(statistics.geometric_mean(ratios))}, least {times(min(ratios))}"


def against(peer: str, peer_seconds: float, own_seconds: float) -> dict[str, str]:
    """Two cells: a peer's time, and how many times faster ilk is."""
    return {peer: milliseconds(peer_seconds), f"vs {peer}": times(peer_seconds / own_seconds)}


def verdict(agreement: float) -> str:
    """The cell for the share of checked queries on which ilk returned the reference's ids."""
    return "yes" if agreement == 1 else f"NO ({agreement:.0%})"


def processor() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return found[1] if found else platform.machine()
