// The packer: it groups rows into panels, and sorts each panel's columns by which rows have them.
// A product then loads a row of the dense operand once for all those rows, and multiplies no
// padding.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/job.hpp"
#include "ilk/matrix.hpp"

namespace ilk::sparse {

inline constexpr int max_panel_height = 6;

/// Some neighbouring entries of one row.
struct Stretch {
  int64_t first = 0;
  std::int32_t count = 0;
  std::int32_t row = 0;
};

inline Stretch whole_row(const MatrixView& rows, int64_t row) {
  return {.first = rows.offsets[row],
          .count = static_cast<std::int32_t>(rows.offsets[row + 1] - rows.offsets[row]),
          .row = static_cast<std::int32_t>(row)};
}

/// Cuts off and returns the start of `rest` that lies left of `column`.
Stretch take_below(Stretch& rest, const std::int32_t* indices, int64_t column);

/// A multiple of every height.
inline constexpr int64_t most_grouped = 480;
/// Reorders up to that many stretches so that each `height` in turn share many columns.
void group_stretches(std::span<Stretch> stretches, const std::int32_t* indices, int height);

/// Sorts the columns of a few stretches by their pattern, whose bit i says that stretch i has an
/// entry there. A run is the columns that have one pattern.
class CellPacker {
 public:
  explicit CellPacker(const MatrixView& rows) : rows_(rows) {}

  /// Writes the length of each run from pattern 1 on, the runs' columns, and for each column a
  /// value for each bit of its pattern, lowest first. Returns the number of columns.
  int64_t pack(std::span<const Stretch> members, std::int32_t* lengths, std::int32_t* columns,
               void* values);

 private:
  struct Merged {
    std::int32_t column;
    unsigned pattern;
  };

  template <int Height, class T>
  int64_t pack_as(const Stretch* members, std::int32_t* lengths, std::int32_t* columns, T* values);

  const MatrixView& rows_;
  std::vector<Merged> merged_;
};

struct PanelShape {
  int height = 4;  ///< 1 gives compressed rows
  /// Columns are cut into bands of this many, so that a band of the dense operand stays in cache.
  int64_t band_columns = max_sparse_columns;
  bool reorder = true;
};

/// A whole matrix in cells, each of which is one panel within one band.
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

}  // namespace ilk::sparse
