"""cuSPARSE's products through ctypes, in each of their settings. PyTorch holds the memory."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_int64, c_size_t, c_void_p
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from bench.sparse_data import Csr

# From cusparse.h and library_types.h.
_PLAIN, _ZERO_BASED, _INT32, _COLUMN_MAJOR, _ROW_MAJOR = 0, 0, 2, 1, 2
_WITH_VALUES, _TRANSPOSE_ALG1 = 1, 1
_NOT_SUPPORTED = 10
_REALS = {torch.float32: (0, ctypes.c_float), torch.float64: (1, ctypes.c_double)}
_SPMV = {"CSR_ALG1": 2, "CSR_ALG2": 3, "COO_ALG1": 1, "COO_ALG2": 4, "SELL_ALG1": 5}
_SPMM = {"CSR_ALG2": 6, "CSR_ALG3": 12, "CSR_ALG1": 4}
_SPMM |= {"COO_ALG4": 5, "COO_ALG1": 1, "COO_ALG2": 2, "COO_ALG3": 3}

_SLICE_ROWS = 32
_MOST_PADDING = 3  # slots for each entry


class Refused(RuntimeError):
    """This setting cannot multiply these operands."""


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL("libcusparse.so.12")  # which PyTorch has loaded
    library.cusparseGetErrorString.restype = ctypes.c_char_p
    return library


def _call(name: str, *arguments: Any, optional: bool = False) -> None:
    status = getattr(_library(), f"cusparse{name}")(*arguments)
    if status != 0 and not (optional and status == _NOT_SUPPORTED):
        raise Refused(_library().cusparseGetErrorString(status).decode())


@contextmanager
def silenced() -> Iterator[None]:
    """cuSPARSE writes each refusal to standard error, and has no switch for that."""
    kept = os.dup(2)
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)


def _create(kind: str, *arguments: Any) -> c_void_p:
    made = c_void_p()
    _call(f"Create{kind}", byref(made), *arguments)
    return made


@cache
def _handle_on(stream: int) -> c_void_p:
    handle = _create("")
    _call("SetStream", handle, c_void_p(stream))
    return handle


def _handle() -> c_void_p:
    return _handle_on(torch.cuda.current_stream().cuda_stream)


def version() -> str:
    parts = [ctypes.c_int() for _ in range(3)]
    for index, part in enumerate(parts):
        _call("GetProperty", index, byref(part))
    return ".".join(str(part.value) for part in parts)


def _addresses(*arrays: torch.Tensor) -> list[c_void_p]:
    return [c_void_p(array.data_ptr()) for array in arrays]


def _workspace(like: torch.Tensor, query: str, *arguments: Any) -> torch.Tensor:
    size = c_size_t()
    _call(query, *arguments, byref(size))
    return like.new_empty(max(size.value, 1), dtype=torch.uint8)


class Matrix:
    """Compressed rows on the GPU, with 32-bit indices. Other formats are made on first use."""

    def __init__(self, host: Csr, transposed: bool) -> None:
        self.shape, self._entries = host.shape, host.nnz
        self.csr = [
            torch.from_numpy(part).cuda() for part in (host.indptr, host.indices, host.data)
        ]
        self.type = _REALS[self.csr[2].dtype][0]
        if transposed:  # a copy spares each product the atomic sums of cuSPARSE's own transpose
            self._transpose()

    def _transpose(self) -> None:
        offsets, indices, values = self.csr
        made = [offsets.new_empty(self.shape[1] + 1), *map(torch.empty_like, (indices, values))]
        arrays = _addresses(values, offsets, indices, made[2], made[0], made[1])
        rest = self.type, _WITH_VALUES, _ZERO_BASED, _TRANSPOSE_ALG1
        arguments = _handle(), *self.shape, self._entries, *arrays, *rest
        workspace = _workspace(values, "Csr2cscEx2_bufferSize", *arguments)
        _call("Csr2cscEx2", *arguments, *_addresses(workspace))
        self.shape, self.csr = self.shape[::-1], made

    @cached_property
    def _coo(self) -> list[torch.Tensor]:
        offsets, indices, values = self.csr
        rows = torch.empty_like(indices)
        given, made = _addresses(offsets, rows)
        _call("Xcsr2coo", _handle(), given, self._entries, self.shape[0], made, _ZERO_BASED)
        return [rows, indices, values]

    @cached_property
    def _sliced(self) -> list[torch.Tensor]:
        """Each slice is column-major, and as wide as its longest row. Column -1 is padding."""
        offsets, indices, values = self.csr
        lengths = torch.nn.functional.pad(offsets.diff(), (0, -self.shape[0] % _SLICE_ROWS))
        sizes = lengths.view(-1, _SLICE_ROWS).amax(dim=1).long() * _SLICE_ROWS
        starts = torch.nn.functional.pad(sizes.cumsum(0), (1, 0))
        slots = int(starts[-1])
        if slots > _MOST_PADDING * self._entries:
            raise Refused("too much padding")
        rows = self._coo[0].long()
        ranks = torch.arange(self._entries, device=rows.device) - offsets[rows]
        places = starts[rows // _SLICE_ROWS] + ranks * _SLICE_ROWS + rows % _SLICE_ROWS
        padded_indices, padded_values = indices.new_full((slots,), -1), values.new_zeros(slots)
        padded_indices[places], padded_values[places] = indices, values
        return [starts.int(), padded_indices, padded_values]

    def describe(self, algorithm: str) -> c_void_p:
        """A new descriptor of the format that this algorithm reads."""
        sizes = [c_int64(size) for size in (*self.shape, self._entries)]
        types = _INT32, _ZERO_BASED, self.type
        if algorithm.startswith("CSR"):
            return _create("Csr", *sizes, *_addresses(*self.csr), _INT32, *types)
        if algorithm.startswith("COO"):
            return _create("Coo", *sizes, *_addresses(*self._coo), *types)
        sizes += c_int64(len(self._sliced[2])), c_int64(_SLICE_ROWS)
        return _create("SlicedEll", *sizes, *_addresses(*self._sliced), _INT32, *types)


class Setting(NamedTuple):
    algorithm: str
    column_major: bool = False  # both the operand and the product

    def __str__(self) -> str:
        return self.algorithm + " by columns" * self.column_major


def settings(width: int) -> list[Setting]:
    """The likely winners come first."""
    if width == 1:
        return [Setting(algorithm) for algorithm in _SPMV]
    return [Setting(algorithm, order) for order in (False, True) for algorithm in _SPMM]


class Product:
    """A preprocessed product. `call` queues it on the stream that was current at its making.

    `dense` and `out` are vectors, or packed matrices in the setting's order.
    """

    def __init__(
        self, matrix: Matrix, dense: torch.Tensor, out: torch.Tensor, setting: Setting
    ) -> None:
        self._descriptors: list[tuple[str, c_void_p]] = []
        self._descriptors.append(("SpMat", matrix.describe(setting.algorithm)))
        for array in dense, out:
            sizes, rest = [c_int64(size) for size in array.shape], [*_addresses(array), matrix.type]
            if array.ndim == 1:
                self._descriptors.append(("DnVec", _create("DnVec", *sizes, *rest)))
            else:
                step, order = (0, _COLUMN_MAJOR) if setting.column_major else (1, _ROW_MAJOR)
                made = _create("DnMat", *sizes, sizes[step], *rest, order)
                self._descriptors.append(("DnMat", made))
        a, x, y = (descriptor for _, descriptor in self._descriptors)
        one, zero = (byref(_REALS[out.dtype][1](value)) for value in (1, 0))
        name, algorithms = ("SpMV", _SPMV) if out.ndim == 1 else ("SpMM", _SPMM)
        operations = [_PLAIN] * out.ndim
        rest = [matrix.type, algorithms[setting.algorithm]]
        arguments = _handle(), *operations, one, a, x, zero, y, *rest
        workspace = _workspace(out, f"{name}_bufferSize", *arguments)
        _call(f"{name}_preprocess", *arguments, *_addresses(workspace), optional=True)
        self.call = partial(_call, name, *arguments, *_addresses(workspace))
        self._borrowed = matrix, dense, out, workspace

    def __del__(self) -> None:
        for kind, descriptor in self._descriptors:
            _call(f"Destroy{kind}", descriptor)
