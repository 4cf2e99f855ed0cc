"""Reading matrices from files."""

from os import PathLike

import numpy as np
from numpy.typing import NDArray

from . import _core


def load(
    path: str | PathLike[str], *, format: str | None = None, header: bool | None = None
) -> NDArray[np.float32]:
    """Read an npy, fvecs or CSV file, plain or compressed, as a float32 matrix.

    `format` is "npy", "fvecs" or "csv", for a file whose name does not tell. `header` says whether
    the first row of a CSV file holds column names, for a file where that is ambiguous.
    """
    return _core.load(path, format or "", header, _core.Resources("cpu", None, None, None, 0))
