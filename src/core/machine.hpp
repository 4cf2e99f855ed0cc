// The cores and memory that this process may use.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>

namespace ilk {

struct CgroupLimits {
  std::optional<double> cores;
  std::optional<std::size_t> memory;
};

/// The tightest limits, version 1 or 2, on the groups that `membership` lists and on their parents.
CgroupLimits read_cgroup_limits(const std::filesystem::path& membership = "/proc/self/cgroup",
                                const std::filesystem::path& mount = "/sys/fs/cgroup");

int default_threads();
std::size_t default_memory_limit();

}  // namespace ilk
