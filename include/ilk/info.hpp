// What this build of ilk is, and what it finds on this machine.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace ilk {

std::string_view version();

struct GpuInfo {
  int index = 0;
  std::string name;
  int compute_capability = 0;  ///< 90 for 9.0
  std::size_t memory = 0;
  std::string kernel;   ///< the tensor-core path: "wgmma" or "mma"
  std::string problem;  ///< why ilk cannot use this GPU; empty if it can
};

struct SystemInfo {
  std::string instruction_set;
  int threads = 0;               ///< the default
  std::size_t memory_limit = 0;  ///< the default
  std::vector<GpuInfo> gpus;
  std::string cuda_problem;  ///< why `gpus` is empty
};

/// Loads the CUDA plug-in, if there is one, and asks the driver for its GPUs.
SystemInfo system_info();

}  // namespace ilk
