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

  /// `product` lies where `dense` does. On the CPU, `dense` has the matrix's type, and the elements
  /// of each of its rows are adjacent; those of a vector are too, and so are its product's. A GPU
  /// takes any operand, and does not wait for one in its own memory. Counts up to one unit.
  virtual void multiply(const MatrixView& dense, const Product& product, Job& job) const = 0;
  /// Besides the rows.
  [[nodiscard]] virtual size_t bytes() const = 0;
};

/// What each column of a product takes besides the operand and the result.
struct ColumnCost {
  Device device;
  size_t bytes;
  int64_t most_columns = INT64_MAX;  ///< at a time
};

/// Calls `multiply(operand, product)` for runs of the columns that fit. `type` is the product's.
void for_column_runs(const MatrixView& dense, ElementType type, const Product& product,
                     const ColumnCost& cost, Job& job,
                     const std::function<void(const MatrixView&, const Product&)>& multiply);

std::unique_ptr<Layout> lay_out_for_vectors(const MatrixView& rows, SparseFormat format, Job& job);
/// For two columns or more.
std::unique_ptr<Layout> lay_out_for_matrices(const MatrixView& rows, SparseFormat format,
                                             bool reorder, Job& job);

}  // namespace ilk::sparse
