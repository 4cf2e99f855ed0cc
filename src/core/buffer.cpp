// Host allocation.
#include "core/buffer.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "core/pages.hpp"

namespace ilk {

/// malloc would keep larger buffers after they are freed, beyond any limit.
constexpr size_t least_mapped = size_t{256} << 10;

std::shared_ptr<void> allocate_zeroed(size_t bytes) {
  std::shared_ptr<void> memory = allocate_host(bytes);
  if (bytes < least_mapped) std::memset(memory.get(), 0, bytes);
  return memory;
}

std::shared_ptr<void> allocate_host(size_t bytes) {
  if (bytes >= least_mapped) {
    const auto pages = std::make_shared<Pages>();
    pages->resize(bytes);
    return {pages, pages->data()};
  }
  constexpr size_t cache_line = 64;
  void* memory = nullptr;
  if (posix_memalign(&memory, cache_line, std::max(bytes, cache_line)) != 0)
    refuse_allocation(bytes);
  return {memory, std::free};
}

}  // namespace ilk
