// Packs rows into panels.
#include "sparse/panels.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "core/csr.hpp"

namespace ilk::sparse {
namespace {

/// Calls `visit(column, pattern, entries)` for the columns of a panel in rising order. `entries[i]`
/// is the place of row i's entry, if the pattern has that row.
template <class Visit>
void for_each_column(const MatrixView& rows, std::span<const std::int32_t> members, Visit visit) {
  std::array<int64_t, max_panel_height> at{};
  std::array<int64_t, max_panel_height> end{};
  for (size_t i = 0; i < members.size() && members[i] >= 0; ++i) {
    at[i] = rows.offsets[members[i]];
    end[i] = rows.offsets[members[i] + 1];
  }
  const auto head = [&](size_t i) { return at[i] < end[i] ? rows.indices[at[i]] : INT32_MAX; };
  for (;;) {
    std::int32_t column = INT32_MAX;
    for (size_t i = 0; i < members.size(); ++i) column = std::min(column, head(i));
    if (column == INT32_MAX) return;
    unsigned pattern = 0;
    for (size_t i = 0; i < members.size(); ++i) pattern |= (head(i) == column ? 1U : 0U) << i;
    visit(column, pattern, at);
    for (size_t i = 0; i < members.size(); ++i) at[i] += (pattern >> i) & 1;
  }
}

}  // namespace

Panels pack_panels(const MatrixView& rows, const PanelShape& shape, Job& job) {
  Panels packed;
  packed.height = shape.height;
  packed.panels = ceil_div(rows.rows, shape.height);
  packed.bands = std::max<int64_t>(ceil_div(rows.columns, shape.band_columns), 1);
  packed.rows.resize(rows.rows);
  std::iota(packed.rows.begin(), packed.rows.end(), 0);
  if (shape.reorder) packed.rows = group_rows(rows, shape.height, job);
  packed.rows.resize(packed.panels * shape.height, -1);
  const int patterns = packed.patterns();
  const int64_t cells = packed.bands * packed.panels;
  const auto members = [&](int64_t panel) {
    return std::span(packed.rows).subspan(panel * shape.height, shape.height);
  };
  const auto run_of = [&](int64_t panel, int64_t column, unsigned pattern) {
    return ((((column / shape.band_columns) * packed.panels) + panel) * patterns) + pattern - 1;
  };
  packed.run_starts.resize((cells * patterns) + 1);
  for (int64_t panel = 0; panel < packed.panels; ++panel) {
    for_each_column(rows, members(panel), [&](int64_t column, unsigned pattern, const auto&) {
      ++packed.run_starts[run_of(panel, column, pattern) + 1];
    });
  }
  std::vector<int64_t> next_value(packed.run_starts.size());
  for (int64_t run = 0; run < cells * patterns; ++run) {
    next_value[run + 1] =
        next_value[run] +
        (packed.run_starts[run + 1] * std::popcount(static_cast<unsigned>(run % patterns) + 1));
    packed.run_starts[run + 1] += packed.run_starts[run];
  }
  for (int64_t cell = 0; cell <= cells; ++cell)
    packed.value_starts.push_back(next_value[cell * patterns]);
  std::vector<int64_t> next_column = packed.run_starts;
  packed.columns.resize(packed.run_starts.back());
  packed.values = Matrix(1, rows.entries(), rows.type);
  with_real(rows.type, [&]<class T>(T) {
    T* values = static_cast<T*>(packed.values.data());
    for (int64_t panel = 0; panel < packed.panels; ++panel, job.advance()) {
      for_each_column(rows, members(panel),
                      [&](std::int32_t column, unsigned pattern, const auto& at) {
                        const int64_t run = run_of(panel, column, pattern);
                        packed.columns[next_column[run]++] = column;
                        for (; pattern != 0; pattern &= pattern - 1)
                          values[next_value[run]++] =
                              static_cast<const T*>(rows.data)[at[std::countr_zero(pattern)]];
                      });
    }
  });
  return packed;
}

}  // namespace ilk::sparse
