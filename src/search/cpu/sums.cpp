// Exact sums, one pair of rows at a time. The 32 lanes are spread over as many vectors as it takes.
#include "search/cpu/sums.hpp"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "search/cpu/sums.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ilk::knn::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Doubles = hn::ScalableTag<double>;
using Vector = hn::Vec<Doubles>;
constexpr int lanes = hn::MaxLanes(Doubles());
constexpr int vectors = sum_lanes / lanes;

// The product of two float32 values is exact in float64, so fusing it changes nothing. The square
// of a difference is rounded, so it must stay apart from the sum.
template <Term Kind>
HWY_INLINE Vector add_term(Vector sum, const double* left, int64_t column, const float* values) {
  const Vector row = hn::PromoteTo(Doubles(), hn::LoadU(hn::Rebind<float, Doubles>(), values));
  if constexpr (Kind == Term::square) {
    return hn::MulAdd(row, row, sum);
  } else if constexpr (Kind == Term::product) {
    return hn::MulAdd(hn::LoadU(Doubles(), left + column), row, sum);
  } else {
    const Vector difference = hn::Sub(hn::LoadU(Doubles(), left + column), row);
    return hn::Add(sum, hn::Mul(difference, difference));
  }
}

template <class Tag>
HWY_INLINE double fold_lanes(Tag tag, hn::Vec<Tag> sums) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (hn::MaxLanes(Tag()) > 1) {
    const hn::Half<Tag> half;
    return fold_lanes(half, hn::Add(hn::LowerHalf(half, sums), hn::UpperHalf(half, sums)));
  }
#endif
  static_cast<void>(tag);
  return hn::GetLane(sums);
}

template <Term Kind>
HWY_INLINE double sum_row(const double* left, const float* row, const float* later,
                          int64_t dimensions) {
  Vector sums[vectors];
  for (Vector& sum : sums) sum = hn::Zero(Doubles());
  int64_t column = 0;
  for (; column + sum_lanes <= dimensions; column += sum_lanes) {
    __builtin_prefetch(later + column);
    __builtin_prefetch(later + column + 16);
#pragma GCC unroll 32
    for (int v = 0; v < vectors; ++v) {
      sums[v] = add_term<Kind>(sums[v], left, column + (v * lanes), row + column + (v * lanes));
    }
  }
  __builtin_prefetch(later + dimensions - 1);
  if (column < dimensions) {
    __builtin_prefetch(later + column);
    const int64_t whole = dimensions - (dimensions % lanes);
    float rest[lanes] = {};
#pragma GCC unroll 8
    for (int i = 0; i < lanes - 1; ++i) rest[i] = whole + i < dimensions ? row[whole + i] : 0;
#pragma GCC unroll 32
    for (int v = 0; v < vectors; ++v) {
      const int64_t at = column + (v * lanes);
      if (at < dimensions)
        sums[v] = add_term<Kind>(sums[v], left, at, at < whole ? row + at : rest);
    }
  }
#pragma GCC unroll 32
  for (int v = vectors - 1; v > 0; --v) {
    // Going down, v meets the halves in the order of the reference's tree.
    const int half = 1 << (31 - __builtin_clz(v));
    sums[v - half] = hn::Add(sums[v - half], sums[v]);
  }
  return fold_lanes(Doubles(), sums[0]);
}

template <Term Kind>
void sum_rows(const double* left, std::span<const float* const> rows, int64_t dimensions,
              double* sums, const float* next) {
  // Keep about 2 KB on its way from memory.
  const size_t ahead = std::clamp<int64_t>(512 / dimensions, 1, 8);
  for (size_t i = 1; i < std::min(ahead, rows.size()); ++i) {
    for (int64_t column = 0; column < dimensions; column += 16)
      __builtin_prefetch(rows[i] + column);
  }
  for (size_t i = 0; i < rows.size(); ++i) {
    const float* later = i + ahead < rows.size() ? rows[i + ahead] : next;
    sums[i] = sum_row<Kind>(left, rows[i], later != nullptr ? later : rows[i], dimensions);
  }
}

void exact_sums(Term term, const double* left, std::span<const float* const> rows,
                int64_t dimensions, double* sums, const float* next) {
  if (term == Term::product) {
    sum_rows<Term::product>(left, rows, dimensions, sums, next);
  } else if (term == Term::difference) {
    sum_rows<Term::difference>(left, rows, dimensions, sums, next);
  } else {
    sum_rows<Term::square>(left, rows, dimensions, sums, next);
  }
}

void widen(const float* row, int64_t dimensions, double* left) {
  for (int64_t j = 0; j < dimensions; ++j) left[j] = row[j];
  for (int64_t j = dimensions; j % sum_lanes != 0; ++j) left[j] = 0;
}

}  // namespace
}  // namespace ilk::knn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ilk::knn {

HWY_EXPORT(exact_sums);
HWY_EXPORT(widen);

void widen(const float* row, int64_t dimensions, double* left) {
  HWY_DYNAMIC_DISPATCH(widen)(row, dimensions, left);
}

void exact_sums(Term term, const double* left, std::span<const float* const> rows,
                int64_t dimensions, double* sums, const float* next) {
  HWY_DYNAMIC_DISPATCH(exact_sums)(term, left, rows, dimensions, sums, next);
}

}  // namespace ilk::knn
#endif
