// One search's view of an index: a snapshot, on the device that suits the search.
#pragma once

#include <atomic>

#include "search/batches.hpp"
#include "search/index/snapshot.hpp"

namespace ilk::knn {

/// Where an index lives. An automatic one rents the CPU until the rent would have paid for moving
/// to the first GPU, and from then on uses whichever suits each search.
class Residence {
 public:
  Residence(Device request, const RowSet& items);

  [[nodiscard]] Device home() const { return home_; }
  /// Where large searches run now.
  [[nodiscard]] Device device() const { return has_moved_ ? Device::cuda(0) : home_; }
  /// Whether this many queries go to the GPU, to which it moves the index if that is due.
  bool wants_gpu(const Snapshot& snapshot, int64_t queries, Job& job);

 private:
  Device home_;
  bool automatic_;
  std::atomic<bool> has_moved_ = false;
  std::atomic<double> rent_ = 0;
  Lock moving_;
};

/// Prepares for `device` the segments that are not ready for it.
void prepare(const Snapshot& snapshot, Device device, Job& job);

class IndexView final : public Catalogue {
 public:
  /// `others` are the places of the queries and the results.
  IndexView(std::shared_ptr<const Snapshot> snapshot, Residence& residence,
            std::initializer_list<Device> others);

  [[nodiscard]] Metric metric() const override { return snapshot_->metric; }
  [[nodiscard]] RowSet shape() const override { return snapshot_->shape(); }
  [[nodiscard]] size_t bytes_per_sweep() const override { return 0; }
  void sweep(const Asked& asked, const HostFilter& filter, Collector& collector, double share,
             Job& job) override;
  MatrixView own_rows(int64_t first, std::span<int64_t> ids, Matrix& copy, Job& job) override;

 private:
  std::shared_ptr<const Snapshot> snapshot_;
  Residence& residence_;
  bool suits_first_gpu_;
  std::vector<int64_t> ids_;  ///< all of them, once a self-join needs them
};

}  // namespace ilk::knn
