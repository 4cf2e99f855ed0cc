// Groups rows greedily: each panel starts with the next free row, and takes those that share the
// most columns with it. Columns are compared as bits, folded where they span too many.
#include <algorithm>
#include <array>
#include <bit>
#include <bitset>
#include <utility>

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

/// Word w of row i is `bits[w * stride + i]`. Returns the first row from `first` on that shares the
/// most bits with `seen`, or -1 if none shares any.
int most_alike(const std::uint32_t* bits, int stride, int first,
               std::span<const std::uint32_t> seen) {
  const hn::CappedTag<std::uint32_t, 16> tag;
  const hn::RebindToSigned<decltype(tag)> signed_tag;
  constexpr int lanes = hn::MaxLanes(tag);
  constexpr int place_bits = 10;
  auto best = hn::Zero(signed_tag);
  for (int row = first / lanes * lanes; row < stride; row += lanes) {
    auto shared = hn::Zero(tag);
    for (size_t word = 0; word < seen.size(); ++word) {
      shared =
          hn::Add(shared, hn::PopulationCount(hn::And(hn::LoadU(tag, bits + (word * stride) + row),
                                                      hn::Set(tag, seen[word]))));
    }
    best = hn::Max(best, hn::Sub(hn::BitCast(signed_tag, hn::ShiftLeft<place_bits>(shared)),
                                 hn::Iota(signed_tag, row)));
  }
  const int key = hn::GetLane(hn::MaxOfLanes(signed_tag, best));
  return key > 0 ? -key & ((1 << place_bits) - 1) : -1;
}

}  // namespace
}  // namespace ilk::sparse::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ilk::sparse {

HWY_EXPORT(most_alike);

void group_stretches(std::span<Stretch> stretches, const std::int32_t* indices, int height) {
  const auto count = static_cast<int>(stretches.size());
  if (count <= height || height == 1) return;
  choose_instruction_set();
  int64_t entries = 0;
  std::int32_t least = INT32_MAX;
  std::int32_t most = 0;
  for (const Stretch& stretch : stretches) {
    if (stretch.count == 0) continue;
    entries += stretch.count;
    least = std::min(least, indices[stretch.first]);
    most = std::max(most, indices[stretch.first + stretch.count - 1]);
  }
  if (entries == 0) return;
  constexpr size_t most_words = 128;
  const size_t fold = std::bit_ceil(std::min<size_t>((2 * entries / count) + 1, most_words));
  const size_t words = std::min<size_t>(((most - least) / 32) + 1, fold);
  const auto stride = static_cast<int>(round_up(count, 16));
  std::vector<std::uint32_t> bits(words * stride);
  for (int i = 0; i < count; ++i) {
    for (const std::int32_t column : std::span(indices + stretches[i].first, stretches[i].count)) {
      const std::uint32_t bit = column - least;
      bits[((bit / 32 & (fold - 1)) * stride) + i] |= 1U << (bit % 32);
    }
  }

  const std::vector given(stretches.begin(), stretches.end());
  std::bitset<most_grouped> taken;
  std::array<std::uint32_t, most_words> seen{};
  for (int place = 0, free = 0; place < count; ++place) {
    while (taken[free]) ++free;
    int next = -1;
    if (place % height == 0) {
      std::fill_n(seen.begin(), words, 0);
    } else {
      next = HWY_DYNAMIC_DISPATCH(most_alike)(bits.data(), stride, free, {seen.data(), words});
    }
    if (next < 0) next = free;
    taken.set(next);
    stretches[place] = given[next];
    for (size_t word = 0; word < words; ++word)
      seen[word] |= std::exchange(bits[(word * stride) + next], 0);
  }
}

}  // namespace ilk::sparse
#endif
