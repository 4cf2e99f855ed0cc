// A whole matrix in panels, by the library's packer.
#pragma once

#include "core/job.hpp"
#include "ilk/halide_pack.hpp"
#include "sparse/panels.hpp"

namespace ilk::halide {

/// A cell is one panel within one band of the columns. They go by window, band and panel. Without
/// a window there is one band, and the rows keep their order.
struct Panels {
  int64_t bands = 1;
  /// With a window, the rows of each cell, counted within it. Each band groups them afresh.
  std::vector<std::int32_t> places;
  std::vector<std::int32_t> lengths;  ///< of each cell's runs, by falling pattern
  std::vector<std::int32_t> columns;
  /// One row: for each of `columns` in turn, a value for each bit of its pattern, lowest first.
  Matrix values;
};

/// Takes tidy rows with at least one entry, and a checked layout.
Panels pack_panels(const MatrixView& rows, const Layout& layout, Job& job);

}  // namespace ilk::halide
