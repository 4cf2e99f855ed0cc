// The 8-bit screen on Ampere and later. Four warps each multiply a group by 32 queries, while the
// next slabs of both arrive in a ring in shared memory.
#include <cuda_pipeline_primitives.h>

#include "search/cuda/screen.cuh"

namespace ilk::knn {
namespace {

constexpr int warps = 4;
constexpr int threads = warps * warp_size;
constexpr int block_tiles = mma_shape.block_queries / tile_queries;
constexpr int slab = 2 * step_bytes;  // the dimensions in one stage of the ring
constexpr int stages = 3;

struct Stage {
  alignas(16) std::int8_t items[group_rows * slab];
  alignas(16) std::int8_t queries[block_tiles][tile_queries * slab];
};

struct Memory {
  Stage ring[stages];
  Catch queues[warps][warp_size];
};

__device__ void fetch(std::int8_t* to, const std::int8_t* from, int bytes) {
  for (int at = 16 * threadIdx.x; at < bytes; at += 16 * threads) {
    __pipeline_memcpy_async(to + at, from + at, 16);
  }
}

/// Four 8 x 16-byte matrices. Lanes 8i to 8i + 7 give the rows of matrix i.
__device__ int4 load_matrices(const std::int8_t* row) {
  int4 parts;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(parts.x), "=r"(parts.y), "=r"(parts.z), "=r"(parts.w)
               : "r"(shared_address(row))
               : "memory");
  return parts;
}

__device__ __forceinline__ void multiply(int* sums, int4 queries, int low_items, int high_items) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(queries.x), "r"(queries.y), "r"(queries.z), "r"(queries.w), "r"(low_items),
        "r"(high_items));
}

/// Adds dimensions [first, first + 32) of the stage.
__device__ __forceinline__ void multiply_step(Products (&sums)[2], const Stage& stage, int first) {
  const int lane = lane_index();
  const std::int8_t* query_rows = stage.queries[warp_index() / 2] +
                                  ((first + (16 * (lane / 16))) * tile_queries) +
                                  (((32 * (warp_index() % 2)) + (lane % 16)) * 16);
  const int4 queries[2] = {load_matrices(query_rows), load_matrices(query_rows + (16 * 16))};
  const std::int8_t* item_rows = stage.items + ((first + (16 * (lane / 8 % 2))) * group_rows) +
                                 (((8 * (lane / 16)) + (lane % 8)) * 16);
#pragma unroll
  for (int item = 0; item < group_rows; item += 16) {
    const int4 items = load_matrices(item_rows + (item * 16));
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      multiply(sums[half] + (item / 2), queries[half], items.x, items.y);
      multiply(sums[half] + (item / 2) + 4, queries[half], items.z, items.w);
    }
  }
}

__global__ void __launch_bounds__(threads, mma_shape.blocks_per_multiprocessor)
    screen_kernel(const __grid_constant__ Screen screen) {
  extern __shared__ Memory shared[];
  const int width = screen.codes.width;
  const int end = end_for_block(screen, mma_shape.block_queries);
  const std::int8_t* queries =
      screen.query_codes + (int64_t{blockIdx.x} * mma_shape.block_queries * width);

  int next_group = screen.first_group + blockIdx.y;
  int next_first = 0;
  const auto fetch_next = [&](Stage& stage) {
    if (next_group < end) {
      const int depth = min(slab, width - next_first);
      fetch(stage.items,
            screen.codes.bytes + (((int64_t{next_group} * width) + next_first) * group_rows),
            group_rows * depth);
      for (int tile = 0; tile < block_tiles; ++tile) {
        fetch(stage.queries[tile], queries + (((tile * width) + next_first) * tile_queries),
              tile_queries * depth);
      }
      if ((next_first += slab) >= width) {
        next_first = 0;
        next_group += gridDim.y;
      }
    }
    __pipeline_commit();
  };
  for (int stage = 0; stage < stages - 1; ++stage) fetch_next(shared->ring[stage]);

  const int first_query = (blockIdx.x * mma_shape.block_queries) + (32 * warp_index());
  const QueryPair pairs[2] = {{screen.lists, first_query}, {screen.lists, first_query + 16}};
  Sieve sieve(screen.lists, shared->queues[warp_index()]);
  int stage = 0;
  for (int group = screen.first_group + blockIdx.y; group < end; group += gridDim.y) {
    const GroupBound bound = screen.codes.groups[group];
    Products sums[2] = {};
    for (int first = 0; first < width; first += slab, stage = (stage + 1) % stages) {
      __pipeline_wait_prior(stages - 2);
      __syncthreads();  // this stage has arrived, and the one before it has been read
      fetch_next(shared->ring[(stage + stages - 1) % stages]);
      multiply_step(sums, shared->ring[stage], 0);
      if (first + step_bytes < width) multiply_step(sums, shared->ring[stage], step_bytes);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      sieve.sift(sums[half], pairs[half].first, pairs[half].least_dots(bound), group);
    }
  }
  sieve.flush();
}

}  // namespace

void screen_with_mma(cuda::Workspace& work, dim3 grid, const Screen& screen) {
  work.launch(screen_kernel, grid, threads, sizeof(Memory), screen);
}

}  // namespace ilk::knn
