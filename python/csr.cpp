// Sparse rows on their way between NumPy's arrays and the library.
#include <nanobind/stl/string.h>

#include <algorithm>
#include <numeric>
#include <string>
#include <tuple>

#include "binding.hpp"
#include "call.hpp"
#include "ilk/error.hpp"

namespace ilk::python {
namespace {

template <class T>
using HostVector = nb::ndarray<const T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

/// Borrows the arrays. `values` is a matrix of one row. The library checks all but their lengths.
void make_csr(Matrix* self, std::int64_t columns, const HostIds& offsets,
              const HostVector<std::int32_t>& indices, const InputArray& values,
              const std::string& name) {
  MatrixView view = view_of(values, name);
  if (offsets.size() == 0 || view.rows != 1 || view.column_stride != 1 || view.device.is_cuda()) {
    throw InputError(name + ": expected at least one offset, and packed values in host memory");
  }
  const std::int64_t end = span_of(offsets).back();
  if (end > std::min(view.columns, static_cast<std::int64_t>(indices.size()))) {
    throw InputError(name + ": the offsets end at " + std::to_string(end) + ", but there are " +
                     std::to_string(indices.size()) + " indices and " +
                     std::to_string(view.columns) + " values");
  }
  const ElementType type = view.type;
  view = MatrixView::csr(std::ssize(span_of(offsets)) - 1, columns, offsets.data(), indices.data(),
                         static_cast<const float*>(view.data));
  view.type = type;
  using Arrays = std::tuple<HostIds, HostVector<std::int32_t>, InputArray>;
  new (self) Matrix(std::make_shared<Arrays>(offsets, indices, values), view);
}

/// The offsets, indices and values, which share the memory of the matrix.
nb::tuple arrays_of(const Matrix& self) {
  const MatrixView& view = self.view();
  const nb::capsule owner = owner_of(self);
  const auto rows = static_cast<std::size_t>(view.rows);
  const auto end = static_cast<std::size_t>(view.offsets[rows]);
  return nb::make_tuple(
      nb::ndarray<nb::numpy, std::int64_t>(const_cast<std::int64_t*>(view.offsets), {rows + 1},
                                           owner),
      nb::ndarray<nb::numpy, std::int32_t>(const_cast<std::int32_t*>(view.indices), {end}, owner),
      nb::ndarray<nb::numpy>(self.data(), {end}, owner, {}, dtype_of(view.type)));
}

/// For entries that lie in the rows `row_of`: the offsets of the rows, and the order that groups
/// the entries by row, or None if they are grouped. Those of one row keep their order.
template <class T>
nb::tuple group_by_row(const HostVector<T>& row_of, std::size_t rows) {
  const std::span entries(row_of.data(), row_of.size());
  std::vector<std::int64_t> offsets(rows + 1);
  std::vector<std::int64_t> order;
  {
    const Call call;
    for (const T row : entries) ++offsets.at(static_cast<std::size_t>(row) + 1);
    std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
    if (!std::ranges::is_sorted(entries)) {
      std::vector<std::int64_t> next = offsets;
      order.resize(entries.size());
      for (std::int64_t at = 0; const T row : entries) order.at(next.at(row)++) = at++;
    }
  }
  const nb::object grouping = order.empty() ? nb::none() : to_numpy(std::move(order));
  return nb::make_tuple(to_numpy(std::move(offsets)), grouping);
}

}  // namespace

void bind_csr(nb::module_& module) {
  nb::class_<Matrix>(module, "Csr")
      .def("__init__", make_csr)
      .def("rows", &Matrix::rows)
      .def("columns", &Matrix::columns)
      .def("arrays", arrays_of);
  module.def("group_by_row", group_by_row<std::int64_t>);
  module.def("group_by_row", group_by_row<std::int32_t>);
}

}  // namespace ilk::python
