"""Types of the extension module. An `object` is any array or DLPack capsule."""

from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

class Resources:
    def __init__(
        self,
        device: str,
        threads: int | None,
        memory_limit: float | str | None,
        gpu_memory_limit: float | str | None,
        stream: int,
    ) -> None: ...

class Index:
    def __init__(self, items: object, metric: str, copy: bool, resources: Resources, /) -> None: ...
    def search(
        self, queries: object, k: int, scores: object, ids: object, resources: Resources
    ) -> None: ...
    def size(self) -> int: ...
    def dimensions(self) -> int: ...
    def metric(self) -> str: ...
    def device(self) -> str: ...
    def code_bytes(self) -> int: ...

def result_columns(k: int, items: int, /) -> int: ...
def search(
    items: object,
    queries: object,
    k: int,
    scores: object,
    ids: object,
    metric: str,
    resources: Resources,
) -> None: ...
def load(
    path: str | PathLike[str], format: str, header: bool | None, resources: Resources
) -> NDArray[np.float32]: ...
def info() -> dict[str, Any]: ...
def version() -> str: ...
