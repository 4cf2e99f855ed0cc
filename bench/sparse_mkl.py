"""Intel MKL's sparse products through ctypes, in each of their settings."""

import ctypes
import importlib.metadata
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench.data import Unavailable
from bench.sparse_data import Csr

# From mkl_spblas.h.
_ZERO_BASED, _PLAIN, _TRANSPOSE, _ROW_MAJOR, _AGGRESSIVE = 0, 10, 11, 101, 81
_NOT_SUPPORTED = 6
_EXPECTED_CALLS = 1_000_000
# Idle threads spin for this long: through any gap within MKL's turn, but not into the next turn.
SPIN_MILLISECONDS = 2
# In multiply-adds. Beyond this, one thread has no chance against all.
_SMALL_WORK = 5e6


class _Description(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int), ("mode", ctypes.c_int), ("diagonal", ctypes.c_int))


_GENERAL = _Description(20, 42, 50)


@cache
def _runtime() -> Path | None:
    try:
        files = importlib.metadata.files("mkl") or []
    except importlib.metadata.PackageNotFoundError:
        return None
    paths = (Path(str(file.locate())) for file in files if file.name.startswith("libmkl_rt.so"))
    return next(paths, None)


def problem() -> str:
    """Why MKL cannot run, if it cannot."""
    return "" if _runtime() else "it is missing; on x86-64, pip install mkl"


@cache
def _library() -> ctypes.CDLL:
    if (runtime := _runtime()) is None:
        raise Unavailable(f"MKL: {problem()}")
    library = ctypes.CDLL(str(runtime))
    library.MKL_Get_Max_Threads()  # loads the threading layer
    ctypes.CDLL(str(runtime.with_name("libiomp5.so"))).kmp_set_blocktime(SPIN_MILLISECONDS)
    return library


def describe() -> str:
    """The version, and the kernels that MKL has loaded for this CPU. Call it after a product."""
    kernels = re.search(r"libmkl_(def|mc3|avx\w*)\.so", Path("/proc/self/maps").read_text())
    text = f"MKL {importlib.metadata.version('mkl')}" + (f" ({kernels[0]})" if kernels else "")
    on_amd = "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
    return text + ", which runs a generic path on AMD processors such as this one" * on_amd


def _check(status: int, *, optional: bool = False) -> None:
    if status != 0 and not (optional and status == _NOT_SUPPORTED):
        raise RuntimeError(f"MKL failed with status {status}")


def _address(array: NDArray[Any]) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)


class Setting(NamedTuple):
    threads: int
    optimised: bool  # with hints and mkl_sparse_optimize
    stored_transposed: bool  # for a transposed product: a copy, in place of MKL's own operation

    def __str__(self) -> str:
        parts = f"{self.threads} thr.", "opt." * self.optimised, "copy" * self.stored_transposed
        return ", ".join(filter(None, parts))


class Product:
    """A handle, kept across calls. `call` has its arguments bound, and writes into `out`."""

    def __init__(
        self,
        matrix: Csr,
        transposed: bool,
        dense: NDArray[Any],
        out: NDArray[Any],
        setting: Setting,
    ) -> None:
        self._handle = handle = ctypes.c_void_p()
        self._mkl = mkl = _library()
        if setting.stored_transposed:
            matrix, transposed = matrix.T.tocsr(), False
        self._borrowed, self.setting = (matrix, dense, out), setting
        letter, real = ("s", ctypes.c_float) if out.dtype == np.float32 else ("d", ctypes.c_double)
        operation = _TRANSPOSE if transposed else _PLAIN
        arrays = map(_address, (matrix.indptr, matrix.indptr[1:], matrix.indices, matrix.data))
        create = mkl[f"mkl_sparse_{letter}_create_csr"]
        _check(create(ctypes.byref(handle), _ZERO_BASED, *matrix.shape, *arrays))
        self.take_threads()
        if setting.optimised:
            hint = (handle, operation, _GENERAL)
            if dense.ndim == 1:
                status = mkl.mkl_sparse_set_mv_hint(*hint, _EXPECTED_CALLS)
            else:
                status = mkl.mkl_sparse_set_mm_hint(
                    *hint, _ROW_MAJOR, out.shape[1], _EXPECTED_CALLS
                )
            _check(status, optional=True)
            _check(mkl.mkl_sparse_set_memory_hint(handle, _AGGRESSIVE), optional=True)
            _check(mkl.mkl_sparse_optimize(handle), optional=True)
        first, x, y = (operation, real(1), handle, _GENERAL), _address(dense), _address(out)
        self.call: Callable[[], int]
        if dense.ndim == 1:
            self.call = partial(mkl[f"mkl_sparse_{letter}_mv"], *first, x, real(0), y)
        else:
            width = out.shape[1]
            rest = _ROW_MAJOR, x, width, width, real(0), y, width
            self.call = partial(mkl[f"mkl_sparse_{letter}_mm"], *first, *rest)

    def take_threads(self) -> None:
        """The number of threads is global, so this must follow the use of any other handle."""
        self._mkl.MKL_Set_Num_Threads(self.setting.threads)

    def __del__(self) -> None:
        if self._handle:
            self._mkl.mkl_sparse_destroy(self._handle)


def contenders(
    matrix: Csr, transposed: bool, dense: NDArray[Any], out: NDArray[Any], threads: int
) -> dict[str, Product]:
    """Every setting, by name. All run the whole race, as a short heat is too noisy to choose."""
    small = matrix.nnz * (dense.size // len(dense)) < _SMALL_WORK
    settings = [
        Setting(count, optimised, stored)
        for count in sorted({1, threads} if small else {threads})
        for optimised in (False, True)
        for stored in sorted({False, transposed})
    ]
    return {f"MKL {each}": Product(matrix, transposed, dense, out, each) for each in settings}
