// What a search returns: tables in memory, or batches handed to a sink.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "ilk/resources.hpp"

namespace ilk {

/// Fills the places that a filter leaves empty. Its score is NaN.
inline constexpr std::int64_t no_id = -1;

/// Row-major tables with a row for each query, best first. Equal scores go to the lower id.
struct SearchResult {
  std::int64_t queries = 0;
  std::int64_t k = 0;  ///< the k that was asked for, or the number of items if that is less
  std::vector<double> scores;
  std::vector<std::int64_t> ids;
};

/// The caller's memory for results: two contiguous tables with a row for each query.
struct SearchOutput {
  double* scores = nullptr;
  std::int64_t* ids = nullptr;
  Device device = Device::cpu();
  /// The length of a row, which then takes the place of k. 0 means `result_columns`, which is not
  /// safe to rely on while another thread changes the size of the index.
  std::int64_t columns = 0;
};

/// The columns of a table with a row for each pair: by query, and then best first.
struct RangeResult {
  std::vector<std::int64_t> queries;  ///< row numbers; in a self-join, ids
  std::vector<std::int64_t> ids;
  std::vector<double> scores;
};

/// The results of some consecutive queries, best first, in host memory that the job will reuse.
struct ResultBatch {
  std::int64_t first_query = 0;
  std::int64_t queries = 0;
  /// The results for each query, `no_id` included. It is the same in every batch, and -1 in a range
  /// search, where `offsets` says where each query's results start.
  std::int64_t k = 0;
  std::span<const std::int64_t> offsets{};
  std::span<const double> scores{};
  std::span<const std::int64_t> ids{};
  std::span<const std::int64_t> own_ids{};  ///< in a self-join, the id of each query

  /// The results of the batch's i-th query lie from `start(i)` to `start(i + 1)`.
  [[nodiscard]] std::int64_t start(std::int64_t i) const { return k < 0 ? offsets[i] : i * k; }
  /// That query's row number or, in a self-join, its id.
  [[nodiscard]] std::int64_t query(std::int64_t i) const {
    return own_ids.empty() ? first_query + i : own_ids[i];
  }
};

/// Takes the batches in order, on the thread that started the job, once all items have been read.
/// There is always at least one, which is empty if there are no queries.
using ResultSink = std::function<void(const ResultBatch&)>;

/// Sinks that append to a result, which must outlive them.
ResultSink collect_into(SearchResult& result);
ResultSink collect_into(RangeResult& result);

}  // namespace ilk
