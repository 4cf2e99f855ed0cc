// What happens to a query between rounds. One warp starts it; after that, one block serves it.
#include "core/cuda/select.cuh"
#include "core/top_k.hpp"
#include "search/cuda/lists.cuh"

namespace ilk::knn {
namespace {

/// The first group that cannot reach `threshold`, knowing that none from `end` on can.
__device__ int first_out_of_reach(const GroupBound* groups, int end, float threshold) {
  if (end == 0 || groups[end - 1].reach >= threshold) return end;
  for (int first = 0; first < end;) {
    const int middle = (first + end) / 2;
    if (groups[middle].reach >= threshold) {
      first = middle + 1;
    } else {
      end = middle;
    }
  }
  return end;
}

__global__ void start_kernel(Lists lists, const Pending* chosen, Codes codes, QueryCodes out) {
  cuda::take_turn();
  const int q = (blockIdx.x * warp_count()) + warp_index();
  if (q >= out.padded_count) return;
  QueryState state{};
  state.threshold = infinity;
  const float* rotated = nullptr;
  float scale = 1;
  if (q < lists.count) {
    state.query = chosen != nullptr ? chosen[q].query : q;
    const Row row = lists.queries[state.query];
    const int dimensions = lists.queries.dimensions;
    const RowSums sums = sums_of(codes.frame, row, dimensions);
    state.norm = sqrt(sums.squares);
    state.least_key = lists.batch.floor(state.query);
    fill_exclusions(lists.batch, lists.slots, state.query);
    if (!is_scorable(sums.squares)) {
      state.outcome = Outcome::unscorable;
      state.least_key = infinity;
      *lists.flag = 1;
    } else if (out.bytes != nullptr) {
      const QueryPlacement placed = place_query(codes.frame, sums, dimensions);
      rotated =
          rotate_row(codes, row, dimensions, placed.row, residual_factor(placed.unit, codes.width));
      scale = least_scale(rotated, codes.width);
      state.bound.weight = placed.weight;
      state.bound.floor = placed.floor;
      state.levels = placed.levels;
      state.threshold = fmaxf(threshold_below(placed.levels.of(lists.metric, state.least_key)),
                              chosen != nullptr ? chosen[q].threshold : -infinity);
      state.end_group = first_out_of_reach(
          codes.groups, static_cast<int>(ceil_div(codes.count, group_rows)), state.threshold);
    }
  }
  if (out.bytes != nullptr) {
    state.bound.code = bound_code(
        scale, quantise_row(rotated, codes.width, scale, out.bytes, tile_queries, q), codes.width);
  }
  if (lane_index() == 0) lists.states[q] = state;
}

/// Updates `state`, which is every thread's own copy.
__device__ void refine(const Lists& lists, const Codes& codes, float caution, QueryState& state) {
  Entry* entries = lists.of(blockIdx.x);
  const int count = static_cast<int>(min(state.count, static_cast<unsigned>(lists.capacity)));
  if (state.count > count) state.outcome = Outcome::unproven;
  const bool vetoes = lists.batch.has_vetoes();
  // Only lower estimates that reach the threshold can raise it, and they are usually few.
  constexpr int most_contenders = 1024;
  __shared__ unsigned contenders[most_contenders];
  __shared__ int contender_count;
  if (threadIdx.x == 0) contender_count = 0;
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    Entry entry = entries[i];
    if (i >= state.kept) {
      // Padding and forbidden rows get an upper estimate that passes no test.
      const bool real = entry.id < codes.count &&
                        !(vetoes && lists.veto(state.query).forbids(codes.rows[entry.id]));
      entries[i].level = entry.level =
          real ? estimate(state.bound, codes.groups[entry.id / group_rows], codes.biases[entry.id],
                          entry.dot, caution)
               : Estimate{nanf(""), -infinity};
    }
    if (entry.level.lower < state.threshold) continue;
    const int at = atomicAdd(&contender_count, 1);
    if (at < most_contenders) contenders[at] = ordered_bits(entry.level.lower);
  }
  __syncthreads();
  if (contender_count >= lists.k) {
    const unsigned kth =
        contender_count <= most_contenders
            ? cuda::kth_largest(contender_count, lists.k, [&](int i) { return contenders[i]; })
            : cuda::kth_largest(count, lists.k,
                                [&](int i) { return ordered_bits(entries[i].level.lower); });
    state.threshold = fmaxf(state.threshold, from_ordered_bits(kth));
  }
  state.count = state.kept = cuda::keep_if(
      entries, count, [&](const Entry& entry) { return entry.level.upper >= state.threshold; });
}

__global__ void __launch_bounds__(1024) refine_kernel(Lists lists, Codes codes, float caution) {
  cuda::take_turn();
  QueryState& stored = lists.states[blockIdx.x];
  QueryState state = stored;
  if (state.count == state.kept) return;
  refine(lists, codes, caution, state);
  if (threadIdx.x != 0) return;
  // A list this full would only overflow, round after round.
  if (state.kept > lists.capacity / 4 * 3 && lists.capacity < codes.count + group_rows) {
    state.outcome = Outcome::unproven;
    state.threshold = infinity;
  }
  stored.threshold = state.threshold;
  stored.end_group = first_out_of_reach(codes.groups, state.end_group, state.threshold);
  stored.count = stored.kept = state.kept;
  stored.outcome = state.outcome;
}

/// Scores the entries for which `id_of` gives an item, not -1, and lets `store` record each.
template <class IdOf, class Store>
__device__ void rescore(const Lists& lists, const QueryState& state, Entry* entries, int count,
                        IdOf id_of, Store store) {
  __syncthreads();
  for (int first = 0; first < count; first += blockDim.x) {
    // Warps take turns, so that a short list is shared among all of them.
    const int i = first + warp_index() + (lane_index() * warp_count());
    const int64_t id = i < count ? id_of(entries[i]) : -1;
    double own = 0;
    for (unsigned left = __ballot_sync(all_lanes, id >= 0); left != 0; left &= left - 1) {
      const int lane = __ffs(left) - 1;
      const double key =
          exact_key(lists.metric, lists.queries[state.query], state.norm,
                    lists.items[__shfl_sync(all_lanes, id, lane)], lists.items.dimensions);
      if (lane == lane_index()) own = key;
    }
    if (id >= 0) store(entries[i], id, own);
  }
}

/// The top half of a key's ordered bits, which is enough to select by.
__device__ unsigned rough_key(const Entry& entry) { return ordered_bits(entry.key) >> 32; }

/// A level that k of `count` rough keys reach, found without sorting them.
template <class KeyOf>
__device__ double rough_level(const Lists& lists, const QueryState& state, int count,
                              KeyOf key_of) {
  const std::uint64_t kth = cuda::kth_largest(count, lists.k, key_of);
  return state.levels.of(lists.metric, from_ordered_bits(kth << 32));
}

/// Rescores a refined list, and returns how many entries it then has above the floor.
__device__ int rescore_refined(const Lists& lists, const Codes& codes, const QueryState& state) {
  Entry* entries = lists.of(blockIdx.x);
  // Until the end, a rescored entry is marked by the complement of its id.
  const auto rescore_if = [&](auto wanted) {
    rescore(
        lists, state, entries, state.kept,
        [&](const Entry& entry) {
          return entry.id >= 0 && wanted(entry.level) ? codes.rows[entry.id] : -1;
        },
        [](Entry& entry, int64_t id, double key) {
          entry.id = ~id;
          entry.key = key;
        });
  };
  // In a long list the likeliest go first. Their exact threshold spares about a fifth of the rest.
  double level = -infinity;
  const int likeliest = lists.k + (lists.k / 8) + 2;
  if (state.kept > (2 * likeliest) + (4 * warp_count())) {
    const unsigned least = cuda::kth_largest(
        state.kept, likeliest, [&](int i) { return ordered_bits(entries[i].level.lower); });
    rescore_if([&](Estimate estimated) { return ordered_bits(estimated.lower) >= least; });
    level = rough_level(lists, state, state.kept,
                        [&](int i) { return entries[i].id < 0 ? rough_key(entries[i]) : 0; });
  }
  rescore_if([&](Estimate estimated) { return estimated.upper >= level; });
  const int count = cuda::keep_if(entries, state.kept, [&](const Entry& entry) {
    return entry.id < 0 && entry.key > state.least_key;
  });
  for (int i = threadIdx.x; i < count; i += blockDim.x) entries[i].id = ~entries[i].id;
  return count;
}

/// How many entries a block sorts in shared memory. Longer lists are sorted where they are.
__host__ __device__ int sortable_entries(int k) { return min(k + (k / 32) + 32, 2048); }

/// Leaves the best k of `count` rescored entries at the front, in order.
__device__ void keep_best(Entry* entries, int count, int k) {
  extern __shared__ Entry sorted[];
  const auto before = [](const Entry& a, const Entry& b) {
    return ranks_before({a.key, a.id}, {b.key, b.id});
  };
  if (count > max(k, sortable_entries(k))) {
    const unsigned least =
        cuda::kth_largest(count, k, [&](int i) { return rough_key(entries[i]); });
    count = cuda::keep_if(entries, count,
                          [&](const Entry& entry) { return rough_key(entry) >= least; });
  }
  if (count > sortable_entries(k)) {
    cuda::sort(entries, count, before);
    return;
  }
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += blockDim.x) sorted[i] = entries[i];
  cuda::sort(sorted, count, before);
  for (int i = threadIdx.x; i < min(k, count); i += blockDim.x) entries[i] = sorted[i];
  __syncthreads();
}

__device__ void write_results(const Lists& lists, int64_t query, const Entry* entries, int count) {
  for (int rank = threadIdx.x; rank < lists.k; rank += blockDim.x) {
    const Entry entry = rank < count ? entries[rank] : Entry{-1, {}};
    lists.batch.write(query, rank, entry.id, score_of(lists.metric, entry.key));
  }
}

__global__ void __launch_bounds__(1024, 1) settle_kernel(Lists lists, Codes codes, float caution) {
  cuda::take_turn();
  QueryState& stored = lists.states[blockIdx.x];
  QueryState state = stored;
  if (state.outcome == Outcome::unscorable) return;
  if (state.count != state.kept) refine(lists, codes, caution, state);
  Entry* entries = lists.of(blockIdx.x);
  const int count = rescore_refined(lists, codes, state);
  const bool whole = state.outcome == Outcome::proven;
  double level = state.levels.of(lists.metric, state.least_key);
  if (whole) keep_best(entries, count, lists.k);
  if (count >= lists.k) {
    level = whole ? state.levels.of(lists.metric, entries[lists.k - 1].key)
                  : rough_level(lists, state, count, [&](int i) { return rough_key(entries[i]); });
  }
  if (whole && level >= state.threshold) {
    write_results(lists, state.query, entries, count);
  } else if (threadIdx.x == 0) {
    stored.outcome = Outcome::unproven;
    stored.known_level = threshold_below(level);
    *lists.flag = 1;
  }
}

__global__ void __launch_bounds__(1024, 1) merge_kernel(Lists lists, bool last) {
  QueryState& stored = lists.states[blockIdx.x];
  const QueryState state = stored;
  Entry* entries = lists.of(blockIdx.x);
  int count = static_cast<int>(state.count);
  if (count > state.kept) {
    rescore(
        lists, state, entries + state.kept, count - state.kept,
        [](const Entry& entry) { return entry.id; },
        [&](Entry& entry, int64_t, double key) {
          entry.key = key;
          if (isnan(key)) *lists.flag = 1;
        });
    // Later rounds have higher rows, so a key that only ties loses. That spares sorting the ties.
    count =
        state.kept + cuda::keep_if(entries + state.kept, count - state.kept,
                                   [&](const Entry& entry) { return entry.key > state.least_key; });
    if (count > state.kept) keep_best(entries, count, lists.k);
    count = min(count, lists.k);
    if (threadIdx.x == 0) {
      stored.count = stored.kept = count;
      if (count == lists.k) stored.least_key = entries[count - 1].key;
    }
  }
  if (last) write_results(lists, state.query, entries, count);
}

__global__ void name_rows_kernel(Lists lists, Codes codes) {
  Entry* entries = lists.of(blockIdx.x);
  for (int i = threadIdx.x; i < lists.states[blockIdx.x].kept; i += blockDim.x) {
    entries[i].id = codes.rows[entries[i].id];
  }
}

/// Few queries get large blocks, since the GPU has nothing else to do.
int threads_for(const cuda::Workspace& work, const Lists& lists) {
  const int share = lists.count / cuda::facts_of(work.gpu()).multiprocessors;
  return share < 2 ? 1024 : share < 8 ? 256 : 128;
}

}  // namespace

void start_queries(cuda::Workspace& work, const Lists& lists, const Pending* chosen,
                   const Codes* codes, QueryCodes query_codes) {
  const RotationShape shape(codes != nullptr ? codes->width : step_bytes);
  work.launch(start_kernel, static_cast<unsigned>(ceil_div(query_codes.padded_count, shape.warps)),
              shape.warps * warp_size, shape.shared_bytes, lists, chosen,
              codes != nullptr ? *codes : Codes{}, query_codes);
}

void refine_lists(cuda::Workspace& work, const Lists& lists, const Codes& codes, float caution,
                  bool last) {
  work.launch_early(last ? settle_kernel : refine_kernel, lists.count, threads_for(work, lists),
                    last ? bytes_of<Entry>(sortable_entries(lists.k)) : 0, lists, codes, caution);
}

void name_rows(cuda::Workspace& work, const Lists& lists, const Codes& codes) {
  work.launch(name_rows_kernel, lists.count, 128, 0, lists, codes);
}

void merge_lists(cuda::Workspace& work, const Lists& lists, bool last) {
  work.launch(merge_kernel, lists.count, threads_for(work, lists),
              bytes_of<Entry>(sortable_entries(lists.k)), lists, last);
}

}  // namespace ilk::knn
