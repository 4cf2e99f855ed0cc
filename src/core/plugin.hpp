// The CUDA plug-in: what it offers, and how the library reaches it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/job.hpp"
#include "core/rows.hpp"
#include "ilk/info.hpp"

namespace ilk {

enum class Metric : std::uint8_t;
namespace knn {
class Engine;
}
namespace sparse {
class Layout;
}

/// The size of the pieces in which large copies pass through pinned memory. Each copy keeps the
/// bus idle for about 20 microseconds.
inline constexpr size_t channel_bytes = size_t{8} << 20;

/// A stream and some pinned host memory, lent to one thread.
class Channel {
 public:
  virtual ~Channel() = default;
  [[nodiscard]] virtual void* pinned() const = 0;
  /// Waits for this copy alone.
  virtual void copy(void* to, const void* from, size_t bytes) = 0;
};

struct CudaPlugin {
  /// Throws `DeviceError` if the driver offers no GPU.
  std::vector<GpuInfo> (*gpus)();
  /// As much of `wanted` as fits nine tenths of the free memory.
  size_t (*grant_memory)(int gpu, size_t wanted);
  /// The memory may be freed only when no queued work uses it.
  std::shared_ptr<void> (*allocate)(int gpu, size_t bytes, void* stream);
  /// Copies in any direction, and waits for the stream.
  void (*copy)(int gpu, void* to, const void* from, size_t bytes, void* stream);
  std::shared_ptr<Channel> (*channel)(int gpu, size_t pinned_bytes);
  bool (*is_pinned)(const void* memory);
  /// Packs rows into memory of the same GPU, and waits.
  void (*gather)(void* to, const RowSet& from, Job& job);

  std::unique_ptr<knn::Engine> (*search_engine)(const MatrixView& items, Metric metric);
  std::unique_ptr<knn::Engine> (*sparse_search_engine)(const RowSet& items, Metric metric);
  std::unique_ptr<sparse::Layout> (*sparse_layout)(const MatrixView& rows, bool for_vectors,
                                                   bool reorder, Device gpu, Job& job);
};

/// The plug-in's one exported function. It returns null to a library from another build.
using CudaPluginEntry = const CudaPlugin* (*)(const char* build_id);

/// Loads the plug-in on first use. Throws `DeviceError`, saying why, if it finds no GPU.
const CudaPlugin& cuda_plugin();
/// Whether that first use, which takes a large part of a second, lies behind us.
bool cuda_started();
/// Why GPU number `index` cannot be used; empty if it can.
std::string gpu_problem(int index);
/// `device` as the CPU or one numbered GPU that works.
Device usable_device(Device device);

}  // namespace ilk
