// Reads an array's rows as they lie, and then reorders, swaps and widens them in place.
#include "io/array.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "core/pages.hpp"
#include "ilk/error.hpp"

namespace ilk::io {
namespace {

using Kind = Stored::Kind;

/// Returns `use(T{})` for the unsigned integer T of that size.
template <class Use>
auto with_word(int bytes, Use use) {
  if (bytes == 1) return use(std::uint8_t{});
  if (bytes == 2) return use(std::uint16_t{});
  return bytes == 4 ? use(std::uint32_t{}) : use(std::uint64_t{});
}

template <class T>
T swapped(T word) {
  if constexpr (sizeof(T) == 2) return __builtin_bswap16(word);
  if constexpr (sizeof(T) == 4) return __builtin_bswap32(word);
  if constexpr (sizeof(T) == 8) return __builtin_bswap64(word);
  return word;
}

/// The element type that holds these numbers as they are, if there is one.
std::optional<ElementType> own_type(const Stored& stored) {
  using enum ElementType;
  for (const ElementType type : {float32, float64, float16, bfloat16, int8, uint8, int32}) {
    if (stored_as(type).kind == stored.kind && stored_as(type).bytes == stored.bytes) return type;
  }
  return {};
}

class ArrayReader final : public RowSource {
 public:
  ArrayReader(Source& source, const ArrayLayout& layout)
      : source_(source), layout_(layout), plain_(source.bytes_left().has_value()) {
    layout_.fortran_order &= layout.rows > 1 && layout.columns > 1;
    if (plain_) {
      start_ = source.offset() + layout.before;
      check_size(*source.bytes_left());
      return;
    }
    streamed_ = source.discard(layout.before);
    if (layout_.fortran_order) hold_stream();
  }

  [[nodiscard]] ElementType type() const override {
    return own_type(layout_.stored)
        .value_or(layout_.stored.bytes == 2 ? ElementType::float32 : ElementType::float64);
  }
  [[nodiscard]] int64_t columns() const override { return layout_.columns; }
  [[nodiscard]] std::optional<int64_t> rows() const override {
    return plain_ ? std::optional(layout_.rows) : std::nullopt;
  }

  int64_t read(void* to, int64_t count) override {
    count = std::min(count, layout_.rows - row_);
    if (plain_ || layout_.fortran_order) {
      read_at(to, row_, count);
    } else {
      const size_t wanted = bytes_in(count);
      const size_t found = source_.read({static_cast<char*>(to), wanted});
      streamed_ += static_cast<int64_t>(found);
      if (found < wanted || row_ + count == layout_.rows) check_ending();
      decode(to, row_, count);
    }
    row_ += count;
    return count;
  }

  void read_at(void* to, int64_t first, int64_t count) const override {
    if (layout_.fortran_order) {
      with_word(layout_.stored.bytes,
                [&]<class Word>(Word) { transpose(static_cast<Word*>(to), first, count); });
    } else {
      fetch(to, bytes_in(first), bytes_in(count));
    }
    decode(to, first, count);
  }

 private:
  [[nodiscard]] int64_t bytes_in(int64_t rows) const {
    return rows * columns() * layout_.stored.bytes;
  }

  void check_size(int64_t found) const {
    const int64_t end = layout_.before + bytes_in(layout_.rows);
    if (found == end + layout_.after || (found == end && layout_.may_end_early)) return;
    const std::string shape = fmt::format("{} x {}", layout_.rows, columns());
    if (found < end && layout_.before == 0) {
      source_.refuse(fmt::format("the file is truncated: {} values take {} bytes, found {}", shape,
                                 end, found));
    }
    if (found < end + layout_.after && !layout_.may_end_early) {
      source_.refuse(fmt::format("the file is truncated: its arrays take {} bytes, found {}",
                                 end + layout_.after, found));
    }
    source_.refuse(
        fmt::format("more bytes follow the {} array than the header accounts for", shape));
  }

  // Reaching the end also checks the checksum of a compressed stream.
  void check_ending() {
    streamed_ += source_.discard(layout_.after + 1);
    check_size(streamed_);
  }

  // The first row ends in the last column, so a stream that cannot seek has to be kept whole.
  void hold_stream() {
    const int64_t bytes = bytes_in(layout_.rows);
    const size_t limit = source_.job().memory_limit();
    size_t held = 0;
    for (size_t added = 1; added > 0; held += added) {
      if (held > limit) {
        refuse_memory(fmt::format("{}: reordering a Fortran-order stream", source_.name()), bytes,
                      limit, Device::cpu());
      }
      added = source_.read(held_.room(held, std::min(bytes - held, size_t{1} << 20)));
    }
    streamed_ += static_cast<int64_t>(held);
    check_ending();
  }

  void fetch(void* to, int64_t offset, size_t bytes) const {
    if (plain_) {
      source_.read_at({static_cast<char*>(to), bytes}, start_ + offset);
    } else {
      std::memcpy(to, held_.data() + offset, bytes);
    }
  }

  // Takes a band of columns at a time, so that the writes fill whole cache lines.
  template <class Word>
  void transpose(Word* to, int64_t first, int64_t count) const {
    const int64_t width = columns();
    const int64_t band = std::min<int64_t>(64 / sizeof(Word), width);
    // No power of two: the runs of a band would all fall into one set of the cache.
    const int64_t run = std::min<int64_t>(4000, count);
    std::vector<Word> tile(band * run);
    for (int64_t top = 0; top < count; top += run) {
      const int64_t height = std::min(run, count - top);
      for (int64_t left = 0; left < width; left += band) {
        const int64_t taken = std::min(band, width - left);
        for (int64_t column = 0; column < taken; ++column) {
          fetch(&tile[column * run], bytes_of<Word>(((left + column) * layout_.rows) + first + top),
                bytes_of<Word>(height));
        }
        for (int64_t row = 0; row < height; ++row) {
          Word* out = to + ((top + row) * width) + left;
          for (int64_t column = 0; column < taken; ++column)
            out[column] = tile[(column * run) + row];
        }
      }
    }
  }

  void decode(void* rows, int64_t first, int64_t count) const {
    with_word(layout_.stored.bytes, [&]<class Word>(Word) {
      if (layout_.stored.big_endian) {
        for (Word& word : std::span(static_cast<Word*>(rows), count * columns())) {
          word = swapped(word);
        }
      }
      if (own_type(layout_.stored)) return;
      if (layout_.stored.kind == Kind::signed_integer) {
        widen<std::make_signed_t<Word>>(static_cast<char*>(rows), first, count);
      } else {
        widen<Word>(static_cast<char*>(rows), first, count);
      }
    });
  }

  // From the end, so that no value is overwritten before it is read.
  template <class Integer>
  void widen(char* rows, int64_t first, int64_t count) const {
    using Wide = std::conditional_t<sizeof(Integer) <= 2, float, double>;
    for (int64_t at = (count * columns()) - 1; at >= 0; --at) {
      Integer value = 0;
      std::memcpy(&value, rows + bytes_of<Integer>(at), sizeof value);
      const auto wide = static_cast<Wide>(value);
      constexpr auto rounded_up = static_cast<Wide>(std::numeric_limits<Integer>::max());
      if (sizeof value == 8 && (wide >= rounded_up || static_cast<Integer>(wide) != value)) {
        source_.refuse(fmt::format(
            "row {}, column {} is {}, which float64 cannot hold: convert the array to round it",
            first + (at / columns()), at % columns(), value));
      }
      std::memcpy(rows + bytes_of<Wide>(at), &wide, sizeof wide);
    }
  }

  Source& source_;
  ArrayLayout layout_;
  bool plain_;
  int64_t start_ = 0;     ///< of the array in a plain file
  int64_t streamed_ = 0;  ///< bytes after the header
  int64_t row_ = 0;
  Pages held_;
};

}  // namespace

Stored stored_as(ElementType type) {
  Kind kind = Kind::floating;
  if (type == ElementType::bfloat16) kind = Kind::brain_floating;
  if (type == ElementType::int8 || type == ElementType::int32) kind = Kind::signed_integer;
  if (type == ElementType::uint8) kind = Kind::unsigned_integer;
  return {.kind = kind, .bytes = static_cast<int>(size_of(type))};
}

std::optional<Stored> stored_by_letter(char letter, int64_t bytes) {
  if (bytes != 1 && bytes != 2 && bytes != 4 && bytes != 8) return {};
  const int size = static_cast<int>(bytes);
  if (letter == 'i' || letter == 'I') return Stored{.kind = Kind::signed_integer, .bytes = size};
  if (letter == 'u' || letter == 'U') return Stored{.kind = Kind::unsigned_integer, .bytes = size};
  if ((letter == 'f' || letter == 'F') && bytes > 1) return Stored{.bytes = size};
  return {};
}

ArrayLayout matrix_of(std::span<const int64_t> shape, Stored stored, const Source& source) {
  if (shape.empty() || shape.size() > 2) {
    source.refuse(fmt::format("the array has {} axes, not 1 or 2: reshape it to (rows, columns)",
                              shape.size()));
  }
  const int64_t columns = shape.back();
  // An empty list, once saved, is no rows rather than one row of nothing.
  const int64_t rows = shape.size() == 2 ? shape[0] : std::min<int64_t>(columns, 1);
  if (columns < 0 || columns > max_dimensions || (columns == 0 && rows > 0)) {
    source.refuse(
        fmt::format("the rows have {} values, but a row has 1 to {}", columns, max_dimensions));
  }
  if (rows < 0 || rows > (int64_t{1} << 58) / std::max<int64_t>(columns, 1)) {
    source.refuse(fmt::format("the header claims {} rows, which no file can hold", rows));
  }
  return {.rows = rows, .columns = columns, .stored = stored};
}

std::unique_ptr<RowSource> open_array(Source& source, const ArrayLayout& layout) {
  return std::make_unique<ArrayReader>(source, layout);
}

}  // namespace ilk::io
