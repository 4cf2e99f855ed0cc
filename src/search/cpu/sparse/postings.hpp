// Sparse items by column, in 16-bit codes: what the sparse screen reads.
#pragma once

#include <vector>

#include "core/buffer.hpp"
#include "search/cpu/sparse/scorer.hpp"
#include "search/kernels.hpp"

namespace ilk::knn {

/// The code of a value as large as the block's norm.
inline constexpr int full_code = 32767;
/// Where a column has many of these neighbouring rows, it holds a code for each of them.
inline constexpr int strip_rows = 32;
/// Blocks are padded to this many rows.
inline constexpr int sheet_rows = 16 * strip_rows;
inline constexpr int64_t most_block_rows = int64_t{1} << 20;
/// With a norm below this, squares and products may underflow, and the screen's bound fails.
inline constexpr double least_screened_norm = 1e-100;

/// The nearest integer.
inline std::int16_t to_code(double scaled) {
  return static_cast<std::int16_t>(scaled + std::copysign(0.5, scaled));
}

struct [[gnu::packed]] Single {
  std::uint32_t position;
  std::int16_t code;
};

/// Items of like norms. A position is a place in `rows`.
struct Block {
  /// A column's singles and strips start here, and end where the next slot's start.
  struct Slot {
    std::int32_t column = -1;
    std::uint32_t single = 0;
    std::uint32_t strip = 0;
  };

  /// Where the search for a column's slot starts.
  [[nodiscard]] size_t home(std::int32_t column) const {
    if (!hashed) return std::min<size_t>(column, slots.size() - 2);
    return (std::uint64_t{hash_column(column)} * (slots.size() - 1)) >> 32;
  }
  /// The slot of the column, or an empty one.
  [[nodiscard]] size_t find(std::int32_t column) const {
    size_t slot = home(column);
    while (hashed && slots[slot].column != column && slots[slot].column >= 0)
      slot = slot + 2 < slots.size() ? slot + 1 : 0;
    return slot;
  }

  std::vector<int64_t> rows;  ///< rising
  bool screened = true;       ///< or else it has nothing but its rows
  double norm = 0;            ///< the largest; under cosine, where rows are scaled, 1
  int64_t longest = 0;        ///< the entries of a row
  bool hashed = false;
  std::vector<Slot> slots{};
  Buffer<Single> singles{};
  Buffer<std::uint32_t> strip_starts{};  ///< positions
  Buffer<std::int16_t> strips{};

  // Only under l2:
  double least_squares = 0;
  double spread = 0;                     ///< from those to the most squares of a row
  Buffer<std::int16_t> bias{};           ///< minus each row's share of the spread
  std::vector<std::uint32_t> by_norm{};  ///< positions, shortest row first
};

struct Postings {
  /// Throws `Unscorable`, and counts a unit for each row.
  static Postings build(const RowSet& items, Metric metric, Job& job);
  static CodeSize size_for(const RowSet& items, const Job& job);

  [[nodiscard]] size_t bytes() const;

  std::vector<double> norms;  ///< exact, by row
  std::vector<Block> blocks;  ///< by falling norm
};

}  // namespace ilk::knn
