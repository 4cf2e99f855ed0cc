"""The program among other processes: signals, pipes, terminals and outputs that fail."""

import os
import pty
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
INPUTS = ["items.csv", "queries.csv"]


def files():
    return sorted(path.name for path in Path().iterdir())


def default_signals():
    """A shell starts background jobs, such as a test run, with some signals ignored."""
    for number in SIGNALS:
        signal.signal(number, signal.SIG_DFL)


@pytest.fixture
def start(program):
    processes = []

    def run(line, **options):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        command = [program, *line.split()]
        processes.append(subprocess.Popen(command, preexec_fn=default_signals, **pipes | options))
        return processes[-1]

    yield run
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def many_rows(program):
    """Their self-join is far more than a pipe holds."""
    np.save("many.npy", np.random.default_rng(0).random((2000, 4), np.float32))


def feed(process):
    """Returns once the program is reading, since no pipe holds this much."""
    process.stdin.write(b"5,7\n" * 500_000)
    process.stdin.flush()


@pytest.mark.parametrize("number", SIGNALS)
@pytest.mark.parametrize(
    "line",
    ["search - queries.csv -o out.tsv", "search items.csv - -o out.npy", "index - -o out.ilk"],
)
def test_a_signal_ends_a_wait_for_input_and_leaves_no_file(start, number, line):
    process = start(line)
    feed(process)
    process.send_signal(number)
    assert process.wait(60) == -number
    assert process.stderr.read() == b""
    assert files() == INPUTS


def test_an_input_cut_short_by_the_same_signal_gives_no_result(start):
    process = start("search - queries.csv -o out.tsv")
    feed(process)
    process.send_signal(signal.SIGINT)
    process.stdin.close()
    assert process.wait(60) == -signal.SIGINT
    assert files() == INPUTS


@pytest.mark.usefixtures("many_rows")
def test_a_signal_ends_a_wait_for_the_reader(start):
    process = start("search many.npy -k 50")
    process.stdout.readline()
    process.terminate()
    assert process.wait(60) == -signal.SIGTERM


@pytest.mark.usefixtures("many_rows")
def test_a_closed_pipe_ends_quietly(start):
    process = start("search many.npy -k 50")
    assert process.stdout.readline() == b"query\trank\tid\tscore\n"
    process.stdout.close()
    assert process.wait(60) == -signal.SIGPIPE
    assert process.stderr.read() == b""


def test_a_terminal_shows_progress_and_then_the_summary(start):
    screen, terminal = pty.openpty()
    process = start("search - queries.csv", stderr=terminal)
    os.close(terminal)
    with open(screen, "rb", buffering=0) as shown:  # noqa: PTH123
        assert shown.read(100).endswith(b"reading...")
        process.communicate(b"5,7\n")
        assert shown.readline().split(b"\r")[-2].startswith(b"top 1 by ip")


@pytest.mark.usefixtures("many_rows")
def test_a_full_disk_under_one_output_leaves_neither(ilk):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    line = "search many.npy -o ids.ivecs --scores scores.npy"
    done = ilk(line, status=1, preexec_fn=limit_file_size)
    assert done.stderr == "ilk: scores.npy: cannot write: File too large\n"
    assert files() == ["items.csv", "many.npy", "queries.csv"]


@pytest.mark.usefixtures("many_rows")
def test_a_write_that_fails_midway_keeps_the_old_file(ilk):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    Path("out.tsv").write_text("old")
    done = ilk("search many.npy -o out.tsv", status=1, preexec_fn=limit_file_size)
    assert done.stderr == "ilk: out.tsv: cannot write: File too large\n"
    assert Path("out.tsv").read_text() == "old"
    assert files() == ["items.csv", "many.npy", "out.tsv", "queries.csv"]


@pytest.mark.parametrize("line", ["search items.csv", "info", "--help"])
def test_a_full_standard_output_is_an_error(ilk, line):
    with Path("/dev/full").open("w") as full:
        done = ilk(line, status=1, stdout=full)
    assert done.stderr == "ilk: standard output: cannot write: No space left on device\n"


def test_dev_stdout_appends_where_the_shell_appends(ilk):
    Path("log").write_text("before\n")
    with Path("log").open("a") as log:
        ilk("search items.csv queries.csv -k 1 -o /dev/stdout", stdout=log)
    assert Path("log").read_text() == "before\nquery\trank\tid\tscore\n0\t0\t2\t9\n"


def test_an_input_is_never_overwritten(ilk):
    Path("link.csv").symlink_to("queries.csv")
    with Path("queries.csv").open("r+") as queries:
        for line, streams in [
            ("items.csv queries.csv -o link.csv", {}),
            ("items.csv - -o queries.csv", {"stdin": queries}),
            ("items.csv queries.csv", {"stdout": queries}),
        ]:
            assert "would overwrite the input" in ilk(f"search {line}", status=1, **streams).stderr
    assert Path("queries.csv").read_text() == "3,0\n"
