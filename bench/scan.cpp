// A peer for the worst inputs: the reference's float64 scan, blocked for the cache and left to the
// compiler to vectorise for this very CPU. Unlike a matrix product, it gets ties and l2 right.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

namespace {

constexpr int lanes = 32;
constexpr std::int64_t block_values = 2048;  // of items, which stay in L1

template <bool Differences>
double sum(const double* a, const double* b, std::int64_t width) {
  double sums[lanes] = {};
  for (std::int64_t first = 0; first < width; first += lanes) {
    for (int lane = 0; lane < lanes; ++lane) {
      const double difference = a[first + lane] - b[first + lane];
      sums[lane] = Differences ? sums[lane] + (difference * difference)
                               : std::fma(a[first + lane], b[first + lane], sums[lane]);
    }
  }
  for (int lane = 0; lane < 16; ++lane) sums[lane] += sums[lane + 16];
  for (int lane = 0; lane < 8; ++lane) sums[lane] += sums[lane + 8];
  for (int lane = 0; lane < 4; ++lane) sums[lane] += sums[lane + 4];
  return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

}  // namespace

/// Rows are padded with zeros to `width`, a multiple of 32. For the cosine they are unit vectors.
extern "C" void scan(const double* items, std::int64_t item_count, const double* queries,
                     std::int64_t query_count, std::int64_t width, bool l2, std::int64_t k,
                     std::int64_t* ids) {
  std::vector<std::vector<std::pair<double, std::int64_t>>> best(query_count);
  std::vector<double> worst(query_count, INFINITY);
  const std::int64_t block = std::max<std::int64_t>(block_values / width, 1);
  for (std::int64_t first = 0; first < item_count; first += block) {
    for (std::int64_t q = 0; q < query_count; ++q) {
      for (std::int64_t id = first; id < std::min(first + block, item_count); ++id) {
        const double cost = l2 ? sum<true>(queries + (q * width), items + (id * width), width)
                               : -sum<false>(queries + (q * width), items + (id * width), width);
        if (cost >= worst[q]) continue;
        best[q].emplace_back(cost, id);
        if (std::ssize(best[q]) < 2 * k) continue;
        std::ranges::nth_element(best[q], best[q].begin() + k - 1);
        best[q].resize(k);
        worst[q] = best[q].back().first;
      }
    }
  }
  for (auto& found : best) {
    std::ranges::nth_element(found, found.begin() + k - 1);
    std::sort(found.begin(), found.begin() + k);
    for (std::int64_t rank = 0; rank < k; ++rank) *ids++ = found[rank].second;
  }
}
