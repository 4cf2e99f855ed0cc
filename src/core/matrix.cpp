// The matrix that owns its memory, and the names of the element types.
#include "ilk/matrix.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "core/buffer.hpp"
#include "core/text.hpp"
#include "ilk/error.hpp"
#include "ilk/source.hpp"

namespace ilk {
namespace {

constexpr auto type_names = std::to_array<std::string_view>(
    {"float32", "float64", "float16", "bfloat16", "int8", "uint8", "int32"});

}  // namespace

size_t matrix_bytes(int64_t rows, int64_t columns, ElementType type) {
  int64_t count = 0;
  if (rows < 0 || columns < 0 || __builtin_mul_overflow(rows, columns, &count) ||
      count > int64_t{1} << 59) {
    throw InputError(fmt::format("a matrix cannot have {} rows of {} columns", rows, columns));
  }
  return static_cast<size_t>(count) * size_of(type);
}

ElementType parse_element_type(std::string_view text) {
  const auto* found = std::ranges::find(type_names, ascii_lower(text));
  if (found != type_names.end()) return static_cast<ElementType>(found - type_names.begin());
  throw InputError(
      fmt::format("unknown element type '{}': use one of {}", text, fmt::join(type_names, ", ")));
}

std::string_view to_string(ElementType type) { return type_names.at(static_cast<size_t>(type)); }

Matrix::Matrix(int64_t rows, int64_t columns, ElementType type)
    : Matrix(allocate_host(matrix_bytes(rows, columns, type)), rows, columns, Device::cpu(), type) {
}

Matrix::Matrix(std::shared_ptr<void> storage, int64_t rows, int64_t columns, Device device,
               ElementType type)
    : storage_(std::move(storage)), view_(storage_.get(), type, rows, columns, device) {}

Matrix::Matrix(const std::shared_ptr<const void>& owner, const MatrixView& rows)
    : storage_(std::const_pointer_cast<void>(owner), const_cast<void*>(rows.data)), view_(rows) {}

void Matrix::refuse_type(ElementType asked) const {
  throw InputError(fmt::format("the matrix holds {}, not {}", to_string(type()), to_string(asked)));
}

void RowSource::read_at(void* /*to*/, int64_t /*first*/, int64_t /*count*/) const {
  throw InputError("a source that tells its number of rows must also override read_at");
}

}  // namespace ilk
