// Chooses between panels and compressed rows, and lays either out as Halide buffers.
#include <algorithm>
#include <bit>
#include <vector>

#include "core/csr.hpp"
#include "ilk/halide_pack.hpp"
#include "panels.hpp"
#include "structure.hpp"

namespace ilk::halide {
namespace {

using std::int32_t;

constexpr int max_window = 1 << 16;

/// What panels cost besides a load from the dense operand for each column, counted in such loads
/// and fitted to the benchmark. Most of a run's cost is the branch that is mispredicted at its end.
struct Costs {
  double run;
  double empty_run;
  double row;    ///< to put it back in its place
  double entry;  ///< in compressed rows, against which they compete
  int64_t many_columns;
};
constexpr Costs costs_in_place{
    .run = 4, .empty_run = 0.25, .row = 0, .entry = 0.9, .many_columns = 1024};
constexpr Costs costs_reordered{
    .run = 2, .empty_run = 0.25, .row = 8, .entry = 1.38, .many_columns = 8192};
/// With many columns the dense operand leaves the L2 cache, and compressed rows read it in a better
/// order.
constexpr double entry_of_many = 0.74;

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

template <class T>
Packed<T> lay_out_panels(const MatrixView& rows, const Panels& panels, int height, int code) {
  const Sizes sizes{.columns = std::ssize(panels.columns),
                    .table_words = std::ssize(panels.places) + (2 * std::ssize(panels.lengths)) + 2,
                    .longest_run = std::ranges::max(panels.lengths),
                    .bands = panels.bands};
  Packed<T> packed = allocate<T>(rows, sizes, code);
  int32_t* table =
      std::ranges::copy(panels.columns, packed.structure.data()).out + empty_cell_words;
  table = std::ranges::copy(panels.places, table).out;
  copy_values(panels.values, 0, rows.entries(), packed.values.data());
  int32_t column = 0;
  int32_t value = 0;
  unsigned pattern = 1;
  for (const int32_t length : panels.lengths) {
    pattern = pattern > 1 ? pattern - 1 : patterns(height);
    *table++ = column;
    *table++ = value;
    column += length;
    value += length * std::popcount(pattern);
  }
  table[0] = column;
  table[1] = value;
  return packed;
}

bool panels_pay(const MatrixView& rows, const Panels& panels, const Layout& layout) {
  const Costs& costs = layout.window > 0 ? costs_reordered : costs_in_place;
  const auto loads = static_cast<double>(panels.columns.size());
  const auto entries = static_cast<double>(rows.entries());
  double cost = loads + (costs.row * static_cast<double>(rows.rows));
  for (const int32_t length : panels.lengths) cost += length > 0 ? costs.run : costs.empty_run;
  const double entry = rows.columns > costs.many_columns ? entry_of_many : costs.entry;
  return loads < 0.9 * entries && cost < entry * entries;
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
    const Panels panels = pack_panels(rows, layout, job);
    if (panels_pay(rows, panels, layout))
      return lay_out_panels<T>(rows, panels, layout.height, layout_code(layout, transposed));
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
