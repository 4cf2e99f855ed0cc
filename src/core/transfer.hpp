// Memory on any device: how much a job may take, allocating it, and copying rows to and from it.
#pragma once

#include <memory>

#include "core/job.hpp"
#include "ilk/matrix.hpp"

namespace ilk {

/// As much of `wanted` as the job's limit for `device` leaves once `held` bytes are taken.
size_t grant_memory(Device device, size_t wanted, size_t held, const Job& job);

std::shared_ptr<void> allocate(Device device, size_t bytes, const Job& job);

/// Copies adjacent bytes from a GPU or to one, and waits.
void copy_bytes(void* to, Device to_device, const void* from, Device from_device, size_t bytes,
                const Job& job);

/// A contiguous copy of `rows` on `device`.
Matrix copy_to(Device device, const MatrixView& rows, Job& job);

inline size_t bytes_of(const MatrixView& rows) {
  return static_cast<size_t>(rows.rows * rows.columns) * size_of(rows.type);
}

}  // namespace ilk
