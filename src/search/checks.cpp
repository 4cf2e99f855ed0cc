// Checks a search's arguments.
#include "search/checks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/csr.hpp"
#include "core/plugin.hpp"
#include "core/text.hpp"
#include "core/transfer.hpp"
#include "search/cpu/sparse/scorer.hpp"
#include "search/cpu/sums.hpp"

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

Matrix checked_rows(const MatrixView& rows, std::string_view name, Job& job) {
  if (rows.is_sparse()) return tidy_csr(rows, name, job, true);
  if (rows.rows < 0 || rows.columns < (rows.rows > 0 ? 1 : 0) || rows.columns > max_dimensions) {
    throw InputError(
        fmt::format("{}: {} rows of {} dimensions; a row needs 1 to {} dimensions, "
                    "unless it is sparse",
                    name, rows.rows, rows.columns, max_dimensions));
  }
  if (rows.rows > 0 && rows.data == nullptr) {
    throw InputError(fmt::format("{}: {} rows, but a null pointer to them", name, rows.rows));
  }
  if (reinterpret_cast<std::uintptr_t>(rows.data) % size_of(rows.type) != 0) {
    throw InputError(fmt::format("{}: the {} values are not aligned", name, to_string(rows.type)));
  }
  MatrixView checked = rows;
  if (rows.columns == 1) checked.column_stride = 1;
  checked.device = usable_device(rows.device);
  return {nullptr, checked};
}

MatrixView view_of(const RowInput& rows) {
  if (rows.source == nullptr) return rows.view;
  if (const Matrix* all = rows.source->sparse_rows()) return *all;
  return {nullptr, rows.source->type(), 0, rows.source->columns()};
}

void check_dimensions(const RowSet& items, const RowSet& others, std::string_view name) {
  // An empty file has no rows and no dimension, and goes with anything.
  if (items.columns == others.columns || items.columns == 0 || others.columns == 0) return;
  if (others.stored.open_width && (items.is_sparse() || others.columns < items.columns)) return;
  if (items.stored.open_width && items.columns < others.columns) return;
  throw InputError(fmt::format("the {} have {} dimensions but the items have {}", name,
                               others.columns, items.columns));
}

void check_request(const SearchRequest& request) {
  if (request.k) result_columns(*request.k, 0);
  if (!request.k && !request.threshold) throw InputError("a search needs k, a threshold, or both");
  if (request.threshold && std::isnan(*request.threshold)) {
    throw InputError("the threshold is NaN: give a number");
  }
}

void check_same_gpu(Device place, std::string_view name, Device runner) {
  if (!place.is_cuda() || !runner.is_cuda() || place == runner) return;
  throw InputError(
      fmt::format("the {} are on {}, but the search runs on {}: move them, or choose that device",
                  name, to_string(place), to_string(runner)));
}

BadRow::BadRow(std::string_view name, int64_t row, std::string problem)
    : InputError(fmt::format("{}: row {}{}", name, row, problem)),
      name_(name),
      row_(row),
      problem_(std::move(problem)) {}

void BadRow::locate_in(const RowInput& rows, std::string_view name) const {
  if (name != name_ || rows.source == nullptr) return;
  const std::string place = rows.source->locate(row_);
  if (!place.empty()) throw InputError(place + problem_);
}

void check_values(const RowSet& rows, std::string_view name, Labels labels, Job& job) {
  const auto piece = std::max<int64_t>(1, (1 << 17) / std::max<int64_t>(row_bytes(rows.stored), 1));
  for (int64_t first = 0; first < rows.rows; first += piece) {
    const Matrix copy =
        copy_as(ElementType::float64, rows.slice(first, std::min(piece, rows.rows - first)), job);
    const MatrixView& part = copy;
    const auto* values = part.row<double>(0);
    for (int64_t i = 0; i < part.rows; ++i) {
      const std::span row(values, part.slice(i, 1).entries());
      values += row.size();
      if (is_scorable(part.is_sparse() ? sparse_squares(part, i)
                                       : exact_sum(Term::square, nullptr, part, row.data()))) {
        continue;
      }
      const auto bad =
          std::ranges::find_if(row, [](double value) { return !std::isfinite(value); });
      if (bad == row.end()) {
        throw BadRow(
            name, labels.of(first + i),
            " has a norm above 1e150, so its scores could overflow float64: scale it down");
      }
      const int64_t at = bad - row.begin();
      throw BadRow(name, labels.of(first + i),
                   fmt::format(", column {} is {}; every value must be finite",
                               part.is_sparse() ? part.indices[part.offsets[i] + at] : at,
                               std::isnan(*bad) ? "NaN" : "infinite"));
    }
  }
}

}  // namespace knn
}  // namespace ilk
