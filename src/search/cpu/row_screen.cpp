// The float32 screen for one query, with the dimensions of a row across the SIMD lanes.
#include "search/bound.hpp"
#include "search/cpu/direct.hpp"
#include "search/cpu/sums.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "search/cpu/row_screen.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ilk::knn::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, 8>;
constexpr int lanes = hn::MaxLanes(Floats());
constexpr size_t together = 4;

/// Sums rows [first, first + `together`), of which those past the end repeat the last.
template <Metric Kind>
HWY_INLINE void sum_rows(const float* query, int64_t dimensions, std::span<const void* const> all,
                         size_t first, float* sums, float* squares) {
  const float* rows[together];
  const float* later[together];
  hn::Vec<Floats> sum[together];
  hn::Vec<Floats> square[together];
#pragma GCC unroll 4
  for (size_t r = 0; r < together; ++r) {
    rows[r] = static_cast<const float*>(all[std::min(first + r, all.size() - 1)]);
    later[r] = static_cast<const float*>(all[std::min(first + together + r, all.size() - 1)]);
    sum[r] = square[r] = hn::Zero(Floats());
  }
  // The last vector overlaps the one before it, and leaves out what that has added.
  const auto add = [&](int64_t j, auto keep) HWY_ATTR {
    const auto left = keep(hn::LoadU(Floats(), query + j));
#pragma GCC unroll 4
    for (size_t r = 0; r < together; ++r) {
      __builtin_prefetch(later[r] + j);
      const auto row = keep(hn::LoadU(Floats(), rows[r] + j));
      const auto term = Kind == Metric::l2 ? hn::Sub(left, row) : row;
      sum[r] = hn::MulAdd(Kind == Metric::l2 ? term : left, term, sum[r]);
      if (Kind != Metric::l2) square[r] = hn::MulAdd(row, row, square[r]);
    }
  };
  int64_t j = 0;
  for (; j + lanes <= dimensions; j += lanes) add(j, [](auto values) HWY_ATTR { return values; });
  if (j < dimensions) {
    const auto added = hn::FirstN(Floats(), lanes - (dimensions - j));
    add(dimensions - lanes,
        [&](auto values) HWY_ATTR { return hn::IfThenZeroElse(added, values); });
  }
#pragma GCC unroll 4
  for (size_t r = 0; r < together; ++r) {
    sums[first + r] = hn::GetLane(hn::SumOfLanes(Floats(), sum[r]));
    squares[first + r] = Kind == Metric::l2 ? 1 : hn::GetLane(hn::SumOfLanes(Floats(), square[r]));
  }
}

template <Metric Kind>
void screen_rows_as(const RowQuery& query, std::span<const void* const> rows, int* passes) {
  float sums[key_run];
  float squares[key_run];
  for (size_t first = 0; first < rows.size(); first += together) {
    sum_rows<Kind>(query.values, query.dimensions, rows, first, sums, squares);
  }
  // These norms are float32 sums too. Counting each term twice covers their error, unless they are
  // so small that underflow matters. Any sum that is not finite passes.
  const RowQuery own = query;
  for (size_t i = 0; i < rows.size(); ++i) {
    const bool reaches = float_sum_may_reach(Kind, false, sums[i], own.norm, std::sqrt(squares[i]),
                                             2 * own.dimensions, own.threshold);
    passes[i] = static_cast<int>(reaches) | static_cast<int>(!(squares[i] > 0x1p-80F)) |
                static_cast<int>(squares[i] == infinity);
  }
}

void screen_rows(Metric metric, const RowQuery& query, std::span<const void* const> rows,
                 int* passes) {
  if (metric == Metric::ip) return screen_rows_as<Metric::ip>(query, rows, passes);
  if (metric == Metric::l2) return screen_rows_as<Metric::l2>(query, rows, passes);
  screen_rows_as<Metric::cosine>(query, rows, passes);
}

}  // namespace
}  // namespace ilk::knn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ilk::knn {

HWY_EXPORT(screen_rows);

void screen_rows(Metric metric, const RowQuery& query, std::span<const void* const> rows,
                 int* passes) {
  HWY_DYNAMIC_DISPATCH(screen_rows)(metric, query, rows, passes);
}

}  // namespace ilk::knn
#endif
