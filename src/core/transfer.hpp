// Memory on any device: allocating it, and copying rows to and from it.
#pragma once

#include <functional>
#include <memory>

#include "core/job.hpp"
#include "core/rows.hpp"

namespace ilk {

std::shared_ptr<void> allocate(Device device, size_t bytes, const Job& job);
Matrix allocate_rows(Device device, int64_t rows, int64_t columns, ElementType type,
                     const Job& job);

/// Copies adjacent bytes between any two devices, and waits.
void copy_bytes(void* to, Device to_device, const void* from, Device from_device, size_t bytes,
                Job& job);

/// Writes rows [first, first + count) to host memory. Many threads call it at once.
using Fill = std::function<void(void* to, int64_t first, int64_t count)>;

/// The place for packed rows. On a GPU, no queued work may still use it, or be about to make it.
struct Destination {
  void* data;
  Device device;
  ElementType type;
};

/// On all the job's threads. Rows for a GPU pass through pinned memory, and their copies overlap
/// each other and the work on the job's stream.
void fill_rows(const Destination& to, int64_t rows, int64_t columns, const Fill& fill, Job& job);
/// The type may change as `convert` allows.
void copy_rows(const Destination& to, const RowSet& from, Job& job);

/// A packed copy of `rows` on `device`. Of sparse rows a GPU gets the entries. Their offsets stay
/// on the host, where plans read them, and must outlive the copy.
Matrix copy_to(Device device, const RowSet& rows, Job& job);
/// A packed copy on the host, as `type`.
Matrix copy_as(ElementType type, const RowSet& rows, Job& job);
/// The same of one or more parts in turn, which are all sparse, or all dense and of one width.
Matrix join_rows(ElementType type, std::span<const RowSet> parts, Job& job);

/// Waits for the work on the job's stream, if `device` is a GPU.
void wait_for(Device device, const Job& job);

}  // namespace ilk
