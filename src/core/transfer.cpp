// Moves rows between the host and GPUs, in pieces small enough to cancel between.
#include "core/transfer.hpp"

#include <algorithm>
#include <cstring>

#include "core/buffer.hpp"
#include "core/plugin.hpp"

namespace ilk {
namespace {

void copy_on_host(const Matrix& to, const MatrixView& from, Job& job) {
  const size_t width = bytes_of(from.slice(0, 1));
  const int64_t piece = std::max<int64_t>(1, (int64_t{1} << 20) / from.columns);
  const int workers = job.workers_for(static_cast<double>(bytes_of(from)) / 8);
  job.for_each(ceil_div(from.rows, piece), workers, [&](int64_t task, int /*worker*/) {
    for (int64_t row = task * piece; row < std::min(from.rows, (task + 1) * piece); ++row) {
      std::memcpy(to.values().data() + (row * from.columns), from.row<float>(row), width);
    }
  });
}

void copy_through_gpu(const Matrix& to, const MatrixView& from, Job& job) {
  const Device device = to.view().device;
  const size_t width = bytes_of(from.slice(0, 1));
  // CUDA takes no pitch that is below the width, or of 2 GiB or more.
  const bool pitched = from.row_stride >= from.columns && from.row_stride < int64_t{1} << 28;
  const int64_t piece = pitched ? std::max<int64_t>(1, (int64_t{1} << 26) / from.columns) : 1;
  for (int64_t row = 0; row < from.rows; row += piece) {
    const CopyShape shape{.width = width,
                          .height = static_cast<size_t>(std::min(piece, from.rows - row)),
                          .to_pitch = width,
                          .from_pitch = pitched ? bytes_of<float>(from.row_stride) : width};
    cuda_plugin().copy(from.device.is_cuda() ? from.device.index : device.index,
                       to.values().data() + (row * from.columns), from.row<float>(row), shape,
                       job.resources().stream);
    job.advance();
  }
}

}  // namespace

size_t grant_memory(Device device, size_t wanted, size_t held, const Job& job) {
  const size_t limit = device.is_cuda() ? job.resources().gpu_memory_limit : job.memory_limit();
  if (limit != 0) wanted = std::min(wanted, limit - std::min(limit, held));
  return device.is_cuda() ? cuda_plugin().grant_memory(device.index, wanted) : wanted;
}

std::shared_ptr<void> allocate(Device device, size_t bytes, const Job& job) {
  if (!device.is_cuda()) return allocate_host(bytes);
  return cuda_plugin().allocate(device.index, bytes, job.resources().stream);
}

void copy_bytes(void* to, Device to_device, const void* from, Device from_device, size_t bytes,
                const Job& job) {
  cuda_plugin().copy(from_device.is_cuda() ? from_device.index : to_device.index, to, from,
                     {.width = bytes, .height = 1, .to_pitch = bytes, .from_pitch = bytes},
                     job.resources().stream);
}

Matrix copy_to(Device device, const MatrixView& rows, Job& job) {
  Matrix copy(allocate(device, bytes_of(rows), job), rows.rows, rows.columns, device);
  if (copy.values().empty()) return copy;
  if (device.is_cuda() || rows.device.is_cuda()) {
    copy_through_gpu(copy, rows, job);
  } else {
    copy_on_host(copy, rows, job);
  }
  return copy;
}

}  // namespace ilk
