// fbin and its kin: the number of rows and of columns, as two uint32 or two uint64, and the rows.
#include <array>

#include "io/array.hpp"
#include "io/reader.hpp"

namespace ilk::io {
namespace {

struct Header {
  std::array<int64_t, 2> shape;
  int64_t bytes;
};

template <class Count>
std::optional<Header> header_of(Source& source) {
  std::array<Count, 2> shape{};
  const std::string_view start = source.peek(sizeof shape);
  if (start.size() < sizeof shape) return {};
  start.copy(reinterpret_cast<char*>(shape.data()), sizeof shape);
  return Header{.shape = {shape[0], shape[1]}, .bytes = sizeof shape};
}

bool fits(const std::optional<Header>& header, const Source& source, ElementType type) {
  if (!header || !source.bytes_left()) return false;
  const auto [rows, columns] = header->shape;
  if (columns < 1 || columns > max_dimensions) return false;
  const int64_t row_bytes = columns * static_cast<int64_t>(size_of(type));
  const int64_t bytes = *source.bytes_left() - header->bytes;
  if (bytes % row_bytes != 0) return false;
  const int64_t found = bytes / row_bytes;
  return found == rows || (type == ElementType::int32 && found - rows == rows);
}

}  // namespace

bool is_plain_bin(Source& source, ElementType type) {
  return fits(header_of<std::uint32_t>(source), source, type) ||
         fits(header_of<int64_t>(source), source, type);
}

std::unique_ptr<RowSource> open_bin(Source& source, ElementType type) {
  auto header = header_of<std::uint32_t>(source);
  // The upper half of a 64-bit count of rows lies where the columns would, and is nearly always 0.
  if (const auto wide = header_of<int64_t>(source);
      wide &&
      (header->shape[1] == 0 || (fits(wide, source, type) && !fits(header, source, type)))) {
    header = wide;
  }
  if (!header) source.refuse("the header is truncated");
  source.skip(header->bytes);
  ArrayLayout layout = matrix_of(header->shape, stored_as(type), source);
  if (type == ElementType::int32) {  // ground truth has a distance for each id
    layout.after = 4 * layout.rows * layout.columns;
    layout.may_end_early = true;
  }
  return open_array(source, layout);
}

}  // namespace ilk::io
