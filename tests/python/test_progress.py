"""Progress: a bar for people, nothing for logs, and a callback for programs."""

import io
import re
import sys
import threading
import time
import types

import numpy as np
import pytest

import ilk

ROWS = np.random.default_rng(0).standard_normal((4000, 64), np.float32)


class Terminal(io.StringIO):
    def isatty(self):
        return True


def search_until(finished, seconds=60, **options):
    """Searches a stream of items that lasts until `finished()`, or for that long."""

    def items():
        end = time.monotonic() + seconds
        while not finished() and time.monotonic() < end:
            time.sleep(0.005)
            yield ROWS

    return ilk.search(items(), ROWS[:2], 1, "l2", device="cpu", memory_limit="1M", **options)[1]


def assert_bar_came_and_went(stream):
    *drawn, erased, rest = stream.getvalue().split("\r")
    assert re.match("searching|reading", drawn[1])
    assert (erased, rest) == (" " * len(drawn[-1].rstrip()), "")


def test_a_long_job_shows_a_bar_on_a_terminal(monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := Terminal())
    assert search_until(stream.getvalue).tolist() == [[0], [1]]
    assert_bar_came_and_went(stream)


def test_a_long_job_shows_a_bar_in_a_notebook(monkeypatch):
    kernel = types.SimpleNamespace(OutStream=io.StringIO)
    monkeypatch.setitem(sys.modules, "ipykernel.iostream", kernel)
    monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
    search_until(stream.getvalue)
    assert_bar_came_and_went(stream)


def test_a_bar_can_be_asked_for_anywhere(monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
    search_until(stream.getvalue, progress=True)
    assert_bar_came_and_went(stream)


@pytest.mark.parametrize(("kind", "progress"), [(io.StringIO, None), (Terminal, False)])
def test_logs_and_those_who_decline_get_no_bar(kind, progress, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := kind())
    search_until(stream.getvalue, seconds=1.4, progress=progress)
    assert stream.getvalue() == ""


def test_a_bar_that_cannot_be_drawn_does_not_fail_the_job(monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    assert search_until(bool, seconds=0.2, progress=True).tolist() == [[0], [1]]


def test_a_callback_runs_on_the_callers_thread_and_may_call_ilk():
    reports = []

    def report(step, done, total):
        reports.append((threading.get_ident(), ilk.search(ROWS, ROWS[3], 1, "l2")[1].item()))

    caller = threading.Thread(target=lambda: search_until(lambda: reports[1:], progress=report))
    caller.start()
    caller.join()
    assert reports[:2] == [(caller.ident, 3)] * 2


def test_a_callback_learns_the_total_and_cancels_by_raising():
    def report(step, done, total):
        if step == "searching":
            raise TimeoutError(done, total)

    ties = np.ones((1_000_000, 32), np.float32)  # hours of work
    with pytest.raises(TimeoutError) as raised:
        ilk.Index(ties, device="cpu", progress=report).search(ties, 1)
    done, total = raised.value.args
    assert 0 <= done < total


def test_progress_must_be_a_bool_or_a_function():
    with pytest.raises(TypeError, match="progress is 'yes'"):
        ilk.Index(ROWS, progress="yes")
