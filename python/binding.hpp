// What the files of the binding share.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "ilk/matrix.hpp"
#include "ilk/resources.hpp"
#include "ilk/search.hpp"
#include "ilk/source.hpp"

namespace ilk::python {

namespace nb = nanobind;

using InputArray = nb::ndarray<nb::ro>;
using IdArray = nb::ndarray<const std::int64_t, nb::ndim<1>, nb::c_contig>;
using HostIds = nb::ndarray<const std::int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

inline std::span<const std::int64_t> span_of(const HostIds& ids) {
  return {ids.data(), ids.size()};
}

Device device_of(int dlpack_type, int dlpack_id);
/// The rows of a two-dimensional array. `name` is for messages.
MatrixView view_of(const InputArray& array, std::string_view name);
/// The same, or a vector as one column.
MatrixView columns_of(const InputArray& array, std::string_view name);

/// Rows from an array or a sparse matrix, which this keeps alive, or from a source, which the
/// caller does.
class HeldRows {
 public:
  HeldRows() = default;
  HeldRows(nb::handle given, std::string_view name);
  [[nodiscard]] const RowInput& input() const { return input_; }

 private:
  InputArray array_;
  Matrix sparse_;
  RowInput input_{MatrixView()};
};

/// An index, and the array that it borrows, if any. The array is let go last.
struct HeldIndex {
  HeldRows borrowed;
  Index index;
};

/// bfloat16 is given as uint16.
nb::dlpack::dtype dtype_of(ElementType type);
/// Keeps the memory of `matrix` alive.
nb::capsule owner_of(const Matrix& matrix);
/// A NumPy array that shares the memory of a matrix on the host. With 1 axis, that is one column.
nb::object to_numpy(const Matrix& dense, std::size_t axes);
/// The same with two axes, or a `Csr` if the matrix is sparse.
nb::object to_python(const Matrix& matrix);

/// A NumPy array that takes over `values`.
template <class T>
nb::object to_numpy(std::vector<T> values) {
  auto kept = std::make_unique<std::vector<T>>(std::move(values));
  const std::span<T> held(*kept);
  const nb::capsule owner(
      kept.release(), [](void* vector) noexcept { delete static_cast<std::vector<T>*>(vector); });
  return nb::cast(nb::ndarray<nb::numpy, T>(held.data(), {held.size()}, owner));
}

/// A list with the names of `rows`, or of all rows. A row that has none gives None, as does null.
nb::object names_of(const Names* names, const std::optional<HostIds>& rows);

void bind_resources(nb::module_& module);
void bind_csr(nb::module_& module);
void bind_io(nb::module_& module);
void bind_ids(nb::module_& module);
void bind_index(nb::module_& module);
void bind_search(nb::module_& module);
void bind_sparse(nb::module_& module);

}  // namespace ilk::python
