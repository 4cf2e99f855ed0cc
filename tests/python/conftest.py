import os
import signal
import threading

import pytest

import ilk

# JAX would take three quarters of the GPU in each process, and starve tests that run beside it.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture
def gpu():
    """Skips the test without a usable GPU, or with ILK_REQUIRE_GPU=1 fails it."""
    info = ilk.info()
    if problem := info["cuda_problem"] or info["gpus"][0]["problem"]:
        (pytest.fail if os.environ.get("ILK_REQUIRE_GPU") == "1" else pytest.skip)(problem)


@pytest.fixture(params=["cpu", "cuda:0"])
def device(request):
    if request.param != "cpu":
        request.getfixturevalue("gpu")
    return request.param


@pytest.fixture(params=["ip", "cosine", "l2"])
def metric(request):
    return request.param


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def ctrl_c():
    """Presses Ctrl-C shortly after it is called."""
    # A shell starts background jobs with the signal ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    yield timer.start
    timer.cancel()
    signal.signal(signal.SIGINT, inherited)
