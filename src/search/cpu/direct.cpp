// The float32 and float64 products of a strip of items with panels of queries.
#include "search/cpu/direct.hpp"

#include <array>

#include "core/elements.hpp"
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

template <class T>
using Vector = decltype(hn::Zero(hn::ScalableTag<T>()));

/// The sums of a strip with a panel, in registers: two vectors of queries for each row.
template <class T>
using Tile = Vector<T>[2 * strip_rows];

/// Sums dimensions [first, end), in that order, for one or both of the panel's vectors of queries.
/// `fetch(j)` runs once for each dimension.
template <Metric Kind, int Vectors, bool Fused, class T, class Fetch>
HWY_INLINE void multiply_panel(const T* panel, const T* const (&rows)[strip_rows], int64_t first,
                               int64_t end, Tile<T>& sums, Fetch fetch) {
  const hn::ScalableTag<T> tag;
  constexpr int lanes = panel_queries<T> / 2;
#pragma GCC unroll 12
  // NOLINTNEXTLINE(modernize-loop-convert): with a range, g++ 12 keeps the sums in memory
  for (int i = 0; i < 2 * strip_rows; ++i) sums[i] = hn::Zero(tag);
  for (int64_t j = first; j < end; ++j) {
    fetch(j);
    const Vector<T> queries[2] = {hn::Load(tag, panel + (2 * j * lanes)),
                                  hn::Load(tag, panel + (2 * j * lanes) + lanes)};
#pragma GCC unroll 12
    for (int i = 0; i < 2 * strip_rows; i += 2 / Vectors) {
      const auto item = hn::Set(tag, rows[i / 2][j]);
      const auto left = Kind == Metric::l2 ? hn::Sub(queries[i % 2], item) : queries[i % 2];
      const auto right = Kind == Metric::l2 ? left : item;
      sums[i] = Fused ? hn::MulAdd(left, right, sums[i]) : hn::Add(sums[i], hn::Mul(left, right));
    }
  }
}

template <class T>
HWY_INLINE void store_tile(const Tile<T>& sums, T* out) {
#pragma GCC unroll 12
  for (int i = 0; i < 2 * strip_rows; ++i) {
    hn::Store(sums[i], hn::ScalableTag<T>(), out + (i * panel_queries<T> / 2));
  }
}

/// In this order of the lanes, the reference's tree adds neighbours: 0 + 16, 8 + 24, those two, ...
constexpr auto lane_order = [] {
  std::array<int, sum_lanes> order{};
  for (int i = 1; i < sum_lanes; ++i) order[i] = (order[i / 2] / 2) + (i % 2 * sum_lanes / 2);
  return order;
}();

/// Copies a row to every `step`-th place. For exact sums, each lane's dimensions become one run.
template <class From, class T>
void spread_row(const From* row, int64_t dimensions, T* out, int step) {
  constexpr int lanes = sizeof(T) == 8 ? sum_lanes : 1;
  for (int i = 0; i < lanes; ++i) {
    for (int64_t j = lane_order[i]; j < dimensions; j += lanes, out += step) {
      *out = static_cast<T>(row[j]);
    }
  }
}

template <class T>
void fill_panels(const DirectBlock& block, Buffer<T>& panels) {
  constexpr int width = panel_queries<T>;
  const int64_t size = round_up(block.queries, width) * block.layout.columns;
  panels = Buffer<T>(size);
  std::fill_n(panels.data(), size, 0);
  for (int64_t q = 0; q < block.queries; ++q) {
    spread_row(block.widened_query(q), block.layout.columns,
               &panels[((q - (q % width)) * block.layout.columns) + (q % width)], width);
  }
}

/// Runs every test, with no early exit, so that the loop is vectorised.
template <int Count, class Test>
HWY_INLINE bool any_of(int64_t first, Test test) {
  int64_t passed = 0;
#pragma GCC unroll 1
  for (int64_t i = 0; i < Count; ++i) passed += test(first + i) ? 1 : 0;
  return passed != 0;
}

/// A row of the strip, converted if it has to be.
const float* floats_of(DirectBlock& block, const Strip& strip, int r) {
  const MatrixView& layout = block.layout;
  if (is_plain_float32(layout)) return static_cast<const float*>(strip.rows[r]);
  const int64_t stride = layout.columns + 16;
  if (block.float_strip.data() == nullptr) block.float_strip = Buffer<float>(strip_rows * stride);
  float* row = &block.float_strip[r * stride];
  convert(row, ElementType::float32, strip.rows[r], layout.type, layout.columns,
          layout.column_stride);
  return row;
}

template <Metric Kind, bool Rounded>
int64_t screen_strip_as(DirectBlock& block, const Strip& strip) {
  constexpr int width = panel_queries<float>;
  const int64_t dimensions = block.layout.columns;
  const int64_t queries = block.queries;
  if (block.float_panels.data() == nullptr) fill_panels(block, block.float_panels);
  const float* rows[strip_rows];
  for (int r = 0; r < strip_rows; ++r) rows[r] = floats_of(block, strip, r);
  int64_t survivors = 0;
  HWY_ALIGN float sums[strip_rows * width];
  for (int64_t first = 0; first < queries; first += width) {
    const float* panel = &block.float_panels[first * dimensions];
    const auto fetch = [ahead = strip.ahead, step = strip.ahead_step](int64_t j) {
      __builtin_prefetch(ahead + (j * step));
    };
    Tile<float> tile;
    if (queries - first > width / 2) {
      multiply_panel<Kind, 2, true>(panel, rows, 0, dimensions, tile, fetch);
    } else {
      multiply_panel<Kind, 1, true>(panel, rows, 0, dimensions, tile, fetch);
    }
    store_tile(tile, sums);
    for (int r = 0; r < strip.count; ++r) {
      const auto reaches = [&](int64_t q) {
        return float_sum_may_reach(Kind, Rounded, sums[(r * width) + q - first], block.norms[q],
                                   strip.norms[r], dimensions, block.thresholds[q]);
      };
      if (!any_of<width>(first, reaches)) continue;
      for (int64_t q = first; q < std::min(first + width, queries); ++q) {
        if (!reaches(q)) continue;
        ++survivors;
        const double sum =
            exact_sum(term_of(Kind), block.widened_query(q), block.layout, strip.rows[r]);
        block.offer(q, key_of(Kind, sum, block.norms[q], strip.norms[r]), strip.first_row + r);
      }
    }
  }
  return survivors;
}

/// Leaves the exact sums[row][query] of one panel at the start of `stack`, which holds a tile for
/// each of the five levels of the tree.
template <Metric Kind, bool Rounded>
HWY_INLINE void sum_panel(const double* panel, const double* const (&rows)[strip_rows],
                          int64_t dimensions, double* stack) {
  constexpr int width = panel_queries<double>;
  int64_t first = 0;
#pragma GCC unroll 1
  for (int i = 0; i < sum_lanes; ++i) {
    const int64_t end = first + ((dimensions + sum_lanes - 1 - lane_order[i]) >> 5);
    Tile<double> tile;
    // Only the product of two float32 values is exact, so that fusing it changes nothing.
    multiply_panel<Kind, 2, Kind != Metric::l2 && !Rounded>(panel, rows, first, end, tile,
                                                            [](int64_t /*j*/) {});
    first = end;
    for (int done = i; done % 2 == 1; done /= 2) {
      stack -= strip_rows * width;
#pragma GCC unroll 12
      for (int v = 0; v < 2 * strip_rows; ++v) {
        tile[v] = hn::Add(tile[v], hn::Load(hn::ScalableTag<double>(), stack + (v * width / 2)));
      }
    }
    store_tile(tile, stack);
    stack += strip_rows * width;
  }
}

template <Metric Kind, bool Rounded>
void score_strip_as(DirectBlock& block, const Strip& strip) {
  constexpr int width = panel_queries<double>;
  const int64_t dimensions = block.layout.columns;
  if (block.double_panels.data() == nullptr) {
    fill_panels(block, block.double_panels);
    block.double_strip = Buffer<double>((strip_rows + 1) * (dimensions + sum_lanes));
  }
  const double* rows[strip_rows];
  for (int r = 0; r < strip_rows; ++r) {
    double* row = &block.double_strip[r * (dimensions + 8)];
    if (is_wide(block.layout.type)) {
      double* widened = &block.double_strip[strip_rows * (dimensions + 8)];
      widen(block.layout, strip.rows[r], widened);
      spread_row(widened, dimensions, row, 1);
    } else {
      spread_row(floats_of(block, strip, r), dimensions, row, 1);
    }
    rows[r] = row;
  }
  HWY_ALIGN double sums[5 * strip_rows * width];
  for (int64_t first = 0; first < block.queries; first += width) {
    sum_panel<Kind, Rounded>(&block.double_panels[first * dimensions], rows, dimensions, sums);
    for (int r = 0; r < strip.count; ++r) {
      // Rows rise, so a key that only equals the threshold loses.
      double keys[width];
      const auto beats = [&](int64_t q) {
        keys[q] = key_of(Kind, sums[(r * width) + q], block.norms[first + q], strip.norms[r]);
        return keys[q] > block.thresholds[first + q];
      };
      if (!any_of<width>(0, beats)) continue;
      for (int q = 0; q < width; ++q) {
        if (keys[q] > block.thresholds[first + q])
          block.offer(first + q, keys[q], strip.first_row + r);
      }
    }
  }
}

struct StripKernels {
  int64_t (*screen)(DirectBlock&, const Strip&);
  void (*score)(DirectBlock&, const Strip&);
};

template <Metric Kind>
StripKernels kernels_as(bool rounded) {
  if (rounded) return {screen_strip_as<Kind, true>, score_strip_as<Kind, true>};
  return {screen_strip_as<Kind, false>, score_strip_as<Kind, false>};
}

StripKernels kernels_for(const DirectBlock& block) {
  if (block.metric == Metric::ip) return kernels_as<Metric::ip>(block.rounded);
  if (block.metric == Metric::l2) return kernels_as<Metric::l2>(block.rounded);
  return kernels_as<Metric::cosine>(block.rounded);
}

int64_t screen_strip(DirectBlock& block, const Strip& strip) {
  return kernels_for(block).screen(block, strip);
}

void score_strip(DirectBlock& block, const Strip& strip) { kernels_for(block).score(block, strip); }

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
