// Sparse matrices prepared for many products with dense vectors and matrices.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "ilk/error.hpp"
#include "ilk/matrix.hpp"
#include "ilk/resources.hpp"

namespace ilk {

enum class SparseFormat : std::uint8_t {
  hybrid,  ///< panels of rows where they are faster, and compressed rows elsewhere
  csr,     ///< compressed rows alone, which need no packing and no further memory
};

/// Reads "hybrid" or "csr", in any letter case.
SparseFormat parse_sparse_format(std::string_view text);
std::string_view to_string(SparseFormat format);

struct SparseOptions {
  SparseFormat format = SparseFormat::hybrid;
  /// Whether rows with like patterns share a panel, rather than neighbouring rows.
  bool reorder = true;
  /// With `false` it borrows sparse rows, which must outlive it and stay unchanged.
  bool copy = true;
  /// For building, and for each call that names no resources of its own.
  Resources resources{};
};

/// Copies share one matrix, which never changes. Any number of threads may multiply at once.
class SparseMatrix {
 public:
  /// Takes sparse rows, or the non-zeros of dense ones.
  explicit SparseMatrix(const MatrixView& rows, const SparseOptions& options = {});

  /// This matrix times `dense`, which has `columns()` rows. A vector is one column. The product
  /// lies on the device that holds `dense`, and by default is computed there.
  [[nodiscard]] Matrix multiply(const MatrixView& dense) const;
  /// The same into `rows()` packed rows of `product_type(dense.type)` on that device, which must
  /// not overlap `dense`. For an operand on a GPU, this only queues the work on the stream.
  void multiply(const MatrixView& dense, void* product, const Resources* resources = nullptr) const;
  /// Packs now what the first product with so many columns of that type would: for a GPU if the
  /// resources name one.
  void prepare(std::int64_t dense_columns, ElementType dense_type,
               const Resources* resources = nullptr) const;

  /// Costs nothing until it is used, and is packed once for all copies.
  [[nodiscard]] SparseMatrix transposed() const;
  /// The entries, by rising column in each row and with no column twice.
  [[nodiscard]] Matrix csr() const;

  [[nodiscard]] std::int64_t rows() const;
  [[nodiscard]] std::int64_t columns() const;
  [[nodiscard]] std::int64_t entries() const;
  /// float64 for rows of float64 or int32, and float32 for any other.
  [[nodiscard]] ElementType type() const;
  /// float64 if this matrix or the dense operand needs it, and otherwise float32.
  [[nodiscard]] ElementType product_type(ElementType dense_type) const;
  /// What it holds on the host now, with all that has been packed for it and for its transpose.
  [[nodiscard]] std::size_t bytes() const;
  [[nodiscard]] std::size_t gpu_bytes() const;

 private:
  class State;
  std::shared_ptr<State> state_;
  bool transposed_ = false;
};

}  // namespace ilk
