// The packer: it groups rows into panels, and sorts each panel's columns by which rows have them.
// A product then loads a row of the dense operand once for all those rows, and multiplies no
// padding. In a chain, panels of two rows overlap, so that a row shares with both its neighbours.
#pragma once

#include <array>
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

/// How many bands of the columns keep the dense operand in the L1 cache. They are `wider` times as
/// wide as suits a product that takes 512 bytes of each of its rows at a time.
int64_t count_bands(double columns, double density, double wider);

/// A multiple of every height.
inline constexpr int64_t most_grouped = 480;
/// Reorders up to that many stretches so that each `height` in turn share many columns.
void group_stretches(std::span<Stretch> stretches, const std::int32_t* indices, int height);
/// The same for a chain. Returns about how many entries share their column with the row before.
int64_t chain_stretches(std::span<Stretch> stretches, const std::int32_t* indices);

/// Packs stretches in turn, each with the entries that those waiting behind it have in its columns.
/// Bit i of a column's pattern says that the i-th newest has an entry there. A run is the columns
/// that have one pattern.
class RunPacker {
 public:
  /// `columns` and `values` have room for all the entries that will be pushed.
  RunPacker(const MatrixView& rows, std::int32_t* columns, void* values)
      : rows_(rows), columns_(columns), values_(values) {}

  /// Up to `max_panel_height` may wait.
  void push(const Stretch& stretch);
  /// Packs what is left of the oldest: its runs by falling pattern, and for each column a value for
  /// each bit of its pattern, lowest first. Writes the runs' lengths, and returns their end.
  std::int32_t* pop(std::int32_t* lengths);
  /// Of the columns written so far.
  [[nodiscard]] std::int32_t* end() const { return columns_; }

 private:
  struct Member {
    Stretch stretch;
    std::vector<std::int32_t> left;  ///< the column of each entry, or -1 once it is packed
    /// In `left`, by the low bits of a column. Of two columns that collide, one is not shared.
    std::vector<std::uint16_t> places;
  };
  struct Listed {
    std::int32_t place;
    unsigned run;       ///< its pattern, inverted
    std::int32_t slot;  ///< in the run
  };

  template <int Others, class T>
  std::int32_t* pop_as(std::int32_t* lengths);

  const MatrixView& rows_;
  std::int32_t* columns_;
  void* values_;
  std::array<Member, max_panel_height> members_;  ///< those that wait come first, from the newest
  int waiting_ = 0;
  std::vector<Listed> listed_;
};

}  // namespace ilk::sparse
