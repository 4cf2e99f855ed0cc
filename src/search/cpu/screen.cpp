// Integer products of a few queries with a group of items, tested while they are still in L1.
#include "search/cpu/screen.hpp"

#include <array>
#include <bit>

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

using Dots = std::int32_t[group_rows];

// `multiply_add` adds to each lane the products of four unsigned item bytes with four signed query
// bytes. The x86 forms are assembly because g++ otherwise copies and spills the accumulators.
#if ILK_VNNI

HWY_INLINE void multiply_add(Vector (&sums)[tile_vectors], const Vector (&items)[tile_vectors],
                             Vector query) {
#pragma GCC unroll 4
  for (int v = 0; v < tile_vectors; ++v) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums[v].raw) : "v"(items[v].raw), "v"(query.raw));
  }
}

#elif ILK_NARROW

// A lane holds two 16-bit sums.
HWY_INLINE void multiply_add(Vector (&sums)[tile_vectors], const Vector (&items)[tile_vectors],
                             Vector query) {
#pragma GCC unroll 4
  for (int v = 0; v < tile_vectors; ++v) {
    Vector pairs = items[v];
#if HWY_TARGET <= HWY_AVX2
    asm("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0"
        : "+v"(sums[v].raw), "=&v"(pairs.raw)
        : "v"(items[v].raw), "v"(query.raw));
#else
    asm("pmaddubsw %2, %1; paddw %1, %0" : "+x"(sums[v].raw), "+&x"(pairs.raw) : "x"(query.raw));
#endif
  }
}

#else

template <int Byte>
HWY_INLINE Vector byte_product(Vector items, Vector query) {
  return hn::Mul(hn::And(hn::ShiftRight<8 * Byte>(items), hn::Set(Words(), 0xff)),
                 hn::ShiftRight<24>(hn::ShiftLeft<24 - (8 * Byte)>(query)));
}

HWY_INLINE void multiply_add(Vector (&sums)[tile_vectors], const Vector (&items)[tile_vectors],
                             Vector query) {
  for (int v = 0; v < tile_vectors; ++v) {
    const Vector low = hn::Add(byte_product<0>(items[v], query), byte_product<1>(items[v], query));
    const Vector high = hn::Add(byte_product<2>(items[v], query), byte_product<3>(items[v], query));
    sums[v] = hn::Add(sums[v], hn::Add(low, high));
  }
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
    for (Vector& sum : sums[q]) sum = hn::Set(Words(), queries[q][start_word]);
  }
  const int64_t next_vector = lanes == panel_rows ? words * panel_rows : lanes;
#pragma GCC unroll 4
  for (int64_t w = first; w < end; ++w) {
    Vector items[tile_vectors];
#pragma GCC unroll 4
    for (int v = 0; v < tile_vectors; ++v) {
      items[v] = hn::Load(Words(), panel + (w * panel_rows) + (v * next_vector));
    }
#pragma GCC unroll 6
    for (int q = 0; q < Queries; ++q) multiply_add(sums[q], items, hn::Set(Words(), queries[q][w]));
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
                                 ScreenedQuery* const* chosen, Dots* dots) {
  const std::int32_t* queries[Queries];
  for (int q = 0; q < Queries; ++q) queries[q] = chosen[q]->code;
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
  Vector most = hn::Load(Words(), dots);
#pragma GCC unroll 16
  for (int i = lanes; i < group_rows; i += lanes) most = hn::Max(most, hn::Load(Words(), dots + i));
  return !hn::AllFalse(Words(), hn::Gt(most, hn::Set(Words(), least - 1)));
}

void offer_reaching(const ItemCodes& items, int64_t group, const Dots& dots, int least,
                    float caution, ScreenedQuery& query) {
  const GroupBound bound = items.groups[group];
  const QueryBound query_bound = query.bound;
  for (int first = 0; first < group_rows; first += 64) {
    std::uint64_t reaching = 0;
#pragma GCC unroll 8
    for (int i = 0; i < 64; i += lanes) {
      std::uint8_t bits[8] = {};
      hn::StoreMaskBits(
          Words(), hn::Gt(hn::Load(Words(), dots + first + i), hn::Set(Words(), least - 1)), bits);
      reaching |= same_bits<std::uint64_t>(std::to_array(bits)) << i;
    }
    for (; reaching != 0; reaching &= reaching - 1) {
      const int item = first + std::countr_zero(reaching);
      const int64_t position = (group * group_rows) + item;
      if (position >= items.count) break;
      query.shortlist.offer(
          position, estimate(query_bound, bound, items.biases[position], dots[item], caution));
    }
  }
  query.shortlist.make_room();
}

void screen_group(const ItemCodes& items, int64_t group, int64_t next, float caution,
                  std::vector<ScreenedQuery*>& active) {
  const GroupBound bound = items.groups[group];
  ScreenedQuery* chosen[most_screened_queries];
  int least[most_screened_queries];
  int count = 0;
  size_t still_active = 0;
  for (ScreenedQuery* query : active) {
    const float threshold = query->shortlist.threshold();
    if (threshold > bound.reach) continue;
    active[still_active++] = chosen[count] = query;
    least[count] = least_dot(query->bound, bound, threshold);
    count += least[count] < dot_limit ? 1 : 0;
  }
  active.resize(still_active);

  constexpr decltype(&multiply_group<1>) multiply[tile_queries] = {
      multiply_group<1>, multiply_group<2>, multiply_group<3>,
      multiply_group<4>, multiply_group<5>, multiply_group<6>};
  const int64_t words = items.encoder.format.words;
  const std::int32_t* ahead = &items.words[next * group_rows * words];
  // A single tile streams the group at the speed of memory, and the hardware fetches for it.
  const int64_t tiles = count / tile_queries;
  const int64_t lines_per_tile = tiles > 1 ? std::min<int64_t>(8 * words / tiles, 48) : 0;
  HWY_ALIGN Dots dots[tile_queries];
  for (int first = 0; first < count; first += tile_queries) {
    const int size = std::min(tile_queries, count - first);
    for (int64_t line = 0; line < lines_per_tile && size == tile_queries; ++line, ahead += 16) {
      __builtin_prefetch(ahead, 0, 1);
    }
    multiply[size - 1](&items.words[group * group_rows * words], words, chosen + first, dots);
    for (int q = 0; q < size; ++q) {
      if (any_reaches(dots[q], least[first + q])) {
        offer_reaching(items, group, dots[q], least[first + q], caution, *chosen[first + q]);
      }
    }
  }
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
                  std::vector<ScreenedQuery*>& active) {
  HWY_DYNAMIC_DISPATCH(screen_group)(items, group, next, caution, active);
}

CodeFormat code_format(int64_t dimensions) {
  return {.narrow = HWY_DYNAMIC_DISPATCH(wants_narrow_codes)(), .words = ceil_div(dimensions, 4)};
}

}  // namespace ilk::knn
#endif
