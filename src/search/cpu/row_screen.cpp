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

HWY_INLINE void store_totals(const hn::Vec<Floats> (&sums)[together], float* totals) {
#if HWY_TARGET == HWY_SCALAR
  for (size_t r = 0; r < together; ++r) totals[r] = hn::GetLane(sums[r]);
#else
  const auto fold = [](auto a, auto b) HWY_ATTR {
    return hn::Add(hn::InterleaveLower(Floats(), a, b), hn::InterleaveUpper(Floats(), a, b));
  };
  const auto blocks = fold(fold(sums[0], sums[2]), fold(sums[1], sums[3]));
#if HWY_MAX_BYTES >= 32
  const hn::Half<Floats> half;
  hn::StoreU(hn::Add(hn::LowerHalf(half, blocks), hn::UpperHalf(half, blocks)), half, totals);
#else
  hn::StoreU(blocks, Floats(), totals);
#endif
#endif
}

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
  store_totals(sum, sums + first);
  if (Kind != Metric::l2) store_totals(square, squares + first);
}

template <Metric Kind>
std::uint64_t screen_rows_as(const RowQuery& query, std::span<const void* const> rows) {
  // NOLINTBEGIN(clang-analyzer-core.*): it loses count of the rows
  float sums[key_run];
  float squares[key_run];
  for (size_t first = 0; first < rows.size(); first += together) {
    sum_rows<Kind>(query.values, query.dimensions, rows, first, sums, squares);
  }
  // These norms are float32 sums too. Counting each term twice covers their error, unless they are
  // so small that underflow matters. Any sum that is not finite passes.
  const RowQuery own = query;
  int passes[key_run];
  int any = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    const float norm = Kind == Metric::l2 ? 1 : std::sqrt(squares[i]);
    const bool reaches = float_sum_may_reach(Kind, false, sums[i], own.norm, norm,
                                             2 * own.dimensions, own.threshold);
    passes[i] = static_cast<int>(reaches) | static_cast<int>(!(norm > 0x1p-40F)) |
                static_cast<int>(norm == infinity);
    any |= passes[i];
  }
  static_assert(key_run <= 64);
  std::uint64_t passing = 0;
  for (size_t i = 0; i < rows.size() && any != 0; ++i)
    passing |= static_cast<std::uint64_t>(passes[i]) << i;
  // NOLINTEND(clang-analyzer-core.*)
  return passing;
}

std::uint64_t screen_rows(Metric metric, const RowQuery& query, std::span<const void* const> rows) {
  if (metric == Metric::ip) return screen_rows_as<Metric::ip>(query, rows);
  if (metric == Metric::l2) return screen_rows_as<Metric::l2>(query, rows);
  return screen_rows_as<Metric::cosine>(query, rows);
}

}  // namespace
}  // namespace ilk::knn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ilk::knn {

HWY_EXPORT(screen_rows);

std::uint64_t screen_rows(Metric metric, const RowQuery& query, std::span<const void* const> rows) {
  return HWY_DYNAMIC_DISPATCH(screen_rows)(metric, query, rows);
}

}  // namespace ilk::knn
#endif
