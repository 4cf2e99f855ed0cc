// The cells of one line of a text table, and the numbers in them.
#pragma once

#include <charconv>
#include <cmath>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/numbers.hpp"

namespace ilk::io {

/// Walks along a line. As a separator, a space stands for any run of spaces.
class Cells {
 public:
  Cells(std::string_view line, char separator) : rest_(line), separator_(separator) {}

  [[nodiscard]] bool done() const { return rest_.empty(); }
  /// The next cell without its padding and quotes. Past the end, cells are empty.
  std::string_view next();

  /// The fast path: takes the next cell only if it is a bare, finite number.
  bool next_plain(float& value) {
    if (rest_.starts_with(' ')) rest_.remove_prefix(1);
    const char* first = rest_.data();
    const char* last = first + rest_.size();
    const auto [end, error] = std::from_chars(first, last, value);
    if (error != std::errc{} || !std::isfinite(value)) return false;
    if (end != last && *end != separator_) return false;
    rest_ = {end == last ? last : end + 1, last};
    return true;
  }

 private:
  std::string_view rest_;
  char separator_;
};

/// The cells up to the last that is not empty. Stops soon after `max_dimensions` of them.
std::vector<std::string_view> split(std::string_view line, char separator);

/// Rounds to the nearest float32, which may be NaN or infinite. Takes a decimal point or comma.
std::optional<float> parse_number(std::string_view cell);
/// Reads a cell that holds only digits.
std::optional<int64_t> parse_count(std::string_view cell);
/// Whether a cell is a number, a mistyped one or a mark for a missing one, and so is no name.
bool resembles_number(std::string_view cell);

/// Compares in any letter case with `words`, which are in lower case.
bool is_one_of(std::string_view cell, std::initializer_list<std::string_view> words);

/// Whether a line holds only separators and padding, or a comment.
bool is_blank(std::string_view line);
bool is_comment(std::string_view line);

/// A cell as a message shows it: short, and without control characters.
std::string in_quotes(std::string_view cell);

}  // namespace ilk::io
