// The sets of exclusions of a whole batch, which lie one after another in `slots`.
#pragma once

#include "search/cuda/rows.cuh"
#include "search/kernels.hpp"

namespace ilk::knn {

__device__ inline Veto veto_of(const Batch& batch, int64_t* slots, int64_t query) {
  const QueryLists& excluded = batch.excluded;
  const int64_t before = excluded.given() ? excluded.offsets[query] - excluded.offsets[0] : 0;
  return batch.veto(query, slots + (before * IdSet::slots_per_id));
}

/// The whole warp calls this.
__device__ inline void fill_exclusions(const Batch& batch, int64_t* slots, int64_t query) {
  const IdSet set = veto_of(batch, slots, query).excluded;
  if (set.size == 0) return;
  for (int64_t slot = lane_index(); slot < set.size; slot += warp_size) set.slots[slot] = no_id;
  __syncwarp();
  const int64_t* ids = batch.excluded.of(query);
  for (int64_t i = lane_index(); i < set.size / IdSet::slots_per_id; i += warp_size) {
    const int64_t id = ids[i];
    for (int64_t slot = set.home(id); id != no_id; slot = set.after(slot)) {
      const auto found =
          static_cast<int64_t>(atomicCAS(reinterpret_cast<unsigned long long*>(set.slots + slot),
                                         static_cast<unsigned long long>(no_id), id));
      if (found == no_id || found == id) break;
    }
  }
}

}  // namespace ilk::knn
