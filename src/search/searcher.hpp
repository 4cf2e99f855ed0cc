// Rows made ready on one device, and the search over them. This logic serves every device.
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

/// Whether a searcher on `device` can read these rows where they lie.
bool usable_in_place(const RowSet& items, Device device);

/// The least memory in which `device` can answer one query among such items. Where threads would
/// crowd the limit, the job is left with fewer.
size_t least_search_bytes(const RowSet& items, Device device, int64_t k, Job& job);
/// What codes for such items would take on `device`.
CodeSize code_size_on(Device device, const RowSet& items, Metric metric, const Job& job);
/// The most that a row of any sizeable part of them takes while it is encoded.
size_t code_bytes_per_row(const RowSet& items, Device device, Metric metric, const Job& job);

/// For `Searcher::encode`.
inline constexpr int64_t countless_queries = INT64_MAX;

/// Its calls throw `Unscorable`. The caller counts `code_bytes` against the job's limit.
class Searcher {
 public:
  /// Borrows `items`, which has rows that are usable in place, and `labels`, from host memory.
  Searcher(const RowSet& items, Labels labels, Metric metric, Job& job);

  /// Builds the codes if they help `queries` searches for `k` items and leave it room under the
  /// memory limit. Returns whether it did, and so has checked the items. It counts a unit for each
  /// row.
  bool encode(int64_t k, int64_t queries, Job& job);
  /// Borrows what `stored_codes` once gave for the same rows, if this machine can use it.
  bool adopt(std::string_view codes);
  void check_items(Job& job) const { engine_->check_items(job); }
  /// For encoded items on a GPU: leaves only the codes there, and rescores these rows of the host.
  void move_items_to(const RowSet& host_items, Job& job);

  /// Counts a unit for each query.
  StageCounts search(const Batch& batch, Job& job) const;

  /// Some of the rows, without codes.
  [[nodiscard]] Searcher slice(int64_t first, int64_t count, Job& job) const;
  /// A k, up to the number of rows, for which the memory limits leave ample room.
  [[nodiscard]] int64_t roomy_k(Job& job) const;
  /// Whether a search for `k` items would start with the codes.
  [[nodiscard]] bool screens(int64_t k, const Job& job) const;
  [[nodiscard]] bool has_items() const { return home_ == nullptr; }
  [[nodiscard]] Device device() const { return items_.device(); }
  [[nodiscard]] int64_t rows() const { return items_.rows; }
  [[nodiscard]] size_t code_bytes() const { return code_bytes_; }
  [[nodiscard]] std::string_view stored_codes() const { return engine_->stored_codes(); }

 private:
  /// The same queries where the codes are, and where the items are.
  struct Twins {
    Batch at_codes;
    Batch at_items;
  };

  [[nodiscard]] Room room_for(Stage stage, int64_t queries, const Batch& batch, Job& job) const;
  std::vector<Pending> run_pass(Task task, const Twins& twins, Job& job) const;
  void answer(const Twins& twins, StageCounts& counts, Job& job) const;
  void retry(std::vector<Pending> pending, const Twins& twins, StageCounts& counts, Job& job) const;

  RowSet items_;
  Metric metric_;
  Labels host_labels_;
  Labels labels_;  ///< on the device
  std::shared_ptr<void> moved_ids_;
  std::unique_ptr<Engine> engine_;
  std::unique_ptr<Searcher> home_;  ///< of items that have moved to the host
  size_t code_bytes_ = 0;
};

}  // namespace ilk::knn
