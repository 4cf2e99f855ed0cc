// A block finds one query's postings in a window of the rows, and shares them out among its warps.
#pragma once

#include "search/cuda/sparse/search.cuh"

namespace ilk::knn {

/// The postings of the query's columns are numbered through, and this column's end before `end`.
struct alignas(16) Term {
  const Posting* postings;  ///< by that number
  int end;
  float weight;
};

/// Bands [first, end).
struct Window {
  int first;
  int end;
};

/// How many postings a thread loads at a time.
inline constexpr int in_flight = 4;

struct Products {
  int rows[in_flight];
  unsigned levels[in_flight];
  bool real[in_flight];
};

/// Every thread has a copy, and all of them make each call.
class Terms {
 public:
  /// In shared memory, `terms` has a place for each thread.
  __device__ Terms(const SparseSearch& search, const SparseQuery& query, Term* terms)
      : search_(search), postings_(search.postings), query_(query), terms_(terms) {
    if (threadIdx.x == 0) tally() = 0;
  }

  /// Whether the query's terms take several turns in `terms_`.
  __device__ bool is_long() const {
    return query_.entries.end - query_.entries.first > search_threads;
  }

  /// Counts the postings in a window, exactly if they are fewer than `enough`.
  __device__ int count(Window window, int enough) {
    int work = 0;
    for (int64_t at = query_.entries.first; at < query_.entries.end && work < enough;
         at += search_threads)
      work += look_up(window, at);
    return work;
  }

  /// Gives `add` all the query's products in the window last counted.
  template <class Add>
  __device__ void add_window(Window window, Add add) {
    for (int64_t at = query_.entries.first; at < query_.entries.end; at += search_threads) {
      if (is_long()) {
        look_up(window, at);
      } else {
        __syncthreads();
      }
      add_terms(add);
    }
    __syncthreads();
  }

 private:
  /// The number of all terms so far, above that of their postings. It is never reset, which would
  /// take a barrier.
  static __device__ unsigned long long& tally() {
    __shared__ unsigned long long sum;
    return sum;
  }

  /// Fills `terms_` for the query's entries from `first`, one for each thread, and returns how many
  /// postings they have in the window. That count is exact if they fit a table or a band.
  __device__ int look_up(Window window, int64_t first) {
    const int64_t at = first + threadIdx.x;
    int64_t start = 0;
    int length = 0;
    float weight = 0;
    if (at < query_.entries.end) {
      const int column = search_.queries.column(at);
      weight = static_cast<float>(search_.queries.value(at) * query_.scale.per_value);
      if (column < postings_.column_count) {
        start = postings_.start(column, window.first);
        length =
            static_cast<int>(min(postings_.start(column, window.end) - start, int64_t{1} << 20));
      }
    }
    __syncthreads();
    if (const unsigned present = __ballot_sync(all_lanes, length > 0); present != 0) {
      int end = length;
      for (int step = 1; step < warp_size; step *= 2) {
        const int before = __shfl_up_sync(all_lanes, end, step);
        if (lane_index() >= step) end += before;
      }
      unsigned long long before = 0;
      if (lane_index() == warp_size - 1)
        before = atomicAdd(&tally(), (__popc(present) * (1ULL << 32)) + end) - tally_;
      before = __shfl_sync(all_lanes, before, warp_size - 1);
      end += static_cast<int>(before);
      if (length > 0) {
        terms_[(before >> 32) + __popc(present & ((1U << lane_index()) - 1))] = {
            postings_.postings + start - (end - length), end, weight};
      }
    }
    __syncthreads();
    const unsigned long long added = tally() - tally_;
    tally_ += added;
    term_count_ = static_cast<int>(added >> 32);
    return work_ = static_cast<int>(added);
  }

  /// Each warp takes an equal run of the postings, however they fall into columns.
  template <class Add>
  __device__ void add_terms(Add add) const {
    const int share = (work_ + search_threads - 1) / search_threads * warp_size;
    const int end = min(work_, (warp_index() + 1) * share);
    int first = warp_index() * share;
    if (first >= end) return;
    const Term* next =
        terms_ + first_not(0, term_count_, [&](int i) { return terms_[i].end <= first; });
    for (Term term = *next++; first < end; first += in_flight * warp_size) {
      Products some;
      int2 loaded[in_flight];
      float weights[in_flight];
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        const int at = first + (i * warp_size) + lane_index();
        const int number = min(at, end - 1);
        while (number >= term.end) term = *next++;
        loaded[i] = __ldg(reinterpret_cast<const int2*>(term.postings + number));
        weights[i] = term.weight;
        some.real[i] = at < end;
      }
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        some.rows[i] = loaded[i].x;
        some.levels[i] = level_of(weights[i], __int_as_float(loaded[i].y));
      }
      add(some);
    }
  }

  const SparseSearch& search_;
  const GpuPostings& postings_;
  const SparseQuery& query_;
  Term* terms_;
  unsigned long long tally_ = 0;  ///< before the next look
  int term_count_ = 0;
  int work_ = 0;
};

}  // namespace ilk::knn
