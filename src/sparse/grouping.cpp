// Orders rows greedily: the next is the one that shares the most columns with its panel so far.
// Columns are compared as bits, folded where they span too many.
#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "core/buffer.hpp"
#include "core/simd.hpp"
#include "sparse/panels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "sparse/grouping.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ilk::sparse::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr size_t most_words = 128;
/// So many rows are compared at once.
constexpr int block = 64;
constexpr int place_bits = 10;

/// One word of each row, and the bits to look for in them.
struct Probe {
  const std::uint32_t* words;
  std::uint32_t bits;
};

/// The most bits that a row from `first` on shares with the probes, shifted, less that row's place.
HWY_INLINE int most_alike(std::span<const Probe> probes, int first, int end) {
  const hn::CappedTag<std::uint32_t, 16> tag;
  const hn::RebindToSigned<decltype(tag)> signed_tag;
  constexpr int lanes = hn::MaxLanes(tag);
  auto best = hn::Zero(signed_tag);
  first = first / lanes * lanes;
  auto places = hn::Add(hn::Iota(signed_tag, 0), hn::Set(signed_tag, first));
  for (int row = first; row < end; row += 4 * lanes) {
    decltype(hn::Zero(tag)) shared[4] = {hn::Zero(tag), hn::Zero(tag), hn::Zero(tag),
                                         hn::Zero(tag)};
    for (const auto [words, bits] : probes) {
      for (int i = 0; i < 4; ++i) {
        const auto both = hn::And(hn::LoadU(tag, words + row + (i * lanes)), hn::Set(tag, bits));
        shared[i] = hn::Add(shared[i], hn::PopulationCount(both));
      }
    }
    for (const auto& bits : shared) {
      best =
          hn::Max(best, hn::Sub(hn::BitCast(signed_tag, hn::ShiftLeft<place_bits>(bits)), places));
      places = hn::Add(places, hn::Set(signed_tag, lanes));
    }
  }
  return hn::GetLane(hn::MaxOfLanes(signed_tag, best));
}

/// A height of 0 makes a chain. Returns the bits that were shared.
int64_t order_stretches(std::span<Stretch> stretches, const std::int32_t* indices, int height) {
  const auto count = static_cast<int>(stretches.size());
  int64_t entries = 0;
  std::int32_t least = INT32_MAX;
  std::int32_t most = 0;
  for (const Stretch& stretch : stretches) {
    if (stretch.count == 0) continue;
    entries += stretch.count;
    least = std::min(least, indices[stretch.first]);
    most = std::max(most, indices[stretch.first + stretch.count - 1]);
  }
  if (entries == 0) return 0;
  const size_t fold = std::bit_ceil(std::min<size_t>((2 * entries / count) + 1, most_words));
  const size_t words = std::min<size_t>(((most - least) / 32) + 1, fold);
  // Word w of row i is `bits[w * stride + i]`. Rows that have their place are cleared.
  const int64_t stride = round_up(count, 16) + block;
  const std::shared_ptr<void> memory = allocate_zeroed(bytes_of<std::uint32_t>(words * stride));
  auto* bits = static_cast<std::uint32_t*>(memory.get());
  for (int i = 0; i < count; ++i) {
    for (const std::int32_t column : std::span(indices + stretches[i].first, stretches[i].count)) {
      const std::uint32_t bit = column - least;
      bits[((bit / 32 & (fold - 1)) * stride) + i] |= 1U << (bit % 32);
    }
  }

  std::array<std::uint32_t, most_words> open{};  // the columns that the next row can share
  std::array<Probe, most_words> probes{};
  size_t used = 0;
  int64_t shared = 0;
  for (int place = 0; place < count; ++place) {
    if (height > 0 && place % height == 0) std::fill_n(open.begin(), words, used = 0);
    const int key = used > 0 ? most_alike({probes.data(), used}, place, count) : 0;
    const int next = key > 0 ? -key & ((1 << place_bits) - 1) : place;
    shared += (key + next) >> place_bits;
    std::swap(stretches[place], stretches[next]);
    used = 0;
    for (size_t word = 0; word < words; ++word) {
      std::uint32_t* all = bits + (word * stride);
      const std::uint32_t own = std::exchange(all[next], all[place]);
      all[place] = 0;
      open[word] = height > 0 ? own | open[word] : own & ~open[word];
      probes[used] = {all, open[word]};
      used += open[word] != 0 ? 1 : 0;
    }
  }
  return shared;
}

}  // namespace
}  // namespace ilk::sparse::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ilk::sparse {

HWY_EXPORT(order_stretches);

void group_stretches(std::span<Stretch> stretches, const std::int32_t* indices, int height) {
  choose_instruction_set();
  HWY_DYNAMIC_DISPATCH(order_stretches)(stretches, indices, height);
}

int64_t chain_stretches(std::span<Stretch> stretches, const std::int32_t* indices) {
  return HWY_DYNAMIC_DISPATCH(order_stretches)(stretches, indices, 0);
}

}  // namespace ilk::sparse
#endif
