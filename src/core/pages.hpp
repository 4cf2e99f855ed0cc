// Host memory mapped from the system. It grows without being copied, and freeing it gives it back.
#pragma once

#include <memory>
#include <span>

#include "core/numbers.hpp"

namespace ilk {

[[noreturn]] void refuse_allocation(size_t bytes);
/// A hint for large memory that has not been touched yet.
void prefer_huge_pages(void* start, size_t bytes);

class Pages {
 public:
  Pages() = default;
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages();

  [[nodiscard]] char* data() const { return data_; }
  /// Makes room for `count` bytes at `offset`, which may move the data.
  std::span<char> room(size_t offset, size_t count);
  /// Keeps the first `bytes`.
  void resize(size_t bytes);

 private:
  char* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace ilk
