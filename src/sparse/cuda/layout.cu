// What comes before and after a format's kernel: copying the operand, and adding up cut rows.
#include "sparse/cuda/layout.cuh"

#include "core/csr.hpp"
#include "core/plugin.hpp"
#include "ilk/error.hpp"

namespace ilk::sparse {
namespace {

/// Square tiles pass through shared memory, so that columns too are read along their length.
template <class T>
__global__ void copy_operand(T* to, int64_t stride, MatrixView from) {
  __shared__ T tile[warp_size][warp_size + 1];
  cuda::take_turn();
  const int64_t first_row = int64_t{blockIdx.x} * warp_size;
  const int64_t first_column = int64_t{blockIdx.y} * warp_size;
  const bool by_rows = abs(from.column_stride) <= abs(from.row_stride);
  const int lane = threadIdx.x % warp_size;
  constexpr int warps = 4;
  with_type(from.type, [&]<class Element>(Element) {
#pragma unroll
    for (int turn = 0; turn < warp_size; turn += warps) {
      const int line = turn + (threadIdx.x / warp_size);
      const int i = by_rows ? line : lane;
      const int j = by_rows ? lane : line;
      const int64_t at =
          ((first_row + i) * from.row_stride) + ((first_column + j) * from.column_stride);
      const bool inside = first_row + i < from.rows && first_column + j < from.columns;
      tile[i][j] =
          static_cast<T>(value_of(inside ? static_cast<const Element*>(from.data)[at] : Element{}));
    }
  });
  __syncthreads();
  for (int i = threadIdx.x / warp_size; i < warp_size; i += warps) {
    if (first_row + i < from.rows && first_column + lane < stride)
      to[((first_row + i) * stride) + first_column + lane] = tile[i][lane];
  }
}

/// A warp takes one column of one cut row.
template <class T>
__global__ void add_pieces(const CutRow* cut_rows, int64_t tasks, Operands with) {
  const int64_t task = ((int64_t{blockIdx.x} * blockDim.x) + threadIdx.x) / warp_size;
  const CutRow cut = cut_rows[min(task, tasks - 1) / with.columns];
  cuda::take_turn();
  if (task >= tasks) return;
  const int64_t column = task % with.columns;
  T sum = 0;
  for (unsigned piece = threadIdx.x % warp_size; piece < cut.pieces; piece += warp_size)
    sum += with.at<T>(with.rows + cut.first_piece + piece)[column];
  sum = sum_of_lanes(sum);
  if (threadIdx.x % warp_size == 0) with.at<T>(cut.row)[column] = sum;
}

/// Whether kernels can read this run of the operand where it lies.
bool is_readable(const MatrixView& dense, ElementType type, int64_t all_columns) {
  const auto size = static_cast<int64_t>(size_of(type));
  const int64_t step = dense.row_stride * size;
  if (!dense.device.is_cuda() || dense.type != type || std::abs(step) > INT32_MAX) return false;
  const auto offsets = reinterpret_cast<std::intptr_t>(dense.data) | step | (dense.columns * size);
  return all_columns == 1 || (dense.column_stride == 1 && offsets % chunk_bytes == 0);
}

/// While a stream is being captured into a graph, CUDA refuses to answer questions about memory
/// unless the thread asks for leave.
class LeaveToAsk {
 public:
  LeaveToAsk() { cuda::check(cudaThreadExchangeStreamCaptureMode(&mode_), "allowing for graphs"); }
  LeaveToAsk(const LeaveToAsk&) = delete;
  LeaveToAsk& operator=(const LeaveToAsk&) = delete;
  ~LeaveToAsk() { static_cast<void>(cudaThreadExchangeStreamCaptureMode(&mode_)); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

}  // namespace

GpuLayout::~GpuLayout() {
  // Products may still be queued, on any stream.
  try {
    const cuda::OnGpu current(device_.index);
    cuda::check(cudaDeviceSynchronize(), "finishing products");
  } catch (const Error&) {
    // A lasting fault comes back from the next checked call.
  }
}

void* GpuLayout::reserve(size_t bytes, Job& job) {
  const Hold hold(job, device_, bytes_);
  require_memory(device_, bytes, "the sparse matrix", job);
  storage_.push_back(allocate(device_, bytes, job));
  bytes_ += bytes;
  wait_for(device_, job);
  return storage_.back().get();
}

const void* GpuLayout::fill(int64_t units, size_t each, Job& job, const Fill& write) {
  const size_t bytes = units * each;
  void* storage = reserve(bytes, job);
  if (bytes > channel_bytes) {
    fill_rows({storage, device_, ElementType::uint8}, units, each, write, job);
    return storage;
  }
  // Packing is slower than copying, so it repays threads that share one copy.
  const std::shared_ptr<Channel> channel = cuda_plugin().channel(device_.index, bytes);
  const int workers = job.workers_for(bytes / 3.0);
  const int64_t piece = std::max<int64_t>(ceil_div(units, 4 * workers), 1);
  job.for_each(ceil_div(units, piece), workers, [&](int64_t task, int /*worker*/) {
    write(static_cast<char*>(channel->pinned()) + (task * piece * each), task * piece,
          std::min(piece, units - (task * piece)));
  });
  channel->copy(storage, channel->pinned(), bytes);
  return storage;
}

void GpuLayout::queue(const MatrixView& dense, const Product& product, int64_t all_columns,
                      Job& job) const {
  cuda::Workspace work(device_.index, job);
  with_real(type_, [&]<class T>(T) {
    const int64_t padded = all_columns == 1 ? 1 : round_up(dense.columns, chunk_bytes / sizeof(T));
    const bool readable = is_readable(dense, type_, all_columns);
    T* copy = nullptr;
    T* pieces = nullptr;
    if (!readable || cut_rows_ != nullptr) {
      work.carve([&](Carver& carver) {
        copy = carver.take<T>(readable ? 0 : dense.rows * padded);
        pieces = carver.take<T>(places_.pieces() * padded);
      });
    }
    if (!readable && dense.rows > 0) {
      const dim3 grid(ceil_div(dense.rows, warp_size), ceil_div(padded, warp_size));
      work.launch_early(copy_operand<T>, grid, 4 * warp_size, 0, copy, padded, dense);
    }
    const Operands with{static_cast<const char*>(readable ? dense.data : copy),
                        static_cast<int>((readable ? dense.row_stride : padded) * sizeof(T)),
                        static_cast<int>(dense.columns),
                        static_cast<unsigned>(rows_),
                        product,
                        {pieces, padded}};
    launch(work, with, all_columns);
    if (const int64_t tasks = std::ssize(places_.cut_rows()) * dense.columns; tasks > 0)
      work.launch_early(add_pieces<T>, ceil_div(tasks, 8), 8 * warp_size, 0, cut_rows_, tasks,
                        with);
  });
  work.leave_queued();
}

/// For an operand and a product on the host.
void GpuLayout::fetch(const MatrixView& dense, const Product& product, int64_t all_columns,
                      Job& job) const {
  const Matrix operand = copy_to(device_, dense, job);
  const Matrix made = allocate_rows(device_, rows_, dense.columns, type_, job);
  queue(operand, {made.data(), dense.columns}, all_columns, job);
  wait_for(device_, job);
  const size_t width = row_bytes(made);
  if (product.stride == dense.columns)
    return copy_bytes(product.data, Device::cpu(), made.data(), device_, rows_ * width, job);
  const cuda::OnGpu current(device_.index);
  cuda::check(cudaMemcpy2D(product.data, product.stride * size_of(type_), made.data(), width, width,
                           rows_, cudaMemcpyDeviceToHost),
              "copying a product");
}

void GpuLayout::multiply(const MatrixView& dense, const Product& product, Job& job) const {
  const LeaveToAsk leave;
  const bool here = dense.device.is_cuda();
  const int64_t copied = is_readable(dense, type_, dense.columns) ? 0 : dense.rows;
  const size_t each =
      size_of(type_) * (places_.pieces() + copied + (here ? 0 : dense.rows + rows_));
  // The pool keeps this much between products, and a grid has room for this many columns.
  const auto ample = std::clamp<int64_t>((size_t{768} << 20) / (here ? each + 1 : 1), 1, 1 << 19);
  const Hold hold(job, device_, bytes_);
  const auto run = [&](const MatrixView& some, const Product& part) {
    if (here) return queue(some, part, dense.columns, job);
    fetch(some, part, dense.columns, job);
    job.advance(1);
  };
  for_column_runs(dense, type_, product, {device_, each, ample}, job, run);
}

std::unique_ptr<Layout> lay_out_on_gpu(const MatrixView& rows, bool for_vectors, bool reorder,
                                       Device gpu, Job& job) {
  if (!for_vectors) return lay_out_quads(rows, reorder, gpu, job);
  std::unique_ptr<Layout> stripes = lay_out_stripes(rows, gpu, job);
  return stripes ? std::move(stripes) : lay_out_segments(rows, gpu, job);
}

}  // namespace ilk::sparse
