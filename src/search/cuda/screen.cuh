// What the two tensor-core screens share: their arguments, and the test of products in registers.
#pragma once

#include "search/cuda/lists.cuh"

namespace ilk::knn {

/// Block (x, y) takes the x-th block of queries over every `gridDim.y`-th group from the y-th.
/// Blocks that run together so read the same items, and share them through L2.
struct Screen {
  Lists lists;
  Codes codes;
  const std::int8_t* query_codes;
  int first_group;
  int end_group;
};

struct ScreenShape {
  int block_queries;
  int blocks_per_multiprocessor;
  /// What starting a block costs, as the dimensions of one group that it could screen meanwhile.
  int start_cost;
};

ScreenShape wgmma_shape(int width, int64_t queries, int gpu);
void screen_with_wgmma(cuda::Workspace& work, dim3 grid, const Screen& screen);

inline constexpr ScreenShape mma_shape{128, 2, 256};
void screen_with_mma(cuda::Workspace& work, dim3 grid, const Screen& screen);

/// The end of the groups that any of the block's queries still needs. The whole block calls this.
__device__ inline int end_for_block(const Screen& screen, int block_queries) {
  __shared__ int end;
  if (threadIdx.x == 0) end = 0;
  int own = 0;
  if (threadIdx.x < block_queries) {
    own = screen.lists.states[(blockIdx.x * block_queries) + threadIdx.x].end_group;
  }
  own = __reduce_max_sync(all_lanes, own);
  __syncthreads();
  if (lane_index() == 0) atomicMax(&end, own);
  __syncthreads();
  return min(end, screen.end_group);
}

/// A thread's products of 16 queries with a group. With lane = 4g + t, value 4j + 2r + e belongs to
/// query g + 8r and item 8j + 2t + e.
using Products = int[group_rows / 2];

/// The two queries of `Products` that a thread has.
struct QueryPair {
  int first;
  QueryBound bound;  ///< of one of them: neighbouring lanes split the work
  float threshold;

  __device__ QueryPair(const Lists& lists, int first_of_warp)
      : first(first_of_warp + (lane_index() / 4)) {
    const QueryState& state = lists.states[first + (8 * (lane_index() % 2))];
    bound = state.bound;
    threshold = state.threshold;
  }

  [[nodiscard]] __device__ int2 least_dots(const GroupBound& group) const {
    const int own = least_dot(bound, group, threshold);
    return {__shfl_sync(all_lanes, own, 0, 2), __shfl_sync(all_lanes, own, 1, 2)};
  }
};

/// Eight products of one query, of which at least one passed.
struct alignas(16) Catch {
  int2 dots[4];
  int4 tag;  ///< the least product that passes, the query, the group, and the first item in it
};

/// Tests a warp's products. A place in a list costs a round trip to memory that would stall the
/// tensor cores, so catches wait in shared memory until the lanes can each list one at once.
class Sieve {
 public:
  static constexpr size_t shared_bytes = warp_size * sizeof(Catch);

  __device__ Sieve(const Lists& lists, Catch* queue) : lists_(lists), queue_(queue) {}

  __device__ __forceinline__ void sift(const Products& products, int first_query, int2 least,
                                       int group) {
    int most[2][4];
#pragma unroll
    for (int part = 0; part < 8; ++part) {
      const int* p = products + (16 * (part / 2)) + (2 * (part % 2));
      most[part % 2][part / 2] = __vimax3_s32(__vimax3_s32(p[0], p[1], p[4]),
                                              __vimax3_s32(p[5], p[8], p[9]), max(p[12], p[13]));
    }
    const auto passes = [&](const int (&parts)[4], int bar) {
      return max(__vimax3_s32(parts[0], parts[1], parts[2]), parts[3]) >= bar;
    };
    if (!__any_sync(all_lanes, passes(most[0], least.x) | passes(most[1], least.y))) return;

#pragma unroll
    for (int part = 0; part < 8; ++part) {
      const int bar = part % 2 == 0 ? least.x : least.y;
      const bool caught = most[part % 2][part / 2] >= bar;
      const unsigned lanes = __ballot_sync(all_lanes, caught);
      if (lanes == 0) continue;
      if (count_ + __popc(lanes) > warp_size) flush();
      if (caught) {
        Catch& slot = queue_[count_ + __popc(lanes & ((1U << lane_index()) - 1))];
        const int* p = products + (16 * (part / 2)) + (2 * (part % 2));
#pragma unroll
        for (int j = 0; j < 4; ++j) slot.dots[j] = {p[4 * j], p[(4 * j) + 1]};
        slot.tag = {bar, first_query + (8 * (part % 2)), group,
                    (32 * (part / 2)) + (2 * (lane_index() % 4))};
      }
      count_ += __popc(lanes);
    }
  }

  __device__ __forceinline__ void flush() {
    __syncwarp();
    if (lane_index() < count_) {
      const Catch& slot = queue_[lane_index()];
      const int* dots = &slot.dots[0].x;
      const int4 tag = slot.tag;
      unsigned passing = 0;
#pragma unroll
      for (int i = 0; i < 8; ++i) passing |= dots[i] >= tag.x ? 1U << i : 0;
      unsigned at = atomicAdd(&lists_.states[tag.y].count, __popc(passing));
      for (; passing != 0 && at < lists_.capacity; passing &= passing - 1, ++at) {
        const int i = __ffs(passing) - 1;
        Entry entry{};
        entry.id = (int64_t{tag.z} * group_rows) + tag.w + (8 * (i / 2)) + (i % 2);
        entry.dot = dots[i];
        lists_.of(tag.y)[at] = entry;
      }
    }
    count_ = 0;
    __syncwarp();
  }

 private:
  const Lists& lists_;
  Catch* queue_;
  int count_ = 0;
};

__device__ inline unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

}  // namespace ilk::knn
