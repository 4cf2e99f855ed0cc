// The GPU's format for large matrices whose columns are scattered. Reading an element of a vector
// moves a sector of 32 bytes, and those sectors then bound the time. So a block takes a stripe of
// thousands of rows, keeps their sums in shared memory, and goes through the entries by column.
#pragma once

#include <optional>
#include <span>

#include "ilk/matrix.hpp"
#include "sparse/places.hpp"

namespace ilk::sparse {

inline constexpr int stripe_threads = 1024;

/// Four phases. In a phase each thread adds one entry, and no two add to the same sum.
template <class T>
struct alignas(16) Phases {
  /// The sum's number in the upper half, and in the lower the column less `first_columns`.
  std::uint32_t words[stripe_threads][4];
  T values[stripe_threads][4];
  std::int32_t first_columns[4];
};

/// A long row has several sums, so that the phases can take its entries in time.
struct SplitRow {
  std::uint16_t row;  ///< in its stripe
  std::uint16_t first_sum;
  std::uint16_t sums;
};

/// Its sums are one for each row, then those of split rows, then one that padding spoils.
struct Stripe {
  int64_t first_entry;
  int64_t end_entry;
  int first_row;
  int rows;
  unsigned first_place;  ///< the first and the last row may be pieces
  unsigned last_place;
  int sums;
};

template <class T>
struct PackedStripe {
  std::vector<SplitRow> split_rows;
  std::vector<Phases<T>> phases;
};

class StripePacker {
 public:
  /// Borrows tidy rows. `blocks` run at once, and each has room for `most_sums`.
  StripePacker(const MatrixView& rows, int blocks, int most_sums, Places& places);

  /// Whether stripes would move far fewer sectors than segments.
  [[nodiscard]] static bool suits(const MatrixView& rows, int blocks, int most_sums);

  [[nodiscard]] const std::vector<Stripe>& stripes() const { return stripes_; }
  /// What one call of `pack` may take.
  [[nodiscard]] size_t packing_bytes() const { return 5 * (size_of(rows_.type) + 4) * entries_; }
  /// Unset if it would be mostly padding. Many threads may call this at once.
  template <class T>
  std::optional<PackedStripe<T>> pack(const Stripe& stripe) const;

 private:
  [[nodiscard]] int64_t extra_sums(int64_t entries) const {
    return entries > sum_entries_ ? ceil_div(entries, sum_entries_) : 0;
  }

  MatrixView rows_;
  int64_t entries_;      ///< the most that a stripe takes
  int64_t sum_entries_;  ///< the most that one sum takes
  std::vector<Stripe> stripes_;
};

}  // namespace ilk::sparse
