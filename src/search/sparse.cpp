// Estimates the size of sparse rows, and how much they overlap.
#include "search/sparse.hpp"

#include <algorithm>
#include <vector>

namespace ilk::knn {

int64_t planned_entries(const RowSet& rows) {
  if (rows.picked == nullptr)
    return ceil_div(rows.stored.entries(), std::max<int64_t>(rows.stored.rows, 1)) * rows.rows;
  int64_t entries = 0;
  for (int64_t row = 0; row < rows.rows; ++row) entries += rows.length(row);
  return entries;
}

Overlap mean_overlap(const RowSet& rows) {
  // A prime step visits evenly spaced rows in an order of which any start is spread out too.
  const int64_t places = std::min<int64_t>(rows.rows, 1024);
  std::vector<std::int32_t> columns;
  int64_t sampled = 0;
  for (; sampled < places && columns.size() < 1 << 14; ++sampled) {
    const int64_t row = sampled * 1657 % places * rows.rows / places;
    columns.insert(columns.end(), rows.stored.indices + rows.first_entry(row),
                   rows.stored.indices + rows.end_entry(row));
  }
  std::ranges::sort(columns);
  double pairs = 1;
  for (size_t i = 1, run = 0; i < columns.size(); ++i) {
    run = columns[i] == columns[i - 1] ? run + 1 : 0;
    pairs += 2 * static_cast<double>(run);
  }
  const auto count = static_cast<double>(std::max<int64_t>(sampled, 1));
  return {.entries = static_cast<double>(columns.size()) / count, .shared = pairs / count / count};
}

}  // namespace ilk::knn
