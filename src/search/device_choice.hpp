// Which device searches rows that are not prepared, and when `auto` turns to a GPU.
#pragma once

#include <functional>

#include "core/job.hpp"
#include "core/rows.hpp"

namespace ilk::knn {

/// Where the request and the items' own place decide; the CPU for `auto` on host items.
Device first_device(Device request, const RowSet& items);

/// Whether arrays in these places can take part in a search on the first GPU.
bool suit_first_gpu(std::initializer_list<Device> places);

/// A rough time on the CPU: the screen's products, and a floor for streaming the codes.
double cpu_seconds(int64_t rows, int64_t columns, int64_t queries, const Job& job);
/// The same for sparse items, with which a query shares a column `products` times.
double sparse_cpu_seconds(double products, int64_t queries, const Job& job);
/// A rough time to have `bytes` on a GPU, starting CUDA included.
double upload_seconds(size_t bytes, const Job& job);

/// For a GPU that nobody asked for: if it is full, busy or broken, the CPU does the work instead.
bool gpu_manages(const std::function<void()>& work);

/// One job's choice.
class DeviceChoice {
 public:
  /// If `may_switch`, the first GPU takes over from the CPU once the work so far would have paid
  /// for starting it.
  DeviceChoice(Device device, bool may_switch, Job& job)
      : device_(device), may_switch_(may_switch && !device.is_cuda()), job_(job) {}

  /// Runs `work` on the device that suits these items. Work that fails on a GPU that nobody asked
  /// for is run again on the CPU.
  template <class Work>
  void run(const RowSet& items, int64_t queries, Work work) {
    if (may_switch_ && items.device().is_cuda()) return work(items.device());
    if (may_switch_ && gpu_repays(items, queries)) {
      if (gpu_manages([&] { work(Device::cuda(0)); })) return;
      may_switch_ = false;
    }
    work(device_);
  }

  /// The first time for each device, requires the `least_bytes()` that a search through buffers
  /// needs. All of the job's buffers share what is left, so later calls have nothing to check.
  void require(Device device, const std::function<size_t()>& least_bytes);

 private:
  bool gpu_repays(const RowSet& items, int64_t queries);

  Device device_;
  bool may_switch_;
  Job& job_;
  double rent_ = 0;  ///< the seconds that a GPU would have saved
  bool host_checked_ = false;
  bool gpu_checked_ = false;
};

}  // namespace ilk::knn
