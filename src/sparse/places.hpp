// Where a GPU's kernels put their sums. A place is a row of the product or, past the last of those,
// a piece of a row that was cut because it is too long for one block.
#pragma once

#include <vector>

#include "core/numbers.hpp"

namespace ilk::sparse {

struct CutRow {
  unsigned row;
  unsigned first_piece;
  unsigned pieces;
};

class Places {
 public:
  explicit Places(int64_t rows) : rows_(static_cast<unsigned>(rows)) {}

  /// The pieces of one row must be asked for in turn.
  unsigned next_piece_of(int64_t row) {
    if (cut_.empty() || cut_.back().row != row)
      cut_.push_back({.row = static_cast<unsigned>(row), .first_piece = pieces_, .pieces = 0});
    ++cut_.back().pieces;
    return rows_ + pieces_++;
  }

  [[nodiscard]] const std::vector<CutRow>& cut_rows() const { return cut_; }
  [[nodiscard]] unsigned pieces() const { return pieces_; }

 private:
  unsigned rows_;
  unsigned pieces_ = 0;
  std::vector<CutRow> cut_;
};

}  // namespace ilk::sparse
