// Packs a matrix for a pipeline that `store_sparse` has rewritten. This needs no libHalide.
#pragma once

#include <HalideBuffer.h>

#include <cstdint>

#include "ilk/sparse.hpp"

namespace ilk::halide {

/// What a pipeline and the matrices that it is given must agree on. But CSR suits any pipeline.
struct Layout {
  SparseFormat format = SparseFormat::hybrid;
  /// The rows of a hybrid panel, from 2 to 6. Unroll the product's rows by as many.
  int height = 4;
  /// Unless 0, the rows of each window of so many are reordered, so that like ones share a panel.
  /// A multiple of `height`.
  int window = 0;
};

/// The two arguments that take the place of the dense operand. Copies share their memory.
template <class T>
struct Packed {
  Halide::Runtime::Buffer<std::int32_t> structure;
  Halide::Runtime::Buffer<T> values;

  /// False for CSR, and where the hybrid format kept compressed rows since panels would not pay.
  [[nodiscard]] bool has_panels() const;
};

/// For a pipeline that reads `matrix(r, y)`, which is column r of row y, and sums over r. `T` is
/// the operand's type, float or double. Copies sparse rows, or the non-zeros of dense ones.
template <class T>
Packed<T> pack(const MatrixView& matrix, const Layout& layout = {},
               const Resources& resources = {});

/// The same for a pipeline that reads `matrix(y, r)`, and so multiplies by the transpose.
template <class T>
Packed<T> pack_transposed(const MatrixView& matrix, const Layout& layout = {},
                          const Resources& resources = {});

}  // namespace ilk::halide
