// Groups the rows of each window and band, and packs cell after cell.
#include "panels.hpp"

#include <algorithm>

#include "structure.hpp"

namespace ilk::halide {

using namespace sparse;

namespace {

/// Rows of like lengths follow each other, so that the ends of their loops are predicted. Empty
/// ones keep their order, so those past the matrix's end stay last.
void group(std::span<Stretch> band, const MatrixView& rows, int height) {
  std::ranges::stable_sort(band, std::greater(), &Stretch::count);
  const size_t count = std::ranges::partition_point(band, &Stretch::count) - band.begin();
  for (size_t first = 0; first < count; first += most_grouped) {
    group_stretches(band.subspan(first, std::min<size_t>(most_grouped, count - first)),
                    rows.indices, height);
  }
}

}  // namespace

Panels pack_panels(const MatrixView& rows, const Layout& layout, Job& job) {
  const int height = layout.height;
  const bool reorder = layout.window > 0;
  const int64_t window = reorder ? layout.window : round_up(rows.rows, height);
  const auto columns = static_cast<double>(rows.columns);
  const double density =
      static_cast<double>(rows.entries()) / static_cast<double>(rows.rows) / columns;
  Panels packed;
  // Taller panels have more runs, which wider bands keep long enough.
  if (reorder) packed.bands = count_bands(columns, density, std::min(height - 1, 3));
  packed.lengths.resize(ceil_div(rows.rows, window) * packed.bands * (window / height) *
                        patterns(height));
  packed.columns.resize(rows.entries());
  packed.values = Matrix(1, rows.entries(), rows.type);
  RunPacker packer(rows, packed.columns.data(), packed.values.data());
  std::int32_t* lengths = packed.lengths.data();
  std::vector<Stretch> rest(window);
  std::vector<Stretch> band(window);
  for (int64_t first = 0; first < rows.rows; first += window) {
    for (int64_t place = 0; place < window; ++place) {
      rest[place] = first + place < rows.rows ? whole_row(rows, first + place) : Stretch();
      rest[place].row = static_cast<std::int32_t>(place);
    }
    for (int64_t done = 1; done <= packed.bands; ++done) {
      for (int64_t place = 0; place < window; ++place)
        band[place] = take_below(rest[place], rows.indices, done * rows.columns / packed.bands);
      if (reorder) group(band, rows, height);
      for (int64_t place = 0; place < window; place += height, job.advance()) {
        for (int i = height - 1; i >= 0; --i) packer.push(band[place + i]);
        for (int i = 0; i < height; ++i) lengths = packer.pop(lengths);
      }
      for (int64_t place = 0; place < window && reorder; ++place)
        packed.places.push_back(band[place].row);
    }
  }
  packed.columns.resize(packer.end() - packed.columns.data());
  return packed;
}

}  // namespace ilk::halide
