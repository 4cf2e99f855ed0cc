// The CPU's layout for products with matrices. Rows are cut into slabs, each of which one thread
// multiplies. A slab is packed as a chain where that pays, and otherwise stays compressed rows.
#pragma once

#include <vector>

#include "core/job.hpp"
#include "ilk/sparse.hpp"
#include "sparse/panels.hpp"

namespace ilk::sparse {

struct Slab {
  /// One row within one band of the columns.
  struct Link {
    std::int32_t row;  ///< `~row` starts that row's sums
    /// The columns that it shares with the next link, and those that it shares with neither
    /// neighbour.
    std::int32_t lengths[2];
  };
  /// The product reads so many columns beyond the last.
  static constexpr int lookahead = 5;

  int64_t first = 0;  ///< places in the order of the rows
  int64_t end = 0;
  /// Band after band; none for compressed rows. Each band orders the rows afresh.
  std::vector<Link> links{};
  std::vector<std::int32_t> columns{};
  std::vector<std::byte> values{};
};

struct Slabs {
  static Slabs pack(const MatrixView& rows, SparseFormat format, bool reorder, Job& job);

  [[nodiscard]] int64_t row_at(int64_t place) const { return order.empty() ? place : order[place]; }
  [[nodiscard]] size_t bytes() const;

  MatrixView rows;
  std::vector<std::int32_t> order{};  ///< empty for the rows' own
  std::vector<Slab> slabs{};
};

}  // namespace ilk::sparse
