// Dense row-major matrices: a view that borrows memory, and a matrix that owns it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "ilk/resources.hpp"

namespace ilk {

/// The longest row that any job or file reader accepts.
inline constexpr std::int64_t max_dimensions = std::int64_t{1} << 20;

enum class ElementType : std::uint8_t { float32 };

constexpr std::size_t size_of(ElementType /*type*/) { return sizeof(float); }

/// Rows of numbers in host or GPU memory. The elements of one row are adjacent.
struct MatrixView {
  const void* data = nullptr;
  ElementType type = ElementType::float32;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t row_stride = 0;  ///< in elements
  Device device = Device::cpu();

  MatrixView() = default;
  MatrixView(const float* values, std::int64_t row_count, std::int64_t column_count,
             Device location = Device::cpu())
      : data(values),
        rows(row_count),
        columns(column_count),
        row_stride(column_count),
        device(location) {}

  template <class T>
  [[nodiscard]] const T* row(std::int64_t index) const {
    return static_cast<const T*>(data) + (index * row_stride);
  }

  /// `count` rows from `first`, taking every `step`-th.
  [[nodiscard]] MatrixView slice(std::int64_t first, std::int64_t count,
                                 std::int64_t step = 1) const {
    MatrixView part = *this;
    part.data = static_cast<const std::byte*>(data) +
                (first * row_stride * static_cast<std::int64_t>(size_of(type)));
    part.rows = count;
    part.row_stride = row_stride * step;
    return part;
  }
};

/// A contiguous matrix that keeps its memory alive. Copies share that memory.
class Matrix {
 public:
  Matrix() = default;
  /// Uninitialised float32 rows in host memory.
  Matrix(std::int64_t rows, std::int64_t columns);
  /// Takes over `storage`, which holds the rows on `device`.
  Matrix(std::shared_ptr<void> storage, std::int64_t rows, std::int64_t columns,
         Device device = Device::cpu());

  [[nodiscard]] std::int64_t rows() const { return view_.rows; }
  [[nodiscard]] std::int64_t columns() const { return view_.columns; }
  [[nodiscard]] std::span<float> values() const {
    return {static_cast<float*>(storage_.get()), static_cast<std::size_t>(rows() * columns())};
  }
  [[nodiscard]] const MatrixView& view() const { return view_; }
  operator const MatrixView&() const { return view_; }  // NOLINT(google-explicit-constructor)

 private:
  std::shared_ptr<void> storage_;
  MatrixView view_;
};

}  // namespace ilk
