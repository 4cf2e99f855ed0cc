// Integer products of a few queries with a group of items, tested while they are still in L1.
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

#undef ILK_VNNI
#undef ILK_NARROW
#define ILK_VNNI (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL)
#define ILK_NARROW (HWY_ARCH_X86 && !ILK_VNNI && HWY_TARGET <= HWY_SSSE3)

HWY_BEFORE_NAMESPACE();
namespace ilk::knn::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Words = hn::ScalableTag<std::int32_t>;
using Vector = hn::Vec<Words>;
constexpr int lanes = hn::MaxLanes(Words());

// The register tile: six queries by two vectors of items, or by four where there are 32 registers.
constexpr int tile_queries = 6;
constexpr int tile_vectors = lanes == 16 ? 4 : 2;

// `multiply_add` adds to each lane the products of four unsigned item bytes with four signed query
// bytes. The x86 forms are assembly because g++ otherwise copies and spills the sums.
#if ILK_VNNI

HWY_INLINE Vector multiply_add(Vector sums, Vector items, Vector query) {
  auto raw = sums.raw;
  asm("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(items.raw), "v"(query.raw));
  return {raw};
}

#elif ILK_NARROW

// A lane holds two 16-bit sums.
HWY_INLINE Vector multiply_add(Vector sums, Vector items, Vector query) {
  auto raw = sums.raw;
  auto pairs = items.raw;
#if HWY_TARGET <= HWY_AVX2
  asm("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0"
      : "+v"(raw), "=&v"(pairs)
      : "v"(items.raw), "v"(query.raw));
#else
  asm("pmaddubsw %2, %1; paddw %1, %0" : "+x"(raw), "+&x"(pairs) : "x"(query.raw));
#endif
  return {raw};
}

#else

template <int Byte>
HWY_INLINE Vector byte_product(Vector items, Vector query) {
  return hn::Mul(hn::And(hn::ShiftRight<8 * Byte>(items), hn::Set(Words(), 0xff)),
                 hn::ShiftRight<24>(hn::ShiftLeft<24 - (8 * Byte)>(query)));
}

HWY_INLINE Vector multiply_add(Vector sums, Vector items, Vector query) {
  const Vector low = hn::Add(byte_product<0>(items, query), byte_product<1>(items, query));
  const Vector high = hn::Add(byte_product<2>(items, query), byte_product<3>(items, query));
  return hn::Add(sums, hn::Add(low, high));
}

#endif

HWY_INLINE Vector whole_sums(Vector sums) {
#if ILK_NARROW
  const hn::Repartition<std::int16_t, Words> halves;
  Vector unused = hn::Zero(Words());  // x86 puts both products in the first sum
  return hn::ReorderWidenMulAccumulate(Words(), hn::BitCast(halves, sums), hn::Set(halves, 1),
                                       hn::Zero(Words()), unused);
#else
  return sums;
#endif
}

/// Words [first, end) of `Queries` queries against the `tile_vectors * lanes` items from `item`.
template <int Queries, bool First>
HWY_INLINE void multiply_chunk(const std::int32_t* panel, int64_t words, int64_t first, int64_t end,
                               const std::int32_t* const (&queries)[Queries], int64_t start_word,
                               int item, Dots* dots) {
  Vector sums[Queries][tile_vectors];
#pragma GCC unroll 6
  for (int q = 0; q < Queries; ++q) {
#pragma GCC unroll 4
    for (int v = 0; v < tile_vectors; ++v)
      sums[q][v] = hn::Set(Words(), ILK_NARROW ? queries[q][start_word] : 0);
  }
  const int64_t next_vector = lanes == panel_rows ? words * panel_rows : lanes;
#pragma GCC unroll 1
  for (int64_t w = first; w < end; ++w) {
    Vector items[tile_vectors];
#pragma GCC unroll 4
    for (int v = 0; v < tile_vectors; ++v) {
      items[v] = hn::Load(Words(), panel + (w * panel_rows) + (v * next_vector));
    }
#pragma GCC unroll 6
    for (int q = 0; q < Queries; ++q) {
      const Vector query = hn::Set(Words(), queries[q][w]);
#pragma GCC unroll 4
      for (int v = 0; v < tile_vectors; ++v) sums[q][v] = multiply_add(sums[q][v], items[v], query);
    }
  }
#pragma GCC unroll 6
  for (int q = 0; q < Queries; ++q) {
#pragma GCC unroll 4
    for (int v = 0; v < tile_vectors; ++v) {
      std::int32_t* out = dots[q] + item + (v * lanes);
      const Vector sum = whole_sums(sums[q][v]);
      hn::Store(First ? sum : hn::Add(sum, hn::Load(Words(), out)), Words(), out);
    }
  }
}

template <int Queries>
HWY_NOINLINE void multiply_group(const std::int32_t* group, int64_t words,
                                 const std::int32_t* const* codes, Dots* dots) {
  const std::int32_t* queries[Queries];
  for (int q = 0; q < Queries; ++q) queries[q] = codes[q];
  const int64_t chunk = ILK_NARROW ? narrow_chunk_words : words;
  for (int item = 0; item < group_rows; item += tile_vectors * lanes) {
    const std::int32_t* panel =
        group + ((item - (item % panel_rows)) * words) + (item % panel_rows);
    multiply_chunk<Queries, true>(panel, words, 0, std::min(chunk, words), queries, words, item,
                                  dots);
    for (int64_t first = chunk, start = words + 1; first < words; first += chunk, ++start) {
      multiply_chunk<Queries, false>(panel, words, first, std::min(first + chunk, words), queries,
                                     start, item, dots);
    }
  }
}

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
  const int* least;  ///< for each query, the least raised product that passes
};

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
    for (int half = 0; half < 2; ++half) {
      const std::uint64_t bits =
          reaching_bits(dots[row] + (64 * half), least[queries[row]]) & real[half];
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
      Shortlist& shortlist = *block.shortlists[q];
      shortlist.offer(first_position + item,
                      estimate(block.bound(q), bound, biases[item],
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
