// A whole search: queries go through the items a batch at a time, and results leave likewise.
#pragma once

#include <optional>
#include <vector>

#include "search/sweep.hpp"

namespace ilk::knn {

/// All the items of one search.
class Catalogue {
 public:
  Catalogue() = default;
  Catalogue(const Catalogue&) = delete;
  Catalogue& operator=(const Catalogue&) = delete;
  virtual ~Catalogue() = default;

  [[nodiscard]] virtual Metric metric() const = 0;
  /// The type, the columns and the number of rows, which for a stream starts as a very large one.
  [[nodiscard]] virtual RowSet shape() const = 0;
  /// What each sweep has to read and encode again.
  [[nodiscard]] virtual size_t bytes_per_sweep() const = 0;

  /// Comes before the first sweep. A stream is read ahead: to its end, or if one sweep for the top
  /// `k` is all that follows, until it is known to have `k` rows. Returns whether a sweep can tell
  /// how far it has come.
  virtual bool open(std::optional<int64_t> /*k*/, Job& /*job*/) { return true; }
  /// `share` is the part of the job's step that this is.
  virtual void sweep(const Asked& asked, const HostFilter& filter, Collector& collector,
                     double share, Job& job) = 0;
  /// Stands in for a sweep that has nothing to find, so that bad items are still an error.
  virtual void check_items(Job& /*job*/) {}

  /// For a self-join: the items from the `first`-th in the order of their ids, as many as `ids` has
  /// room for, or fewer where sparse rows are long. They lie in `copy` unless they can be borrowed.
  virtual MatrixView own_rows(int64_t first, std::span<int64_t> ids, Matrix& copy, Job& job) = 0;
};

void search_into(Catalogue& items, const MatrixView& queries, int64_t k, SearchOutput output,
                 const Filter& filter, Job& job);
void search_in_batches(Catalogue& items, const SearchRequest& request, const ResultSink& sink,
                       Job& job);

/// `search_into` a new result.
SearchResult search_into_result(Catalogue& items, const MatrixView& queries, int64_t k,
                                const Filter& filter, Job& job);

}  // namespace ilk::knn
