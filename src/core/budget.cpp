// What a job's limits, and a GPU's free memory, leave.
#include "core/budget.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/plugin.hpp"
#include "ilk/error.hpp"

namespace ilk {
size_t limit_of(Device device, const Job& job) {
  return device.is_cuda() ? job.resources().gpu_memory_limit : job.memory_limit();
}

size_t grant_memory(Device device, size_t wanted, Job& job, size_t reserve) {
  wanted += reserve;
  if (const size_t limit = limit_of(device, job); limit != 0) {
    wanted = std::min(wanted, limit - std::min(limit, job.held(device)));
  }
  if (device.is_cuda()) wanted = cuda_plugin().grant_memory(device.index, wanted);
  return wanted - std::min(wanted, reserve);
}

void require_memory(Device device, size_t bytes, std::string_view purpose, Job& job) {
  const size_t granted = grant_memory(device, bytes, job);
  if (granted == bytes) return;
  const size_t needed = job.held(device) + bytes;
  const size_t limit = limit_of(device, job);
  if (limit == 0 || limit >= needed) {
    throw MemoryError(
        fmt::format("{} needs {} of GPU memory, but only {} is free: free some, or use the CPU",
                    purpose, format_bytes(bytes), format_bytes(granted)));
  }
  refuse_memory(purpose, needed, limit, device);
}

int64_t grant_units(Device device, const Claim& claim, Job& job) {
  if (claim.each == 0) return std::max<int64_t>(claim.wanted, 1);
  const double per_unit = static_cast<double>(claim.each) / claim.share;
  const double all = std::min(per_unit * static_cast<double>(claim.wanted), 0x1p62);
  const size_t wanted = static_cast<size_t>(all) + 1;
  const size_t granted = grant_memory(device, wanted, job, claim.reserve);
  const auto units = static_cast<int64_t>(static_cast<double>(granted) / per_unit);
  return std::max<int64_t>(granted == wanted ? claim.wanted : std::min(units, claim.wanted), 1);
}

}  // namespace ilk
