"""ilk: exact similarity search on CPUs and NVIDIA GPUs."""

import importlib
from types import ModuleType
from typing import Any

from . import _core
from ._index import Index, write_index
from ._io import Source, load
from ._io import open as open  # not in __all__, where it would hide the built-in
from ._search import neighbors, range_neighbors, range_search, search
from ._sparse import SparseMatrix

__all__ = [
    "Index",
    "Source",
    "SparseMatrix",
    "__version__",
    "info",
    "load",
    "neighbors",
    "range_neighbors",
    "range_search",
    "search",
    "write_index",
]
__version__ = _core.version()


def info() -> dict[str, Any]:
    """Report the version, instruction set, default limits and GPUs, and why a GPU is unusable."""
    return _core.info()


def __getattr__(name: str) -> ModuleType:
    """Import `ilk.sklearn`, and with it scikit-learn, only once it is used."""
    if name == "sklearn":
        return importlib.import_module(".sklearn", __name__)
    raise AttributeError(f"module 'ilk' has no attribute {name!r}")
