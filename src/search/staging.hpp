// A batch brought into the memory of the device that will answer it.
#pragma once

#include <memory>
#include <vector>

#include "core/budget.hpp"
#include "core/plugin.hpp"
#include "search/kernels.hpp"

namespace ilk::knn {

class StagedBatch {
 public:
  /// Copies only what is elsewhere. Queries become sparse or dense, as `items` are.
  StagedBatch(const Batch& given, const RowSet& items, Device device, Job& job);
  /// What that takes for each query, on average.
  static size_t bytes_per_query(const Batch& given, const RowSet& items, Device device);

  [[nodiscard]] const Batch& batch() const { return batch_; }
  /// Hands the results to the given batch.
  void deliver() const;

 private:
  template <class T>
  const T* bring(const T* values, int64_t count, Device from = Device::cpu());
  QueryLists bring(const QueryLists& lists);

  SearchOutput output_;
  Batch batch_;
  Device device_;
  Job& job_;
  Hold hold_;
  Matrix queries_;
  Matrix moved_queries_;
  std::shared_ptr<Channel> pinned_;
  std::vector<std::shared_ptr<void>> copies_;
};

/// Some queries of a batch, copied to the host to form a batch of their own, which has no output.
class ChosenQueries {
 public:
  ChosenQueries(const Batch& given, std::span<const int64_t> chosen, Job& job);
  ChosenQueries(const ChosenQueries&) = delete;
  ChosenQueries& operator=(const ChosenQueries&) = delete;
  ~ChosenQueries() = default;

  [[nodiscard]] const Batch& batch() const { return batch_; }

 private:
  Batch batch_;
  Matrix queries_;
  std::vector<double> floors_;
  std::vector<int64_t> own_ids_;
  std::vector<std::uint64_t> masks_;
  OwnedLists excluded_;
  OwnedLists listed_;
};

}  // namespace ilk::knn
