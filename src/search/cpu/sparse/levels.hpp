// The sparse screen's loops over levels: 16-bit sums that estimate the scores of a block's rows.
// All arrays are aligned, and padded to whole sheets.
#pragma once

#include <span>

#include "search/cpu/sparse/postings.hpp"

namespace ilk::knn {

/// Levels lie between this and its negative.
inline constexpr int top_level = INT16_MAX;
/// No row's level is this low.
inline constexpr std::int16_t no_level = INT16_MIN;

/// One column of the query that the block has.
struct Weighted {
  const Block::Slot* slot;
  std::int16_t weight;
};

/// code x weight / 2^15, rounded.
inline int weigh(int code, int weight) { return ((code * weight) + (1 << 14)) >> 15; }

void add_columns(const Block& block, std::span<const Weighted> columns, std::int16_t* levels);

/// A cell is the 16 rows of a sheet that lie a strip apart. Writes the highest level of each, with
/// the block's bias if that has a weight.
void find_peaks(const Block& block, std::int16_t bias_weight, const std::int16_t* levels,
                std::int16_t* peaks);

/// These three take whole strips.
int64_t count_reaching(std::span<const std::int16_t> levels, std::int16_t cutoff);
/// Writes the places of the levels that reach `cutoff`, and returns their number.
int64_t list_reaching(std::span<const std::int16_t> levels, std::int16_t cutoff,
                      std::uint32_t* places);
/// A level that at least `rank` of these reach, and not many more; or `no_level`.
std::int16_t level_at_rank(std::span<const std::int16_t> levels, int64_t rank);

}  // namespace ilk::knn
