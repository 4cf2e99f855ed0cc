"""The caller's arrays on their way into the library, and results in kind on the way out."""

import sys
from typing import Any

import numpy as np

_CUDA_DEVICE_TYPES = (2, 13)  # DLPack's numbers for device and managed memory
_FLOAT32 = np.dtype(np.float32)


def _inexact(name: str, dtype: object) -> ValueError:
    return ValueError(
        f"{name}: float32 cannot hold these {dtype} values exactly; to search them rounded,"
        " convert them to a float32 array first"
    )


def _exact_float32(given: Any, name: str) -> Any:
    with np.errstate(all="ignore"):
        rows = given.astype(np.float32, order="C")
        if given.ndim == 0 or np.can_cast(given.dtype, np.float32):
            return rows
        step = max(1, len(given) * 2**16 // max(given.size, 1))  # keeps the temporaries small
        for first in range(0, len(given), step):
            part, original = rows[first : first + step], given[first : first + step]
            if not ((part.astype(given.dtype) == original) | np.isnan(part)).all():
                raise _inexact(name, given.dtype)
    return rows


class Rows:
    """Rows of float32 values. This class serves NumPy, and whatever NumPy can read."""

    #: The CUDA stream that the array's library is working on; 0 is the default stream.
    stream = 0

    def __init__(self, array: Any, name: str) -> None:
        array = self._prepare(array, name)
        #: Whether the caller gave one vector, not a matrix.
        self.is_vector: bool = array.ndim == 1 and array.shape[0] > 0
        if array.ndim == 1:
            array = array.reshape(int(self.is_vector), array.shape[0])
        if array.ndim != 2:
            raise ValueError(
                f"{name}: expected a matrix with a vector in each row,"
                f" found shape {tuple(array.shape)}"
            )
        self.array = array
        self.count: int = array.shape[0]

    def _prepare(self, array: Any, name: str) -> Any:
        if type(array) is not np.ndarray and np.ma.is_masked(array):
            raise ValueError(f"{name}: some values are masked; fill them or drop their rows")
        rows = np.asarray(array)
        if rows.dtype != _FLOAT32:
            if rows.dtype.kind not in "biuf":
                raise ValueError(
                    f"{name}: expected a dense array of real numbers,"
                    f" found {type(array).__name__} of {rows.dtype}"
                )
            rows = _exact_float32(rows, name)
        if not rows.flags.aligned or (rows.ndim > 0 and rows.strides[-1] != 4):
            return rows.copy(order="C")
        return rows

    def export(self, stream: int) -> object:
        """Give the rows to the library, which will read them on `stream`."""
        return self.array

    def new_results(self, shape: tuple[int, ...]) -> tuple[Any, Any]:
        """Allocate the scores and the ids."""
        return np.empty(shape, np.float64), np.empty(shape, np.int64)

    def export_result(self, result: Any) -> object:
        """Give the library an array from `new_results` to fill."""
        return result

    def deliver(self, result: Any) -> Any:
        """Turn a filled array from `new_results` into the caller's kind."""
        return result


class _TorchRows(Rows):
    def _prepare(self, array: Any, name: str) -> Any:
        self._torch = torch = sys.modules["torch"]
        if array.layout != torch.strided or array.is_complex():
            raise ValueError(f"{name}: expected a dense tensor of real numbers")
        rows = array.detach() if array.requires_grad else array
        if rows.dtype != torch.float32:
            given, rows = rows, rows.float()
            if not ((rows.to(given.dtype) == given) | rows.isnan()).all():
                raise _inexact(name, given.dtype)
        if rows.is_cuda:
            self.stream = torch.cuda.current_stream(rows.get_device()).cuda_stream
        if not rows.is_contiguous() and rows.stride(-1) != 1:
            rows = rows.contiguous()
        return rows.resolve_neg() if rows.is_neg() else rows  # DLPack cannot carry that flag

    def export(self, stream: int) -> object:
        if stream == self.stream or not self.array.is_cuda:
            return self.export_result(self.array)
        return self.array.__dlpack__(stream=stream or 1)

    def new_results(self, shape: tuple[int, ...]) -> tuple[Any, Any]:
        new = self.array.new_empty
        return new(shape, dtype=self._torch.float64), new(shape, dtype=self._torch.int64)

    def export_result(self, result: Any) -> object:
        return self._torch.utils.dlpack.to_dlpack(result)


class _ForeignRows(Rows):
    """Any other DLPack tensor. Results are made on the host and handed to its library."""

    def _prepare(self, array: Any, name: str) -> Any:
        self._given = array
        self._on_gpu = array.__dlpack_device__()[0] in _CUDA_DEVICE_TYPES
        return array if self._on_gpu else super()._prepare(np.from_dlpack(array), name)

    def export(self, stream: int) -> object:
        # DLPack calls the default stream 1.
        return self.array.__dlpack__(stream=stream or 1) if self._on_gpu else self.array

    def deliver(self, result: Any) -> Any:
        if not hasattr(self._given, "__array_namespace__"):
            return result
        return self._given.__array_namespace__().asarray(result, device=self._given.device)


class _CupyRows(_ForeignRows):
    def _prepare(self, array: Any, name: str) -> Any:
        self._cupy = cupy = sys.modules["cupy"]
        self._on_gpu = True
        self.stream = cupy.cuda.get_current_stream(array.device.id).ptr
        rows = array.astype(np.float32, copy=False) if array.dtype.kind in "biuf" else array
        if rows is not array and not ((rows.astype(array.dtype) == array) | (rows != rows)).all():
            raise _inexact(name, array.dtype)
        return rows if rows.ndim == 0 or rows.strides[-1] == 4 else rows.copy(order="C")

    def new_results(self, shape: tuple[int, ...]) -> tuple[Any, Any]:
        with self.array.device:
            return self._cupy.empty(shape, np.float64), self._cupy.empty(shape, np.int64)

    def export_result(self, result: Any) -> object:
        return result.__dlpack__(stream=-1)

    def deliver(self, result: Any) -> Any:
        return result


def rows_of(array: Any, name: str) -> Rows:
    """Wrap an array of any supported kind, copying it only if it is not rows of float32."""
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack__"):
        return Rows(array, name)
    if "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor):
        return _TorchRows(array, name)
    if "cupy" in sys.modules and isinstance(array, sys.modules["cupy"].ndarray):
        return _CupyRows(array, name)
    return _ForeignRows(array, name)
