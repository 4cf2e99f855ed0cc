// The best k of one query so far, which a block keeps, and the rows that wait for an exact score.
// Every thread has a copy of this object, and all of them make each call but `add` and `list`.
#pragma once

#include "core/cuda/select.cuh"
#include "search/cuda/sparse/search.cuh"
#include "search/cuda/vetoes.cuh"

namespace ilk::knn {

struct Waiting {
  int64_t row;
  int level;
};

class Best {
 public:
  /// `waiting` has a place for each thread. No thread may still be using any of this memory.
  __device__ Best(const SparseSearch& search, int query, SparseQuery& common, Scored* pairs,
                  Waiting* waiting)
      : search_(search), query_(query), common_(common), pairs_(pairs), waiting_(waiting) {
    if (threadIdx.x < sizeof common / sizeof(int4)) {
      reinterpret_cast<int4*>(&common)[threadIdx.x] =
          reinterpret_cast<const int4*>(search.starts + query)[threadIdx.x];
    }
    __syncthreads();
    bar_ = common.bar;
  }

  __device__ const SparseQuery& query() const { return common_; }
  __device__ const Scale& scale() const { return common_.scale; }
  __device__ bool is_scorable() const { return knn::is_scorable(common_.scale.squares.sum); }
  /// No row below this level is among the best.
  __device__ int bar() const { return bar_; }
  /// k allowed rows have at least this level.
  __device__ void note_kth_level(int level) {
    bar_ = static_cast<int>(max(int64_t{bar_}, int64_t{level} - scale().slack));
  }

  __device__ bool allows(int64_t row) const {
    Veto veto = veto_of(search_.batch, search_.slots, query_);
    veto.own_id = common_.own_id;  // spares a wait for memory
    return !search_.batch.has_vetoes() || !veto.forbids(row);
  }
  /// Rows that share no column with the query tie at 0, where only the lower ones can win.
  __device__ bool has_chance(Waiting one) const {
    return one.level >= bar_ && (one.level > 0 || search_.metric == Metric::l2 ||
                                 ranks_before({0, one.row}, common_.last));
  }

  /// Lets a row wait for `settle`, if it may be among the best. Returns false for want of room.
  __device__ bool list(Waiting one) {
    if (!has_chance(one) || !allows(one.row)) return true;
    const int at = atomicAdd(&common_.waiting, 1);
    if (at < search_threads) waiting_[at] = one;
    return at < search_threads;
  }

  /// Takes as many pairs as there are threads between calls of `tighten`. A row may come again
  /// after one.
  __device__ void add(Scored pair) {
    if (!ranks_before(pair, common_.last)) return;
    const int at = first_not(0, sorted_, [&](int i) { return ranks_before(pairs_[i], pair); });
    if (at == sorted_ || pairs_[at].id != pair.id) pairs_[atomicAdd(&common_.kept, 1)] = pair;
  }

  /// Scores the waiting rows, a warp each, and tightens.
  __device__ void settle(bool always) {
    __syncthreads();
    const int count = min(common_.waiting, search_threads);
    for (int first = 0, dealt = 0; first < count; first += warp_size) {
      const Waiting one = waiting_[min(first + lane_index(), count - 1)];
      const bool due = first + lane_index() < count && has_chance(one);
      const unsigned all_due = __ballot_sync(all_lanes, due);
      const unsigned turn = dealt + __popc(all_due & ((1U << lane_index()) - 1));
      dealt += __popc(all_due);
      // A warp waits for the memory of all its rows at once.
      const bool taken = due && turn % search_warps == warp_index();
      const Entries own = taken ? search_.items[one.row] : Entries{};
      if (taken) search_.items.prefetch(own);
      double own_key = 0;
      for (unsigned left = __ballot_sync(all_lanes, taken); left != 0; left &= left - 1) {
        const int lane = __ffs(left) - 1;
        const Entries item{__shfl_sync(all_lanes, own.first, lane),
                           __shfl_sync(all_lanes, own.end, lane)};
        const double key = exact_key(search_.metric, search_.queries, common_.entries, common_.norm,
                                     search_.items, item);
        if (lane == lane_index()) own_key = key;
      }
      if (taken) add({own_key, one.row});
    }
    tighten(always);
  }

  /// Keeps the best k in order: `always`, or when that gives the first k-th best, or halves them.
  __device__ void tighten(bool always) {
    __syncthreads();
    const int count = common_.kept;
    const int k = search_.k;
    const bool due = count > sorted_ && (always || count >= (sorted_ < k ? k : 2 * k));
    if (due) {
      sort(count);
      sorted_ = min(count, k);
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      common_.waiting = 0;
      if (due) common_.kept = sorted_;
      if (due && sorted_ == k) common_.set_last(search_.metric, pairs_[k - 1]);
    }
    __syncthreads();
    bar_ = max(bar_, common_.bar);
  }

  /// After `tighten(true)`. An empty place has the id -1, and ranks before no floor.
  __device__ Scored at(int rank) const {
    return rank < sorted_ ? pairs_[rank] : Scored{-double{infinity}, -1};
  }

  __device__ void write() const {
    for (int rank = threadIdx.x; rank < search_.k; rank += search_threads) {
      const Scored pair = at(rank);
      search_.batch.write(query_, rank, pair.id, score_of(search_.metric, pair.key));
    }
  }

 private:
  /// A few pairs each count those before them, which takes one barrier.
  __device__ void sort(int count) {
    if (count > 2 * warp_size) {
      cuda::sort(pairs_, count, [](Scored a, Scored b) { return ranks_before(a, b); });
      return;
    }
    Scored own{};
    int rank = 0;
    if (threadIdx.x < count) {
      own = pairs_[threadIdx.x];
      for (int i = 0; i < count; ++i) rank += ranks_before(pairs_[i], own) ? 1 : 0;
    }
    __syncthreads();
    if (threadIdx.x < count) pairs_[rank] = own;
  }

  const SparseSearch& search_;
  int query_;
  SparseQuery& common_;
  Scored* pairs_;
  Waiting* waiting_;
  int sorted_ = 0;  ///< the pairs at the front
  int bar_;
};

}  // namespace ilk::knn
