// Stored rows on the GPU, and their exact sums. A warp's 32 lanes are the reference's 32 lanes.
#pragma once

#include "core/cuda/runtime.cuh"
#include "core/elements.hpp"
#include "search/frame.hpp"
#include "search/score.hpp"

namespace ilk::knn {

using cuda::all_lanes;
using cuda::warp_size;
static_assert(warp_size == sum_lanes);

/// One row of any element type.
struct Row {
  const void* data;
  ElementType type;

  /// Reads `Count` values, `step` apart, with all their loads in flight together. Those from `end`
  /// on are 0.
  template <int Count, class T>
  __device__ __forceinline__ void read(int first, int step, int end, T (&values)[Count]) const {
    with_type(type, [&]<class Element>(Element) {
      Element elements[Count];
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        const int j = first + (i * step);
        elements[i] = j < end ? static_cast<const Element*>(data)[j] : Element{};
      }
#pragma unroll
      for (int i = 0; i < Count; ++i) values[i] = static_cast<T>(value_of(elements[i]));
    });
  }
};

/// Rows whose elements are adjacent.
struct Rows {
  const char* data;
  int64_t count;
  int64_t stride;  ///< in bytes
  int dimensions;
  ElementType type;

  explicit Rows(const MatrixView& view)
      : data(view.row<char>(0)),
        count(view.rows),
        stride(view.row_stride * static_cast<int64_t>(size_of(view.type))),
        dimensions(static_cast<int>(view.columns)),
        type(view.type) {}

  __device__ Row operator[](int64_t row) const { return {data + (row * stride), type}; }
};

__device__ inline int lane_index() { return threadIdx.x % warp_size; }
__device__ inline int warp_index() { return threadIdx.x / warp_size; }
__device__ inline int warp_count() { return blockDim.x / warp_size; }

/// Every lane gets the sum, folded in the reference's order.
template <class T>
__device__ T warp_sum(T value) {
  for (int half = warp_size / 2; half > 0; half /= 2)
    value += __shfl_xor_sync(all_lanes, value, half);
  return value;
}

/// `along` is left . row, or under l2 |left - row|^2. `squares` is |row|^2, if it is asked for.
template <bool Squares>
__device__ __forceinline__ RowSums exact_sums(Metric metric, Row left, Row row, int dimensions) {
  constexpr int batch = 4;  // loads in flight for each lane
  double along = 0;
  double squares = 0;
  const auto add = [&](const auto& lefts, const auto& values) {
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      const double value = values[i];
      const double difference = lefts[i] - value;
      along += metric == Metric::l2 ? difference * difference : lefts[i] * value;
      if (Squares) squares += value * value;
    }
  };
  const auto add_all = [&]<class Left, class T>(Left, T, Row from_left, Row from_row) {
    for (int first = lane_index(); first < dimensions; first += batch * warp_size) {
      Left lefts[batch];
      T values[batch];
      from_row.read(first, warp_size, dimensions, values);
      from_left.read(first, warp_size, dimensions, lefts);
      add(lefts, values);
    }
  };
  // With both types known, the loads of the two rows overlap.
  constexpr ElementType usual = ElementType::float32;
  if (left.type == usual && row.type == usual) {
    add_all(float{}, float{}, {left.data, usual}, {row.data, usual});
  } else if (Squares && left.type == ElementType::float64 && row.type == usual) {
    add_all(double{}, float{}, {left.data, ElementType::float64}, {row.data, usual});
  } else {
    add_all(double{}, double{}, left, row);
  }
  return {Squares ? warp_sum(squares) : 0, warp_sum(along)};
}

/// NaN if the item is not scorable. Rows of other types than float64 are wherever sums are finite.
__device__ inline double exact_key(Metric metric, Row query, double query_norm, Row item,
                                   int dimensions) {
  RowSums sums;
  if (metric == Metric::cosine || item.type == ElementType::float64) {
    sums = exact_sums<true>(metric, query, item, dimensions);
  } else if (metric == Metric::l2) {
    sums = exact_sums<false>(Metric::l2, query, item, dimensions);
  } else {
    sums = exact_sums<false>(Metric::ip, query, item, dimensions);
  }
  if (!isfinite(sums.along) || !is_scorable(sums.squares)) return nan("");
  return key_of(metric, sums.along, query_norm, metric == Metric::cosine ? sqrt(sums.squares) : 0);
}

/// A row's squares and, if there is a centre, its sum along that.
__device__ inline RowSums sums_of(const Frame& frame, Row row, int dimensions) {
  const Row left = frame.centre != nullptr ? Row{frame.centre, ElementType::float64} : row;
  return exact_sums<true>(frame.metric, left, row, dimensions);
}

}  // namespace ilk::knn
