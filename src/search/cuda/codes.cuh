// The 8-bit codes on the GPU: their layout, and how a warp makes one.
#pragma once

#include <algorithm>
#include <vector>

#include "search/bound.hpp"
#include "search/cuda/rows.cuh"
#include "search/kernels.hpp"

namespace ilk::knn {

// Codes are signed, and stored in tiles: a group of items, or 64 queries. A tile holds bytes 0-15
// of each of its rows, then their bytes 16-31, and so on. Tensor cores read that layout as it is,
// and any range of dimensions of a tile is one run of memory.
inline constexpr int tile_queries = 64;
inline constexpr int step_bytes = 32;  ///< the depth of one tensor-core instruction

/// A warp rotates a row between two arrays of shared memory, which must fit 96 KB.
inline constexpr int most_code_width = 12288;

inline int code_width(int64_t dimensions) {
  return static_cast<int>(round_up(dimensions, step_bytes));
}

/// The items' codes, in screening order. A position is a place in that order.
struct Codes {
  Frame frame;
  int64_t count;
  int width;
  std::int8_t* bytes;
  GroupBound* groups;
  float* biases;  ///< by position
  int64_t* rows;  ///< by position
};

CodeSize code_size(const MatrixView& items);
/// Fills `codes`, and returns the memory that they live in; null if the items cannot be screened.
std::shared_ptr<void> encode_items(const MatrixView& items, Metric metric,
                                   const std::vector<double>& centre, Job& job, Codes& codes);
void check_items(const MatrixView& items, Job& job);

/// How many warps of a block can each rotate a row, and the shared memory that they need.
struct RotationShape {
  explicit RotationShape(int width)
      : warps(std::clamp(most_code_width / width, 1, 8)),
        shared_bytes(bytes_of<float>(2 * width * warps)) {}
  int warps;
  size_t shared_bytes;
};

/// Two steps of the rotation at once, which halves the traffic in shared memory.
template <class ValueAt>
__device__ void rotate_twice(ValueAt value_at, int width, float* out) {
  const int quarter = width / 4;
#pragma unroll 2
  for (int i = lane_index(); i < quarter; i += warp_size) {
    const float a = value_at(i);
    const float b = value_at(i + quarter);
    const float c = value_at(i + (2 * quarter));
    const float d = value_at(i + (3 * quarter));
    reinterpret_cast<float4*>(out)[i] = {(a + c) + (b + d), (a + c) - (b + d), (a - c) + (b - d),
                                         (a - c) - (b - d)};
  }
}

/// Rotates a row's residual, and returns where in the warp's shared memory it lies. `factor` is a
/// `residual_factor`.
__device__ inline const float* rotate_row(const Codes& codes, Row row, int dimensions,
                                          Placement placement, double factor) {
  extern __shared__ float4 rotation_memory[];
  const int width = codes.width;
  float* in = reinterpret_cast<float*>(rotation_memory) + (2 * width * warp_index());
  float* out = in + width;
  __syncwarp();
  with_type(row.type, [&]<class Element>(Element) {
    const auto signed_residual = [&](int j) {
      // Without a branch, the loads are in flight together.
      const int at = min(j, dimensions - 1);
      const double value = value_of(static_cast<const Element*>(row.data)[at]);
      return residual(placement, factor, value, codes.frame.centre[at]) *
             (j < dimensions ? rotation_sign(j) : 0);
    };
    rotate_twice(signed_residual, width, in);
  });
  for (int left = rotation_steps(width) - 2; left > 0; left -= 2) {
    __syncwarp();
    if (left > 1) {
      rotate_twice([&](int j) { return in[j]; }, width, out);
    } else {
      for (int i = lane_index(), half = width / 2; i < half; i += warp_size) {
        reinterpret_cast<float2*>(out)[i] = {in[i] + in[i + half], in[i] - in[i + half]};
      }
    }
    float* const written = out;
    out = in;
    in = written;
  }
  __syncwarp();
  return in;
}

/// The least scale that the code of a rotated row may have.
__device__ inline float least_scale(const float* rotated, int width) {
  float extent = 0;
  for (int j = lane_index(); j < width; j += warp_size) extent = fmaxf(extent, fabsf(rotated[j]));
  // Floats of one sign are ordered as their bits are.
  return code_scale(__uint_as_float(__reduce_max_sync(all_lanes, __float_as_uint(extent))), 127);
}

/// Rounds a rotated row, or zeros if that is null, into row number `row` of tiles of `tile_rows`.
__device__ inline CodeSums quantise_row(const float* rotated, int width, float scale,
                                        std::int8_t* tiles, int tile_rows, int64_t row) {
  std::int8_t* out = tiles + ((row - (row % tile_rows)) * width) + ((row % tile_rows) * 16);
  const float inverse = 1 / scale;
  CodeSums sums;
  for (int j = 4 * lane_index(); j < width; j += 4 * warp_size) {
    const float4 four =
        rotated != nullptr ? *reinterpret_cast<const float4*>(rotated + j) : float4{};
    const auto round = [&](float value) {
      value *= inverse;
      const float code = rintf(value);
      sums.squares = fmaf(value, value, sums.squares);
      sums.error_squares = fmaf(value - code, value - code, sums.error_squares);
      return static_cast<signed char>(code);
    };
    *reinterpret_cast<char4*>(out + ((j / 16) * tile_rows * 16) + (j % 16)) = {
        round(four.x), round(four.y), round(four.z), round(four.w)};
  }
  return {warp_sum(sums.squares), warp_sum(sums.error_squares)};
}

}  // namespace ilk::knn
