// The blank-separated fields of sparse text formats, and their parsing by several threads.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "io/decimal.hpp"
#include "io/lines.hpp"

namespace ilk::io {

/// Walks over whole lines. A comment runs from `#` or `comment` to the end of its line. Whoever
/// finds a fault throws an `InputError` with the problem alone, to which the line is then added.
class Fields {
 public:
  Fields(std::string_view text, char comment)
      : at_(text.data()),
        end_(text.data() + text.size()),
        stoppers_(set_of(" \t\r\n#") | set_of({&comment, 1})) {}

  /// Moves to the next field of this line, if there is one.
  bool more() {
    while (at_ != end_ && is_space(*at_)) ++at_;
    return !stops(at_);
  }
  /// From the end of a row, or the start of the text, moves to the next line that has a field.
  bool next_row() {
    while (!more()) {
      while (at_ != end_ && *at_ != '\n' && *at_ != '\r') ++at_;
      if (at_ == end_) return false;
      at_ += std::string_view(at_, end_).starts_with("\r\n") ? 2 : 1;
      ++endings_;
    }
    return true;
  }
  /// How many line endings lie behind.
  [[nodiscard]] int64_t endings() const { return endings_; }

  /// The rest of this field.
  [[nodiscard]] std::string_view peek() const {
    const char* last = at_;
    while (!stops(last)) ++last;
    return {at_, last};
  }
  std::string_view take() {
    const std::string_view field = peek();
    at_ += field.size();
    return field;
  }
  void skip(size_t count) { at_ += count; }

  /// Takes a field that is a whole number from 0, also if it is written as `1.2e+01`.
  std::optional<int64_t> take_count() {
    std::uint64_t count = 0;
    const char* last = decimal::scan_index(at_, end_, count);
    if (last == at_ || last - at_ > 18 || !stops(last)) return take_count_slowly();
    at_ = last;
    return count;
  }
  /// Takes digits and a colon, as in `12:`.
  std::optional<int64_t> take_key() {
    std::uint64_t key = 0;
    const char* last = decimal::scan_index(at_, end_, key);
    if (last == at_ || last - at_ > 18 || last == end_ || *last != ':') return {};
    at_ = last + 1;
    return key;
  }
  /// Takes a finite number as C or Fortran writes it, or throws.
  template <class T>
  T take_number() {
    T value = 0;
    bool marked = false;
    const char* last = scan_number(at_, end_, '.', value, marked);
    if (last == nullptr || !stops(last)) return take_number_slowly<T>();
    at_ = last;
    return value;
  }

  /// Throws the error that says what was expected in place of this field.
  [[noreturn]] void expected(std::string_view what) const;

 private:
  /// For letters below 64.
  static constexpr std::uint64_t set_of(std::string_view letters) {
    std::uint64_t set = 0;
    for (const char letter : letters) set |= std::uint64_t{1} << letter;
    return set;
  }
  static bool is_space(char letter) { return letter == ' ' || letter == '\t'; }
  [[nodiscard]] bool stops(const char* at) const {
    if (at == end_) return true;
    const auto byte = static_cast<unsigned char>(*at);
    return byte < 64 && ((stoppers_ >> byte) & 1) != 0;
  }
  std::optional<int64_t> take_count_slowly();
  template <class T>
  T take_number_slowly();

  const char* at_;
  const char* end_;
  std::uint64_t stoppers_;  ///< the letters that end a field
  int64_t endings_ = 0;
};

/// What one thread makes of a run of lines. Aligned, so that no two share a cache line.
class alignas(64) Piece {
 public:
  Piece() = default;
  Piece(const Piece&) = delete;
  Piece& operator=(const Piece&) = delete;
  virtual ~Piece() = default;

  /// Starts afresh, and takes all the rows.
  virtual void parse(Fields& fields) = 0;
  /// Called in the order of the file, while no thread parses. Returns false if the rows cannot
  /// follow those kept so far, which `parse` must then report.
  virtual bool keep() = 0;
};

/// Reads all the remaining lines. Of several faults it reports the first, with any number of
/// threads.
void read_pieces(Lines& lines, char comment, const std::function<std::unique_ptr<Piece>()>& make);

}  // namespace ilk::io
