// Finds the centre of the items and the order of their groups.
#include "search/layout.hpp"

#include <algorithm>
#include <cstdlib>
#include <numbers>
#include <numeric>

#include "core/scratch.hpp"
#include "core/transfer.hpp"
#include "search/score.hpp"

namespace ilk::knn {
namespace {

/// The mean of n rows lengthens the residuals by a part in 2n. Only many items repay a better one.
constexpr int64_t least_sample_rows = 64;
constexpr int64_t most_sample_rows = 512;
constexpr int64_t most_sample_values = 1 << 18;

using Row = std::span<const double>;

double squares_of(Row values) {
  return std::transform_reduce(values.begin(), values.end(), 0.0, std::plus(),
                               [](double value) { return value * value; });
}

double inverse_norm(double squares) { return squares > 0 ? 1 / std::sqrt(squares) : 0; }

double squared_distance(Row row, const std::vector<double>& centre) {
  return std::transform_reduce(row.begin(), row.end(), centre.begin(), 0.0, std::plus(),
                               [](double a, double b) { return (a - b) * (a - b); });
}

/// Of the rows under l2, and otherwise of their directions.
std::vector<double> mean_of(const std::vector<Row>& rows, Metric metric) {
  std::vector<double> mean(round_up(std::ssize(rows[0]), sum_lanes));
  for (const Row& row : rows) {
    const double gain = metric == Metric::l2 ? 1 : inverse_norm(squares_of(row));
    for (size_t j = 0; j < row.size(); ++j) mean[j] += gain * row[j];
  }
  for (double& value : mean) value /= static_cast<double>(rows.size());
  return mean;
}

}  // namespace

std::vector<double> find_centre(const RowSet& items, Metric metric, Job& job) {
  const int64_t wanted = std::clamp(items.rows / 2048, least_sample_rows, most_sample_rows);
  const int64_t count =
      std::clamp<int64_t>(most_sample_values / items.columns, 1, std::min(items.rows, wanted));
  std::vector<int64_t> chosen(count);
  for (int64_t i = 0; i < count; ++i) chosen[i] = i * (items.rows / count);
  const auto sample = make_scratch<double>(count * items.columns, job);
  copy_rows({.data = sample.get(), .device = Device::cpu(), .type = ElementType::float64},
            items.pick(chosen), job);
  std::vector<Row> rows;
  rows.reserve(count);
  for (int64_t i = 0; i < count; ++i) rows.emplace_back(&sample[i * items.columns], items.columns);
  std::vector<double> centre = mean_of(rows, metric);
  if (metric == Metric::l2) {
    // A few far rows would drag the centre away from the many that need telling apart.
    std::vector<double> distances;
    distances.reserve(rows.size());
    for (const Row& row : rows) distances.push_back(squared_distance(row, centre));
    std::vector<double> sorted = distances;
    const auto median = sorted.begin() + (std::ssize(sorted) / 2);
    std::ranges::nth_element(sorted, median, {}, [](double value) { return ordered_bits(value); });
    std::vector<Row> near;
    for (size_t i = 0; i < rows.size(); ++i) {
      if (!(distances[i] > 2 * *median)) near.push_back(rows[i]);
    }
    return near.size() == rows.size() ? centre : mean_of(near, metric);
  }
  if (metric == Metric::cosine) return centre;
  const double squares = squares_of(centre);
  // Directions that all but cancel leave too few digits to normalise.
  const double gain = squares > 0x1p-40 ? inverse_norm(squares) : 0;
  for (double& value : centre) value *= gain;
  return centre;
}

Frame make_frame(Metric metric, std::span<const double> centre) {
  const char* stop = std::getenv("ILK_EARLY_STOP");  // NOLINT(concurrency-mt-unsafe)
  return {.metric = metric,
          .centre = centre.data(),
          .centre_squares = squares_of(centre),
          .stops_early = stop == nullptr || std::string_view(stop) != "0"};
}

std::vector<int64_t> order_groups(std::span<const std::uint64_t> first_keys) {
  const int64_t last = std::ssize(first_keys) - 1;
  std::vector<int64_t> order;
  order.reserve(first_keys.size());
  for (int64_t first = 0, end = 0; first < last; first = end) {
    const std::uint64_t band = first_keys[first] >> band_shift;
    while (end < last && first_keys[end] >> band_shift == band) ++end;
    // Steps of the golden ratio cover a circle evenly at every stage.
    const int64_t count = end - first;
    auto step = static_cast<int64_t>(static_cast<double>(count) / std::numbers::phi);
    while (std::gcd(step, count) != 1) ++step;
    for (int64_t i = 0, at = 0; i < count; ++i, at = (at + step) % count) {
      order.push_back(first + at);
    }
  }
  order.push_back(last);
  return order;
}

}  // namespace ilk::knn
