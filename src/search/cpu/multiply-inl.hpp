// Integer products of a few queries with a group of items. This is compiled once for each target,
// so it has no include guard: only screen.cpp includes it.
#include <hwy/highway.h>

#include <algorithm>

#include "search/cpu/codes.hpp"

#undef ILK_VNNI
#undef ILK_NARROW
#define ILK_VNNI (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL)
#define ILK_NARROW (HWY_ARCH_X86 && !ILK_VNNI && HWY_TARGET <= HWY_SSSE3)

HWY_BEFORE_NAMESPACE();
namespace ilk::knn::HWY_NAMESPACE {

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

}  // namespace ilk::knn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
