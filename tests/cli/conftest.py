"""Fixtures that run the ilk program in a folder of its own."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def program(tmp_path, monkeypatch):
    """The program's path. The working directory holds items.csv and queries.csv."""
    path = Path(os.environ.get("ILK_PROGRAM", ROOT / "build/dev/bin/ilk")).resolve()
    (tmp_path / "items.csv").write_text("1,0\n0,2\n3,4\n")
    (tmp_path / "queries.csv").write_text("3,0\n")
    monkeypatch.chdir(tmp_path)
    return path


@pytest.fixture
def ilk(program):
    """Runs the program with the words of a line, and checks its exit status."""

    def run(line, *paths, status=0, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        done = subprocess.run([program, *line.split(), *paths], timeout=120, check=False, **options)
        assert done.returncode == status, done.stderr
        return done

    return run
