// NumPy's npy: a magic, a version, a Python dict that describes the array, and then its bytes.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "core/pages.hpp"
#include "ilk/matrix.hpp"
#include "io/cells.hpp"
#include "io/reader.hpp"

namespace ilk::io {
namespace {

constexpr auto npos = std::string_view::npos;

struct Header {
  int64_t rows = 0;
  int64_t columns = 0;
  bool big_endian = false;
  bool fortran_order = false;
};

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

/// NumPy's name for a type code such as `f8`.
std::string type_name(std::string_view code) {
  if (code == "b1") return "bool";
  const auto kind = code.empty() ? npos : std::string_view("fiuc").find(code[0]);
  const auto bytes = kind == npos ? std::nullopt : parse_count(code.substr(1));
  if (!bytes || *bytes > 32) {
    return in_quotes(code);
  }
  constexpr std::array names{"float", "int", "uint", "complex"};
  return fmt::format("{}{}", names.at(kind), 8 * *bytes);
}

/// Returns whether the values are big-endian.
bool check_type(std::string_view descr, const Source& source) {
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
  if (code != "f4") {
    source.refuse(fmt::format("the array holds {}, not float32: save array.astype('float32')",
                              type_name(code)));
  }
  return big_endian;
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

Header read_header(Source& source) {
  const std::string dict = read_dict(source);
  const bool big_endian = check_type(value_of("descr", dict, source), source);
  const std::string_view order = value_of("fortran_order", dict, source);
  if (!order.starts_with("True") && !order.starts_with("False")) {
    source.refuse("the npy header's fortran_order is damaged");
  }
  const std::vector<int64_t> shape = parse_shape(value_of("shape", dict, source), source);
  if (shape.empty() || shape.size() > 2) {
    source.refuse(fmt::format("the array has {} axes, not 1 or 2: reshape it to (rows, columns)",
                              shape.size()));
  }
  const int64_t columns = shape.back();
  // An empty list, once saved, is no rows rather than one row of nothing.
  const int64_t rows = shape.size() == 2 ? shape[0] : std::min<int64_t>(columns, 1);
  if (columns > max_dimensions || (columns == 0 && rows > 0)) {
    source.refuse(
        fmt::format("the rows have {} values, but a row has 1 to {}", columns, max_dimensions));
  }
  if (rows > (int64_t{1} << 60) / std::max<int64_t>(columns, 1)) {
    source.refuse(fmt::format("the npy header claims {} rows, which no file can hold", rows));
  }
  return {.rows = rows,
          .columns = columns,
          .big_endian = big_endian,
          .fortran_order = order.starts_with("True") && rows > 1 && columns > 1};
}

class NpyReader final : public RowReader {
 public:
  explicit NpyReader(Source& source)
      : source_(source), header_(read_header(source)), size_(source.bytes_left()) {
    if (size_) {
      check_size(static_cast<size_t>(*size_));
    } else if (header_.fortran_order) {
      hold_stream();
    }
  }

  [[nodiscard]] int64_t columns() const override { return header_.columns; }
  [[nodiscard]] std::optional<int64_t> rows() const override {
    return size_ ? std::optional(header_.rows) : std::nullopt;
  }

  int64_t read(void* to, int64_t count) override {
    count = std::min(count, header_.rows - row_);
    const std::span words(static_cast<std::uint32_t*>(to), static_cast<size_t>(count * columns()));
    if (header_.fortran_order) {
      read_transposed(words.data(), count);
    } else {
      const size_t found = source_.read({static_cast<char*>(to), words.size_bytes()});
      if (found < words.size_bytes() || row_ + count == header_.rows) {
        check_size(bytes_of<float>(row_ * columns()) + found + source_.peek(1).size());
      }
    }
    if (header_.big_endian) {
      for (std::uint32_t& word : words) word = __builtin_bswap32(word);
    }
    row_ += count;
    return count;
  }

 private:
  [[nodiscard]] size_t data_bytes() const { return bytes_of<float>(header_.rows * columns()); }

  void check_size(size_t found) const {
    if (found < data_bytes()) {
      source_.refuse(fmt::format("the file is truncated: {} x {} values take {} bytes, found {}",
                                 header_.rows, columns(), data_bytes(), found));
    }
    if (found > data_bytes()) {
      source_.refuse(fmt::format("more bytes follow the {} x {} array: save one array to a file",
                                 header_.rows, columns()));
    }
  }

  // The first row ends in the last column, so a stream that cannot seek has to be kept whole.
  void hold_stream() {
    constexpr size_t piece = size_t{1} << 20;
    const size_t limit = source_.job().memory_limit();
    size_t held = 0;
    for (size_t added = piece; added == piece && held <= data_bytes(); held += added) {
      if (held > limit) {
        refuse_memory(fmt::format("{}: reordering a Fortran-order stream", source_.name()),
                      data_bytes(), limit, Device::cpu());
      }
      added = source_.read(stream_.room(held, piece));
    }
    check_size(held);
  }

  // Takes 16 columns at a time, so that the writes fill whole cache lines.
  void read_transposed(std::uint32_t* to, int64_t count) {
    constexpr int64_t band = 16;
    tile_.resize(static_cast<size_t>(std::min(band, columns()) * count));
    for (int64_t first = 0; first < columns() && count > 0; first += band) {
      const int64_t width = std::min(band, columns() - first);
      for (int64_t column = 0; column < width; ++column) {
        const std::span run(reinterpret_cast<char*>(tile_.data() + (column * count)),
                            bytes_of<float>(count));
        const size_t offset = bytes_of<float>(((first + column) * header_.rows) + row_);
        if (size_) {
          source_.read_ahead(run, static_cast<int64_t>(offset));
        } else {
          std::memcpy(run.data(), stream_.data() + offset, run.size());
        }
      }
      for (int64_t row = 0; row < count; ++row) {
        for (int64_t column = 0; column < width; ++column) {
          to[(row * columns()) + first + column] =
              tile_[static_cast<size_t>((column * count) + row)];
        }
      }
      source_.job().advance();
    }
  }

  Source& source_;
  Header header_;
  std::optional<int64_t> size_;
  int64_t row_ = 0;
  Pages stream_;
  std::vector<std::uint32_t> tile_;
};

}  // namespace

std::unique_ptr<RowReader> open_npy(Source& source) { return std::make_unique<NpyReader>(source); }

}  // namespace ilk::io
