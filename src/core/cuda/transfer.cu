// Copies: on the job's stream, beside it through pinned memory, and of scattered rows.
#include <mutex>

#include "core/cuda/runtime.cuh"
#include "core/cuda/transfer.cuh"

namespace ilk::cuda {
namespace {

/// Pinning is slow, so channels are kept for good. There are as many as ever copied at once.
class PinnedChannel final : public Channel {
 public:
  explicit PinnedChannel(int gpu) : gpu_(gpu) {
    const OnGpu current(gpu);
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "making a stream");
  }

  void reserve(size_t bytes) {
    if (bytes <= size_) return;
    const OnGpu current(gpu_);
    if (size_ > 0) check(cudaFreeHost(pinned_), "unpinning host memory");
    size_ = 0;
    check(cudaHostAlloc(&pinned_, std::max(bytes, channel_bytes), cudaHostAllocPortable),
          "pinning host memory");
    size_ = std::max(bytes, channel_bytes);
  }

  [[nodiscard]] void* pinned() const override { return pinned_; }
  void copy(void* to, const void* from, size_t bytes) override {
    cuda::copy(gpu_, to, from, bytes, stream_);
  }
  [[nodiscard]] int gpu() const { return gpu_; }

 private:
  int gpu_;
  cudaStream_t stream_ = nullptr;
  void* pinned_ = nullptr;
  size_t size_ = 0;
};

template <class Word>
__global__ void gather_kernel(Word* to, MatrixView from, const int64_t* picked, int64_t count) {
  const auto* values = static_cast<const Word*>(from.data);
  for (int64_t at = (int64_t{blockIdx.x} * blockDim.x) + threadIdx.x; at < count;
       at += int64_t{gridDim.x} * blockDim.x) {
    const int64_t row = at / from.columns;
    to[at] = values[((picked != nullptr ? picked[row] : row) * from.row_stride) +
                    ((at - (row * from.columns)) * from.column_stride)];
  }
}

}  // namespace

void copy(int gpu, void* to, const void* from, size_t bytes, void* stream) {
  const OnGpu current(gpu);
  const auto queue = static_cast<cudaStream_t>(stream);
  if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, queue), "copying");
  check(cudaStreamSynchronize(queue), "copying");
}

std::shared_ptr<Channel> channel(int gpu, size_t bytes) {
  static std::mutex mutex;
  static auto& idle = *new std::vector<PinnedChannel*>;
  PinnedChannel* taken = nullptr;
  {
    const std::scoped_lock lock(mutex);
    for (size_t i = idle.size(); i-- > 0 && taken == nullptr;) {
      if (idle[i]->gpu() != gpu) continue;
      taken = idle[i];
      idle.erase(idle.begin() + i);
    }
  }
  std::shared_ptr<PinnedChannel> lent(taken != nullptr ? taken : new PinnedChannel(gpu),
                                      [](PinnedChannel* returned) {
                                        const std::scoped_lock lock(mutex);
                                        idle.push_back(returned);
                                      });
  lent->reserve(bytes);
  return lent;
}

bool is_pinned(const void* memory) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, memory), "asking about host memory");
  return attributes.type == cudaMemoryTypeHost;
}

void gather(void* to, const RowSet& from, Job& job) {
  Workspace work(from.device().index, job);
  int64_t* picked = nullptr;
  if (from.picked != nullptr) {
    work.carve([&](Carver& carver) { picked = carver.take<int64_t>(from.rows); });
    work.upload(picked, from.picked, from.rows);
  }
  MatrixView words = from.stored;
  auto size = static_cast<int64_t>(size_of(from.type()));
  const auto places = reinterpret_cast<intptr_t>(to) | reinterpret_cast<intptr_t>(words.data);
  if (from.adjacent() && (places | (words.columns * size) | (words.row_stride * size)) % 16 == 0) {
    words.columns /= 16 / size;
    words.row_stride /= 16 / size;
    size = 16;
  }
  const int64_t count = from.rows * words.columns;
  const auto run = [&]<class Word>(Word) {
    work.launch(gather_kernel<Word>, static_cast<unsigned>(ceil_div(count, 1024)), 256, 0,
                static_cast<Word*>(to), words, picked, count);
  };
  if (size == 1) run(std::uint8_t{});
  if (size == 2) run(std::uint16_t{});
  if (size == 4) run(std::uint32_t{});
  if (size == 8) run(std::uint64_t{});
  if (size == 16) run(uint4{});
  work.wait();
}

}  // namespace ilk::cuda
