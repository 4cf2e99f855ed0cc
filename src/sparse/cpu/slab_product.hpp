// One slab times some columns of a dense matrix.
#pragma once

#include "sparse/cpu/slabs.hpp"

namespace ilk::sparse {

/// The most vectors that a row of sums takes.
inline constexpr int most_vectors = 8;

/// The same columns of the operand and of the product. Strides count bytes.
struct Columns {
  const void* operand;
  int64_t operand_stride;
  void* product;
  int64_t product_stride;
  int64_t count;  ///< at least 2, and at most `most_vectors` vectors
  bool far;       ///< whether the operand's rows have to come from memory
};

/// How many float32 or float64 values a vector holds.
int64_t lanes_of(ElementType type);
void multiply_slab(const Slabs& all, const Slab& slab, const Columns& columns);

}  // namespace ilk::sparse
