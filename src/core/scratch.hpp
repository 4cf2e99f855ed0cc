// Working memory that the next search can have again. Fresh pages cost a fifth of a search with a
// large k, and of a small one that encodes its items.
#pragma once

#include <memory>

#include "core/job.hpp"

namespace ilk {

/// Uninitialised. Under an ample limit, up to 256 MB stay with the process once they are freed.
std::shared_ptr<void> allocate_scratch(size_t bytes, const Job& job);

template <class T>
std::shared_ptr<T[]> make_scratch(int64_t count, const Job& job) {
  return std::static_pointer_cast<T[]>(allocate_scratch(bytes_of<T>(count), job));
}

}  // namespace ilk
