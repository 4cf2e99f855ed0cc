// Finds the centre of the items and the order of their groups.
#include "search/layout.hpp"

#include <numbers>
#include <numeric>

#include "search/score.hpp"

namespace ilk::knn {
namespace {

template <class T>
double squares_of(std::span<const T> values) {
  return std::transform_reduce(values.begin(), values.end(), 0.0, std::plus(),
                               [](double value) { return value * value; });
}

double inverse_norm(double squares) { return squares > 0 ? 1 / std::sqrt(squares) : 0; }

}  // namespace

std::vector<double> find_centre(const MatrixView& sample, Metric metric) {
  std::vector<double> centre(round_up(sample.columns, sum_lanes));
  for (int64_t i = 0; i < sample.rows; ++i) {
    const std::span row(sample.row<float>(i), sample.columns);
    const double gain = metric == Metric::l2 ? 1 : inverse_norm(squares_of(row));
    for (size_t j = 0; j < row.size(); ++j) centre[j] += gain * row[j];
  }
  const double squares = squares_of<double>(centre);
  // Directions that all but cancel leave too few digits to normalise.
  const double to_unit = squares > 0x1p-40 ? inverse_norm(squares) : 0;
  const double gain = metric == Metric::ip ? to_unit : 1 / static_cast<double>(sample.rows);
  for (double& value : centre) value *= gain;
  return centre;
}

Frame make_frame(Metric metric, std::span<const double> centre) {
  return {.metric = metric, .centre = centre.data(), .centre_squares = squares_of(centre)};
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
