// Uninitialised host memory, aligned for SIMD and on huge pages where it is large.
#pragma once

#include <memory>
#include <type_traits>

#include "core/numbers.hpp"
#include "ilk/matrix.hpp"

namespace ilk {

/// Throws `InputError` for an impossible shape.
size_t matrix_bytes(int64_t rows, int64_t columns, ElementType type);

std::shared_ptr<void> allocate_host(size_t bytes);
/// For what outlives its job. malloc reuses such memory, which spares the page faults.
std::shared_ptr<void> allocate_result(size_t bytes);
/// For memory that may be written to a file with its gaps.
std::shared_ptr<void> allocate_zeroed(size_t bytes);

template <class T>
class Buffer {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  Buffer() = default;
  explicit Buffer(int64_t count) : storage_(allocate_host(bytes_of<T>(count))) {}

  [[nodiscard]] T* data() const { return static_cast<T*>(storage_.get()); }
  T& operator[](int64_t index) const { return data()[index]; }

 private:
  std::shared_ptr<void> storage_;
};

}  // namespace ilk
