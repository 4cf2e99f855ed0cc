// Splits lines and reads numbers as people and their programs write them.
#include "io/cells.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>

#include "core/text.hpp"
#include "io/decimal.hpp"

namespace ilk::io {
namespace {

constexpr auto npos = std::string_view::npos;
constexpr std::string_view no_break_space = "\xc2\xa0";
constexpr std::string_view minus_sign = "\xe2\x88\x92";

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

bool is_letter(char letter) {
  const auto byte = static_cast<unsigned char>(letter);
  return byte >= 0x80 || ((byte | 0x20U) >= 'a' && (byte | 0x20U) <= 'z');
}

std::string_view trim(std::string_view text) {
  for (size_t before = npos; text.size() != before;) {
    before = text.size();
    if (text.starts_with(' ') || text.starts_with('\t')) text.remove_prefix(1);
    if (text.ends_with(' ') || text.ends_with('\t')) text.remove_suffix(1);
    if (text.starts_with(no_break_space)) text.remove_prefix(no_break_space.size());
    if (text.ends_with(no_break_space)) text.remove_suffix(no_break_space.size());
  }
  return text;
}

/// For text that may start with a list of numbers in brackets: where that closes.
size_t closing_bracket(std::string_view text) {
  const size_t kind = text.empty() ? npos : std::string_view("[{(").find(text[0]);
  if (kind == npos) return npos;
  const size_t first = text.find_first_not_of("[ +-.", 1);
  const bool numbers =
      first != npos && (is_digit(text[first]) || text.substr(first).starts_with("np."));
  return numbers ? text.find("]})"[kind]) : npos;
}

// from_chars reports overflow and underflow alike, and gives no value for either.
template <class T>
T beyond_range(std::string_view number) {
  const bool negative = number.starts_with('-');
  const std::string_view digits = number.substr(0, number.find_first_of("eE"));
  std::string_view power = number.substr(std::min(digits.size() + 1, number.size()));
  if (power.starts_with('+')) power.remove_prefix(1);
  double exponent = 0;
  static_cast<void>(std::from_chars(power.data(), power.data() + power.size(), exponent));
  exponent += static_cast<double>(std::min(digits.find('.'), digits.size())) -
              static_cast<double>(digits.find_first_of("123456789"));
  const T magnitude = exponent > 0 ? std::numeric_limits<T>::infinity() : 0;
  return negative ? -magnitude : magnitude;
}

template <class T>
std::optional<T> parse_plain(std::string_view text) {
  T value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc::invalid_argument || end != text.data() + text.size()) return {};
  return error == std::errc{} ? value : beyond_range<T>(text);
}

bool marks_missing(std::string_view cell) {
  return is_one_of(cell, {"na", "n/a", "<na>", "null", "none", "?", "-", "#n/a", "#div/0!",
                          "#value!", "#ref!", "#num!", "#name?", "#null!"});
}

}  // namespace

std::string_view Cells::next() {
  while (rest_.starts_with(' ')) rest_.remove_prefix(1);
  const size_t close = rest_.starts_with('"') ? closing_quote(rest_, 1) : npos;
  const size_t inside = close != npos ? close : closing_bracket(rest_);
  const size_t end = std::min(rest_.find(separator_, inside == npos ? 0 : inside), rest_.size());
  const std::string_view cell = trim(rest_.substr(0, end));
  rest_.remove_prefix(std::min(end + 1, rest_.size()));
  return close != npos && close + 1 == cell.size() ? trim(cell.substr(1, close - 1)) : cell;
}

std::string_view Cells::next_text(std::string& buffer) {
  const std::string_view before = rest_;
  const std::string_view cell = next();
  if (cell.find('"') == npos) return cell;
  const bool quoted = before.substr(0, cell.data() - before.data()).find('"') != npos;
  if (!quoted) return cell;
  buffer.clear();
  for (size_t at = 0; at < cell.size(); at += cell[at] == '"' ? 2 : 1) buffer += cell[at];
  return buffer;
}

template <class T>
int64_t Cells::take_numbers(T* to, int64_t count, char mark, bool& marked) {
  const char separator = separator_;
  const char bare_mark = mark == separator ? '\n' : mark;  // which no line holds
  const char* cell = rest_.data();
  const char* const end = cell + rest_.size();
  bool met_mark = false;
  const bool integers = rest_.size() > 16 && std::ranges::count(rest_.substr(0, 8), bare_mark) == 0;
  int64_t done = 0;
  if (integers) {
    if (*cell == ' ') ++cell;
    done = scan_short_integers(cell, end, separator, to, count);
  }
  for (; done < count; ++done) {
    const char* at = cell;
    while (at != end && *at == ' ') ++at;
    if (at != end && *at == '"') [[unlikely]] {
      at = scan_number(at + 1, end, mark, to[done], met_mark);
      at = at != nullptr && at != end && *at == '"' ? at + 1 : nullptr;
    } else {
      at = scan_number(at, end, bare_mark, to[done], met_mark);
    }
    if (at == nullptr) break;
    if (at == end || *at != separator) [[unlikely]] {
      while (at != end && *at == ' ') ++at;
      if (at != end && (*at != separator || separator == ' ')) break;
      cell = at == end ? end : at + 1;
    } else {
      cell = at + 1;
    }
  }
  marked |= met_mark;
  rest_ = {cell, end};
  return done;
}
template int64_t Cells::take_numbers(float*, int64_t, char, bool&);
template int64_t Cells::take_numbers(double*, int64_t, char, bool&);

template <class T>
bool round_slowly(const char* first, const char* last, T& value) {
  std::array<char, 64> plain;
  if (last - first > std::ssize(plain)) return false;
  const char* end = std::replace_copy(first, last, plain.data(), ',', '.');
  return std::from_chars(plain.data(), end, value).ec == std::errc{};
}
template bool round_slowly(const char*, const char*, float&);
template bool round_slowly(const char*, const char*, double&);

size_t closing_quote(std::string_view text, size_t from) {
  size_t quote = text.find('"', from);
  while (quote != npos && text.substr(quote + 1).starts_with('"')) {
    quote = text.find('"', quote + 2);
  }
  return quote;
}

VectorCell vector_in(std::string_view cell) {
  while (cell.size() >= 2) {
    const size_t kind = std::string_view("[{(").find(cell.front());
    if (kind == npos || cell.back() != "]})"[kind]) break;
    cell = trim(cell.substr(1, cell.size() - 2));
  }
  for (const char separator : {';', ','}) {
    if (cell.find(separator) != npos) return {.numbers = cell, .separator = separator};
  }
  return {.numbers = cell, .separator = ' '};
}

int64_t numbers_in(const VectorCell& vector) {
  return std::ssize(split(vector.numbers, vector.separator));
}

std::string_view without_type(std::string_view cell) {
  const size_t open = cell.find('(');
  if (!cell.starts_with("np.") || open == npos || !cell.ends_with(')')) return cell;
  return cell.substr(open + 1, cell.size() - open - 2);
}

std::vector<std::string_view> split(std::string_view line, char separator) {
  constexpr size_t most = max_dimensions + 64;  // with room for columns of labels
  std::vector<std::string_view> cells;
  for (Cells rest(line, separator); !rest.done() && cells.size() < most;) {
    cells.push_back(rest.next());
  }
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

template <class T>
std::optional<T> parse_number(std::string_view cell) {
  if (cell.starts_with('+') && !cell.starts_with("+-")) cell.remove_prefix(1);
  const size_t comma = cell.find(',');
  if (comma == npos && !cell.starts_with(minus_sign)) return parse_plain<T>(cell);
  std::string plain(cell);
  if (comma != npos) {
    // Without digits on both sides, a comma is more likely a stray separator.
    if (comma == 0 || !is_digit(plain[comma + 1])) return {};
    plain[comma] = '.';
  }
  if (cell.starts_with(minus_sign)) plain.erase(0, minus_sign.size() - 1)[0] = '-';
  return parse_plain<T>(plain);
}
template std::optional<float> parse_number(std::string_view);
template std::optional<double> parse_number(std::string_view);

std::string not_finite(std::string_view cell, ElementType type) {
  if (cell.find_first_of("nN") != npos) return in_quotes(cell) + " is not a finite number";
  return fmt::format("{} is beyond the range of {}", in_quotes(cell), to_string(type));
}

std::optional<int64_t> parse_count(std::string_view cell) {
  int64_t count = 0;
  const auto [end, error] = std::from_chars(cell.data(), cell.data() + cell.size(), count);
  if (error != std::errc{} || end != cell.data() + cell.size() || count < 0) return {};
  return count;
}

bool resembles_number(std::string_view cell) {
  if (parse_number(cell) || marks_missing(cell)) return true;
  if (std::ranges::none_of(cell, is_digit)) return false;
  const auto letters = std::ranges::count_if(cell, is_letter);
  // `x1` is a name, but `O.5` is a slip of the finger.
  if (is_letter(cell[0])) return letters == 1 && cell.find('.') != npos;
  return letters <= 3 || 4 * letters < std::ranges::count_if(cell, is_digit);
}

bool is_one_of(std::string_view cell, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view word) {
    return word.size() == cell.size() && word == ascii_lower(cell);
  });
}

bool names_labels(std::string_view name) {
  const std::string lower = ascii_lower(name);
  return is_one_of(name,
                   {"#", "id", "ids", "idx", "index", "name", "uuid", "word", "unnamed: 0"}) ||
         lower.ends_with("_id") || lower.ends_with(" id") || name.ends_with("Id");
}

bool is_blank(std::string_view line) {
  if (!line.empty() && (is_digit(line[0]) || line[0] == '-')) return false;
  // A lone pair of quotes is how pandas writes a missing value in a table of one column.
  return trim(line).find_first_not_of(" \t,;|\"") == npos && line != "\"\"";
}

bool is_comment(std::string_view line) {
  if (!line.empty() && (is_digit(line[0]) || line[0] == '-')) return false;
  line = trim(line);
  if (!line.starts_with('#')) return line.starts_with("//") || line.starts_with("sep=");
  // A spreadsheet's #N/A starts a row of data.
  return !marks_missing(line.substr(0, line.find_first_of(" \t,;|")));
}

std::string in_quotes(std::string_view cell) {
  constexpr size_t longest = 40;
  // Escaping also keeps the message valid UTF-8, whatever the file holds.
  const std::string escaped = fmt::format("{:?}", cell.substr(0, longest));
  return fmt::format("'{}{}'", std::string_view(escaped).substr(1, escaped.size() - 2),
                     cell.size() > longest ? "..." : "");
}

}  // namespace ilk::io
