// Items of an index that never change, and their codes on each device that has searched them.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "core/lock.hpp"
#include "io/container.hpp"
#include "search/searcher.hpp"
#include "search/selection.hpp"

namespace ilk::knn {

/// A segment made ready for one device, as far as memory went.
struct Preparation {
  struct Slice {
    int64_t first = 0;
    Part part;      ///< unprepared where memory ran out
    Matrix copy{};  ///< of the items, on a GPU
    std::unique_ptr<Searcher> searcher{};
  };

  std::vector<Slice> slices;
  size_t code_bytes = 0;
  size_t held_bytes = 0;  ///< what counts against the device's limit
};

/// Whether a GPU has room for these items beside their codes.
bool fits_gpu(const RowSet& items, Device gpu, Metric metric, Job& job);

class Segment {
 public:
  struct Contents {
    RowSet items;  ///< in the order of their ids; on a GPU, usable in place
    Labels labels{};
    std::vector<std::shared_ptr<const void>> owners{};
    bool borrowed = false;   ///< from the caller or from a file
    size_t moved_bytes = 0;  ///< of items that were copied to the device from another
    std::shared_ptr<const io::Container> file{};  ///< that all of this lies in, not yet checked
    std::string_view codes{};                     ///< in that file
  };

  Segment(Contents contents, Metric metric) : contents_(std::move(contents)), metric_(metric) {}

  [[nodiscard]] const RowSet& items() const { return contents_.items; }
  /// For reading them. Sparse items in a file have no guard, and are checked whole on first use.
  const RowSet& checked_items(Job& job) const;
  [[nodiscard]] Labels labels() const;
  /// For sparse items: an estimate, made once.
  double products_per_query(Job& job) const;
  [[nodiscard]] bool is_borrowed() const { return contents_.borrowed; }

  /// Null until it has been made.
  [[nodiscard]] const Preparation* preparation(Device device) const { return slot(device).ready(); }
  /// Makes it if it has to. Items of the host stay on a GPU only if `whole`. Throws `Unscorable`,
  /// and counts a unit for each row.
  const Preparation& prepare(Device device, bool whole, Job& job) const;

 private:
  using Slot = Once<Preparation>;

  [[nodiscard]] Slot& slot(Device device) const { return device.is_cuda() ? gpu_ : cpu_; }
  bool adopt_codes(Preparation& preparation, Job& job) const;
  void encode_slices(Preparation& preparation, Device device, bool whole, Job& job) const;

  Contents contents_;
  Metric metric_;
  mutable std::atomic<bool> labels_checked_ = false;
  mutable std::atomic<bool> items_checked_ = false;
  mutable std::atomic<double> products_ = -1;
  mutable Slot cpu_;
  mutable Slot gpu_;
};

}  // namespace ilk::knn
