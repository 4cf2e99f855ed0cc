// Checks a search's arguments.
#include "search/checks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/plugin.hpp"
#include "core/text.hpp"
#include "core/transfer.hpp"

namespace ilk {

Metric parse_metric(std::string_view text) {
  const std::string name = ascii_lower(text);
  for (const Metric metric : {Metric::ip, Metric::cosine, Metric::l2}) {
    if (name == to_string(metric)) return metric;
  }
  throw InputError(fmt::format("unknown metric '{}': use ip, cosine or l2", text));
}

std::string_view to_string(Metric metric) {
  if (metric == Metric::ip) return "ip";
  return metric == Metric::cosine ? "cosine" : "l2";
}

int64_t result_columns(int64_t k, int64_t items) {
  if (k < 1) throw InputError(fmt::format("k is {}: it must be 1 or more", k));
  return std::min(k, items);
}

namespace knn {

Device usable_device(Device device) {
  if (!device.is_cuda()) return Device::cpu();
  const int index = std::max(device.index, 0);
  if (const std::string problem = gpu_problem(index); !problem.empty()) {
    throw DeviceError(fmt::format("cannot use {}: {}", to_string(device), problem));
  }
  return Device::cuda(index);
}

MatrixView checked_view(const MatrixView& rows, std::string_view name) {
  if (rows.rows < 0 || rows.columns < (rows.rows > 0 ? 1 : 0) || rows.columns > max_dimensions) {
    throw InputError(fmt::format("{}: {} rows of {} dimensions; a row needs 1 to {} dimensions",
                                 name, rows.rows, rows.columns, max_dimensions));
  }
  if (rows.rows > 0 && rows.data == nullptr) {
    throw InputError(fmt::format("{}: {} rows, but a null pointer to them", name, rows.rows));
  }
  MatrixView checked = rows;
  checked.device = usable_device(rows.device);
  return checked;
}

void check_dimensions(const MatrixView& items, const MatrixView& queries) {
  // An empty file has no rows and no dimension, and goes with anything.
  if (items.columns == queries.columns || items.columns == 0 || queries.columns == 0) return;
  throw InputError(fmt::format("the queries have {} dimensions but the items have {}",
                               queries.columns, items.columns));
}

void check_same_gpu(Device place, std::string_view name, Device runner) {
  if (!place.is_cuda() || !runner.is_cuda() || place == runner) return;
  throw InputError(
      fmt::format("the {} are on {}, but the search runs on {}: move them, or choose that device",
                  name, to_string(place), to_string(runner)));
}

void check_finite(const MatrixView& rows, std::string_view name, Job& job) {
  const int64_t piece =
      std::max<int64_t>(1, (int64_t{1} << 18) / std::max<int64_t>(rows.columns, 1));
  for (int64_t first = 0; first < rows.rows; first += piece) {
    const Matrix part =
        copy_to(Device::cpu(), rows.slice(first, std::min(piece, rows.rows - first)), job);
    const std::span<const float> values = part.values();
    const auto bad =
        std::ranges::find_if(values, [](float value) { return !std::isfinite(value); });
    if (bad != values.end()) {
      const int64_t at = bad - values.begin();
      throw InputError(fmt::format("{}: row {}, column {} is {}; every value must be finite", name,
                                   first + (at / rows.columns), at % rows.columns,
                                   std::isnan(*bad) ? "NaN" : "infinite"));
    }
  }
}

}  // namespace knn
}  // namespace ilk
