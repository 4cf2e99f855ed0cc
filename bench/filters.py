"""What filters cost and save, on any device."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import ilk
from bench.harness import Table, milliseconds, race, times, verdict

TITLE = "Filters: 100 exclusions a query, at random or its own best 100; one allow-list of 1%"


def measure(
    table: Table, index: ilk.Index, items: Any, queries: Any, place: Callable[[Any], Any]
) -> bool:
    """Adds a row. `place` puts an array of ids where `queries` are."""
    random = np.random.default_rng(0)
    best = index.search(queries, 110)[1]
    anywhere = place(random.integers(len(items), size=(len(queries), 100)))
    allowed = random.choice(len(items), len(items) // 100, replace=False)
    search = partial(index.search, queries, 10)
    plain, at_random, own, narrow = race(
        {
            "plain": search,
            "random": partial(search, exclude=anywhere),
            "best": partial(search, exclude=best[:, :100] + 0),
            "allow": partial(search, allow=allowed),
        },
        rounds=7,
        pause=0,
    ).values()
    rising = place(np.sort(allowed))
    among = rising[ilk.search(items[rising], queries, 10)[1]]
    exact = bool((own.answer[1] == best[:, 100:]).all() and (narrow.answer[1] == among).all())
    table.add(
        {
            "Items": "{:,} x {}".format(*items.shape),
            "Queries": f"{len(queries):,}",
            "No filter": milliseconds(plain.seconds),
            "Random exclusions": f"{at_random.seconds / plain.seconds - 1:+.0%}",
            "The best excluded": f"{own.seconds / plain.seconds - 1:+.0%}",
            "Allow-list": milliseconds(narrow.seconds),
            "Faster by": times(plain.seconds / narrow.seconds),
            "Exact": verdict(exact),
        }
    )
    return exact
