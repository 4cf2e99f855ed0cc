// The plug-in's one exported function, and the table that it returns.
#include <cstring>
#include <string>

#include "core/build_id.hpp"
#include "core/cuda/runtime.cuh"
#include "core/cuda/transfer.cuh"
#include "ilk/error.hpp"

namespace ilk {

namespace knn {
std::unique_ptr<Engine> make_cuda_engine(const MatrixView& items, Metric metric);
std::unique_ptr<Engine> make_cuda_sparse_engine(const RowSet& items, Metric metric);
}  // namespace knn
namespace sparse {
std::unique_ptr<Layout> lay_out_on_gpu(const MatrixView& rows, bool for_vectors, bool reorder,
                                       Device gpu, Job& job);
}

namespace {

int count_gpus() {
  int driver = 0;
  cuda::check(cudaDriverGetVersion(&driver), "asking for the driver's version");
  if (driver == 0) throw DeviceError("no NVIDIA driver is installed");
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    throw DeviceError("the NVIDIA driver runs CUDA " + std::to_string(driver / 1000) +
                      ", but ilk was built with CUDA " + std::to_string(CUDART_VERSION / 1000) +
                      ": update the driver, or build ilk with an older toolkit");
  }
  cuda::check(status, "looking for GPUs");
  return count;
}

std::vector<GpuInfo> gpus() {
  std::vector<GpuInfo> found(count_gpus());
  for (int index = 0; index < std::ssize(found); ++index) {
    cudaDeviceProp properties{};
    cuda::check(cudaGetDeviceProperties(&properties, index), "asking about the GPU");
    GpuInfo& gpu = found[index];
    gpu.index = index;
    gpu.name = properties.name;
    gpu.compute_capability = cuda::facts_of(index).compute_capability;
    gpu.memory = properties.totalGlobalMem;
    gpu.kernel = cuda::uses_wgmma(index) ? "wgmma" : "mma";
    if (gpu.compute_capability < 80) {
      gpu.problem = gpu.name + " is older than compute capability 8.0 (Ampere)";
    } else if (properties.memoryPoolsSupported == 0) {
      gpu.problem = "the driver of " + gpu.name + " has no stream-ordered allocator";
    }
  }
  return found;
}

constexpr CudaPlugin plugin{gpus,
                            cuda::grant_memory,
                            cuda::allocate,
                            cuda::copy,
                            cuda::channel,
                            cuda::is_pinned,
                            cuda::gather,
                            knn::make_cuda_engine,
                            knn::make_cuda_sparse_engine,
                            sparse::lay_out_on_gpu};

}  // namespace
}  // namespace ilk

extern "C" __attribute__((visibility("default"))) const ilk::CudaPlugin* ilk_cuda_plugin(
    const char* build_id) {
  return std::strcmp(build_id, ilk::build_id) == 0 ? &ilk::plugin : nullptr;
}
