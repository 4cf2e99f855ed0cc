// Tries the order on samples, before it pays for sorting all the rows.
#include "sparse/order.hpp"

#include <algorithm>
#include <numeric>

#include "core/buffer.hpp"
#include "core/csr.hpp"
#include "core/sort.hpp"

namespace ilk::sparse {
namespace {

constexpr int samples = 8;
constexpr int sample_rows = 64;
using Sample = std::array<std::uint64_t, sample_rows>;

/// The columns that the samples use, for each of their entries. A row is the low half of its key.
double spread_of(const MatrixView& rows, const std::array<Sample, samples>& all) {
  double columns = 0;
  double entries = 1;
  for (const Sample& sample : all) {
    ColumnCounter counter;
    int64_t own = 0;
    for (int i = 0; i < sample_rows && own < 8192; ++i) {
      const auto row = static_cast<std::uint32_t>(sample[i]);
      counter.add(rows, row);
      own += rows.offsets[row + 1] - rows.offsets[row];
    }
    columns += counter.count();
    entries += static_cast<double>(own);
  }
  return columns / entries;
}

/// The keys that follow `first` in their order, which starts again after the largest.
Sample following(std::span<const std::uint64_t> keys, std::uint64_t first) {
  Sample sample{};
  const auto distance = [=](std::uint64_t key) { return key - first; };
  std::ranges::partial_sort_copy(keys, sample, {}, distance, distance);
  return sample;
}

}  // namespace

std::vector<std::int32_t> order_by_first_column(const MatrixView& rows, double share, Job& job) {
  if (rows.rows < int64_t{4} * samples * sample_rows) return {};
  std::array<Sample, samples> sampled{};
  for (int i = 0; i < samples; ++i)
    std::iota(sampled[i].begin(), sampled[i].end(),
              rows.rows * ((2 * i) + 1) / (int64_t{2} * samples));
  const double before = spread_of(rows, sampled);
  if (before < 0.5) return {};

  const Buffer<std::uint64_t> buffer(rows.rows);
  const std::span keys(buffer.data(), rows.rows);
  for_each_run(rows, 0.3, job, [&](int64_t first, int64_t end, int /*worker*/) {
    for (int64_t row = first; row < end; ++row) {
      const int64_t at = rows.offsets[row];
      keys[row] =
          (static_cast<std::uint64_t>(at < rows.offsets[row + 1] ? rows.indices[at] : 0) << 32) +
          row;
    }
  });
  const auto count = static_cast<double>(rows.rows);
  job.for_each(samples, job.workers_for(samples * count), [&](int64_t i, int /*worker*/) {
    sampled[i] = following(keys, keys[sampled[i][0]]);
  });
  if (spread_of(rows, sampled) > share * before) return {};
  sort(keys, std::less(), job.workers_for(50 * count), job);
  return {keys.begin(), keys.end()};
}

}  // namespace ilk::sparse
