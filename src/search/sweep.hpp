// One batch of queries on its way through all the items.
#pragma once

#include "core/tiles.hpp"
#include "search/collector.hpp"
#include "search/device_choice.hpp"
#include "search/selection.hpp"

namespace ilk::knn {

/// The queries of a sweep.
struct Asked {
  MatrixView queries;
  int64_t first = 0;                 ///< the number of the first, in the filter and in messages
  const int64_t* own_ids = nullptr;  ///< in a self-join
};

/// `checked_rows`, for a source too.
Feed checked_feed(const RowInput& rows, std::string_view name, Job& job);

/// What a search needs on `device` at the least if its rows, like these, pass through buffers.
size_t least_streaming_bytes(const RowSet& items, Device device, int64_t k, Job& job);

class Sweep {
 public:
  /// Rows that are not prepared go to the device that `choice` names.
  Sweep(Metric metric, const Asked& asked, const HostFilter& filter, Collector& collector,
        DeviceChoice& choice, Job& job);

  /// `share` is the part of the job's step that this is.
  void visit(const Part& part, double share);
  /// The rows of `feed` from `first` on. Their ids are their numbers.
  void visit(const Feed& feed, int64_t first, double share);

  [[nodiscard]] int64_t queries() const { return batch_.queries.rows; }

 private:
  void visit_filtered(const Part& part, double share);
  void visit_selected(const Part& part, double share);
  void visit_unprepared(const Part& part, Device device, double share);
  void visit_in_place(const Part& part, double share);
  void collect(const Searcher& searcher, const Part& part, double share);
  void collect_allowed(const Searcher& searcher, const Part& part);

  /// Whether the queries' own allow-lists are short enough to score pair by pair.
  [[nodiscard]] bool lists_rows(const RowSet& items) const;
  [[nodiscard]] bool repays_codes(const RowSet& items) const;
  [[nodiscard]] int64_t tile_rows(const RowSet& items, Device device, int buffers) const;
  /// Turns the `Unscorable` that `work` may throw into an error that names the row.
  template <class Work>
  void naming_faults(const Part& part, Work work);

  Metric metric_;
  Asked asked_;
  Batch batch_;
  QueryLists allow_;
  const HostFilter& filter_;
  Collector& collector_;
  DeviceChoice& choice_;
  Job& job_;
};

}  // namespace ilk::knn
