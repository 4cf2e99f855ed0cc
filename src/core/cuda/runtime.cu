// The GPUs' properties and their memory pools.
#include "core/cuda/runtime.cuh"

#include <cstdlib>
#include <deque>
#include <mutex>
#include <set>
#include <string>

#include "ilk/error.hpp"

namespace ilk::cuda {
namespace {

/// Freed memory up to this much stays with ilk for the next job.
constexpr std::uint64_t spare_bytes = std::uint64_t{1} << 30;

struct Gpu {
  std::once_flag started;
  GpuFacts facts{};
  cudaMemPool_t pool = nullptr;
  std::mutex mutex;
  std::uint64_t used_bytes = 0;
  std::set<const void*> kernels_with_shared;
};

int attribute(cudaDeviceAttr name, int gpu) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, name, gpu), "asking about the GPU");
  return value;
}

Gpu& gpu_numbered(int number) {
  // Never destroyed: an index may be freed after static objects are.
  static auto& gpus = *[] {
    int count = 0;
    check(cudaGetDeviceCount(&count), "counting the GPUs");
    return new std::deque<Gpu>(count);
  }();
  Gpu& gpu = gpus.at(number);
  std::call_once(gpu.started, [&] {
    gpu.facts = {10 * attribute(cudaDevAttrComputeCapabilityMajor, number) +
                     attribute(cudaDevAttrComputeCapabilityMinor, number),
                 attribute(cudaDevAttrMultiProcessorCount, number),
                 attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, number)};
  });
  return gpu;
}

/// At each synchronisation the pool shrinks to its threshold, which counts the memory in use too.
cudaError_t count_use(Gpu& gpu, int64_t change) {
  gpu.used_bytes += change;
  std::uint64_t threshold = gpu.used_bytes + spare_bytes;
  return cudaMemPoolSetAttribute(gpu.pool, cudaMemPoolAttrReleaseThreshold, &threshold);
}

void* take_from_pool(int number, size_t bytes, cudaStream_t stream) {
  Gpu& gpu = gpu_numbered(number);
  const std::scoped_lock lock(gpu.mutex);
  if (gpu.pool == nullptr) {
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {cudaMemLocationTypeDevice, number};
    check(cudaMemPoolCreate(&gpu.pool, &properties), "making a memory pool");
  }
  void* memory = nullptr;
  const cudaError_t status =
      cudaMallocFromPoolAsync(&memory, std::max<size_t>(bytes, 1), gpu.pool, stream);
  if (status != cudaSuccess) check(status, ("allocating " + format_bytes(bytes)).c_str());
  check(count_use(gpu, static_cast<int64_t>(bytes)), "sizing the memory pool");
  return memory;
}

/// For destructors, which cannot report: a lasting fault comes back from the next checked call.
void dismiss(cudaError_t status) {
  if (status != cudaSuccess) static_cast<void>(cudaGetLastError());
}

void return_to_pool(int number, void* memory, size_t bytes, cudaStream_t stream) {
  Gpu& gpu = gpu_numbered(number);
  dismiss(cudaFreeAsync(memory, stream));
  {
    const std::scoped_lock lock(gpu.mutex);
    dismiss(count_use(gpu, -static_cast<int64_t>(bytes)));
  }
  if (bytes > spare_bytes) dismiss(cudaStreamSynchronize(stream));
}

int* cleared_flag() {
  const auto release = [](int* word) { dismiss(cudaFreeHost(word)); };
  thread_local std::unique_ptr<int, decltype(release)> flag;
  if (!flag) {
    int* word = nullptr;
    check(cudaHostAlloc(&word, sizeof(int), cudaHostAllocPortable | cudaHostAllocMapped),
          "pinning host memory");
    flag.reset(word);
  }
  *flag = 0;
  return flag.get();
}

}  // namespace

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  dismiss(status);
  if (status == cudaErrorMemoryAllocation) {
    throw MemoryError(std::string("the GPU ran out of memory while ") + doing +
                      ": free some, set a GPU memory limit, or use the CPU");
  }
  throw DeviceError(std::string("CUDA failed while ") + doing + ": " + cudaGetErrorString(status));
}

OnGpu::OnGpu(int gpu) : gpu_(gpu) {
  check(cudaGetDevice(&previous_), "finding the current GPU");
  if (previous_ != gpu) check(cudaSetDevice(gpu), "choosing the GPU");
}

OnGpu::~OnGpu() {
  if (previous_ != gpu_) dismiss(cudaSetDevice(previous_));
}

const GpuFacts& facts_of(int gpu) { return gpu_numbered(gpu).facts; }

bool uses_wgmma(int gpu) {
  const char* wanted = std::getenv("ILK_CUDA_KERNEL");
  return facts_of(gpu).compute_capability == 90 &&
         (wanted == nullptr || std::string_view(wanted) != "mma");
}

size_t grant_memory(int number, size_t wanted) {
  Gpu& gpu = gpu_numbered(number);
  std::uint64_t spare = 0;
  if (const std::scoped_lock lock(gpu.mutex); gpu.pool != nullptr) {
    check(cudaMemPoolGetAttribute(gpu.pool, cudaMemPoolAttrReservedMemCurrent, &spare),
          "asking for the pool's size");
    spare -= std::min(spare, gpu.used_bytes);
  }
  // Asking the driver what is free takes longer than a small search does.
  if (wanted <= spare) return wanted;
  const OnGpu current(number);
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "asking for the free memory");
  return std::min(wanted, (free / 10 * 9) + spare);
}

std::shared_ptr<void> allocate(int gpu, size_t bytes, void* stream) {
  const OnGpu current(gpu);
  // The caller's stream may be gone by the time this memory is freed.
  return {take_from_pool(gpu, bytes, static_cast<cudaStream_t>(stream)), [=](void* memory) {
            try {
              const OnGpu owner(gpu);
              return_to_pool(gpu, memory, bytes, cudaStreamPerThread);
            } catch (const Error&) {
              // The driver is shutting down, and frees everything itself.
            }
          }};
}

Workspace::Workspace(int gpu, const Job& job)
    : gpu_(gpu), current_(gpu), stream_(stream_of(job)), flag_(cleared_flag()) {}

Workspace::~Workspace() {
  if (busy_) dismiss(cudaStreamSynchronize(stream_));
  for (const auto& [memory, bytes] : blocks_) return_to_pool(gpu_, memory, bytes, stream_);
}

void* Workspace::add_block(size_t bytes) {
  blocks_.reserve(blocks_.size() + 1);
  return blocks_.emplace_back(take_from_pool(gpu_, bytes, stream_), bytes).first;
}

void Workspace::copy(void* to, const void* from, size_t bytes) {
  busy_ = true;
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_), "copying");
}

void Workspace::wait() {
  check(cudaStreamSynchronize(stream_), "running kernels");
  busy_ = false;
}

void Workspace::allow_shared(const void* kernel) const {
  Gpu& gpu = gpu_numbered(gpu_);
  const std::scoped_lock lock(gpu.mutex);
  if (gpu.kernels_with_shared.contains(kernel)) return;
  cudaFuncAttributes fixed{};
  check(cudaFuncGetAttributes(&fixed, kernel), "loading a kernel");
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             gpu.facts.shared_bytes - static_cast<int>(fixed.sharedSizeBytes)),
        "asking for shared memory");
  gpu.kernels_with_shared.insert(kernel);
}

}  // namespace ilk::cuda
