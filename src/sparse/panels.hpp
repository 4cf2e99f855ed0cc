// The packer: it groups rows into panels, and sorts each panel's columns by which rows have them.
// A product then loads a row of the dense operand once for all those rows, and multiplies no
// padding.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/numbers.hpp"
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

}  // namespace ilk::sparse
