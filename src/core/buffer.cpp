// Host allocation, and the matrix that owns it.
#include "core/buffer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "core/pages.hpp"
#include "ilk/error.hpp"
#include "ilk/matrix.hpp"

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

namespace {

size_t matrix_bytes(int64_t rows, int64_t columns) {
  int64_t count = 0;
  if (rows < 0 || columns < 0 || __builtin_mul_overflow(rows, columns, &count) ||
      count > int64_t{1} << 60) {
    throw InputError(fmt::format("a matrix cannot have {} rows of {} columns", rows, columns));
  }
  return bytes_of<float>(count);
}

}  // namespace

Matrix::Matrix(int64_t rows, int64_t columns)
    : Matrix(allocate_host(matrix_bytes(rows, columns)), rows, columns) {}

Matrix::Matrix(std::shared_ptr<void> storage, int64_t rows, int64_t columns, Device device)
    : storage_(std::move(storage)),
      view_(static_cast<const float*>(storage_.get()), rows, columns, device) {}

}  // namespace ilk
