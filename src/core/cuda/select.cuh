// Selection and sorting by one block, of any size, in a list of any length. Every thread of the
// block calls these, and each begins and ends with the block in step.
#pragma once

#include "core/cuda/runtime.cuh"

namespace ilk::cuda {

/// A key that at least k of the `count` keys reach, and at most k / 32 more apart from ties.
/// Each pass narrows a range of keys through a histogram. `k` is from 1 to `count`.
template <class KeyOf>
__device__ unsigned kth_largest(int count, int k, KeyOf key_of) {
  constexpr int bins = 256;
  __shared__ int histogram[bins];
  __shared__ unsigned least;
  __shared__ unsigned most;
  __shared__ int3 found;  // the bin, the keys in it, and how many of them are needed

  unsigned low = 0;
  unsigned high = ~0U;
  for (int needed = k, inside = count;;) {
    __syncthreads();
    for (int bin = threadIdx.x; bin < bins; bin += blockDim.x) histogram[bin] = 0;
    if (threadIdx.x == 0) {
      least = high;
      most = low;
    }
    __syncthreads();
    unsigned own_least = high;
    unsigned own_most = low;
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
      const unsigned key = key_of(i);
      if (key < low || key > high) continue;
      own_least = min(own_least, key);
      own_most = max(own_most, key);
    }
    own_least = __reduce_min_sync(all_lanes, own_least);
    own_most = __reduce_max_sync(all_lanes, own_most);
    if (threadIdx.x % warp_size == 0) {
      atomicMin(&least, own_least);
      atomicMax(&most, own_most);
    }
    __syncthreads();
    low = least;
    high = most;
    if (low == high || inside - needed <= k / 32) return low;

    const int shift = max(0, 24 - __clz(high - low));
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
      const unsigned key = key_of(i);
      if (key >= low && key <= high) atomicAdd(&histogram[(key - low) >> shift], 1);
    }
    __syncthreads();
    if (threadIdx.x < warp_size) {
      // Lane 0 takes the highest eight bins.
      int bin = bins - 1 - (8 * threadIdx.x);
      int own = 0;
      for (int i = 0; i < 8; ++i) own += histogram[bin - i];
      int through = own;
      for (int step = 1; step < warp_size; step *= 2) {
        const int before = __shfl_up_sync(all_lanes, through, step);
        if (threadIdx.x >= step) through += before;
      }
      int left = needed - (through - own);
      if (left > 0 && left <= own) {
        for (; histogram[bin] < left; --bin) left -= histogram[bin];
        found = {bin, histogram[bin], left};
      }
    }
    __syncthreads();
    low += static_cast<unsigned>(found.x) << shift;
    high = low + min(high - low, (1U << shift) - 1);
    inside = found.y;
    needed = found.z;
  }
}

/// Moves the values that pass `keep` to the front, in any order, and returns their number.
template <class T, class Keep>
__device__ int keep_if(T* values, int count, Keep keep) {
  __shared__ int kept;
  __syncthreads();
  if (threadIdx.x == 0) kept = 0;
  // A chunk is read whole before any of it is overwritten, and writes never pass its end.
  for (int first = 0; first < count; first += blockDim.x) {
    const int i = first + threadIdx.x;
    const T value = i < count ? values[i] : T{};
    __syncthreads();
    if (i < count && keep(value)) values[atomicAdd(&kept, 1)] = value;
  }
  __syncthreads();
  return kept;
}

/// A bitonic network whose comparisons all point one way, so that it needs no padding.
template <class T, class Before>
__device__ void sort(T* values, int count, Before before) {
  for (int half = 1; half < count; half *= 2) {
    for (int gap = half; gap > 0; gap /= 2) {
      __syncthreads();
      for (int pair = threadIdx.x;; pair += blockDim.x) {
        const int first = (2 * pair) - (pair & (gap - 1));
        if (first >= count) break;
        const int second = first ^ (gap == half ? (2 * half) - 1 : gap);
        if (second >= count) continue;
        const T a = values[first];
        const T b = values[second];
        if (before(b, a)) {
          values[first] = b;
          values[second] = a;
        }
      }
    }
  }
  __syncthreads();
}

}  // namespace ilk::cuda
