// The CUDA plug-in: what it offers, and how the library reaches it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/job.hpp"
#include "ilk/info.hpp"
#include "ilk/matrix.hpp"

namespace ilk {

enum class Metric : std::uint8_t;
namespace knn {
class Engine;
}

/// `height` runs of `width` bytes. A pitch is the distance from one run to the next.
struct CopyShape {
  size_t width;
  size_t height;
  size_t to_pitch;
  size_t from_pitch;
};

struct CudaPlugin {
  /// Throws `DeviceError` if the driver offers no GPU.
  std::vector<GpuInfo> (*gpus)();
  /// As much of `wanted` as fits nine tenths of the free memory.
  size_t (*grant_memory)(int gpu, size_t wanted);
  /// The memory may be freed only when no queued work uses it.
  std::shared_ptr<void> (*allocate)(int gpu, size_t bytes, void* stream);
  /// Copies in any direction, and waits.
  void (*copy)(int gpu, void* to, const void* from, CopyShape shape, void* stream);

  std::unique_ptr<knn::Engine> (*search_engine)(const MatrixView& items, Metric metric);
};

/// The plug-in's one exported function. It returns null to a library from another build.
using CudaPluginEntry = const CudaPlugin* (*)(const char* build_id);

/// Loads the plug-in on first use. Throws `DeviceError`, saying why, if it finds no GPU.
const CudaPlugin& cuda_plugin();
/// Whether that first use, which takes a large part of a second, lies behind us.
bool cuda_started();
/// Why GPU number `index` cannot be used; empty if it can.
std::string gpu_problem(int index);

}  // namespace ilk
