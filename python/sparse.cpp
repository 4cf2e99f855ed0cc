// Sparse matrices prepared for products. A small product takes a few microseconds, so plain NumPy
// operands are read through the buffer protocol, and the checks of all operands are made here.
#include "ilk/sparse.hpp"

#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <string>

#include "binding.hpp"
#include "call.hpp"

namespace ilk::python {
namespace {

/// A vector, which is viewed as one column, or a matrix.
struct Dense {
  MatrixView view;
  bool is_vector = false;
};

Dense dense_of(const InputArray& array) {
  return {.view = columns_of(array, "the dense operand"), .is_vector = array.ndim() == 1};
}

/// The memory of a NumPy array, for as long as this lives.
class Buffer {
 public:
  Buffer(nb::handle array, int flags)
      : held_(PyObject_GetBuffer(array.ptr(), &buffer_, flags) == 0) {
    if (!held_) PyErr_Clear();
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() {
    if (held_) PyBuffer_Release(&buffer_);
  }

  /// Unset unless it has one or two axes of aligned, native float32 or float64.
  [[nodiscard]] std::optional<Dense> reals() const {
    if (!held_ || buffer_.ndim < 1 || buffer_.ndim > 2) return {};
    const std::string_view format = buffer_.format;  // NumPy writes "=f" for unaligned values
    if (format != "f" && format != "d") return {};
    const bool is_vector = buffer_.ndim == 1;
    MatrixView view(buffer_.buf, format == "f" ? ElementType::float32 : ElementType::float64,
                    buffer_.shape[0], is_vector ? 1 : buffer_.shape[1]);
    if (view.rows > 1) view.row_stride = buffer_.strides[0] / buffer_.itemsize;
    if (view.columns > 1) view.column_stride = buffer_.strides[1] / buffer_.itemsize;
    return Dense{.view = view, .is_vector = is_vector};
  }

 private:
  Py_buffer buffer_{};
  bool held_;
};

std::string shape_text(std::int64_t rows, std::int64_t columns, bool is_vector) {
  return "(" + std::to_string(rows) + (is_vector ? ",)" : ", " + std::to_string(columns) + ")");
}

bool is_packed(const MatrixView& view) {
  return view.entries() == 0 || (view.row_stride == view.columns && view.column_stride == 1);
}

/// Whether the stretch of memory that `dense` spans meets the packed rows of `product`.
bool overlaps(const MatrixView& dense, const MatrixView& product) {
  if (dense.entries() == 0 || product.entries() == 0) return false;
  const auto size = static_cast<std::int64_t>(size_of(dense.type));
  const std::int64_t down = (dense.rows - 1) * dense.row_stride * size;
  const std::int64_t across = (dense.columns - 1) * dense.column_stride * size;
  const auto start = reinterpret_cast<std::intptr_t>(dense.data);
  return start + std::min({down, across, down + across, std::int64_t{0}}) <
             reinterpret_cast<std::intptr_t>(product.row(product.rows)) &&
         start + std::max({down, across, down + across, std::int64_t{0}}) + size >
             reinterpret_cast<std::intptr_t>(product.data);
}

void check_shapes(const SparseMatrix& self, const Dense& dense) {
  if (dense.view.rows == self.columns()) return;
  throw InputError("cannot multiply a sparse matrix of shape " +
                   shape_text(self.rows(), self.columns(), false) + " by an array of shape " +
                   shape_text(dense.view.rows, dense.view.columns, dense.is_vector));
}

/// `out` is unset if it is no array of float32 or float64.
void multiply_into(const SparseMatrix& self, const Dense& dense, const std::optional<Dense>& out,
                   const Settings& settings) {
  const ElementType type = self.product_type(dense.view.type);
  const MatrixView& given = dense.view;
  if (!out || out->is_vector != dense.is_vector || out->view.type != type ||
      out->view.rows != self.rows() || out->view.columns != given.columns ||
      out->view.device != given.device || !is_packed(out->view)) {
    throw InputError("out: expected a writable, C-contiguous array of " +
                     std::string(to_string(type)) + " with shape " +
                     shape_text(self.rows(), given.columns, dense.is_vector) +
                     (given.device.is_cuda() ? " on " + to_string(given.device) : ""));
  }
  if (overlaps(given, out->view)) {
    throw InputError("out: it overlaps the dense operand; give it memory of its own");
  }
  run(settings,
      [&] { self.multiply(given, const_cast<void*>(out->view.data), &settings.resources); });
}

nb::object multiply_on_host(const SparseMatrix& self, const Dense& dense, nb::handle out,
                            const Settings& settings) {
  check_shapes(self, dense);
  if (out.is_none()) {
    const Matrix product = run(settings, [&] { return self.multiply(dense.view); });
    return to_numpy(product, dense.is_vector ? 1 : 2);
  }
  const Buffer buffer(out, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | PyBUF_WRITABLE);
  multiply_into(self, dense, buffer.reals(), settings);
  return nb::borrow(out);
}

/// None unless `dense` is a plain array of float32 or float64.
nb::object multiply_plain(const SparseMatrix& self, nb::handle dense, nb::handle out,
                          const Settings& settings) {
  const Buffer buffer(dense, PyBUF_RECORDS_RO);
  const std::optional<Dense> reals = buffer.reals();
  return reals ? multiply_on_host(self, *reals, out, settings) : nb::none();
}

/// Takes every element type.
nb::object multiply(const SparseMatrix& self, const InputArray& dense, nb::handle out,
                    const Settings& settings) {
  return multiply_on_host(self, dense_of(dense), out, settings);
}

/// Leaves the product where `dense` is. `place(shape, type)` returns the array for it, which this
/// returns in turn, and that array's export.
nb::object multiply_there(const SparseMatrix& self, const InputArray& given, nb::handle place,
                          const Settings& settings) {
  const Dense dense = dense_of(given);
  check_shapes(self, dense);
  const ElementType type = self.product_type(dense.view.type);
  const nb::object placed = place(dense.is_vector ? nb::make_tuple(self.rows())
                                                  : nb::make_tuple(self.rows(), dense.view.columns),
                                  to_string(type));
  InputArray out;
  const bool fits = nb::try_cast(placed[1], out, false) && out.ndim() == given.ndim() &&
                    out.dtype() == dtype_of(type);
  multiply_into(self, dense, fits ? std::optional(dense_of(out)) : std::nullopt, settings);
  return placed[0];
}

SparseMatrix build(nb::handle given, std::string_view format, bool reorder,
                   const Settings& settings) {
  const HeldRows rows(given, "matrix");
  const SparseOptions options{
      .format = parse_sparse_format(format), .reorder = reorder, .resources = settings.resources};
  return run(settings, [&] { return SparseMatrix(rows.input().view, options); });
}

void prepare(const SparseMatrix& self, std::int64_t columns, std::string_view type,
             const Settings& settings) {
  run(settings, [&] { self.prepare(columns, parse_element_type(type), &settings.resources); });
}

Matrix csr(const SparseMatrix& self, const Settings& settings) {
  return run(settings, [&] { return self.csr(); });
}

}  // namespace

void bind_sparse(nb::module_& module) {
  using nb::literals::operator""_a;
  nb::class_<SparseMatrix>(module, "SparseMatrix")
      .def_static("build", build)
      .def("multiply_plain", multiply_plain, "dense"_a, "out"_a.none(), "settings"_a)
      .def("multiply", multiply, "dense"_a, "out"_a.none(), "settings"_a)
      .def("multiply_there", multiply_there)
      .def("prepare", prepare)
      .def("transposed", &SparseMatrix::transposed)
      .def("csr", csr)
      .def("rows", &SparseMatrix::rows)
      .def("columns", &SparseMatrix::columns)
      .def("entries", &SparseMatrix::entries)
      .def("type", [](const SparseMatrix& self) { return to_string(self.type()); })
      // These may wait for a thread that is packing, which may want the GIL to report progress.
      .def("bytes", &SparseMatrix::bytes, nb::call_guard<Call>())
      .def("gpu_bytes", &SparseMatrix::gpu_bytes, nb::call_guard<Call>());
}

}  // namespace ilk::python
