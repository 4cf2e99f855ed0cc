// Moves rows between the host and GPUs, in pieces small enough to cancel between.
#include "core/transfer.hpp"

#include <algorithm>
#include <cstring>

#include "core/buffer.hpp"
#include "core/csr.hpp"
#include "core/plugin.hpp"

namespace ilk {
namespace {

/// Below this, the driver's own way through pinned memory is as fast as threads are.
constexpr size_t small_copy = size_t{512} << 10;

char* offset(void* start, size_t bytes) { return static_cast<char*>(start) + bytes; }
const char* offset(const void* start, size_t bytes) {
  return static_cast<const char*>(start) + bytes;
}

/// 16 threads fill a GPU's bus even from a file. Fewer pin less memory where that is short.
int most_channels(const Job& job) {
  return static_cast<int>(std::clamp<size_t>(job.memory_limit() / 8 / channel_bytes, 4, 16));
}

/// Runs `move(first, count)` over `units` of `each` bytes, on as many threads as that repays.
void in_pieces(int64_t units, size_t each, bool through_channels, Job& job,
               const std::function<void(int64_t, int64_t)>& move) {
  const size_t bytes = units * each;
  const int workers = std::min(job.workers_for(static_cast<double>(bytes) / 8),
                               through_channels ? most_channels(job) : job.threads());
  const size_t piece_bytes = std::clamp<size_t>(bytes / workers, small_copy / 2, channel_bytes);
  const auto piece = static_cast<int64_t>(std::max<size_t>(piece_bytes / each, 1));
  // The first pieces grow from almost nothing, so that the bus need not wait for a whole one.
  const int64_t growing = through_channels && units > 2 * piece * workers ? workers : 1;
  const auto edge = [&](int64_t task) {
    const int64_t early = std::min(task, growing);
    return std::min(units,
                    (piece * early * (early + 1) / (2 * growing)) + (piece * (task - early)));
  };
  job.for_each(ceil_div(units, piece) + (growing / 2), workers, [&](int64_t task, int /*worker*/) {
    if (edge(task) < edge(task + 1)) move(edge(task), edge(task + 1) - edge(task));
  });
}

void pack_rows(void* to, ElementType type, const RowSet& from) {
  const size_t width = from.columns * size_of(type);
  if (from.packed() && type == from.type()) {
    if (from.guard != nullptr) from.guard->check(from.stored.data, from.bytes());
    std::memcpy(to, from.stored.data, from.bytes());
    return;
  }
  // In Fortran order, a few columns of neighbouring rows share their cache lines.
  const int64_t run = from.adjacent() ? from.columns : 16;
  const int64_t step = from.stored.column_stride * static_cast<int64_t>(size_of(from.type()));
  constexpr int64_t block = 128;
  for (int64_t first = 0; first < from.rows; first += block) {
    for (int64_t column = 0; column < from.columns; column += run) {
      for (int64_t row = first; row < std::min(from.rows, first + block); ++row) {
        convert(offset(to, (row * width) + (column * size_of(type))), type,
                static_cast<const char*>(from.row(row)) + (column * step), from.type(),
                std::min(run, from.columns - column), from.stored.column_stride);
      }
    }
  }
}

void copy_from_gpu(const Destination& to, const RowSet& from, Job& job) {
  if (from.packed()) {
    copy_bytes(to.data, to.device, from.stored.data, from.device(), from.bytes(), job);
    return;
  }
  const size_t width = row_bytes(from.stored);
  const bool there = to.device == from.device();
  const size_t each = (there ? 0 : width) + 8;
  const auto piece = std::max<int64_t>(1, static_cast<int64_t>((size_t{16} << 20) / each));
  const auto packed = allocate(from.device(), there ? 0 : std::min(piece, from.rows) * width, job);
  for (int64_t first = 0; first < from.rows; first += piece, job.advance()) {
    const RowSet part = from.slice(first, std::min(piece, from.rows - first));
    void* place = offset(to.data, first * width);
    cuda_plugin().gather(there ? place : packed.get(), part, job);
    if (!there) copy_bytes(place, to.device, packed.get(), from.device(), part.bytes(), job);
  }
}

/// Between the host and a GPU. The offsets are borrowed, so the entries keep their numbers.
Matrix move_entries(Device device, const RowSet& rows, Job& job) {
  struct Owner {
    Matrix packed;
    std::shared_ptr<void> entries;
  };
  const auto owner = std::make_shared<Owner>();
  if (rows.picked != nullptr) owner->packed = join_csr({&rows, 1}, rows.type(), job);
  const MatrixView& from = rows.picked != nullptr ? owner->packed.view() : rows.stored;
  const int64_t first = from.offsets[0];
  const size_t size = size_of(from.type);
  const size_t value_bytes = from.entries() * size;
  const size_t index_bytes = bytes_of<std::int32_t>(from.entries());
  owner->entries = allocate(device, value_bytes + index_bytes, job);
  char* values = offset(owner->entries.get(), 0);
  auto* indices = reinterpret_cast<std::int32_t*>(values + value_bytes);
  const char* given_values = offset(from.data, first * size);
  if (device.is_cuda()) {
    // Both arrays travel as one, as each copy has its wait.
    const auto fill = [&](void* to, size_t at, size_t count) {
      const size_t split = std::clamp(value_bytes, at, at + count) - at;
      if (split > 0) std::memcpy(to, given_values + at, split);
      if (split == count) return;
      std::memcpy(offset(to, split), offset(from.indices + first, at + split - value_bytes),
                  count - split);
    };
    wait_for(device, job);
    fill_rows({.data = values, .device = device, .type = ElementType::uint8},
              static_cast<int64_t>(value_bytes + index_bytes), 1, fill, job);
  } else {
    copy_bytes(values, device, given_values, from.device, value_bytes, job);
    copy_bytes(indices, device, from.indices + first, from.device, index_bytes, job);
  }
  MatrixView view = from;
  view.device = device;
  view.data = values - (first * size);
  view.indices = indices - first;
  return {owner, view};
}

}  // namespace

std::shared_ptr<void> allocate(Device device, size_t bytes, const Job& job) {
  if (!device.is_cuda()) return allocate_host(bytes);
  return cuda_plugin().allocate(device.index, bytes, job.resources().stream);
}

Matrix allocate_rows(Device device, int64_t rows, int64_t columns, ElementType type,
                     const Job& job) {
  return {allocate(device, rows * columns * size_of(type), job), rows, columns, device, type};
}

void wait_for(Device device, const Job& job) {
  if (device.is_cuda())
    cuda_plugin().copy(device.index, nullptr, nullptr, 0, job.resources().stream);
}

void copy_bytes(void* to, Device to_device, const void* from, Device from_device, size_t bytes,
                Job& job) {
  if (bytes == 0) return;
  if (!to_device.is_cuda() && !from_device.is_cuda()) {
    in_pieces(static_cast<int64_t>(bytes), 1, false, job, [&](int64_t first, int64_t count) {
      std::memcpy(offset(to, first), offset(from, first), count);
    });
    return;
  }
  const CudaPlugin& cuda = cuda_plugin();
  const bool up = !from_device.is_cuda();
  const Device gpu = up ? to_device : from_device;
  if (bytes <= small_copy || to_device.is_cuda() == from_device.is_cuda()) {
    cuda.copy(gpu.index, to, from, bytes, job.resources().stream);
    return;
  }
  wait_for(gpu, job);
  if (up) {
    copy_rows({.data = to, .device = gpu, .type = ElementType::uint8},
              MatrixView(from, ElementType::uint8, static_cast<int64_t>(bytes), 1), job);
    return;
  }
  in_pieces(static_cast<int64_t>(bytes), 1, true, job, [&](int64_t first, int64_t count) {
    const std::shared_ptr<Channel> channel = cuda.channel(gpu.index, count);
    channel->copy(channel->pinned(), offset(from, first), count);
    std::memcpy(offset(to, first), channel->pinned(), count);
  });
}

void fill_rows(const Destination& to, int64_t rows, int64_t columns, const Fill& fill, Job& job) {
  const size_t width = columns * size_of(to.type);
  if (rows == 0 || width == 0) return;
  in_pieces(rows, width, to.device.is_cuda(), job, [&](int64_t first, int64_t count) {
    if (!to.device.is_cuda()) return fill(offset(to.data, first * width), first, count);
    const std::shared_ptr<Channel> channel = cuda_plugin().channel(to.device.index, count * width);
    fill(channel->pinned(), first, count);
    channel->copy(offset(to.data, first * width), channel->pinned(), count * width);
  });
}

void copy_rows(const Destination& to, const RowSet& from, Job& job) {
  if (from.bytes() == 0) return;
  if (from.device().is_cuda() && to.type != from.type()) {
    copy_rows(to, copy_to(Device::cpu(), from, job), job);
  } else if (from.device().is_cuda()) {
    copy_from_gpu(to, from, job);
  } else if (to.device.is_cuda() && from.packed() && to.type == from.type() &&
             cuda_plugin().is_pinned(from.stored.data)) {
    const std::shared_ptr<Channel> channel = cuda_plugin().channel(to.device.index, 0);
    // Other copies wait behind each piece.
    constexpr size_t piece = size_t{16} << 20;
    for (size_t first = 0; first < from.bytes(); first += piece, job.advance()) {
      channel->copy(offset(to.data, first), offset(from.stored.data, first),
                    std::min(piece, from.bytes() - first));
    }
  } else {
    const auto pack = [&](void* place, int64_t first, int64_t count) {
      pack_rows(place, to.type, from.slice(first, count));
    };
    fill_rows(to, from.rows, from.columns, pack, job);
  }
}

Matrix copy_to(Device device, const RowSet& rows, Job& job) {
  if (rows.is_sparse())
    return device.is_cuda() ? move_entries(device, rows, job) : copy_as(rows.type(), rows, job);
  Matrix copy = allocate_rows(device, rows.rows, rows.columns, rows.type(), job);
  if (device.is_cuda() && rows.packed() && rows.guard == nullptr) {
    copy_bytes(copy.data(), device, rows.stored.data, rows.device(), rows.bytes(), job);
  } else {
    wait_for(device, job);
    copy_rows({.data = copy.data(), .device = device, .type = rows.type()}, rows, job);
  }
  return copy;
}

Matrix copy_as(ElementType type, const RowSet& rows, Job& job) {
  if (rows.is_sparse() && rows.device().is_cuda())
    return copy_as(type, move_entries(Device::cpu(), rows, job), job);
  return join_rows(type, {&rows, 1}, job);
}

Matrix join_rows(ElementType type, std::span<const RowSet> parts, Job& job) {
  if (parts[0].is_sparse()) return join_csr(parts, type, job);
  int64_t rows = 0;
  for (const RowSet& part : parts) rows += part.rows;
  Matrix all(rows, parts[0].columns, type);
  void* place = all.data();
  for (const RowSet& part : parts) {
    copy_rows({.data = place, .device = Device::cpu(), .type = type}, part, job);
    place = offset(place, part.rows * row_bytes(all));
  }
  return all;
}

}  // namespace ilk
