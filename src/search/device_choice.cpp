// The estimates behind `auto`.
#include "search/device_choice.hpp"

#include <algorithm>
#include <utility>

#include "core/budget.hpp"
#include "core/plugin.hpp"
#include "search/checks.hpp"
#include "search/sparse.hpp"

namespace ilk::knn {

Device first_device(Device request, const RowSet& items) {
  const Device place_of_items = items.device();
  if (request.kind == Device::Kind::cpu) return Device::cpu();
  const bool decides = request.is_cuda() && (request.index >= 0 || !place_of_items.is_cuda());
  return usable_device(decides ? request : place_of_items);
}

bool suit_first_gpu(std::initializer_list<Device> places) {
  return std::ranges::all_of(places, [](Device place) { return place.index <= 0; });
}

double cpu_seconds(int64_t rows, int64_t columns, int64_t queries, const Job& job) {
  return static_cast<double>(rows) * static_cast<double>(columns + 32) *
         static_cast<double>(queries + 12) / (150e9 * job.threads());
}

double sparse_cpu_seconds(double products, int64_t queries, const Job& job) {
  return static_cast<double>(queries) * (2e-6 + (0.15e-9 * products)) / job.threads();
}

double upload_seconds(size_t bytes, const Job& job) {
  return (cuda_started() ? 0.002 : 1.0) +
         (static_cast<double>(bytes) / std::min(5e9 * job.threads(), 25e9));
}

bool gpu_manages(const std::function<void()>& work) {
  try {
    work();
    return true;
  } catch (const MemoryError&) {
    return false;
  } catch (const DeviceError&) {
    return false;
  }
}

bool DeviceChoice::gpu_repays(const RowSet& items, int64_t queries) {
  const double start = upload_seconds(0, job_);
  constexpr double least_saved = 0.002;
  const double upload = upload_seconds(items.bytes(), job_) - start;
  double saved = cpu_seconds(items.rows, items.columns, queries, job_) - upload;
  if (items.is_sparse()) {
    // A sample takes a millisecond, so first suppose that each query meets every entry.
    saved = sparse_cpu_seconds(static_cast<double>(planned_entries(items)), queries, job_) - upload;
    if (saved < least_saved || rent_ + saved < start) return false;
    saved = sparse_cpu_seconds(products_per_query(items), queries, job_) - upload;
  }
  if (saved < least_saved) return false;
  rent_ += saved;
  if (rent_ < start) return false;
  may_switch_ = gpu_problem(0).empty();
  return may_switch_;
}

void DeviceChoice::require(Device device, const std::function<size_t()>& least_bytes) {
  if (std::exchange(device.is_cuda() ? gpu_checked_ : host_checked_, true)) return;
  require_memory(device, least_bytes(), "the search", job_);
}

}  // namespace ilk::knn
