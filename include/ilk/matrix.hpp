// Dense and sparse matrices: a view that borrows memory, and a matrix that owns it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "ilk/resources.hpp"

namespace ilk {

/// The longest dense row that a search or a file reader accepts.
inline constexpr std::int64_t max_dimensions = std::int64_t{1} << 20;
inline constexpr std::int64_t max_sparse_columns = INT32_MAX;

/// Saved indexes store these numbers, so new types go at the end.
enum class ElementType : std::uint8_t { float32, float64, float16, bfloat16, int8, uint8, int32 };

/// IEEE 754 binary16.
struct Float16 {
  std::uint16_t bits;
};

/// The upper half of a float32.
struct BFloat16 {
  std::uint16_t bits;
};

constexpr ElementType type_of(const float* /*values*/) { return ElementType::float32; }
constexpr ElementType type_of(const double* /*values*/) { return ElementType::float64; }
constexpr ElementType type_of(const Float16* /*values*/) { return ElementType::float16; }
constexpr ElementType type_of(const BFloat16* /*values*/) { return ElementType::bfloat16; }
constexpr ElementType type_of(const std::int8_t* /*values*/) { return ElementType::int8; }
constexpr ElementType type_of(const std::uint8_t* /*values*/) { return ElementType::uint8; }
constexpr ElementType type_of(const std::int32_t* /*values*/) { return ElementType::int32; }

constexpr std::size_t size_of(ElementType type) {
  if (type == ElementType::float64) return 8;
  if (type == ElementType::float16 || type == ElementType::bfloat16) return 2;
  return type == ElementType::int8 || type == ElementType::uint8 ? 1 : 4;
}

/// Reads a name such as "float16", in any letter case.
ElementType parse_element_type(std::string_view text);
std::string_view to_string(ElementType type);

/// Rows of numbers. Dense ones lie in host or GPU memory; their strides count elements, and may be
/// zero or negative. Sparse ones, which `csr` makes, lie in host memory.
struct MatrixView {
  const void* data = nullptr;
  ElementType type = ElementType::float32;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 1;
  Device device = Device::cpu();
  /// Sparse row i has the entries from `offsets[i]` up to `offsets[i + 1]` of `indices`, which are
  /// columns, and of `data`. They may come in any order, and those of one column add up.
  const std::int64_t* offsets = nullptr;
  const std::int32_t* indices = nullptr;
  /// Says of sparse rows that any number of empty columns may follow, as in a LIBSVM file.
  bool open_width = false;

  MatrixView() = default;
  MatrixView(const void* values, ElementType element_type, std::int64_t row_count,
             std::int64_t column_count, Device location = Device::cpu())
      : data(values),
        type(element_type),
        rows(row_count),
        columns(column_count),
        row_stride(column_count),
        device(location) {}
  template <class T = float>
  MatrixView(const T* values, std::int64_t row_count, std::int64_t column_count,
             Device location = Device::cpu())
      : MatrixView(values, type_of(values), row_count, column_count, location) {}
  MatrixView(std::nullptr_t, std::int64_t row_count, std::int64_t column_count,
             Device location = Device::cpu())
      : MatrixView(nullptr, ElementType::float32, row_count, column_count, location) {}

  /// Compressed sparse rows. `row_offsets` has `row_count + 1` numbers.
  template <class T>
  static MatrixView csr(std::int64_t row_count, std::int64_t column_count,
                        const std::int64_t* row_offsets, const std::int32_t* column_indices,
                        const T* values) {
    MatrixView view(values, row_count, column_count);
    view.row_stride = 0;
    view.offsets = row_offsets;
    view.indices = column_indices;
    return view;
  }

  [[nodiscard]] bool is_sparse() const { return offsets != nullptr; }
  /// How many values are stored.
  [[nodiscard]] std::int64_t entries() const {
    return is_sparse() ? offsets[rows] - offsets[0] : rows * columns;
  }

  /// The first element of a dense row.
  template <class T = void>
  [[nodiscard]] const T* row(std::int64_t index) const {
    const void* start = static_cast<const std::byte*>(data) +
                        (index * row_stride * static_cast<std::int64_t>(size_of(type)));
    return static_cast<const T*>(start);
  }

  /// `count` rows from `first`. Of dense rows it can take every `step`-th.
  [[nodiscard]] MatrixView slice(std::int64_t first, std::int64_t count,
                                 std::int64_t step = 1) const {
    MatrixView part = *this;
    if (is_sparse()) {
      part.offsets += first;
      part.rows = count;
      return part;
    }
    part.data = row(first);
    part.rows = count;
    part.row_stride = row_stride * step;
    return part;
  }
};

/// A matrix that keeps its memory alive: contiguous and row-major, or sparse. Copies share that
/// memory.
class Matrix {
 public:
  Matrix() = default;
  /// Uninitialised rows in host memory.
  Matrix(std::int64_t rows, std::int64_t columns, ElementType type = ElementType::float32);
  /// Takes over `storage`, which holds the rows on `device`.
  Matrix(std::shared_ptr<void> storage, std::int64_t rows, std::int64_t columns,
         Device device = Device::cpu(), ElementType type = ElementType::float32);
  /// Keeps `owner`, which holds the arrays of `rows`. Without one, it borrows them.
  Matrix(const std::shared_ptr<const void>& owner, const MatrixView& rows);

  [[nodiscard]] bool is_sparse() const { return view_.is_sparse(); }
  [[nodiscard]] std::int64_t rows() const { return view_.rows; }
  [[nodiscard]] std::int64_t columns() const { return view_.columns; }
  [[nodiscard]] ElementType type() const { return view_.type; }
  [[nodiscard]] void* data() const { return storage_.get(); }
  /// All that are stored. Throws `InputError` unless the elements are of type `T`.
  template <class T = float>
  [[nodiscard]] std::span<T> values() const {
    if (type_of(static_cast<T*>(data())) != type()) refuse_type(type_of(static_cast<T*>(data())));
    return {static_cast<T*>(data()) + (is_sparse() ? view_.offsets[0] : 0),
            static_cast<std::size_t>(view_.entries())};
  }
  [[nodiscard]] const MatrixView& view() const { return view_; }
  operator const MatrixView&() const { return view_; }  // NOLINT(google-explicit-constructor)

 private:
  [[noreturn]] void refuse_type(ElementType asked) const;

  std::shared_ptr<void> storage_;
  MatrixView view_;
};

}  // namespace ilk
