// Loads the CUDA plug-in from the library's own directory, and reports on the machine.
#include "core/plugin.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <filesystem>

#include "core/build_id.hpp"
#include "core/machine.hpp"
#include "core/simd.hpp"
#include "ilk/error.hpp"

namespace ilk {
namespace {

// The process that started CUDA, or 0. The driver does not survive a fork.
std::atomic<pid_t> cuda_process = 0;

const CudaPlugin* open_plugin() {
  Dl_info self{};
  if (dladdr(&cuda_process, &self) == 0) throw DeviceError("libilk cannot find its own directory");
  const auto path = std::filesystem::path(self.dli_fname).replace_filename("libilk_cuda.so");
  if (std::error_code ignored; !std::filesystem::exists(path, ignored)) {
    throw DeviceError(fmt::format(
        "ilk was built without CUDA ({} is missing): build it again with nvcc on the PATH",
        path.string()));
  }
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? dlsym(library, "ilk_cuda_plugin") : nullptr;
  if (entry == nullptr) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps this message per thread
    throw DeviceError(fmt::format("the CUDA plug-in does not load: {}", dlerror()));
  }
  const CudaPlugin* plugin = reinterpret_cast<CudaPluginEntry>(entry)(build_id);
  if (plugin == nullptr) {
    throw DeviceError(
        fmt::format("{} comes from another build of ilk: install ilk again", path.string()));
  }
  return plugin;
}

struct Cuda {
  const CudaPlugin* plugin = nullptr;
  std::vector<GpuInfo> gpus;
  std::string problem;
};

Cuda start_cuda() {
  Cuda found;
  try {
    found.plugin = open_plugin();
    found.gpus = found.plugin->gpus();
    cuda_process = getpid();
  } catch (const Error& error) {
    found.problem = error.what();
  }
  return found;
}

const Cuda& cuda() {
  // Never destroyed: other threads may still search while the process exits.
  static const Cuda& forked =
      *new Cuda{.plugin = nullptr,
                .gpus = {},
                .problem = "CUDA cannot be used in a forked child: start it with spawn instead"};
  if (cuda_started() && cuda_process != getpid()) return forked;
  static const Cuda& loaded = *new Cuda(start_cuda());
  return loaded;
}

}  // namespace

const CudaPlugin& cuda_plugin() {
  const Cuda& found = cuda();
  if (!found.problem.empty()) throw DeviceError(found.problem);
  return *found.plugin;
}

bool cuda_started() { return cuda_process != 0; }

std::string gpu_problem(int index) {
  const Cuda& found = cuda();
  if (!found.problem.empty()) return found.problem;
  if (index >= std::ssize(found.gpus)) {
    return fmt::format("the last GPU is cuda:{}", found.gpus.size() - 1);
  }
  return found.gpus[static_cast<size_t>(index)].problem;
}

Device usable_device(Device device) {
  if (!device.is_cuda()) return Device::cpu();
  const int index = std::max(device.index, 0);
  if (const std::string problem = gpu_problem(index); !problem.empty()) {
    throw DeviceError(fmt::format("cannot use {}: {}", to_string(device), problem));
  }
  return Device::cuda(index);
}

std::string_view version() { return version_text; }

SystemInfo system_info() {
  return {.instruction_set = instruction_set(),
          .threads = default_threads(),
          .memory_limit = default_memory_limit(),
          .gpus = cuda().gpus,
          .cuda_problem = cuda().problem};
}

}  // namespace ilk
