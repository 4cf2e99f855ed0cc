"""Timing work on a GPU, through PyTorch: by the host's clock, and by the device's own."""

from collections.abc import Callable
from typing import Any

import torch

from bench.harness import Call

#: Runs something, and returns the seconds that one call of it took.
Timer = Callable[[], float]

_CAPTURED_CALLS = 20
_TIMED_CALLS = 3


def finished(call: Call, repeats: int = 1) -> Call:
    """Makes `call` wait for the GPU, so that the host's clock times it."""

    def wait() -> Any:
        for _ in range(repeats):
            answer = call()
        torch.cuda.synchronize()
        return answer

    torch.cuda.synchronize()  # earlier work is not part of the first call
    return wait


def device_seconds(call: Call, repeats: int = 1) -> float:
    """The mean time of calls that queue work on the current stream."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(repeats):
        call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / repeats


def back_to_back(call: Call) -> Timer:
    """For work that takes longer than queueing it does."""

    def timer() -> float:
        call()  # keeps the GPU busy while the first timed call is queued
        return device_seconds(call, _TIMED_CALLS)

    return timer


def replayed(call: Call) -> Timer:
    """For any shorter work: a CUDA graph hides the host. The default stream cannot be captured."""
    graph = torch.cuda.CUDAGraph()
    # Unlike `torch.cuda.graph`, this keeps the stream and does not empty the allocator's cache.
    graph.capture_begin(capture_error_mode="relaxed")
    try:
        for _ in range(_CAPTURED_CALLS):
            call()
    finally:
        graph.capture_end()
    timer = back_to_back(graph.replay)
    return lambda: timer() / _CAPTURED_CALLS
