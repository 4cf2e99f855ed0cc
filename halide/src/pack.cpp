// Chooses between panels and compressed rows, and lays either out as Halide buffers.
#include <algorithm>
#include <bit>
#include <numeric>
#include <vector>

#include "core/csr.hpp"
#include "ilk/halide_pack.hpp"
#include "panels.hpp"
#include "structure.hpp"

namespace ilk::halide {
namespace {

using std::int32_t;

constexpr int max_window = 1 << 16;
/// Most of such a band of the dense operand, 256 bytes wide, stays in the first-level cache.
constexpr int64_t band_columns = 256;
/// Bands cut runs short, so they are kept for rows with at least so many entries in each.
constexpr int64_t entries_for_a_band = 32;

/// What panels cost besides a load from the dense operand for each column, counted in such loads
/// and fitted to the benchmark. Most of a run's cost is the branch that is mispredicted at its end.
struct Costs {
  double run;
  double empty_run;
  double row;    ///< to put it back in its place
  double entry;  ///< in compressed rows, against which they compete
};
constexpr Costs costs_in_place{.run = 4, .empty_run = 0.25, .row = 0, .entry = 0.9};
constexpr Costs costs_reordered{.run = 3, .empty_run = 0.25, .row = 4, .entry = 1.07};

/// The numbers of the `Field`s that depend on how a matrix is packed, and the sizes of its buffers.
struct Sizes {
  int64_t columns = 0;
  int64_t table_words = 0;
  int64_t longest_run = 0;
  int64_t bands = 0;
};

template <class T>
Packed<T> allocate(const MatrixView& rows, const Sizes& sizes, int code) {
  const int64_t words = sizes.columns + empty_cell_words + sizes.table_words;
  if (std::max(words, rows.entries()) > INT32_MAX) {
    throw InputError(
        "a sparse operand of " + std::to_string(rows.entries()) +
        " entries is too large for Halide's 32-bit coordinates; pack slices of its rows");
  }
  std::vector<int> extents(1 + field_count, 1);
  extents[0] = static_cast<int>(words);
  Packed<T> packed{
      Halide::Runtime::Buffer<int32_t>(extents),
      Halide::Runtime::Buffer<T>(static_cast<int>(std::max<int64_t>(rows.entries(), 1)))};
  std::fill_n(packed.structure.data() + sizes.columns, empty_cell_words, 0);
  const auto set = [&](Field field, int64_t value) {
    packed.structure.translate(static_cast<int>(field), static_cast<int>(value));
  };
  set(Field::rows, rows.rows);
  set(Field::columns, rows.columns);
  set(Field::longest_run, sizes.longest_run);
  set(Field::table, sizes.columns);
  set(Field::bands, sizes.bands);
  set(Field::layout, code);
  return packed;
}

template <class T>
void copy_values(const MatrixView& from, int64_t first, int64_t count, T* to) {
  with_real(from.type, [&]<class From>(From) {
    std::copy_n(static_cast<const From*>(from.data) + first, count, to);
  });
}

template <class T>
Packed<T> lay_out_rows(const MatrixView& rows, int code) {
  Sizes sizes{.columns = rows.entries(), .table_words = rows.rows + 1};
  for (int64_t row = 0; row < rows.rows; ++row)
    sizes.longest_run = std::max(sizes.longest_run, rows.offsets[row + 1] - rows.offsets[row]);
  Packed<T> packed = allocate<T>(rows, sizes, code);
  const int64_t first = rows.offsets[0];
  int32_t* table =
      std::copy_n(rows.indices + first, rows.entries(), packed.structure.data()) + empty_cell_words;
  for (int64_t row = 0; row <= rows.rows; ++row)
    table[row] = static_cast<int32_t>(rows.offsets[row] - first);
  copy_values(rows, first, rows.entries(), packed.values.data());
  return packed;
}

/// Each row's place in its window. Rows past the matrix's end keep theirs, which is empty.
int32_t* write_places(const std::vector<Panels>& windows, int window, int32_t* places) {
  for (const Panels& panels : windows) {
    std::iota(places, places + window, 0);
    for (int32_t place = 0; place < panels.panels * panels.height; ++place) {
      if (panels.rows[place] >= 0) places[panels.rows[place]] = place;
    }
    places += window;
  }
  return places;
}

template <class T>
Packed<T> lay_out_panels(const MatrixView& rows, const std::vector<Panels>& windows,
                         const Layout& layout, int code) {
  const int patterns = windows[0].patterns();
  const int64_t band_panels = layout.window > 0 ? layout.window / layout.height : windows[0].panels;
  Sizes sizes{.bands = windows[0].bands};
  const int64_t window_words =
      layout.window + (sizes.bands * band_panels * cell_words(layout.height));
  sizes.table_words = (std::ssize(windows) * window_words) + 1;
  for (const Panels& panels : windows) {
    sizes.columns += std::ssize(panels.columns);
    for (size_t run = 1; run < panels.run_starts.size(); ++run) {
      sizes.longest_run =
          std::max<int64_t>(sizes.longest_run, panels.run_starts[run] - panels.run_starts[run - 1]);
    }
  }
  Packed<T> packed = allocate<T>(rows, sizes, code);
  int32_t* table = packed.structure.data() + sizes.columns + empty_cell_words;
  if (layout.window > 0) table = write_places(windows, layout.window, table);
  int32_t column = 0;
  int32_t value = 0;
  for (const Panels& panels : windows) {
    std::copy_n(panels.columns.data(), panels.columns.size(), packed.structure.data() + column);
    copy_values(panels.values, 0, panels.values.columns(), packed.values.data() + value);
    const auto* run = panels.run_starts.data();
    for (int64_t cell = 0; cell < sizes.bands * band_panels; ++cell) {
      for (int pattern = 1; pattern <= patterns; ++pattern) {
        *table++ = column;
        *table++ = value;
        if (cell % band_panels >= panels.panels) continue;  // the last window may be short
        const auto length = static_cast<int32_t>(run[1] - run[0]);
        column += length;
        value += length * std::popcount(static_cast<unsigned>(pattern));
        ++run;
      }
    }
  }
  *table = column;
  return packed;
}

std::vector<Panels> pack_windows(const MatrixView& rows, const Layout& layout, Job& job) {
  PanelShape shape{.height = layout.height, .reorder = layout.window > 0};
  if (shape.reorder &&
      rows.entries() / rows.rows * band_columns >= entries_for_a_band * rows.columns)
    shape.band_columns = band_columns;
  const int64_t window = shape.reorder ? layout.window : rows.rows;
  std::vector<Panels> windows;
  for (int64_t first = 0; first < rows.rows; first += window) {
    windows.push_back(
        pack_panels(rows.slice(first, std::min(window, rows.rows - first)), shape, job));
  }
  return windows;
}

bool panels_pay(const MatrixView& rows, const std::vector<Panels>& windows, const Layout& layout) {
  const Costs& costs = layout.window > 0 ? costs_reordered : costs_in_place;
  double cost = costs.row * static_cast<double>(rows.rows);
  for (const Panels& panels : windows) {
    cost += static_cast<double>(panels.columns.size());
    for (size_t run = 1; run < panels.run_starts.size(); ++run)
      cost += panels.run_starts[run] > panels.run_starts[run - 1] ? costs.run : costs.empty_run;
  }
  return cost < costs.entry * static_cast<double>(rows.entries());
}

template <class T>
Packed<T> pack_either_way(const MatrixView& matrix, const Layout& asked, bool transposed,
                          const Resources& resources) {
  const Layout layout = checked(asked);
  if (std::max(matrix.rows, matrix.columns) > max_sparse_columns) {
    throw InputError("a sparse operand of " + std::to_string(matrix.rows) + " x " +
                     std::to_string(matrix.columns) +
                     " is too large for Halide's 32-bit coordinates; pack slices of it");
  }
  Job job(resources);
  Matrix rows =
      matrix.is_sparse() ? tidy_csr(matrix, "the sparse operand", job) : to_csr(matrix, job);
  if (transposed) rows = transpose_csr(rows, job);
  if (layout.format == SparseFormat::hybrid && rows.view().entries() > 0) {
    const std::vector<Panels> windows = pack_windows(rows, layout, job);
    if (panels_pay(rows, windows, layout))
      return lay_out_panels<T>(rows, windows, layout, layout_code(layout, transposed));
  }
  return lay_out_rows<T>(rows, layout_code(rows_layout, transposed));
}

}  // namespace

Layout checked(const Layout& layout) {
  if (layout.format == SparseFormat::csr) return rows_layout;
  if (layout.height < 2 || layout.height > sparse::max_panel_height) {
    throw InputError("a hybrid layout's height must be from 2 to " +
                     std::to_string(sparse::max_panel_height) + ", not " +
                     std::to_string(layout.height));
  }
  if (layout.window < 0 || layout.window > max_window || layout.window % layout.height != 0) {
    throw InputError("a hybrid layout's window must be a multiple of its height, " +
                     std::to_string(layout.height) + ", from 0 to " + std::to_string(max_window) +
                     ", not " + std::to_string(layout.window));
  }
  return layout;
}

template <class T>
bool Packed<T>::has_panels() const {
  return structure.dim(static_cast<int>(Field::bands)).min() > 0;
}

template <class T>
Packed<T> pack(const MatrixView& matrix, const Layout& layout, const Resources& resources) {
  return pack_either_way<T>(matrix, layout, false, resources);
}

template <class T>
Packed<T> pack_transposed(const MatrixView& matrix, const Layout& layout,
                          const Resources& resources) {
  return pack_either_way<T>(matrix, layout, true, resources);
}

template struct Packed<float>;
template struct Packed<double>;
template Packed<float> pack(const MatrixView&, const Layout&, const Resources&);
template Packed<double> pack(const MatrixView&, const Layout&, const Resources&);
template Packed<float> pack_transposed(const MatrixView&, const Layout&, const Resources&);
template Packed<double> pack_transposed(const MatrixView&, const Layout&, const Resources&);

}  // namespace ilk::halide
