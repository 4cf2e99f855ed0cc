"""A sparse matrix prepared for many products with dense vectors and matrices."""

from __future__ import annotations

import operator
import sys
from functools import partial
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from . import _core
from ._arrays import Library, library_of, on_gpu
from ._csr import HasCsr, is_sparse, to_scipy
from ._io import whole_input_of
from ._options import Options, settings_of, without_callbacks
from ._types import native_array, to_core

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

_OPERAND = "the dense operand"
_ndarray = np.ndarray


def _operand(given: Any, library: Library) -> Any:
    """The array itself, or else a copy in a type that ilk reads."""
    if is_sparse(given):
        raise ValueError(f"{_OPERAND} is sparse: make it dense, or multiply the two with SciPy")
    if getattr(given, "requires_grad", False) and sys.modules["torch"].is_grad_enabled():
        raise ValueError(
            f"{_OPERAND} requires a gradient, which ilk's products do not give:"
            " detach it, or use torch.no_grad()"
        )
    array = library.native(given, _OPERAND)
    if array.ndim not in (1, 2):
        raise ValueError(
            f"{_OPERAND}: expected a vector or a matrix, found shape {tuple(array.shape)}"
        )
    return array


def _is_beside(out: Any, library: Library) -> bool:
    """Whether this is a dense array of that library's on a GPU."""
    return library_of(out) is library and bool(library.gpu_namespace(out)) and not is_sparse(out)


def _writable(out: Any) -> Any:
    """A NumPy view of the caller's array for the result."""
    if out is None or isinstance(out, np.ndarray):
        return out
    if hasattr(out, "__dlpack__") and not is_sparse(out) and not on_gpu(out):
        return library_of(out).to_host(out)
    raise ValueError(
        "out: expected a dense array in host memory, or one of the operand's kind on its GPU,"
        f" found {type(out).__name__}"
    )


class SparseMatrix(HasCsr):
    """A copy of a matrix, packed for fast products: `A @ dense`, `dense @ A` and `A.T @ dense`.

    It never changes, and any number of threads may multiply by it at once. SciPy's solvers take it
    as a linear operator, and ilk's searches as rows.

    matrix: a SciPy or torch sparse matrix, a dense array, or files as for `ilk.load`. Its values
        are held as float32 where that is exact for their type, and otherwise as float64.
    format: "hybrid" packs rows into panels where that is faster; "csr" packs nothing.
    reorder: whether rows with like patterns share a panel, rather than neighbouring rows.

    The other keywords are those of `ilk.search`, and hold for every product. With the default
    device, a product runs where its dense operand is.
    """

    ndim = 2
    # These make NumPy leave `dense @ A` to `__rmatmul__`.
    __array_ufunc__ = None
    __array_priority__ = 20.0

    def __init__(
        self,
        matrix: Any,
        *,
        format: str = "hybrid",
        reorder: bool = True,
        **options: Unpack[Options],
    ) -> None:
        self._format, self._reorder, self._options = str(format).lower(), bool(reorder), options
        self._settings = settings_of(options)
        rows = whole_input_of(matrix, "matrix", self._settings)
        if rows.is_vector:
            raise ValueError("matrix: expected two axes, found one")
        self._build(rows.export(0))  # the matrix keeps its stream, and may outlive the caller's

    def _build(self, rows: object) -> None:
        self._core = _core.SparseMatrix.build(rows, self._format, self._reorder, self._settings)
        self._transposed = self._core.transposed()

    def multiply(self, dense: Any, out: Any = None) -> Any:
        """Return this matrix times a dense vector or matrix, in that operand's kind of array.

        The result is float64 if either side needs it, and otherwise float32. `out` takes it in
        place of a new array: it must be C-contiguous, of that type, and apart from `dense`.

        With a torch or CuPy operand on a GPU, the product is only queued on the current stream.
        """
        if type(dense) is _ndarray and (out is None or type(out) is _ndarray):
            product = self._core.multiply_plain(dense, out, self._settings)
            if product is not None:
                return product
        library = library_of(dense)
        return self._product(self._core, library, dense, _operand(dense, library), out)

    __matmul__ = matvec = matmat = multiply

    def _product(
        self, core: _core.SparseMatrix, library: Library, like: Any, dense: Any, out: Any = None
    ) -> Any:
        if library.gpu_namespace(dense) is None or not (out is None or _is_beside(out, library)):
            product = self._on_host(core, library.to_host(dense), _writable(out))
            return library.deliver(like, product) if out is None else out
        # `dense` may be a copy that dies before the product runs. Both libraries hand its memory
        # only to later work on the same stream.
        stream = library.stream(dense)
        return core.multiply_there(
            library.export_in_turn(dense, stream),
            partial(library.new_array, dense)
            if out is None
            else lambda *_: (out, library.export_in_turn(out, stream)),
            self._settings.on_stream(stream) if stream else self._settings,
        )

    def _on_host(self, core: _core.SparseMatrix, dense: Any, out: Any) -> Any:
        array = native_array(dense, _OPERAND)
        product = core.multiply_plain(array, out, self._settings)
        return core.multiply(to_core(array), out, self._settings) if product is None else product

    def rmatvec(self, dense: Any) -> Any:
        """Return `A.T @ dense`."""
        if type(dense) is _ndarray:
            product = self._transposed.multiply_plain(dense, None, self._settings)
            if product is not None:
                return product
        library = library_of(dense)
        return self._product(self._transposed, library, dense, _operand(dense, library))

    rmatmat = rmatvec

    def __rmatmul__(self, dense: Any) -> Any:
        """The result is column-major, being the transpose of `A.T @ dense.T`."""
        library = library_of(dense)
        array = _operand(dense, library)
        if array.shape[-1] != self._core.rows():
            raise ValueError(
                f"cannot multiply an array of shape {tuple(array.shape)}"
                f" by a sparse matrix of shape {self.shape}"
            )
        if array.ndim == 1:
            return self._product(self._transposed, library, dense, array)
        return self._product(self._transposed, library, dense, array.T).T

    def prepare(self, columns: SupportsIndex = 1, dtype: Any = None) -> Self:
        """Pack now what the first product with so many dense columns would, and return the matrix.

        `dtype` is that of the dense operand; by default, this matrix's own. It packs for the GPU if
        the matrix was made with `device="cuda"`, and otherwise for the CPU.
        """
        operand = native_array(np.empty(0, self.dtype if dtype is None else dtype), "dtype")
        self._core.prepare(operator.index(columns), operand.dtype.name, self._settings)
        return self

    def _csr(self) -> _core.Csr:
        return self._core.csr(self._settings)

    def tocsr(self) -> Any:
        """Return a copy as a `scipy.sparse.csr_array`, sorted and without duplicates."""
        return to_scipy(self._csr())

    @property
    def T(self) -> Self:
        """The transpose. It shares this matrix's memory, and is packed when it is first used."""
        other = type(self).__new__(type(self))
        vars(other).update(vars(self), _core=self._transposed, _transposed=self._core)
        return other

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return self._core.rows(), self._core.columns()

    @property
    def nnz(self) -> int:
        """The number of stored entries, with duplicates counted once."""
        return self._core.entries()

    @property
    def dtype(self) -> np.dtype[Any]:
        """float32 or float64."""
        return np.dtype(self._core.type())

    @property
    def format(self) -> str:
        """Either "hybrid" or "csr"."""
        return self._format

    @property
    def nbytes(self) -> int:
        """The host memory held now, with all that is packed for this matrix and its transpose."""
        return self._core.bytes()

    @property
    def gpu_nbytes(self) -> int:
        """The same for the GPU's memory."""
        return self._core.gpu_bytes()

    def __getstate__(self) -> dict[str, Any]:
        """The entries are stored, and packed anew for the machine that loads them."""
        state = vars(self) | {"_options": without_callbacks(self._options)}
        del state["_core"], state["_transposed"], state["_settings"]
        return state | {"_rows": (self._core.columns(), *self._csr().arrays())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        columns, offsets, indices, values = vars(self).pop("_rows")
        self._settings = settings_of(self._options)
        self._build(_core.Csr(columns, offsets, indices, values[None], "pickle"))

    def __repr__(self) -> str:
        rows, columns = self.shape
        return (
            f"<ilk.SparseMatrix of {rows} x {columns},"
            f" {self.nnz} entries of {self.dtype}, {self._format}>"
        )
