"""Fixtures that find the real data, for the tests of the package and of the program."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


def real_data(kind):
    folder = Path(os.environ.get("ILK_TEST_DATA", ROOT / "../shared/data")).resolve() / kind
    if not folder.is_dir():
        pytest.skip(f"no real data in {folder}: set ILK_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def dense_data():
    return real_data("dense")


@pytest.fixture(scope="session")
def sparse_data():
    return real_data("sparse")
