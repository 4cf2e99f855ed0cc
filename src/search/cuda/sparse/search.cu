// The kernels of a sparse pass. One block takes a query from its postings to its answer.
#include "search/cuda/sparse/screen.cuh"

namespace ilk::knn {
namespace {

constexpr int blocks_per_multiprocessor = 8;
/// In clock cycles.
constexpr long long patience = 40'000'000;

/// A block's arrays in shared memory.
struct Arrays {
  int* cells;
  Term* terms;
  Waiting* waiting;
  Scored* pairs;

  static size_t bytes(int k) {
    return bytes_of<int>(band_rows) + (search_threads * (sizeof(Term) + sizeof(Waiting))) +
           (list_is_shared(k) ? bytes_of<Scored>(list_length(k)) : 0);
  }

  __device__ explicit Arrays(const SparseSearch& search) {
    extern __shared__ Term shared[];
    terms = shared;
    waiting = reinterpret_cast<Waiting*>(terms + search_threads);
    cells = reinterpret_cast<int*>(waiting + search_threads);
    pairs = list_is_shared(search.k) ? reinterpret_cast<Scored*>(cells + band_rows)
                                     : search.lists + (blockIdx.x * list_length(search.k));
  }
};

/// Offers `row_at(0)` to `row_at(count - 1)`, of which none has a better chance than the one
/// before. `row_at` gives the row -1 for one to pass over. The first few often settle it.
template <class RowAt>
__device__ void walk(Best& best, int64_t count, int k, RowAt row_at) {
  int step = min(k + 4, search_threads);
  for (int64_t first = 0; first < count && best.has_chance(row_at(first));) {
    if (threadIdx.x < step && first + threadIdx.x < count) {
      if (const Waiting one = row_at(first + threadIdx.x); one.row >= 0) best.list(one);
    }
    best.settle(false);
    first += step;
    step = min(2 * step, search_threads);
  }
}

__device__ void find_best(const SparseSearch& search, int query, int slice, Best& best,
                          const Arrays& arrays) {
  const GpuPostings& postings = search.postings;
  const int64_t first = slice * search.slice_rows;
  const int64_t end = min(first + search.slice_rows, search.items.count);
  const bool screens = best.scale().slack > 0;
  if (screens) {
    const bool skipped =
        SparseScreen(search, best, arrays.cells, arrays.terms)
            .run(static_cast<int>(first) / band_rows, (static_cast<int>(end) - 1) / band_rows + 1);
    best.settle(true);
    if (!skipped) return;
  }
  // After the screen, what is left shares no column with the query: the lowest rows win or, under
  // l2, the shortest.
  const QueryLists& listed = search.batch.listed;
  const bool by_norm = screens && search.metric == Metric::l2;
  const int64_t count = listed.given() ? listed.size(query)
                        : by_norm      ? search.items.count
                                       : end - first;
  walk(best, count, search.k, [&](int64_t i) -> Waiting {
    if (listed.given()) return {listed.of(query)[i], INT32_MAX};
    if (!by_norm) return {first + i, screens ? 0 : INT32_MAX};
    const int row = postings.by_norm[i].row;
    const Scale& scale = best.scale();
    const double key = -sqrt(scale.squares.sum + postings.squares[row]);
    const bool near = scale.squares.whole && !postings.extremes.fractional
                          ? ranks_before({key, row}, best.query().last)
                          : key * (1 - scale.rounding) >= best.query().last.key;
    return {row >= first && row < end ? row : -1,
            near ? level_of(scale.bias_weight, postings.shares[row]) : no_level};
  });
  best.tighten(true);
}

__global__ void __launch_bounds__(search_threads, blocks_per_multiprocessor)
    search_kernel(const __grid_constant__ SparseSearch search, int first_task) {
  __shared__ SparseQuery common;
  __shared__ int next_task;
  const Arrays arrays(search);
  const long long start = clock64();
  for (int task = first_task + blockIdx.x; task < search.tasks(); task = next_task) {
    // Asked for now, so that the wait for it passes unnoticed.
    int next = INT32_MAX;
    if (threadIdx.x == search_threads - 1) {
      if (clock64() - start < patience) {
        next = first_task + gridDim.x + atomicAdd(&search.launch->taken, 1);
      } else {
        *search.flag = 1;
      }
    }
    const int query = task / search.slices;
    Best best(search, query, common, arrays.pairs, arrays.waiting);
    if (best.is_scorable()) {
      find_best(search, query, task - (query * search.slices), best, arrays);
    } else {
      search.launch->unscorable = *search.flag = 1;
    }
    if (search.slices == 1) {
      best.write();
    } else {
      for (int rank = threadIdx.x; rank < search.k; rank += search_threads) {
        search.partial[(((int64_t{query} * search.k) + rank) * search.slices) +
                       (task % search.slices)] = best.at(rank);
      }
    }
    if (threadIdx.x == search_threads - 1) next_task = next;
    __syncthreads();
  }
}

/// The partial results lie by rank, so the best come first.
__global__ void __launch_bounds__(search_threads, blocks_per_multiprocessor)
    merge_kernel(const __grid_constant__ SparseSearch search) {
  __shared__ SparseQuery common;
  const Arrays arrays(search);
  Best best(search, blockIdx.x, common, arrays.pairs, arrays.waiting);
  const int count = search.k * search.slices;
  const Scored* partial = search.partial + (int64_t{blockIdx.x} * count);
  for (int first = 0, step = 2 * warp_size; first < count; first += step, step = search_threads) {
    if (threadIdx.x < step && first + threadIdx.x < count) best.add(partial[first + threadIdx.x]);
    best.tighten(first + step >= count);
  }
  best.write();
}

/// A warp takes a query.
__global__ void start_kernel(SparseSearch search) {
  const int query = (blockIdx.x * search_warps) + warp_index();
  if (query >= search.queries.count) return;
  const Batch& batch = search.batch;
  fill_exclusions(batch, search.slots, query);
  SparseQuery start{};
  start.entries = search.queries[query];
  start.scale =
      Scale(search.metric, search.postings.extremes, exact_squares(search.queries, start.entries),
            start.entries.end - start.entries.first);
  if (search.postings.bands == 0) start.scale.slack = 0;
  start.norm = sqrt(start.scale.squares.sum);
  start.own_id = batch.own_ids != nullptr ? batch.own_ids[query] : no_id;
  start.set_last(search.metric, {batch.floor(query), INT64_MIN});
  if (lane_index() == 0) search.starts[query] = start;
}

}  // namespace

int resident_blocks(const cuda::Workspace& work, int k) {
  const cuda::GpuFacts& facts = cuda::facts_of(work.gpu());
  // A block also takes its static arrays, and a kilobyte for the system.
  const size_t each = Arrays::bytes(k) + 2560;
  return facts.multiprocessors *
         std::clamp<int>((facts.shared_bytes + 1024) / each, 1, blocks_per_multiprocessor);
}

void start_queries(cuda::Workspace& work, const SparseSearch& search) {
  work.launch(start_kernel, static_cast<unsigned>(ceil_div(search.queries.count, search_warps)),
              search_threads, 0, search);
}

void take_tasks(cuda::Workspace& work, const SparseSearch& search, int first, int blocks) {
  cuda::check(cudaMemsetAsync(search.launch, 0, sizeof(Launch), work.stream()), "clearing memory");
  work.launch(search_kernel, blocks, search_threads, Arrays::bytes(search.k), search, first);
}

void merge_slices(cuda::Workspace& work, const SparseSearch& search) {
  work.launch(merge_kernel, static_cast<unsigned>(search.queries.count), search_threads,
              Arrays::bytes(search.k), search);
}

}  // namespace ilk::knn
