// Splits lines and reads numbers as people and their programs write them.
#include "io/cells.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "core/text.hpp"
#include "ilk/matrix.hpp"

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

/// For text that starts with a quote. A doubled quote is part of the cell.
size_t closing_quote(std::string_view text) {
  size_t quote = text.find('"', 1);
  while (quote != npos && text.substr(quote + 1).starts_with('"'))
    quote = text.find('"', quote + 2);
  return quote;
}

// from_chars reports overflow and underflow alike, and gives no value for either.
float beyond_range(std::string_view number) {
  const bool negative = number.starts_with('-');
  const std::string_view digits = number.substr(0, number.find_first_of("eE"));
  std::string_view power = number.substr(std::min(digits.size() + 1, number.size()));
  if (power.starts_with('+')) power.remove_prefix(1);
  double exponent = 0;
  static_cast<void>(std::from_chars(power.data(), power.data() + power.size(), exponent));
  exponent += static_cast<double>(std::min(digits.find('.'), digits.size())) -
              static_cast<double>(digits.find_first_of("123456789"));
  const float magnitude = exponent > 0 ? std::numeric_limits<float>::infinity() : 0.0F;
  return negative ? -magnitude : magnitude;
}

std::optional<float> parse_plain(std::string_view text) {
  float value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc::invalid_argument || end != text.data() + text.size()) return {};
  return error == std::errc{} ? value : beyond_range(text);
}

bool marks_missing(std::string_view cell) {
  return is_one_of(cell, {"na", "n/a", "<na>", "null", "none", "?", "-", "#n/a", "#div/0!",
                          "#value!", "#ref!", "#num!", "#name?", "#null!"});
}

}  // namespace

std::string_view Cells::next() {
  while (rest_.starts_with(' ')) rest_.remove_prefix(1);
  const size_t close = rest_.starts_with('"') ? closing_quote(rest_) : npos;
  const size_t end = std::min(rest_.find(separator_, close == npos ? 0 : close), rest_.size());
  const std::string_view cell = trim(rest_.substr(0, end));
  rest_.remove_prefix(std::min(end + 1, rest_.size()));
  return close != npos && close + 1 == cell.size() ? trim(cell.substr(1, close - 1)) : cell;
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

std::optional<float> parse_number(std::string_view cell) {
  if (cell.starts_with('+') && !cell.starts_with("+-")) cell.remove_prefix(1);
  const size_t comma = cell.find(',');
  if (comma == npos && !cell.starts_with(minus_sign)) return parse_plain(cell);
  std::string plain(cell);
  if (comma != npos) {
    // Without digits on both sides, a comma is more likely a stray separator.
    if (comma == 0 || !is_digit(plain[comma + 1])) return {};
    plain[comma] = '.';
  }
  if (cell.starts_with(minus_sign)) plain.erase(0, minus_sign.size() - 1)[0] = '-';
  return parse_plain(plain);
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

bool is_blank(std::string_view line) {
  // A lone pair of quotes is how pandas writes a missing value in a table of one column.
  return trim(line).find_first_not_of(" \t,;|\"") == npos && line != "\"\"";
}

bool is_comment(std::string_view line) {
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
