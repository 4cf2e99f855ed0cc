// Items made ready on one device, and the search over them. This logic serves every device.
#pragma once

#include <memory>

#include "search/kernels.hpp"

namespace ilk::knn {

/// How many queries each stage was given.
struct StageCounts {
  int64_t guess = 0;
  int64_t bound = 0;
  int64_t direct = 0;
};

class Searcher {
 public:
  /// Borrows `items`, which has rows, unless told to copy them or they are on another device.
  Searcher(const MatrixView& items, Metric metric, Device device, bool copy, Job& job);

  /// Builds the codes if they help a search for `k` items and leave it room under the memory
  /// limit. Returns whether it did.
  bool encode(int64_t k, Job& job);
  void check_items(Job& job) const;

  /// `k` is from 1 to the number of items.
  StageCounts search(const MatrixView& queries, int64_t k, const SearchOutput& output,
                     Job& job) const;

  [[nodiscard]] const MatrixView& items() const { return items_; }
  [[nodiscard]] size_t code_bytes() const { return code_bytes_; }

 private:
  [[nodiscard]] int64_t room_for(Stage stage, int64_t queries, int64_t k, size_t staging_per_query,
                                 size_t held, Job& job) const;
  std::vector<Pending> run_pass(const Task& task, Job& job) const;
  void search_batch(const Task& first, size_t held, StageCounts& counts, Job& job) const;

  Matrix copy_;
  MatrixView items_;
  Metric metric_;
  std::unique_ptr<Engine> engine_;
  size_t moved_bytes_ = 0;  ///< of a copy that was made to reach the device
  size_t code_bytes_ = 0;
};

}  // namespace ilk::knn
