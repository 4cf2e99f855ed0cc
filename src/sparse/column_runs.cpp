// Cuts a product into runs of columns, so that copies of them fit the memory limit.
#include <algorithm>

#include "sparse/kernels.hpp"

namespace ilk::sparse {

void for_column_runs(const MatrixView& dense, ElementType type, const Product& product,
                     Device device, const Claim& claim, Job& job,
                     const std::function<void(const MatrixView&, const Product&)>& multiply) {
  constexpr int64_t least = 4;  // runs start as aligned as the operand does
  const int64_t granted = grant_units(device, claim, job);
  if (granted >= dense.columns && dense.columns >= least) return multiply(dense, product);
  if (claim.each > 0)
    require_memory(device, std::min(dense.columns, least) * claim.each, "the product", job);
  const int64_t runs = ceil_div(dense.columns, std::max(granted / least, int64_t{1}) * least);
  const int64_t width = round_up(ceil_div(dense.columns, runs), least);
  job.value_units(1 / static_cast<double>(runs));
  for (int64_t first = 0; first < dense.columns; first += width) {
    MatrixView some = dense;
    some.data = dense.row<char>(0) +
                (first * dense.column_stride * static_cast<int64_t>(size_of(dense.type)));
    some.columns = std::min(width, dense.columns - first);
    multiply(some, {.data = static_cast<char*>(product.data) + (first * size_of(type)),
                    .stride = product.stride});
  }
}

}  // namespace ilk::sparse
