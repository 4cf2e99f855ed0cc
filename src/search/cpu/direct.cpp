// The float32 and float64 products of a strip of items with panels of queries.
#include "search/cpu/direct.hpp"

#include <bit>

#include "search/bound.hpp"
#include "search/cpu/sums.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "search/cpu/direct.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ilk::knn::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
constexpr int panel_queries = 2 * hn::MaxLanes(hn::ScalableTag<T>());

/// sums[row][query] over dimensions [first, end), in that order.
template <Metric Kind, class T>
HWY_INLINE void multiply_panel(const T* panel, const T* const (&rows)[strip_rows], int64_t first,
                               int64_t end, T* sums) {
  const hn::ScalableTag<T> tag;
  constexpr int lanes = panel_queries<T> / 2;
  const auto add_term = [&](auto sum, auto query, auto item) HWY_ATTR {
    if constexpr (Kind == Metric::l2) {
      // Exact sums must round the square, as the reference does. Other products are exact.
      const auto difference = hn::Sub(query, item);
      return sizeof(T) == 8 ? hn::Add(sum, hn::Mul(difference, difference))
                            : hn::MulAdd(difference, difference, sum);
    } else {
      return hn::MulAdd(query, item, sum);
    }
  };
  decltype(hn::Zero(tag)) low[strip_rows];
  decltype(hn::Zero(tag)) high[strip_rows];
#pragma GCC unroll 6
  for (int r = 0; r < strip_rows; ++r) low[r] = high[r] = hn::Zero(tag);
  for (int64_t j = first; j < end; ++j) {
    const auto low_queries = hn::LoadU(tag, panel + (2 * j * lanes));
    const auto high_queries = hn::LoadU(tag, panel + (2 * j * lanes) + lanes);
#pragma GCC unroll 6
    for (int r = 0; r < strip_rows; ++r) {
      const auto item = hn::Set(tag, rows[r][j]);
      low[r] = add_term(low[r], low_queries, item);
      high[r] = add_term(high[r], high_queries, item);
    }
  }
#pragma GCC unroll 6
  for (int r = 0; r < strip_rows; ++r) {
    hn::Store(low[r], tag, sums + (2 * r * lanes));
    hn::Store(high[r], tag, sums + (2 * r * lanes) + lanes);
  }
}

/// Copies a row to every `step`-th place. With more than one lane, dimensions 0, lanes, 2 * lanes,
/// ... come first, then 1, lanes + 1, ..., so that each lane of an exact sum is one run.
template <class T>
void spread_row(const float* row, int64_t dimensions, int lanes, T* out, int step) {
  for (int lane = 0; lane < lanes; ++lane) {
    for (int64_t j = lane; j < dimensions; j += lanes, out += step) *out = row[j];
  }
}

template <class T>
void fill_panels(const DirectBlock& block, int lanes, Buffer<T>& panels) {
  constexpr int width = panel_queries<T>;
  const int64_t size = round_up(std::ssize(block.queries), width) * block.dimensions;
  panels = Buffer<T>(size);
  std::fill_n(panels.data(), size, 0);
  for (int64_t q = 0; q < std::ssize(block.queries); ++q) {
    spread_row(block.queries[q], block.dimensions, lanes,
               &panels[((q - (q % width)) * block.dimensions) + (q % width)], width);
  }
}

template <Metric Kind>
int64_t screen_strip_as(DirectBlock& block, const Strip& strip) {
  constexpr int width = panel_queries<float>;
  const int64_t dimensions = block.dimensions;
  const int64_t queries = std::ssize(block.queries);
  if (block.float_panels.data() == nullptr) fill_panels(block, 1, block.float_panels);
  int64_t survivors = 0;
  HWY_ALIGN float sums[strip_rows * width];
  for (int64_t first = 0; first < queries; first += width) {
    multiply_panel<Kind>(&block.float_panels[first * dimensions], strip.rows, 0, dimensions, sums);
    for (int r = 0; r < strip.count; ++r) {
      std::uint64_t reaching = 0;
#pragma GCC unroll 1
      for (int64_t q = 0; q < width; ++q) {
        const bool reaches =
            float_sum_may_reach(Kind, sums[(r * width) + q], block.norms[first + q], strip.norms[r],
                                dimensions, block.thresholds[first + q]);
        reaching |= reaches ? std::uint64_t{1} << q : 0;
      }
      if (queries - first < width) reaching &= (std::uint64_t{1} << (queries - first)) - 1;
      for (; reaching != 0; reaching &= reaching - 1, ++survivors) {
        const int64_t q = first + std::countr_zero(reaching);
        const double sum =
            exact_sum(term_of(Kind), block.widened_query(q), strip.rows[r], dimensions);
        block.offer(q, key_of(Kind, sum, block.norms[q], strip.norms[r]), strip.first_id + r);
      }
    }
  }
  return survivors;
}

/// Leaves the exact sums[row][query] of one panel at the start of `sums`.
template <Metric Kind>
HWY_INLINE void sum_panel(const double* panel, const double* const (&rows)[strip_rows],
                          int64_t dimensions, double* HWY_RESTRICT sums) {
  constexpr int tile = strip_rows * panel_queries<double>;
  auto lanes = static_cast<int>(std::min<int64_t>(dimensions, sum_lanes));
  for (int64_t lane = 0, first = 0; lane < lanes; ++lane) {
    const int64_t end = first + ceil_div(dimensions - lane, sum_lanes);
    multiply_panel<Kind>(panel, rows, first, end, sums + (lane * tile));
    first = end;
  }
  const hn::ScalableTag<double> tag;
  for (int half = sum_lanes / 2; half > 0; lanes = std::min(lanes, half), half /= 2) {
#pragma GCC unroll 4
    for (int i = 0; i < (lanes - half) * tile; i += hn::MaxLanes(tag)) {
      hn::Store(hn::Add(hn::Load(tag, sums + i), hn::Load(tag, sums + (half * tile) + i)), tag,
                sums + i);
    }
  }
}

template <Metric Kind>
void score_strip_as(DirectBlock& block, const Strip& strip) {
  constexpr int width = panel_queries<double>;
  const int64_t dimensions = block.dimensions;
  if (block.double_panels.data() == nullptr) {
    fill_panels(block, sum_lanes, block.double_panels);
    block.double_strip = Buffer<double>(strip_rows * (dimensions + 8));
  }
  const double* rows[strip_rows];
  for (int r = 0; r < strip_rows; ++r) {
    double* row = &block.double_strip[r * (dimensions + 8)];
    spread_row(strip.rows[r], dimensions, sum_lanes, row, 1);
    rows[r] = row;
  }
  HWY_ALIGN double sums[sum_lanes * strip_rows * width];
  for (int64_t first = 0; first < std::ssize(block.queries); first += width) {
    sum_panel<Kind>(&block.double_panels[first * dimensions], rows, dimensions, sums);
    for (int r = 0; r < strip.count; ++r) {
      // Ids rise, so a key that only equals the threshold loses.
      double keys[width];
      std::uint64_t better = 0;
#pragma GCC unroll 1
      for (int64_t q = 0; q < width; ++q) {
        keys[q] = key_of(Kind, sums[(r * width) + q], block.norms[first + q], strip.norms[r]);
        better |= keys[q] > block.thresholds[first + q] ? std::uint64_t{1} << q : 0;
      }
      for (; better != 0; better &= better - 1) {
        const int q = std::countr_zero(better);
        block.offer(first + q, keys[q], strip.first_id + r);
      }
    }
  }
}

int64_t screen_strip(DirectBlock& block, const Strip& strip) {
  if (block.metric == Metric::ip) return screen_strip_as<Metric::ip>(block, strip);
  if (block.metric == Metric::l2) return screen_strip_as<Metric::l2>(block, strip);
  return screen_strip_as<Metric::cosine>(block, strip);
}

void score_strip(DirectBlock& block, const Strip& strip) {
  if (block.metric == Metric::ip) {
    score_strip_as<Metric::ip>(block, strip);
  } else if (block.metric == Metric::l2) {
    score_strip_as<Metric::l2>(block, strip);
  } else {
    score_strip_as<Metric::cosine>(block, strip);
  }
}

}  // namespace
}  // namespace ilk::knn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ilk::knn {

HWY_EXPORT(screen_strip);
HWY_EXPORT(score_strip);

int64_t screen_strip(DirectBlock& block, const Strip& strip) {
  return HWY_DYNAMIC_DISPATCH(screen_strip)(block, strip);
}

void score_strip(DirectBlock& block, const Strip& strip) {
  HWY_DYNAMIC_DISPATCH(score_strip)(block, strip);
}

}  // namespace ilk::knn
#endif
