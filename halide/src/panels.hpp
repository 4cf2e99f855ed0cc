// A whole matrix in panels that keep their rows from band to band, by the library's packer.
#pragma once

#include "core/job.hpp"
#include "sparse/panels.hpp"

namespace ilk::halide {

struct PanelShape {
  int height = 4;  ///< 1 gives compressed rows
  /// Columns are cut into bands of this many, so that a band of the dense operand stays in cache.
  int64_t band_columns = max_sparse_columns;
  bool reorder = true;
};

/// A cell is one panel within one band.
struct Panels {
  int height = 1;
  int64_t panels = 0;
  int64_t bands = 0;
  /// `height` for each panel: the matrix's rows in the order of the panels, then -1.
  std::vector<std::int32_t> rows;
  /// Where each run starts in `columns`, and then where the last ends. Pattern p, from 1, of cell
  /// `band * panels + panel` has run `cell * patterns() + p - 1`.
  std::vector<int64_t> run_starts;
  /// Where each cell starts in `values`, and then where the last ends.
  std::vector<int64_t> value_starts;
  std::vector<std::int32_t> columns;
  /// One row: for each of `columns` in turn, a value for each bit of its pattern, lowest first.
  Matrix values;

  [[nodiscard]] int patterns() const { return (1 << height) - 1; }
};

/// Takes tidy rows, of which there are at most `max_sparse_columns`.
Panels pack_panels(const MatrixView& rows, const PanelShape& shape, Job& job);

}  // namespace ilk::halide
