// Sparse items by column, in 16-bit codes: what the sparse screen reads.
#pragma once

#include <algorithm>
#include <vector>

#include "core/buffer.hpp"
#include "core/lock.hpp"
#include "search/cpu/sparse/scorer.hpp"
#include "search/kernels.hpp"

namespace ilk::knn {

/// The code of a value as large as the block's norm. It leaves room for a single's rounding.
inline constexpr int full_code = 32736;
/// Where a column has many of these neighbouring rows, it holds a code for each of them.
inline constexpr int strip_rows = 32;
/// Blocks are padded to this many rows.
inline constexpr int sheet_rows = 16 * strip_rows;
inline constexpr int position_bits = 20;
inline constexpr int64_t most_block_rows = int64_t{1} << position_bits;

/// The nearest integer.
inline std::int16_t to_code(double scaled) {
  return static_cast<std::int16_t>(scaled + std::copysign(0.5, scaled));
}

/// A position and a code in one word. The position's bits double as the code's lowest, so the code
/// is good to 8 units.
class Single {
 public:
  Single(std::uint32_t position, double code) {
    const double steps = ((code * (1 << 16)) - position) / most_block_rows;
    word_ = static_cast<std::int32_t>((to_code(steps) * most_block_rows) + position);
  }

  [[nodiscard]] std::uint32_t position() const { return word_ & (most_block_rows - 1); }
  [[nodiscard]] std::int16_t code() const {
    return static_cast<std::int16_t>((word_ + (1 << 15)) >> 16);
  }
  /// code x weight / 2^15, rounded.
  [[nodiscard]] int weighed(int64_t weight) const {
    return static_cast<int>(((word_ * weight) + (1 << 30)) >> 31);
  }

 private:
  std::int32_t word_;
};

/// Items of like norms. A position is a place in `rows`.
struct Block {
  /// A column's singles and strips start here, and end where the next slot's start.
  struct Slot {
    std::int32_t column = -1;
    std::uint32_t single = 0;
    std::uint32_t strip = 0;
  };

  /// The stored values by slot, which `refine` makes if it needs them.
  struct Values {
    Once<Matrix> by_column;
    std::atomic<int64_t> rent = 0;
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

  /// A query with these columns comes after the next, or next: fetches what it will read first.
  /// Unless these are inlined, GCC sees no effect in them and drops the calls.
  [[gnu::always_inline]] void fetch_slots(std::span<const std::int32_t> columns) const {
    for (const std::int32_t column : columns) __builtin_prefetch(&slots[home(column)]);
  }
  [[gnu::always_inline]] void fetch_singles(std::span<const std::int32_t> columns) const {
    for (const std::int32_t column : columns) {
      const Slot* slot = &slots[find(column)];
      const size_t last = std::max(slot[1].single, 1U) - 1;
      for (const size_t ahead : {0, 16, 32, 48})
        __builtin_prefetch(singles.data() + std::min(slot[0].single + ahead, last));
    }
  }

  [[nodiscard]] int64_t row_at(int64_t position) const {
    return rows.back() - rows.front() + 1 == std::ssize(rows) ? rows.front() + position
                                                              : rows[position];
  }

  std::vector<int64_t> rows;  ///< rising
  bool screened = true;       ///< or else it has nothing but its rows
  double norm = 0;            ///< the largest; under cosine, where rows are scaled, 1
  int64_t longest = 0;        ///< the entries of a row
  int64_t entries = 0;
  bool hashed = false;
  std::span<Slot> slots{};
  Buffer<Slot> slot_memory{};
  Buffer<Single> singles{};
  Buffer<std::uint32_t> strip_starts{};  ///< positions
  Buffer<std::int16_t> strips{};
  std::unique_ptr<Values> values = std::make_unique<Values>();

  // Only under l2:
  bool whole = false;  ///< as for a query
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
  std::vector<Block> blocks;  ///< the likeliest to hold the best first
};

}  // namespace ilk::knn
