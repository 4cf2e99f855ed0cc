// Checked CUDA calls, the current GPU, and its memory.
#pragma once

#include <cuda_runtime.h>

#include <memory>
#include <vector>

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

/// Deals out aligned arrays from one block. Run over a null block, it measures the block.
class Carver {
 public:
  explicit Carver(void* block) : start_(reinterpret_cast<std::uintptr_t>(block)) {}

  template <class T>
  T* take(int64_t count) {
    const size_t offset = bytes_;
    bytes_ += round_up(bytes_of<T>(count), alignment);
    return reinterpret_cast<T*>(start_ + offset);
  }
  [[nodiscard]] size_t bytes() const { return bytes_; }

  static constexpr int alignment = 256;

 private:
  std::uintptr_t start_;
  size_t bytes_ = 0;
};

template <class Layout>
size_t carved_bytes(Layout layout) {
  Carver carver(nullptr);
  layout(carver);
  return carver.bytes();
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
    if (shared_bytes > 32 << 10) allow_shared(reinterpret_cast<const void*>(kernel));
    busy_ = true;
    kernel<<<grid, threads, shared_bytes, stream_>>>(arguments...);
    check(cudaGetLastError(), "starting a kernel");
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

  /// A word of host memory, at first 0, in which kernels raise flags. Reading it after `wait`
  /// spares the usual case, where nothing went wrong, a copy.
  [[nodiscard]] int* flag() const { return flag_; }
  [[nodiscard]] int gpu() const { return gpu_; }
  [[nodiscard]] cudaStream_t stream() const { return stream_; }

 private:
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
