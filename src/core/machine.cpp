// Reads CPU affinity and cgroup limits.
#include "core/machine.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <string>
#include <thread>

namespace ilk {
namespace {

namespace fs = std::filesystem;

template <class T>
void tighten(std::optional<T>& limit, T value) {
  limit = std::min(limit.value_or(value), value);
}

// "No limit" is the word `max` in version 2, which fails to parse, and -1 or 2^63 in version 1.
void read_group(const fs::path& folder, CgroupLimits& limits) {
  for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
    if (std::size_t bytes = 0; std::ifstream(folder / name) >> bytes) tighten(limits.memory, bytes);
  }
  double quota = 0;
  double period = 0;
  const bool found = (std::ifstream(folder / "cpu.max") >> quota >> period) ||
                     ((std::ifstream(folder / "cpu.cfs_quota_us") >> quota) &&
                      (std::ifstream(folder / "cpu.cfs_period_us") >> period));
  if (found && quota > 0 && period > 0) tighten(limits.cores, quota / period);
}

const CgroupLimits& own_limits() {
  static const CgroupLimits limits = read_cgroup_limits();
  return limits;
}

int affinity_cores() {
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof set, &set) == 0) return CPU_COUNT(&set);
  return static_cast<int>(std::thread::hardware_concurrency());  // more cores than the set holds
}

}  // namespace

CgroupLimits read_cgroup_limits(const fs::path& membership, const fs::path& mount) {
  CgroupLimits limits;
  std::ifstream lines(membership);
  // Each line is `number:controllers:path`; version 2 has no controllers.
  for (std::string number, controllers, path; std::getline(lines, number, ':') &&
                                              std::getline(lines, controllers, ':') &&
                                              std::getline(lines, path);) {
    fs::path folder = mount / controllers;
    read_group(folder, limits);
    for (const fs::path& part : fs::path(path).relative_path()) read_group(folder /= part, limits);
  }
  return limits;
}

int default_threads() {
  const double cores = affinity_cores();
  return std::max(1,
                  static_cast<int>(std::ceil(std::min(cores, own_limits().cores.value_or(cores)))));
}

std::size_t default_memory_limit() {
  static const auto physical = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) *
                               static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  return std::min(physical, own_limits().memory.value_or(physical)) / 2;
}

}  // namespace ilk
