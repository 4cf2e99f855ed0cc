// An order of the rows that brings those with like columns together.
#pragma once

#include <array>
#include <cmath>
#include <vector>

#include "core/job.hpp"
#include "ilk/matrix.hpp"

namespace ilk::sparse {

/// An estimate of how many columns some rows have entries in.
class ColumnCounter {
 public:
  void add(const MatrixView& rows, int64_t row) {
    for (int64_t at = rows.offsets[row]; at < rows.offsets[row + 1]; ++at)
      seen_[static_cast<std::uint32_t>(rows.indices[at]) * 0x9e3779b1U >> (32 - bits)] = 1;
  }
  [[nodiscard]] double count() const {
    unsigned set = 0;
    for (const std::uint8_t seen : seen_) set += seen;
    // Linear counting, which allows for collisions.
    const auto size = static_cast<double>(seen_.size());
    return -size * std::log1p(-static_cast<double>(set) / (size + 1));
  }

 private:
  static constexpr int bits = 14;
  std::array<std::uint8_t, 1 << bits> seen_{};
};

/// Rows that have the same first column tend to share others, as in a mesh or in clusters whose
/// rows were shuffled. Empty unless samples show that neighbours would then use at most `share` of
/// the columns that they use now.
std::vector<std::int32_t> order_by_first_column(const MatrixView& rows, double share, Job& job);

}  // namespace ilk::sparse
