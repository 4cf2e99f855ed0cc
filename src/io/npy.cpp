// NumPy's npy: a magic, a version, a Python dict that describes the array, and then its bytes.
#include "io/npy.hpp"

#include <fmt/format.h>

#include <cstring>
#include <vector>

#include "core/elements.hpp"
#include "io/cells.hpp"
#include "io/reader.hpp"

namespace ilk::io {
namespace {

constexpr auto npos = std::string_view::npos;

std::string read_dict(Source& source) {
  if (!source.peek(npy_magic.size()).starts_with(npy_magic)) {
    source.refuse("this is not an npy file: it does not start with NumPy's magic");
  }
  const auto take = [&](size_t count) {
    std::string bytes(count, '\0');
    if (source.read(bytes) < count) source.refuse("the npy header is truncated");
    return bytes;
  };
  const int version = static_cast<unsigned char>(take(npy_magic.size() + 2)[npy_magic.size()]);
  if (version < 1 || version > 3) {
    source.refuse(fmt::format("this is npy version {}, but ilk reads 1 to 3", version));
  }
  const std::string length_field = take(version == 1 ? 2 : 4);
  std::uint32_t length = 0;
  std::memcpy(&length, length_field.data(), length_field.size());
  if (length > 1U << 20) source.refuse(fmt::format("the npy header claims {} bytes", length));
  return take(length);
}

/// What follows `'key':` in the dict.
std::string_view value_of(std::string_view key, std::string_view dict, const Source& source) {
  const size_t colon = dict.find(':', dict.find(key));
  const size_t start = colon == npos ? npos : dict.find_first_not_of(' ', colon + 1);
  if (start == npos) source.refuse(fmt::format("the npy header is damaged: it has no {}", key));
  return dict.substr(start);
}

Stored parse_type(std::string_view descr, const Source& source) {
  if (descr.starts_with('[')) {
    source.refuse("the array has named fields: save a plain float32 array instead");
  }
  std::string_view code = descr.substr(1, descr.find(descr[0], 1) - 1);
  const bool big_endian = code.starts_with('>');
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  if (code.starts_with('O')) {
    source.refuse(
        "this is an object array, which is a pickle: save numpy.stack(array).astype('float32')");
  }
  if (code == "b1") return stored_as(ElementType::uint8);
  // A capital U is a string.
  const auto bytes = code.empty() || code[0] == 'U' ? std::nullopt : parse_count(code.substr(1));
  auto stored = bytes ? stored_by_letter(code[0], *bytes) : std::nullopt;
  if (!stored) {
    source.refuse(fmt::format(
        "the array holds {}, not integers or floats of up to 64 bits: save array.astype('float32')",
        in_quotes(code)));
  }
  stored->big_endian = big_endian;
  return *stored;
}

std::vector<int64_t> parse_shape(std::string_view tuple, const Source& source) {
  const size_t close = tuple.find(')');
  if (!tuple.starts_with('(') || close == npos) source.refuse("the npy header's shape is damaged");
  std::vector<int64_t> shape;
  for (std::string_view cell : split(tuple.substr(1, close - 1), ',')) {
    if (cell.ends_with('L')) cell.remove_suffix(1);  // as Python 2 wrote integers
    const auto extent = parse_count(cell);
    if (!extent) source.refuse(fmt::format("the npy header's shape holds {}", in_quotes(cell)));
    shape.push_back(*extent);
  }
  return shape;
}

}  // namespace

NpyHeader read_npy_header(Source& source) {
  const std::string dict = read_dict(source);
  const Stored stored = parse_type(value_of("descr", dict, source), source);
  const std::string_view order = value_of("fortran_order", dict, source);
  if (!order.starts_with("True") && !order.starts_with("False")) {
    source.refuse("the npy header's fortran_order is damaged");
  }
  return {.stored = stored,
          .fortran_order = order.starts_with("True"),
          .shape = parse_shape(value_of("shape", dict, source), source)};
}

std::string read_npy_word(Source& source) {
  const std::string dict = read_dict(source);
  constexpr size_t longest = 256;
  const std::string_view descr = value_of("descr", dict, source);
  std::string word(source.peek(longest).substr(0, longest));
  if (descr.substr(0, 3).find_first_of("SU") == npos || word.size() == longest) {
    source.refuse("the array is not a short string");
  }
  std::erase(word, '\0');  // padding, and the upper bytes of UTF-32
  return word;
}

IntegerArray read_integers(Source& source) {
  NpyHeader header = read_npy_header(source);
  if (header.stored.kind == Stored::Kind::floating)
    source.refuse("ids must be integers, not floats");
  if (header.stored.bytes == 1) {
    source.refuse("this may be a mask: save the ids, as numpy.flatnonzero(mask) gives them");
  }
  IntegerArray array;
  if (header.shape.size() == 2) array.rows = header.shape[0];
  if (header.shape.size() == 1) header.shape.push_back(1);
  // Taken for float64, 64-bit integers pass through the reader with their bits unchanged.
  const bool raw = header.stored.bytes == 8;
  if (raw) header.stored.kind = Stored::Kind::floating;
  ArrayLayout layout = matrix_of(header.shape, header.stored, source);
  layout.fortran_order = header.fortran_order;
  const Matrix matrix = load(*open_array(source, layout), source.job().resources());
  std::vector<double> wide(matrix.rows() * matrix.columns());
  convert(wide.data(), ElementType::float64, matrix.data(), matrix.type(), std::ssize(wide));
  for (const double value : wide) {
    array.values.push_back(raw ? same_bits<int64_t>(value) : static_cast<int64_t>(value));
  }
  return array;
}

std::unique_ptr<RowSource> open_npy(Source& source) {
  const NpyHeader header = read_npy_header(source);
  ArrayLayout layout = matrix_of(header.shape, header.stored, source);
  layout.fortran_order = header.fortran_order;
  return open_array(source, layout);
}

}  // namespace ilk::io
