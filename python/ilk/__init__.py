"""ilk: exact similarity search on CPUs and NVIDIA GPUs."""

from typing import Any

from . import _core
from ._io import load
from ._search import Index, search

__all__ = ["Index", "__version__", "info", "load", "search"]
__version__ = _core.version()


def info() -> dict[str, Any]:
    """Report the version, instruction set, default limits and GPUs, and why a GPU is unusable."""
    return _core.info()
