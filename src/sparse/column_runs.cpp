// Cuts a product into runs of columns, so that copies of them fit the memory limit.
#include <algorithm>

#include "core/budget.hpp"
#include "sparse/kernels.hpp"

namespace ilk::sparse {

void for_column_runs(const MatrixView& dense, ElementType type, const Product& product,
                     const ColumnCost& cost, Job& job,
                     const std::function<void(const MatrixView&, const Product&)>& multiply) {
  // Runs start as aligned as the operand does, and a GPU pads its copies of them.
  const int64_t least = dense.columns > 1 ? 4 : 1;
  const Claim claim{.wanted = round_up(std::min(dense.columns, cost.most_columns), least),
                    .each = cost.bytes,
                    .share = 0.75,
                    .reserve = 0};
  const int64_t granted = grant_units(cost.device, claim, job) / least * least;
  if (granted <= least && cost.bytes > 0)
    require_memory(cost.device, least * cost.bytes, "the product", job);
  const int64_t runs = ceil_div(dense.columns, std::max(granted, least));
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
