// Stored rows on the GPU, and their exact sums. A warp's 32 lanes are the reference's 32 lanes.
#pragma once

#include "core/cuda/runtime.cuh"
#include "search/frame.hpp"
#include "search/score.hpp"

namespace ilk::knn {

using cuda::all_lanes;
using cuda::warp_size;
static_assert(warp_size == sum_lanes);

struct Rows {
  const float* data;
  int64_t count;
  int64_t stride;
  int dimensions;

  explicit Rows(const MatrixView& view)
      : data(view.row<float>(0)),
        count(view.rows),
        stride(view.row_stride),
        dimensions(static_cast<int>(view.columns)) {}

  __device__ const float* operator[](int64_t row) const { return data + (row * stride); }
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
template <bool Squares, class T>
__device__ RowSums exact_sums(Metric metric, const T* __restrict__ left,
                              const float* __restrict__ row, int dimensions) {
  constexpr int batch = 4;  // loads in flight for each lane
  double along = 0;
  double squares = 0;
  for (int first = lane_index(); first < dimensions; first += batch * warp_size) {
    T lefts[batch];
    float values[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      const int j = first + (i * warp_size);
      values[i] = j < dimensions ? row[j] : 0;
      lefts[i] = j < dimensions ? left[j] : 0;
    }
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      // The product of two float32 values is exact, so fusing it changes nothing.
      const double value = values[i];
      const double difference = lefts[i] - value;
      along = metric == Metric::l2 ? along + (difference * difference)
                                   : fma(static_cast<double>(lefts[i]), value, along);
      if (Squares) squares = fma(value, value, squares);
    }
  }
  return {Squares ? warp_sum(squares) : 0, warp_sum(along)};
}

/// NaN if the item is not finite.
__device__ inline double exact_key(Metric metric, const float* query, double query_norm,
                                   const float* item, int dimensions) {
  RowSums sums;
  double key;
  if (metric == Metric::cosine) {
    sums = exact_sums<true>(Metric::cosine, query, item, dimensions);
    key = key_of(Metric::cosine, sums.along, query_norm, sqrt(sums.squares));
  } else if (metric == Metric::l2) {
    sums = exact_sums<false>(Metric::l2, query, item, dimensions);
    key = key_of(Metric::l2, sums.along, 0, 0);
  } else {
    sums = exact_sums<false>(Metric::ip, query, item, dimensions);
    key = key_of(Metric::ip, sums.along, 0, 0);
  }
  return isfinite(sums.along) ? key : nan("");
}

}  // namespace ilk::knn
