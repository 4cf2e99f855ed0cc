// Host allocation.
#include "core/buffer.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "core/pages.hpp"

namespace ilk {

namespace {

/// malloc would keep larger buffers after they are freed, beyond any limit.
constexpr size_t least_mapped = size_t{256} << 10;
/// From this size on, malloc too maps fresh pages every time.
constexpr size_t least_mapped_result = size_t{32} << 20;
constexpr size_t cache_line = 64;

}  // namespace

std::shared_ptr<void> allocate_result(size_t bytes) {
  if (bytes >= least_mapped_result) return allocate_host(bytes);
  // Aligned by hand: what posix_memalign trims off keeps it from reusing a block.
  size_t room = bytes + cache_line;
  std::shared_ptr<void> block(std::malloc(room), std::free);
  if (!block) refuse_allocation(bytes);
  void* start = block.get();
  return {block, std::align(cache_line, bytes, start, room)};
}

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
  void* memory = nullptr;
  if (posix_memalign(&memory, cache_line, std::max(bytes, cache_line)) != 0)
    refuse_allocation(bytes);
  return {memory, std::free};
}

}  // namespace ilk
