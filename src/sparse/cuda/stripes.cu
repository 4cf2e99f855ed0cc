// The product of stripes and a vector. A block takes a stripe.
#include "sparse/stripes.hpp"

#include <algorithm>
#include <mutex>

#include "core/csr.hpp"
#include "core/plugin.hpp"
#include "sparse/cuda/layout.cuh"

namespace ilk::sparse {
namespace {

template <class T>
struct Task {
  Stripe stripe;
  const Phases<T>* phases;
  const SplitRow* split_rows;
  int count;  ///< of `phases`
  int split;
};

/// The matrix is read once, so it leaves the caches to the vector.
template <class T>
__device__ Several<T, 4> streamed(const T (&four)[4]) {
  uint4 words[sizeof(T) / 4];
#pragma unroll
  for (size_t i = 0; i < sizeof(T) / 4; ++i)
    words[i] = __ldcs(reinterpret_cast<const uint4*>(four) + i);
  Several<T, 4> values;
  memcpy(&values, words, sizeof values);
  return values;
}

/// A lane takes a row, and its warp helps with a long one.
template <class T>
__device__ void add_split_rows(const SplitRow* rows, int count, T* sums) {
  const int lane = threadIdx.x % warp_size;
  for (int i = threadIdx.x; i - lane < count; i += stripe_threads) {
    const SplitRow own = i < count ? rows[i] : SplitRow{};
    T sum = 0;
    for (int j = 0; j < own.sums && own.sums <= warp_size; ++j) sum += sums[own.first_sum + j];
    for (unsigned left = __ballot_sync(all_lanes, own.sums > warp_size); left != 0;
         left &= left - 1) {
      const int owner = __ffs(left) - 1;
      const int first = __shfl_sync(all_lanes, int{own.first_sum}, owner);
      const int end = first + __shfl_sync(all_lanes, int{own.sums}, owner);
      T part = 0;
      for (int j = first + lane; j < end; j += warp_size) part += sums[j];
      part = sum_of_lanes(part);
      if (lane == owner) sum = part;
    }
    if (i < count) sums[own.row] = sum;
  }
}

template <class T>
__global__ void __launch_bounds__(stripe_threads)
    multiply_stripes(const Task<T>* tasks, Operands with) {
  extern __shared__ uint4 shared[];
  T* sums = reinterpret_cast<T*>(shared);
  const Task<T>& task = tasks[blockIdx.x];
  const Phases<T>* phases = task.phases;
  const int count = task.count;
  for (int i = threadIdx.x; i < task.stripe.sums; i += stripe_threads) sums[i] = 0;
  __syncthreads();
  cuda::take_turn();

  // Four phases are added while the next four read the vector, and the four after those their
  // columns.
  Several<std::uint32_t, 4> words[3] = {};
  Several<std::int32_t, 4> first_columns[2] = {};
  Several<T, 4> values[2] = {};
  Several<T, 4> taken[2] = {};
#pragma unroll 2
  for (int at = -2; at < count; ++at) {
    if (at + 2 < count) {
      words[2] = streamed(phases[at + 2].words[threadIdx.x]);
      first_columns[1] = streamed(phases[at + 2].first_columns);
    }
    if (at + 1 >= 0 && at + 1 < count) {
      values[1] = streamed(phases[at + 1].values[threadIdx.x]);
#pragma unroll
      for (int i = 0; i < 4; ++i)
        taken[1].at[i] =
            *with.step_from<T>(with.dense, first_columns[0].at[i] + (words[1].at[i] & UINT16_MAX));
    }
#pragma unroll
    for (int i = 0; i < 4 && at >= 0; ++i) {
      T& sum = sums[words[0].at[i] >> 16];
      sum = fma(values[0].at[i], taken[0].at[i], sum);
      __syncthreads();
    }
    taken[0] = taken[1];
    words[0] = words[1];
    words[1] = words[2];
    first_columns[0] = first_columns[1];
    values[0] = values[1];
  }

  add_split_rows(task.split_rows, task.split, sums);
  __syncthreads();
  const Stripe stripe = task.stripe;
  for (int row = threadIdx.x; row < stripe.rows; row += stripe_threads) {
    *with.at<T>(row == 0                 ? stripe.first_place
                : row == stripe.rows - 1 ? stripe.last_place
                                         : stripe.first_row + row) = sums[row];
  }
}

template <class T>
class Stripes final : public GpuLayout {
 public:
  Stripes(const MatrixView& rows, Device gpu) : GpuLayout(rows, gpu) {}

  /// Fails if a stripe would be mostly padding.
  bool pack(const MatrixView& rows, int blocks, int most_sums, Job& job) {
    // Padding adds a few phases to each stripe.
    require_memory(device_,
                   (rows.entries() * (sizeof(T) + 4) * 17 / 16) + bytes_of<Phases<T>>(2 * blocks),
                   "the sparse matrix", job);
    const StripePacker packer(rows, blocks, most_sums, places_);
    const std::vector<Stripe>& stripes = packer.stripes();
    count_ = std::ssize(stripes);
    sums_ = std::ranges::max(stripes, {}, &Stripe::sums).sums;
    std::vector<Task<T>> tasks(count_);
    const size_t each = packer.packing_bytes() + channel_bytes;
    require_memory(Device::cpu(), each, "packing the matrix", job);
    const auto workers = static_cast<int>(
        grant_units(Device::cpu(), {std::min(job.threads(), 16), each, 0.75, 0}, job));
    std::atomic<bool> failed = false;
    std::mutex mutex;
    job.for_each(count_, workers, [&](int64_t i, int /*worker*/) {
      const auto packed = failed ? std::nullopt : packer.pack<T>(stripes[i]);
      if (!packed) return failed.store(true);
      const auto phases = std::as_bytes(std::span(packed->phases));
      const auto split = std::as_bytes(std::span(packed->split_rows));
      std::unique_lock lock(mutex);
      auto* to = static_cast<std::byte*>(reserve(phases.size() + split.size(), job));
      lock.unlock();
      send(to, phases);
      send(to + phases.size(), split);
      tasks[i] = {stripes[i], reinterpret_cast<const Phases<T>*>(to),
                  reinterpret_cast<const SplitRow*>(to + phases.size()),
                  static_cast<int>(packed->phases.size()),
                  static_cast<int>(packed->split_rows.size())};
    });
    if (failed) return false;
    tasks_ = upload<Task<T>>(tasks, job);
    upload_places(job);
    return true;
  }

 private:
  void send(std::byte* to, std::span<const std::byte> bytes) const {
    for (size_t at = 0; at < bytes.size(); at += channel_bytes) {
      const size_t count = std::min(channel_bytes, bytes.size() - at);
      const std::shared_ptr<Channel> channel = cuda_plugin().channel(device_.index, count);
      channel->copy(to + at, std::memcpy(channel->pinned(), &bytes[at], count), count);
    }
  }

  void launch(cuda::Workspace& work, const Operands& with, int64_t) const override {
    work.launch_early(multiply_stripes<T>, count_, stripe_threads, bytes_of<T>(sums_), tasks_,
                      with);
  }

  const Task<T>* tasks_ = nullptr;
  int64_t count_ = 0;
  int sums_ = 0;
};

}  // namespace

std::unique_ptr<Layout> lay_out_stripes(const MatrixView& rows, Device gpu, Job& job) {
  return with_real(rows.type, [&]<class T>(T) -> std::unique_ptr<Layout> {
    const cuda::GpuFacts& facts = cuda::facts_of(gpu.index);
    // The rest of that memory is the cache through which the entries arrive.
    const int most_sums = std::min(facts.shared_bytes, 160 << 10) / sizeof(T);
    if (!StripePacker::suits(rows, facts.multiprocessors, most_sums)) return nullptr;
    auto stripes = std::make_unique<Stripes<T>>(rows, gpu);
    return stripes->pack(rows, facts.multiprocessors, most_sums, job) ? std::move(stripes)
                                                                      : nullptr;
  });
}

}  // namespace ilk::sparse
