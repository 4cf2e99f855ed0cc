import os

import pytest

import ilk


@pytest.fixture
def gpu():
    """Skips the test without a usable GPU, or with ILK_REQUIRE_GPU=1 fails it."""
    info = ilk.info()
    if problem := info["cuda_problem"] or info["gpus"][0]["problem"]:
        (pytest.fail if os.environ.get("ILK_REQUIRE_GPU") == "1" else pytest.skip)(problem)
