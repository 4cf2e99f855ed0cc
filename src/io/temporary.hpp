// Room for what does not fit in memory.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <span>

#include "core/budget.hpp"
#include "core/pages.hpp"
#include "io/descriptor.hpp"

namespace ilk::io {

/// A file in `temp_dir`. It has no name, so it goes with its last descriptor or mapping, or with
/// the process however that ends.
Descriptor temporary_file(const Resources& resources, Job& job);

/// A growing array. All those of a job keep to half of its memory limit: one that would pass that
/// moves to a temporary file, which is mapped.
class Store {
 public:
  explicit Store(Job& job);
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;

  /// Valid until the array grows.
  template <class T>
  [[nodiscard]] std::span<T> all() const {
    return {reinterpret_cast<T*>(data_), size_ / sizeof(T)};
  }
  [[nodiscard]] bool is_in_file() const { return file_ != nullptr; }

  /// Adds `count` zeros, and returns the first.
  template <class T>
  T* extend(int64_t count) {
    return reinterpret_cast<T*>(grow(bytes_of<T>(count)));
  }
  template <class Range>
  void append(const Range& values) {
    std::ranges::copy(values, extend<std::ranges::range_value_t<Range>>(std::ssize(values)));
  }

  /// Hands the array over, and starts an empty one.
  std::shared_ptr<void> release();

 private:
  class MappedFile;

  char* grow(size_t bytes);
  void move_to_file();

  Job& job_;
  std::optional<Hold> hold_;
  std::shared_ptr<Pages> pages_;
  std::shared_ptr<MappedFile> file_;
  char* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace ilk::io
