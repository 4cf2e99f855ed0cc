// Checked CUDA calls, the current GPU, and its memory.
#pragma once

#include <cuda_runtime.h>

#include <memory>
#include <vector>

#include "core/carver.hpp"
#include "core/job.hpp"

namespace ilk::cuda {

inline constexpr int warp_size = 32;
inline constexpr unsigned all_lanes = 0xffffffff;

/// Throws `MemoryError` or `DeviceError` unless `status` is success. `doing` reads "copying rows".
void check(cudaError_t status, const char* doing);

inline cudaStream_t stream_of(const Job& job) {
  return static_cast<cudaStream_t>(job.resources().stream);
}

/// Makes a GPU current, and afterwards restores the caller's.
class OnGpu {
 public:
  explicit OnGpu(int gpu);
  OnGpu(const OnGpu&) = delete;
  OnGpu& operator=(const OnGpu&) = delete;
  ~OnGpu();

 private:
  int gpu_;
  int previous_ = 0;
};

struct GpuFacts {
  int compute_capability;
  int multiprocessors;
  int shared_bytes;  ///< the most that one block can opt in to
};

const GpuFacts& facts_of(int gpu);
/// Whether kernels should use wgmma: on Hopper, unless the environment has ILK_CUDA_KERNEL=mma.
bool uses_wgmma(int gpu);

// See `CudaPlugin`.
size_t grant_memory(int gpu, size_t wanted);
std::shared_ptr<void> allocate(int gpu, size_t bytes, void* stream);

/// Waits until the kernel before this one is done, then lets the next one start and wait likewise.
__device__ inline void take_turn() {
#if __CUDA_ARCH__ == 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/// One job's use of one GPU. However the job ends, its queued work ends before its memory does.
class Workspace {
 public:
  Workspace(int gpu, const Job& job);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace();

  /// Calls `layout(Carver&)` to measure a block, allocates it, and calls it again to carve it.
  template <class Layout>
  void carve(Layout layout) {
    Carver carver(add_block(carved_bytes(layout)));
    layout(carver);
  }

  template <class... Parameters, class... Arguments>
  void launch(void (*kernel)(Parameters...), dim3 grid, int threads, size_t shared_bytes,
              const Arguments&... arguments) {
    start(false, kernel, grid, threads, shared_bytes, arguments...);
  }

  /// For a kernel that begins with `take_turn`. On Hopper it starts while the one before it still
  /// runs, which hides the microseconds between them.
  template <class... Parameters, class... Arguments>
  void launch_early(void (*kernel)(Parameters...), dim3 grid, int threads, size_t shared_bytes,
                    const Arguments&... arguments) {
    start(facts_of(gpu_).compute_capability == 90, kernel, grid, threads, shared_bytes,
          arguments...);
  }

  template <class T>
  void upload(T* to, const T* from, int64_t count) {
    copy(to, from, bytes_of<T>(count));
  }
  template <class T>
  std::vector<T> download(const T* from, int64_t count) {
    std::vector<T> values(count);
    copy(values.data(), from, bytes_of<T>(count));
    wait();
    return values;
  }
  void wait();
  /// Lets the queued work outlast the workspace, whose memory is then freed in the stream's order.
  void leave_queued() { busy_ = false; }

  /// A word of host memory, at first 0, in which kernels raise flags. Reading it after `wait`
  /// spares the usual case, where nothing went wrong, a copy.
  [[nodiscard]] int* flag() const { return flag_; }
  [[nodiscard]] int gpu() const { return gpu_; }
  [[nodiscard]] cudaStream_t stream() const { return stream_; }

 private:
  template <class... Parameters, class... Arguments>
  void start(bool early, void (*kernel)(Parameters...), dim3 grid, int threads, size_t shared_bytes,
             const Arguments&... arguments) {
    if (shared_bytes > 32 << 10) allow_shared(reinterpret_cast<const void*>(kernel));
    cudaLaunchAttribute overlap{};
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config{grid,    dim3(threads), shared_bytes,
                                    stream_, &overlap,      early ? 1U : 0U};
    busy_ = true;
    check(cudaLaunchKernelEx(&config, kernel, arguments...), "starting a kernel");
  }

  void* add_block(size_t bytes);
  void copy(void* to, const void* from, size_t bytes);
  void allow_shared(const void* kernel) const;

  int gpu_;
  OnGpu current_;
  cudaStream_t stream_;
  int* flag_;
  bool busy_ = false;
  std::vector<std::pair<void*, size_t>> blocks_;
};

}  // namespace ilk::cuda
