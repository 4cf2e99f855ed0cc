"""The caller's arrays on their way into the library, and results in kind on the way out."""

import sys
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._types import NATIVE, NATIVE_NAMES, WHOLE_FLOAT64, from_core, native_array, to_core

_CUDA_DEVICE_TYPES = (2, 13)  # DLPack's numbers for device and managed memory


class Library:
    """What ilk needs of an array library. This class serves NumPy, and whatever NumPy can read."""

    def native(self, array: Any, name: str) -> Any:
        """Return the values in a type that ilk reads, copying only if need be."""
        return native_array(array, name)

    def stream(self, array: Any) -> int:
        """The CUDA stream that the library is working on; 0 is the default stream."""
        return 0

    def export(self, array: Any, stream: int) -> object:
        """Give the array to ilk, which will use it on `stream`."""
        return to_core(array)

    def export_in_turn(self, array: Any, stream: int) -> object:
        """The same, where `stream` is known to be the library's own."""
        return self.export(array, stream)

    def to_host(self, array: Any) -> NDArray[Any]:
        return np.asarray(array)

    def gpu_namespace(self, array: Any) -> Any:
        """The module that computes on the array where it is, if that is a GPU."""
        return None

    def new_array(self, like: Any, shape: Sequence[int], dtype: str) -> tuple[Any, object]:
        """Allocate an array near `like`. Return it, and its export for ilk to fill."""
        array = np.empty(shape, dtype)
        return array, array

    def new_results(self, like: Any, shape: Sequence[int]) -> tuple[Any, Any, object, object]:
        """The same for scores and ids: both arrays, and then both exports."""
        scores, scores_export = self.new_array(like, shape, "float64")
        ids, ids_export = self.new_array(like, shape, "int64")
        return scores, ids, scores_export, ids_export

    def deliver(self, like: Any, result: Any) -> Any:
        """Turn a NumPy array, or one from `new_results`, into the kind of `like`."""
        return result

    def _check_widened(self, given: Any, widened: Any, name: str) -> None:
        """Refuse integers that lost digits on their way to float64."""
        if (abs(widened) >= WHOLE_FLOAT64).any():
            native_array(self.to_host(given), name)


class _Torch(Library):
    @cached_property
    def _native_types(self) -> frozenset[object]:
        return frozenset(getattr(sys.modules["torch"], name) for name in NATIVE_NAMES)

    def native(self, array: Any, name: str) -> Any:
        if array.layout != sys.modules["torch"].strided or array.is_complex():
            raise ValueError(f"{name}: expected a dense tensor of real numbers")
        rows = array.detach() if array.requires_grad else array
        if rows.dtype in self._native_types:
            return rows.resolve_neg() if rows.is_neg() else rows  # DLPack cannot carry that flag
        if rows.element_size() <= 2:
            return rows.float()
        widened = rows.double()
        self._check_widened(rows, widened, name)
        return widened

    def stream(self, array: Any) -> int:
        if not array.is_cuda:
            return 0
        # `torch.cuda.current_stream` takes longer than a small product. Triton calls this too.
        return int(sys.modules["torch"]._C._cuda_getCurrentRawStream(array.get_device()))

    def export(self, array: Any, stream: int) -> object:
        if not array.is_cuda or stream == self.stream(array):
            return self.export_in_turn(array, stream)
        return array.__dlpack__(stream=stream or 1)  # DLPack calls the default stream 1

    def export_in_turn(self, array: Any, stream: int) -> object:
        return sys.modules["torch"].utils.dlpack.to_dlpack(array)

    def to_host(self, array: Any) -> NDArray[Any]:
        torch, tensor = sys.modules["torch"], array.detach().cpu()
        if tensor.dtype == torch.bfloat16:
            return from_core(tensor.view(torch.int16).numpy().view(np.uint16))
        return np.asarray(tensor.numpy())

    def gpu_namespace(self, array: Any) -> Any:
        return sys.modules["torch"] if array.is_cuda else None

    def new_array(self, like: Any, shape: Sequence[int], dtype: str) -> tuple[Any, object]:
        torch = sys.modules["torch"]
        array = like.new_empty(shape, dtype=getattr(torch, dtype))
        return array, torch.utils.dlpack.to_dlpack(array)

    def deliver(self, like: Any, result: Any) -> Any:
        if not isinstance(result, np.ndarray):
            return result
        return sys.modules["torch"].from_numpy(result).to(like.device)


class _SparseTorch(_Torch):
    """Sparse rows are read on the host, wherever they lie, so their results are made there too."""

    new_array = Library.new_array


class _Cupy(Library):
    def native(self, array: Any, name: str) -> Any:
        if array.dtype in NATIVE or array.dtype.name == "bfloat16":
            return array
        if array.dtype.kind not in "biu":
            raise ValueError(f"{name}: expected an array of real numbers, found {array.dtype}")
        with array.device:
            if array.dtype.itemsize <= 2:
                return array.astype(np.float32)
            widened = array.astype(np.float64)
            self._check_widened(array, widened, name)
        return widened

    def stream(self, array: Any) -> int:
        return int(sys.modules["cupy"].cuda.get_current_stream(array.device.id).ptr)

    def export(self, array: Any, stream: int) -> object:
        with array.device:
            return array.__dlpack__(stream=stream or 1)

    def export_in_turn(self, array: Any, stream: int) -> object:
        return array.__dlpack__(stream=-1)  # which asks for no waiting

    def to_host(self, array: Any) -> NDArray[Any]:
        return np.asarray(array.get())

    def gpu_namespace(self, array: Any) -> Any:
        return sys.modules["cupy"]

    def new_array(self, like: Any, shape: Sequence[int], dtype: str) -> tuple[Any, object]:
        with like.device:
            array = sys.modules["cupy"].empty(shape, dtype)
        return array, self.export_in_turn(array, 0)

    def deliver(self, like: Any, result: Any) -> Any:
        with like.device:
            return sys.modules["cupy"].asarray(result)


class _Foreign(Library):
    """Any other DLPack tensor. Results are made on the host and handed to its library."""

    def native(self, array: Any, name: str) -> Any:
        return array if on_gpu(array) else native_array(self.to_host(array), name)

    def export(self, array: Any, stream: int) -> object:
        if isinstance(array, np.ndarray):
            return to_core(array)
        return array.__dlpack__(stream=stream or 1)

    def to_host(self, array: Any) -> NDArray[Any]:
        # NumPy takes bfloat16, and values from a GPU, only through the first.
        return np.asarray(array) if hasattr(array, "__array__") else np.from_dlpack(array)

    def deliver(self, like: Any, result: Any) -> Any:
        if not hasattr(like, "__array_namespace__"):
            return result
        given = like.__array_namespace__().asarray(result, device=like.device)
        narrowed = result.dtype == np.int64 and given.dtype == np.int32
        if narrowed and not np.array_equal(result, result.astype(np.int32)):
            raise ValueError(
                "the ids do not fit the 32 bits that the queries' library gives them:"
                " set jax_enable_x64, or pass NumPy queries"
            )
        return given


NUMPY, _TORCH, _CUPY, _FOREIGN = Library(), _Torch(), _Cupy(), _Foreign()
SPARSE_TORCH = _SparseTorch()


def on_gpu(array: Any) -> bool:
    return array.__dlpack_device__()[0] in _CUDA_DEVICE_TYPES


def library_of(array: Any) -> Library:
    """Tell whose array this is, without importing anyone."""
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack__"):
        return NUMPY
    if "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor):
        return _TORCH
    if "cupy" in sys.modules and isinstance(array, sys.modules["cupy"].ndarray):
        return _CUPY
    return _FOREIGN
