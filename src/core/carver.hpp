// Several arrays in one block of memory, on any device.
#pragma once

#include "core/numbers.hpp"

namespace ilk {

/// Deals out aligned arrays from one block. Run over a null block, it measures the block.
class Carver {
 public:
  explicit Carver(void* block) : start_(reinterpret_cast<std::uintptr_t>(block)) {}

  template <class T>
  T* take(int64_t count) {
    const size_t offset = bytes_;
    bytes_ += round_up(count * static_cast<int64_t>(sizeof(T)), alignment);
    return reinterpret_cast<T*>(start_ + offset);  // NOLINT(performance-no-int-to-ptr)
  }
  [[nodiscard]] size_t bytes() const { return bytes_; }

  static constexpr int alignment = 256;

 private:
  std::uintptr_t start_;
  size_t bytes_ = 0;
};

template <class Layout>
size_t carved_bytes(Layout layout) {
  Carver carver(nullptr);
  layout(carver);
  return carver.bytes();
}

}  // namespace ilk
