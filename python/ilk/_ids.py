"""Ids in the forms that callers have them in: for updates, and for `allow` and `exclude`."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._arrays import NUMPY, Library, library_of
from ._inputs import Input

Ids = NDArray[np.int64]
#: The ids, on any device, and where each query's start unless all queries share them.
Lists = tuple[object, Ids | None]


def _is_array(given: Any) -> bool:
    return hasattr(given, "__array__") or hasattr(given, "__dlpack__")


def _int64(ids: NDArray[Any], name: str) -> Ids:
    """Flatten an array of integers."""
    if ids.size and ids.dtype.kind not in "iu":
        raise ValueError(f"{name}: expected integer ids, found {ids.dtype}")
    if ids.size and ids.dtype.kind == "u" and int(ids.max()) >= 2**63:
        raise ValueError(f"{name}: the id {ids.max()} does not fit int64")
    return np.require(ids, np.int64, ["C", "A"]).reshape(-1)


def _entries(given: Any, name: str) -> list[Any]:
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise ValueError(
            f"{name}: expected a list or an array of ids, found {type(given).__name__}"
        )
    return given if isinstance(given, list) else list(given)


def ids_of(given: Any) -> tuple[Ids, tuple[int, ...]]:
    """Return one id, or any number of them, flat and in host memory, with the shape they had."""
    if isinstance(given, int):
        return _core.gather_ids([given], "ids"), ()
    if _is_array(given):
        array = library_of(given).to_host(given)
        if array.dtype != object:
            return _int64(array, "ids"), array.shape
    ids = _core.gather_ids(_entries(given, "ids"), "ids")
    return ids, ids.shape


def _flat(ids: Any, library: Library, name: str, stream: int) -> object:
    """Export ids as one run of int64, leaving them on their GPU if they are on one."""
    gpu = library.gpu_namespace(ids)
    if gpu is None or ids.dtype not in (gpu.int64, gpu.int32) or 0 in ids.shape:
        return _int64(library.to_host(ids), name)
    if hasattr(ids, "contiguous"):
        return library.export(ids.long().contiguous().view(-1), stream)
    with ids.device:
        return library.export(gpu.ascontiguousarray(ids, gpu.int64).reshape(-1), stream)


def _from_sparse(matrix: Any, name: str, stream: int) -> Lists:
    """Every stored entry counts, zero or not, unless it is False or a format's padding."""
    if hasattr(matrix, "tocsr"):
        rows = matrix.tocsr()
        if matrix.format in ("bsr", "dia") or (matrix.dtype == bool and not rows.data.all()):
            rows = rows.copy()
            rows.eliminate_zeros()
        ids, offsets = rows.indices, rows.indptr
    else:
        if matrix.ndim != 2:
            raise ValueError(f"{name}: expected a sparse tensor of two axes, found {matrix.ndim}")
        rows = matrix.detach().to_sparse_csr()
        if str(rows.dtype) == "torch.bool" and not rows.values().all():
            return _from_entries(rows.to_sparse_coo().coalesce(), name, stream)
        ids, offsets = rows.col_indices(), rows.crow_indices()
    library = library_of(ids)
    starts = _int64(library.to_host(offsets), name) if matrix.ndim == 2 else None
    return _flat(ids, library, name, stream), starts


def _from_entries(mask: Any, name: str, stream: int) -> Lists:
    """The true entries of a boolean torch tensor in coordinate form."""
    rows, ids = mask.indices()[:, mask.values()]
    library = library_of(ids)
    counts = library.to_host(rows.bincount(minlength=mask.shape[0]))
    return _flat(ids, library, name, stream), _offsets(counts)


def _offsets(counts: NDArray[Any]) -> Ids:
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(counts, dtype=np.int64)])


def _from_array(given: Any, name: str, items: Input, stream: int) -> Lists:
    library = library_of(given)
    array, namespace = given, library.gpu_namespace(given)
    if namespace is None:
        array, library, namespace = library.to_host(given), NUMPY, np
        if array.dtype == object and array.ndim > 0:
            return _from_list(array.tolist(), name, items, stream)
        if isinstance(given, np.ma.MaskedArray):
            array = given.filled(False if array.dtype == bool else -1)
    if array.ndim > 2:
        raise ValueError(f"{name}: expected one or two axes, found shape {tuple(array.shape)}")
    if str(array.dtype).endswith("bool") and array.ndim > 0:
        items.check_mask(array.shape[-1], name)
        offsets = _offsets(library.to_host(array.sum(1))) if array.ndim == 2 else None
        return _flat(namespace.where(array)[-1], library, name, stream), offsets
    offsets = np.arange(len(array) + 1) * array.shape[1] if array.ndim == 2 else None
    return _flat(array, library, name, stream), offsets


def _from_list(entries: list[Any], name: str, items: Input, stream: int) -> Lists:
    first = entries[0] if entries else 0
    if isinstance(first, bool | np.bool_):
        return _from_array(np.asarray(entries), name, items, stream)
    if isinstance(first, Iterable) and getattr(first, "ndim", 1) > 0 and not isinstance(first, str):
        return _core.gather_lists(entries, name)
    return _core.gather_ids(entries, name), None


def lists_of(given: Any, name: str, items: Input, stream: int) -> Lists:
    """Read a filter on `items`, for a search that runs on `stream`."""
    if hasattr(given, "tocsr") or "sparse" in str(getattr(given, "layout", "")):
        return _from_sparse(given, name, stream)
    if _is_array(given):
        return _from_array(given, name, items, stream)
    return _from_list(
        [given] if isinstance(given, int) else _entries(given, name), name, items, stream
    )
