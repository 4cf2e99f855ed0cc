// Host allocation.
#include "core/buffer.hpp"

#include <algorithm>
#include <cstdlib>

#include "core/pages.hpp"

namespace ilk {

std::shared_ptr<void> allocate_host(size_t bytes) {
  // malloc would keep larger buffers after they are freed, beyond any limit.
  if (bytes >= size_t{256} << 10) {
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
