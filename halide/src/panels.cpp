// Groups the rows once, and packs cell after cell.
#include "panels.hpp"

#include <algorithm>

namespace ilk::halide {

using namespace sparse;

Panels pack_panels(const MatrixView& rows, const PanelShape& shape, Job& job) {
  Panels packed;
  const int height = packed.height = shape.height;
  packed.panels = ceil_div(rows.rows, height);
  packed.bands = std::max<int64_t>(ceil_div(rows.columns, shape.band_columns), 1);
  std::vector<Stretch> rest(packed.panels * height, {.row = -1});
  for (int64_t row = 0; row < rows.rows; ++row) rest[row] = whole_row(rows, row);
  for (int64_t first = 0; first < rows.rows && shape.reorder;
       first += most_grouped, job.advance()) {
    group_stretches(std::span(rest).subspan(first, std::min(most_grouped, rows.rows - first)),
                    rows.indices, height);
  }
  for (const Stretch& stretch : rest) packed.rows.push_back(stretch.row);

  packed.run_starts = packed.value_starts = {0};
  packed.columns.resize(rows.entries());
  packed.values = Matrix(1, rows.entries(), rows.type);
  CellPacker packer(rows);
  std::vector<Stretch> members(height);
  std::vector<std::int32_t> lengths(packed.patterns());
  for (int64_t band = 0; band < packed.bands; ++band) {
    for (int64_t panel = 0; panel < packed.panels; ++panel, job.advance()) {
      const int64_t start = packed.value_starts.back();
      packed.value_starts.push_back(start);
      for (int i = 0; i < height; ++i) {
        members[i] =
            take_below(rest[(panel * height) + i], rows.indices, (band + 1) * shape.band_columns);
        packed.value_starts.back() += members[i].count;
      }
      packer.pack(members, lengths.data(), packed.columns.data() + packed.run_starts.back(),
                  static_cast<char*>(packed.values.data()) + (start * size_of(rows.type)));
      for (const int64_t length : lengths)
        packed.run_starts.push_back(packed.run_starts.back() + length);
    }
  }
  packed.columns.resize(packed.run_starts.back());
  return packed;
}

}  // namespace ilk::halide
