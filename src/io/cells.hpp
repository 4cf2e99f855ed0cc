// The cells of one line of a text table, and the numbers in them.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/numbers.hpp"
#include "ilk/matrix.hpp"

namespace ilk::io {

/// Walks along a line. As a separator, a space stands for any run of spaces.
class Cells {
 public:
  Cells(std::string_view line, char separator) : rest_(line), separator_(separator) {}

  [[nodiscard]] bool done() const { return rest_.empty(); }
  /// The next cell without its padding and quotes. Past the end, cells are empty. A list of numbers
  /// in brackets is one cell.
  std::string_view next();
  /// The same, with doubled quotes made single. May point into `buffer`.
  std::string_view next_text(std::string& buffer);

  /// The fast path: takes up to `count` cells while they are plain, finite numbers, and returns how
  /// many. Sets `marked` if it meets the decimal mark, `mark`.
  template <class T>
  int64_t take_numbers(T* to, int64_t count, char mark, bool& marked);

 private:
  std::string_view rest_;
  char separator_;
};

/// The cells up to the last that is not empty. Stops soon after `max_dimensions` of them.
std::vector<std::string_view> split(std::string_view line, char separator);

/// The quote that closes a cell whose text goes on at `from`. A doubled quote is part of the cell.
size_t closing_quote(std::string_view text, size_t from);

struct VectorCell {
  std::string_view numbers;
  char separator;
};
/// Looks inside `[0.1, 0.2]`, `[0.1 0.2]`, `{0.1,0.2}` and the like.
VectorCell vector_in(std::string_view cell);
int64_t numbers_in(const VectorCell& vector);
/// Looks inside `np.float32(0.1)`, as a list of NumPy's numbers prints them.
std::string_view without_type(std::string_view cell);

/// Rounds to the nearest T, which may be NaN or infinite. Takes a decimal point or comma.
template <class T = float>
std::optional<T> parse_number(std::string_view cell);
/// The message for a cell that `parse_number` made NaN or infinite.
std::string not_finite(std::string_view cell, ElementType type);
inline bool is_number(std::string_view cell) { return parse_number(cell).has_value(); }
/// Reads a cell that holds only digits.
std::optional<int64_t> parse_count(std::string_view cell);
/// Whether a cell is a number, a mistyped one or a mark for a missing one, and so is no name.
bool resembles_number(std::string_view cell);

/// Compares in any letter case with `words`, which are in lower case.
bool is_one_of(std::string_view cell, std::initializer_list<std::string_view> words);

/// Whether a header's name marks a column of ids or row numbers.
bool names_labels(std::string_view name);

/// Whether a byte is one that text does not hold.
inline bool is_control(char byte) {
  return static_cast<unsigned char>(byte) < ' ' && (byte < '\t' || byte > '\r');
}

/// Whether a line holds only separators and padding, or a comment.
bool is_blank(std::string_view line);
bool is_comment(std::string_view line);

/// A cell as a message shows it: short, and without control characters.
std::string in_quotes(std::string_view cell);

}  // namespace ilk::io
