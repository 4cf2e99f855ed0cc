// Tests the products of a block of queries with a group of items while they are still in L1.
#include "search/cpu/screen.hpp"

#include <algorithm>
#include <bit>
#include <type_traits>
#include <utility>

#include "core/simd.hpp"
#include "search/cpu/amx.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "search/cpu/screen.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "search/cpu/multiply-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ilk::knn::HWY_NAMESPACE {
namespace {

HWY_INLINE bool any_reaches(const Dots& dots, int least) {
  Vector even = hn::Load(Words(), dots);
  Vector odd = hn::Load(Words(), dots + lanes);
#pragma GCC unroll 16
  for (int i = 2 * lanes; i < group_rows; i += 2 * lanes) {
    even = hn::Max(even, hn::Load(Words(), dots + i));
    odd = hn::Max(odd, hn::Load(Words(), dots + i + lanes));
  }
  return !hn::AllFalse(Words(), hn::Gt(hn::Max(even, odd), hn::Set(Words(), least - 1)));
}

/// A bit for each of 64 products that reach `least`.
HWY_INLINE std::uint64_t reaching_bits(const std::int32_t* dots, int least) {
  std::uint64_t reaching = 0;
#pragma GCC unroll 16
  for (int i = 0; i < 64; i += lanes) {
    // Reading back more bytes than were stored would stall.
    std::conditional_t<lanes == 16, std::uint16_t, std::uint8_t> bits = 0;
    hn::StoreMaskBits(Words(), hn::Gt(hn::Load(Words(), dots + i), hn::Set(Words(), least - 1)),
                      reinterpret_cast<std::uint8_t*>(&bits));
    reaching |= std::uint64_t{bits} << i;
  }
  return reaching;
}

/// The most queries whose products are tested together.
constexpr int batch_queries = AmxTiles::queries;

/// One group against one block of queries.
struct Meeting {
  const ItemCodes& items;
  int64_t group;
  const std::int32_t* codes;  ///< of the group
  const std::int32_t* ahead;  ///< of the next one
  float caution;
  QueryBlock& block;
  int* least;  ///< for each query, the least raised product that passes
};

/// A query with no threshold would list a whole group. Any k of its products give it one.
void seed_threshold(const Meeting& meeting, const Dots& dots, int q) {
  QueryBlock& block = meeting.block;
  Shortlist& shortlist = *block.shortlists[q];
  int least = dots[0];
  int most = dots[0];
  for (const int dot : dots) {
    least = std::min(least, dot);
    most = std::max(most, dot);
  }
  const int64_t wanted = shortlist.k() + (block.vetoes != nullptr ? 2 : 0);
  int64_t low = least;  // that many products reach this
  for (int64_t step = (most - low) / 2, left = 6; left > 0; step /= 2, --left) {
    const auto bar = static_cast<int>(low + step);
    int reaching = 0;
    for (const int dot : dots) reaching += dot >= bar ? 1 : 0;
    low += reaching >= wanted ? step : 0;
  }
  if (block.vetoes != nullptr) {
    int64_t allowed = 0;
    for (int first = 0; first < group_rows; first += 64) {
      const int64_t* rows = meeting.items.rows + (meeting.group * group_rows) + first;
      for (auto bits = reaching_bits(dots + first, static_cast<int>(low)); bits != 0;
           bits &= bits - 1) {
        allowed += block.vetoes[q].forbids(rows[std::countr_zero(bits)]) ? 0 : 1;
      }
    }
    if (allowed < shortlist.k()) return;
  }
  const GroupBound& group = meeting.items.groups[meeting.group];
  const QueryBound query = block.bound(q);
  const float bias = query.weight < 0 ? group.most_bias : group.least_bias;
  shortlist.raise(
      estimate(query, group, bias, static_cast<int>(low - block.raises[q]), meeting.caution).lower);
  block.thresholds[q] = shortlist.threshold();
  meeting.least[q] = least_dot(query, group, block.thresholds[q]) + block.raises[q];
}

// Which products pass is random, so each step here collects bits for the next instead of branching.
void offer_reaching(const Meeting& meeting, const Dots* dots,
                    std::span<const std::uint8_t> queries) {
  const auto& [items, group, codes, ahead, caution, block, least] = meeting;
  std::uint32_t passed = 0;
  for (int row = 0; row < std::ssize(queries); ++row) {
    passed |= std::uint32_t{any_reaches(dots[row], least[queries[row]])} << row;
  }
  if (passed == 0) return;

  // A run is half a row of products.
  const int64_t first_position = group * group_rows;
  const auto real_items = [&](int first) {
    const int64_t rows = std::max<int64_t>(meeting.items.count - first_position - first, 0);
    return rows >= 64 ? ~std::uint64_t{0} : (std::uint64_t{1} << rows) - 1;
  };
  const std::uint64_t real[2] = {real_items(0), real_items(64)};
  std::uint64_t runs[2 * batch_queries];
  std::uint64_t open_runs = 0;
  for (; passed != 0; passed &= passed - 1) {
    const int row = std::countr_zero(passed);
    const int q = queries[row];
    if (block.thresholds[q] == -infinity && real[1] >> 63 != 0 &&
        block.shortlists[q]->k() <= group_rows / 2) {
      seed_threshold(meeting, dots[row], q);
    }
    for (int half = 0; half < 2; ++half) {
      const std::uint64_t bits = reaching_bits(dots[row] + (64 * half), least[q]) & real[half];
      runs[(2 * row) + half] = bits;
      open_runs |= std::uint64_t{bits != 0} << ((2 * row) + half);
    }
  }

  const GroupBound bound = items.groups[group];
  const float* biases = &items.biases[first_position];
  // Each sweep takes one item from every run that has any left.
  while (open_runs != 0) {
    for (std::uint64_t sweep = open_runs; sweep != 0; sweep &= sweep - 1) {
      const int run = std::countr_zero(sweep);
      const int item = (64 * (run % 2)) + std::countr_zero(runs[run]);
      runs[run] &= runs[run] - 1;
      open_runs ^= std::uint64_t{runs[run] == 0} << run;
      const int q = queries[run / 2];
      const int64_t position = first_position + item;
      if (block.vetoes != nullptr && block.vetoes[q].forbids(items.rows[position])) continue;
      Shortlist& shortlist = *block.shortlists[q];
      shortlist.offer(position, estimate(block.bound(q), bound, biases[item],
                                         dots[run / 2][item] - block.raises[q], caution));
      block.thresholds[q] = shortlist.threshold();
    }
  }
}

/// Multiplies the chosen queries, a register tile at a time.
void screen_in_vectors(Meeting& meeting, std::span<const std::uint8_t> chosen) {
  constexpr decltype(&multiply_group<1>) multiply[tile_queries] = {
      multiply_group<1>, multiply_group<2>, multiply_group<3>,
      multiply_group<4>, multiply_group<5>, multiply_group<6>};
  const CodeFormat format = meeting.items.encoder.format;
  const int64_t stride = format.query_words();
  // A single tile streams the group at the speed of memory, and the hardware fetches for it.
  const int64_t tiles = std::ssize(chosen) / tile_queries;
  const int64_t lines_per_tile = tiles > 1 ? std::min<int64_t>(8 * format.words / tiles, 48) : 0;
  constexpr size_t rows = 3 * tile_queries;  // their products fill a quarter of L1
  HWY_ALIGN Dots dots[rows];
  for (size_t first = 0; first < chosen.size(); first += rows) {
    const auto batch = chosen.subspan(first, std::min(rows, chosen.size() - first));
    for (size_t row = 0; row < batch.size(); row += tile_queries) {
      const size_t size = std::min<size_t>(tile_queries, batch.size() - row);
      for (int64_t line = 0; line < lines_per_tile && size == tile_queries; ++line) {
        __builtin_prefetch(std::exchange(meeting.ahead, meeting.ahead + 16), 0, 1);
      }
      const std::int32_t* codes[tile_queries];
      for (size_t i = 0; i < tile_queries; ++i) {
        codes[i] = meeting.block.codes + (batch[row + std::min(i, size - 1)] * stride);
      }
      multiply[size - 1](meeting.codes, format.words, codes, dots + row);
    }
    offer_reaching(meeting, dots, batch);
  }
}

#if ILK_VNNI
/// Multiplies every query: the matrix unit cannot skip any.
void screen_in_tiles(Meeting& meeting) {
  const CodeFormat format = meeting.items.encoder.format;
  const std::int32_t* ahead_end = meeting.ahead + (group_rows * format.words);
  const AmxTiles tiles;
  HWY_ALIGN Dots dots[AmxTiles::queries];
  std::uint8_t batch[AmxTiles::queries];
  for (int first = 0; first < meeting.block.count; first += AmxTiles::queries) {
    tiles.multiply(meeting.codes, format.words,
                   meeting.block.codes + (first * format.query_words()), format.query_words(), dots,
                   meeting.ahead, ahead_end);
    for (int i = 0; i < AmxTiles::queries; ++i) batch[i] = first + i;
    offer_reaching(meeting, dots,
                   std::span(batch, std::min(AmxTiles::queries, meeting.block.count - first)));
  }
}
#endif

void screen_group(const ItemCodes& items, int64_t group, int64_t next, float caution,
                  QueryBlock& block) {
  const int64_t group_words = group_rows * items.encoder.format.words;
  int least[QueryBlock::most];
  Meeting meeting{
      items, group, &items.words[group * group_words], &items.words[next * group_words], caution,
      block, least};
  const GroupBound bound = items.groups[group];
  const int queries = block.count;
  int in_reach = 0;
  int wanting = 0;
  for (int q = 0; q < queries; ++q) {
    const int dot = least_dot(block.bound(q), bound, block.thresholds[q]);
    least[q] = dot + block.raises[q];
    in_reach += block.thresholds[q] <= bound.reach ? 1 : 0;
    wanting += dot < dot_limit ? 1 : 0;
  }
  block.finished = in_reach == 0;
  if (block.finished || wanting == 0) return;
#if ILK_VNNI
  // The matrix unit is about four times as fast.
  if (4 * wanting > round_up(queries, AmxTiles::queries) && uses_amx()) {
    screen_in_tiles(meeting);
    return;
  }
#endif
  static_assert(QueryBlock::most <= 256);
  std::uint8_t chosen[QueryBlock::most];
  size_t count = 0;
  for (int q = 0; q < queries; ++q) {
    chosen[count] = q;
    count += least[q] - block.raises[q] < dot_limit ? 1 : 0;
  }
  screen_in_vectors(meeting, {chosen, count});
}

bool wants_narrow_codes() { return ILK_NARROW; }

}  // namespace
}  // namespace ilk::knn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ilk::knn {

HWY_EXPORT(screen_group);
HWY_EXPORT(wants_narrow_codes);

void screen_group(const ItemCodes& items, int64_t group, int64_t next, float caution,
                  QueryBlock& block) {
  HWY_DYNAMIC_DISPATCH(screen_group)(items, group, next, caution, block);
}

CodeFormat code_format(int64_t dimensions) {
  return {.narrow = HWY_DYNAMIC_DISPATCH(wants_narrow_codes)(), .words = ceil_div(dimensions, 4)};
}

}  // namespace ilk::knn
#endif
