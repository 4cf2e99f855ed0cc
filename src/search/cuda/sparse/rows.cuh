// Tidy sparse rows on the GPU, and their exact sums. A warp's lanes are the reference's lanes.
#pragma once

#include "search/cuda/rows.cuh"
#include "search/sparse.hpp"

namespace ilk::knn {

/// Entries [first, end) of some rows.
struct Entries {
  int64_t first;
  int64_t end;
};

struct SparseRows {
  const int64_t* offsets;
  const std::int32_t* columns;
  const void* values;
  int64_t count;
  bool wide;

  /// `gpu_offsets` are a copy of the view's own, which are on the host.
  SparseRows(const MatrixView& view, const int64_t* gpu_offsets)
      : offsets(gpu_offsets),
        columns(view.indices),
        values(view.data),
        count(view.rows),
        wide(view.type == ElementType::float64) {}

  __device__ Entries operator[](int64_t row) const {
    return {__ldg(offsets + row), __ldg(offsets + row + 1)};
  }
  /// Starts fetching the first entries of a row.
  __device__ void prefetch(Entries row) const {
    const char* value = static_cast<const char*>(values) + (row.first * (wide ? 8 : 4));
    asm volatile("prefetch.global.L1 [%0]; prefetch.global.L1 [%1];" ::"l"(columns + row.first),
                 "l"(value));
  }
  __device__ int column(int64_t at) const { return __ldg(columns + at); }
  __device__ double value(int64_t at) const {
    return wide ? __ldg(static_cast<const double*>(values) + at)
                : __ldg(static_cast<const float*>(values) + at);
  }
};

/// The first of [first, end) that is not `below`, where all that are come first.
template <class Index, class Below>
__device__ Index first_not(Index first, Index end, Below below) {
  while (first < end) {
    const Index middle = first + ((end - first) / 2);
    if (below(middle)) {
      first = middle + 1;
    } else {
      end = middle;
    }
  }
  return first;
}

/// The next entries of a row, one in each lane of a warp, on their way to their columns' lanes.
class Chunk {
 public:
  static constexpr int no_column = INT32_MAX;

  __device__ Chunk(const SparseRows& rows, Entries left) {
    const int64_t at = left.first + lane_index();
    column_ = at < left.end ? rows.column(at) : no_column;
    value_ = at < left.end ? rows.value(at) : 0;
  }

  __device__ int last_column() const { return __shfl_sync(all_lanes, column_, warp_size - 1); }

  /// Queues the entries up to the column `last` in their lanes, and returns their number.
  __device__ int deal(int last) {
    const unsigned dealt = __ballot_sync(all_lanes, column_ <= min(last, no_column - 1));
    queue_ = dealt;
#pragma unroll
    for (int bit = 1; bit < warp_size; bit *= 2) {
      const unsigned set = __ballot_sync(all_lanes, (column_ & bit) != 0);
      queue_ &= (lane_index() & bit) != 0 ? set : ~set;
    }
    return __popc(dealt);
  }

  __device__ bool has_queued() const { return queue_ != 0; }
  __device__ int next_column() const {
    const int column = __shfl_sync(all_lanes, column_, __ffs(queue_) - 1);
    return has_queued() ? column : no_column;
  }
  /// The lane's next value if it is `wanted`, and otherwise 0.
  __device__ double take(bool wanted) {
    const double value = __shfl_sync(all_lanes, value_, __ffs(queue_) - 1);
    if (!wanted || !has_queued()) return 0;
    queue_ &= queue_ - 1;
    return value;
  }

 private:
  int column_;
  double value_;
  unsigned queue_ = 0;
};

struct Squares {
  double sum;
  bool whole;  ///< whether the values are integers, and the sum below `whole_squares`
};

/// A whole warp calls this and the next, and every lane gets the result.
__device__ inline Squares exact_squares(const SparseRows& rows, Entries row) {
  double sum = 0;
  bool whole = true;
  while (row.first < row.end) {
    Chunk chunk(rows, row);
    row.first += chunk.deal(Chunk::no_column);
    while (__any_sync(all_lanes, chunk.has_queued())) {
      const double value = chunk.take(true);
      sum += value * value;
      whole = whole && is_integer(value);
    }
  }
  sum = warp_sum(sum);
  return {sum, __all_sync(all_lanes, whole && sum < whole_squares) != 0};
}

__device__ inline double exact_key(Metric metric, const SparseRows& queries, Entries query,
                                   double query_norm, const SparseRows& items, Entries item) {
  const bool l2 = metric == Metric::l2;
  double sum = 0;
  double squares = 0;
  while (item.first < item.end || (l2 && query.first < query.end)) {
    if (!l2 && query.end - query.first > 16 * warp_size) {
      const int column = items.column(item.first);
      query.first = first_not(query.first, query.end,
                              [&](int64_t at) { return queries.column(at) < column; });
    }
    Chunk left(queries, query);
    Chunk right(items, item);
    const int last = min(left.last_column(), right.last_column());
    query.first += left.deal(last);
    item.first += right.deal(last);
    while (__any_sync(all_lanes, right.has_queued() || (l2 && left.has_queued()))) {
      const int left_column = left.next_column();
      const int right_column = right.next_column();
      const double own = left.take(left_column <= right_column);
      const double other = right.take(right_column <= left_column);
      sum += l2 ? (own - other) * (own - other) : own * other;
      squares += other * other;
    }
  }
  return key_of(metric, warp_sum(sum), query_norm,
                metric == Metric::cosine ? sqrt(warp_sum(squares)) : 0);
}

}  // namespace ilk::knn
