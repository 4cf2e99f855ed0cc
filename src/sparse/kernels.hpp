// What sparse products ask of a device.
#pragma once

#include <memory>

#include "core/job.hpp"
#include "ilk/sparse.hpp"

namespace ilk::sparse {

/// Rows of the matrix's type, `stride` elements apart.
struct Product {
  void* data;
  int64_t stride;
};

/// A matrix laid out for one kind of operand. It borrows tidy rows.
class Layout {
 public:
  Layout() = default;
  Layout(const Layout&) = delete;
  Layout& operator=(const Layout&) = delete;
  virtual ~Layout() = default;

  /// `dense` has the matrix's type, and the elements of each of its rows are adjacent. Those of a
  /// vector are too, and so are its product's. Counts one unit in all.
  virtual void multiply(const MatrixView& dense, const Product& product, Job& job) const = 0;
  /// Besides the rows.
  [[nodiscard]] virtual size_t bytes() const = 0;
};

std::unique_ptr<Layout> lay_out_for_vectors(const MatrixView& rows, SparseFormat format, Job& job);
/// For two columns or more.
std::unique_ptr<Layout> lay_out_for_matrices(const MatrixView& rows, SparseFormat format,
                                             bool reorder, Job& job);

}  // namespace ilk::sparse
