// Groups rows with like patterns.
#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "sparse/panels.hpp"

namespace ilk::sparse {

std::vector<std::int32_t> group_rows(const MatrixView& rows, int height, Job& job) {
  using Bits = std::array<std::uint64_t, 32>;
  std::vector<std::int32_t> order(rows.rows);
  std::iota(order.begin(), order.end(), 0);
  constexpr int64_t window = 480;
  for (int64_t first = 0; first < rows.rows; first += window, job.advance()) {
    const auto some = std::span(order).subspan(first, std::min(window, rows.rows - first));
    std::ranges::stable_sort(some, std::greater(), [&](int64_t row) {
      return rows.offsets[row + 1] - rows.offsets[row];
    });
    std::vector<Bits> bits(some.size());
    for (size_t i = 0; i < some.size(); ++i) {
      for (int64_t at = rows.offsets[some[i]]; at < rows.offsets[some[i] + 1]; ++at)
        bits[i][rows.indices[at] / 64 % 32] |= std::uint64_t{1} << (rows.indices[at] % 64);
    }
    Bits seen{};
    for (size_t i = 0; i < some.size(); ++i) {
      if (i % height == 0) seen = {};
      size_t best = i;
      int most = 0;
      for (size_t j = i; j < some.size() && i % height != 0; ++j) {
        int shared = 0;
        for (size_t word = 0; word < seen.size(); ++word)
          shared += std::popcount(seen[word] & bits[j][word]);
        if (shared > most) most = shared, best = j;
      }
      std::swap(some[i], some[best]);
      std::swap(bits[i], bits[best]);
      for (size_t word = 0; word < seen.size(); ++word) seen[word] |= bits[i][word];
    }
  }
  return order;
}

}  // namespace ilk::sparse
