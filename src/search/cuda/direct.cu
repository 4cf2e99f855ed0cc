// The direct stage's screens: float32 tiles for many queries, exact scores for a few.
#include "search/cuda/lists.cuh"

namespace ilk::knn {
namespace {

constexpr int tile = 64;  // queries, and items, of a block
constexpr int depth = 16;
constexpr int own = 4;  // a thread has own x own sums
constexpr int tile_threads = tile * tile / (own * own);

__device__ void list_item(const Lists& lists, int query, int64_t id) {
  if (lists.veto(lists.states[query].query).forbids(id)) return;
  lists.of(query)[atomicAdd(&lists.states[query].count, 1)].id = id;
}

template <bool Differences>
__global__ void __launch_bounds__(tile_threads) screen_tiles(Lists lists, Round round) {
  __shared__ alignas(16) float queries[depth][tile + 4];
  __shared__ alignas(16) float items[depth][tile + 4];
  __shared__ double item_norms[tile];
  const int first_query = blockIdx.y * tile;
  const int64_t first_item = round.first + (int64_t{blockIdx.x} * tile);
  const int dimensions = lists.items.dimensions;
  const bool rounded = is_wide(lists.items.type) || is_wide(lists.queries.type);

  // Four threads load each row. Rows past the end repeat the last one.
  const int loaded = threadIdx.x / 4;
  const Row query_row =
      lists.queries[lists.states[min(first_query + loaded, lists.count - 1)].query];
  const Row item_row = lists.items[min(first_item + loaded, round.end - 1)];
  const int own_query = own * (threadIdx.x / (tile / own));
  const int own_item = own * (threadIdx.x % (tile / own));
  float sums[own][own] = {};
  double squares = 0;
  for (int first = 0; first < dimensions; first += depth) {
    __syncthreads();
    double item_values[depth / 4];
    float query_values[depth / 4];
    item_row.read(first + (threadIdx.x % 4), 4, dimensions, item_values);
    query_row.read(first + (threadIdx.x % 4), 4, dimensions, query_values);
#pragma unroll
    for (int i = 0; i < depth / 4; ++i) {
      squares = fma(item_values[i], item_values[i], squares);
      items[(threadIdx.x % 4) + (4 * i)][loaded] = static_cast<float>(item_values[i]);
      queries[(threadIdx.x % 4) + (4 * i)][loaded] = query_values[i];
    }
    __syncthreads();
    if (first_query + own_query >= lists.count) continue;
#pragma unroll
    for (int j = 0; j < depth; ++j) {
#pragma unroll
      for (int at = 0; at < own * own; ++at) {
        const float query = queries[j][own_query + (at / own)];
        const float item = items[j][own_item + (at % own)];
        float& sum = sums[at / own][at % own];
        sum = Differences ? fmaf(query - item, query - item, sum) : fmaf(query, item, sum);
      }
    }
  }
  squares += __shfl_xor_sync(all_lanes, squares, 1);
  squares += __shfl_xor_sync(all_lanes, squares, 2);
  if (!is_scorable(squares)) *lists.flag = 1;
  if (threadIdx.x % 4 == 0) item_norms[loaded] = sqrt(squares);
  __syncthreads();

#pragma unroll
  for (int q = 0; q < own; ++q) {
    const int query = first_query + own_query + q;
    if (query >= lists.count || lists.states[query].outcome == Outcome::unscorable) continue;
    const double norm = lists.states[query].norm;
    const double least_key = lists.states[query].least_key;
#pragma unroll
    for (int i = 0; i < own; ++i) {
      const int64_t id = first_item + own_item + i;
      const double item_norm = item_norms[own_item + i];
      if (id < round.end && isfinite(item_norm) &&
          float_sum_may_reach(lists.metric, rounded, sums[q][i], norm, item_norm, dimensions,
                              least_key)) {
        list_item(lists, query, id);
      }
    }
  }
}

constexpr int few_queries = 4;
constexpr int scoring_warps = 8;

/// A warp takes a row. Later rounds have higher rows, so a key that only ties loses.
__global__ void score_rows(Lists lists, Round round) {
  for (int64_t id = round.first + (int64_t{blockIdx.x} * scoring_warps) + warp_index();
       id < round.end; id += int64_t{gridDim.x} * scoring_warps) {
    for (int query = 0; query < lists.count; ++query) {
      const QueryState& state = lists.states[query];
      const double key = exact_key(lists.metric, lists.queries[state.query], state.norm,
                                   lists.items[id], lists.items.dimensions);
      if (isnan(key)) *lists.flag = 1;
      if (lane_index() == 0 && key > state.least_key) list_item(lists, query, id);
    }
  }
}

/// A block takes a query.
__global__ void take_listed(Lists lists, Round round) {
  QueryState& state = lists.states[blockIdx.x];
  const QueryLists& listed = lists.batch.listed;
  const int64_t count = max(min(round.end, listed.size(state.query)) - round.first, int64_t{0});
  for (int64_t i = threadIdx.x; i < count; i += blockDim.x) {
    lists.of(blockIdx.x)[state.kept + i].id = listed.of(state.query)[round.first + i];
  }
  if (threadIdx.x == 0) state.count = state.kept + count;
}

}  // namespace

void screen_directly(cuda::Workspace& work, const Lists& lists, Round round) {
  if (lists.batch.listed.given()) {
    work.launch(take_listed, lists.count, 256, 0, lists, round);
    return;
  }
  const int64_t rows = round.end - round.first;
  if (lists.count <= few_queries) {
    const int64_t resident = 8 * cuda::facts_of(work.gpu()).multiprocessors;
    work.launch(score_rows,
                static_cast<unsigned>(std::min(ceil_div(rows, scoring_warps), 4 * resident)),
                scoring_warps * warp_size, 0, lists, round);
    return;
  }
  const dim3 grid(static_cast<unsigned>(ceil_div(rows, tile)),
                  static_cast<unsigned>(ceil_div(lists.count, tile)));
  work.launch(lists.metric == Metric::l2 ? screen_tiles<true> : screen_tiles<false>, grid,
              tile_threads, 0, lists, round);
}

}  // namespace ilk::knn
