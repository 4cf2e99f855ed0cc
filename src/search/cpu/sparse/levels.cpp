// Adds up levels and searches them, a strip at a time.
#include "search/cpu/sparse/levels.hpp"

#include <algorithm>
#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "search/cpu/sparse/levels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ilk::knn::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Levels = hn::CappedTag<std::int16_t, strip_rows>;
using Vector = hn::Vec<Levels>;
constexpr int lanes = hn::MaxLanes(Levels());

HWY_INLINE Vector load(const std::int16_t* levels) { return hn::Load(Levels(), levels); }

HWY_INLINE Vector weighed(const std::int16_t* codes, Vector weight) {
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
  // Some releases of Highway round otherwise on these targets.
  std::int16_t products[lanes];
  for (int i = 0; i < lanes; ++i) products[i] = weigh(codes[i], hn::GetLane(weight));
  return hn::LoadU(Levels(), products);
#else
  return hn::MulFixedPoint15(load(codes), weight);
#endif
}

void add_columns(const Block& block, std::span<const Weighted> columns, std::int16_t* levels) {
  const Single* singles = block.singles.data();
  for (const auto [slot, weight] : columns) {
#pragma GCC unroll 4
    for (const Single *at = singles + slot[0].single, *end = singles + slot[1].single; at < end;
         ++at)
      levels[at->position()] += at->weighed(weight);
  }
  const std::uint32_t* starts = block.strip_starts.data();
  const std::int16_t* strips = block.strips.data();
  for (const auto [slot, weight] : columns) {
    const Vector weights = hn::Set(Levels(), weight);
    for (size_t strip = slot[0].strip, end = slot[1].strip; strip < end; ++strip) {
      std::int16_t* sums = levels + starts[strip];
      const std::int16_t* codes = strips + (strip * strip_rows);
      for (int i = 0; i < strip_rows; i += lanes)
        hn::Store(hn::Add(load(sums + i), weighed(codes + i, weights)), Levels(), sums + i);
    }
  }
}

template <class Level>
HWY_INLINE void peaks_of(int64_t rows, std::int16_t* peaks, Level level) {
  for (int64_t sheet = 0; sheet < rows; sheet += sheet_rows, peaks += strip_rows) {
    for (int i = 0; i < strip_rows; i += lanes) {
      Vector peak = level(sheet + i);
#pragma GCC unroll 16
      for (int row = strip_rows; row < sheet_rows; row += strip_rows)
        peak = hn::Max(peak, level(sheet + row + i));
      hn::Store(peak, Levels(), peaks + i);
    }
  }
}

void find_peaks(const Block& block, std::int16_t bias_weight, const std::int16_t* levels,
                std::int16_t* peaks) {
  const int64_t rows = std::ssize(block.rows);
  if (bias_weight == 0) {
    peaks_of(rows, peaks, [&](int64_t at) HWY_ATTR { return load(levels + at); });
    return;
  }
  const std::int16_t* bias = block.bias.data();
  const Vector weights = hn::Set(Levels(), bias_weight);
  peaks_of(rows, peaks, [&](int64_t at) HWY_ATTR {
    return hn::Add(load(levels + at), weighed(bias + at, weights));
  });
}

HWY_INLINE int64_t count_reaching(std::span<const std::int16_t> levels, std::int16_t cutoff) {
  const Vector bar = hn::Set(Levels(), cutoff);
  size_t below = 0;
  for (size_t at = 0; at < levels.size(); at += lanes)
    below += hn::CountTrue(Levels(), hn::Lt(load(&levels[at]), bar));
  return static_cast<int64_t>(levels.size() - below);
}

int64_t list_reaching(std::span<const std::int16_t> levels, std::int16_t cutoff,
                      std::uint32_t* places) {
  const Vector bar = hn::Set(Levels(), cutoff);
  int64_t count = 0;
  for (size_t at = 0; at < levels.size(); at += lanes) {
    std::uint64_t bits = 0;
    hn::StoreMaskBits(Levels(), hn::Not(hn::Lt(load(&levels[at]), bar)),
                      reinterpret_cast<std::uint8_t*>(&bits));
    // The first is written unasked, which spares a branch that would be a coin toss.
    for (bool more = true; more; more = bits != 0) {
      places[count] = at + std::countr_zero(bits | (std::uint64_t{1} << 63));
      count += bits != 0 ? 1 : 0;
      bits &= bits - 1;
    }
  }
  return count;
}

std::int16_t level_at_rank(std::span<const std::int16_t> levels, int64_t rank) {
  // The highest of each of 8 x rank groups are mostly different ones of the best.
  constexpr size_t most_groups = 2048;
  HWY_ALIGN std::int16_t peaks[most_groups];
  if (const size_t groups = round_up(8 * rank, strip_rows);
      groups <= most_groups && 2 * groups <= levels.size()) {
    for (size_t group = 0; group < groups; group += lanes) {
      Vector peak = load(&levels[group]);
      for (size_t at = group + groups; at < levels.size(); at += groups)
        peak = hn::Max(peak, load(&levels[at]));
      hn::Store(peak, Levels(), peaks + group);
    }
    levels = {peaks, groups};
  }
  int level = no_level;
  for (int step = 1 << 15; step > 0; step /= 2) {
    const auto higher = static_cast<std::int16_t>(level + step);
    level += step & -static_cast<int>(count_reaching(levels, higher) >= rank);
  }
  return static_cast<std::int16_t>(level);
}

}  // namespace
}  // namespace ilk::knn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ilk::knn {

HWY_EXPORT(add_columns);
HWY_EXPORT(find_peaks);
HWY_EXPORT(count_reaching);
HWY_EXPORT(list_reaching);
HWY_EXPORT(level_at_rank);

void add_columns(const Block& block, std::span<const Weighted> columns, std::int16_t* levels) {
  HWY_DYNAMIC_DISPATCH(add_columns)(block, columns, levels);
}

void find_peaks(const Block& block, std::int16_t bias_weight, const std::int16_t* levels,
                std::int16_t* peaks) {
  HWY_DYNAMIC_DISPATCH(find_peaks)(block, bias_weight, levels, peaks);
}

int64_t count_reaching(std::span<const std::int16_t> levels, std::int16_t cutoff) {
  return HWY_DYNAMIC_DISPATCH(count_reaching)(levels, cutoff);
}

int64_t list_reaching(std::span<const std::int16_t> levels, std::int16_t cutoff,
                      std::uint32_t* places) {
  return HWY_DYNAMIC_DISPATCH(list_reaching)(levels, cutoff, places);
}

std::int16_t level_at_rank(std::span<const std::int16_t> levels, int64_t rank) {
  return HWY_DYNAMIC_DISPATCH(level_at_rank)(levels, rank);
}

}  // namespace ilk::knn
#endif
