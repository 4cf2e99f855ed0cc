// Follows quotes without knowing the separator, which is judged from the first records.
#include "io/records.hpp"

#include <algorithm>
#include <utility>

#include "io/cells.hpp"

namespace ilk::io {
namespace {

constexpr auto npos = std::string_view::npos;

/// Where the cell starts whose quote is still open at the end of `text`.
size_t open_cell(std::string_view text) {
  for (size_t quote = text.find('"'); quote != npos; quote = text.find('"', quote + 1)) {
    if (quote > 0 && std::string_view(",;\t| ").find(text[quote - 1]) == npos) continue;
    const size_t close = closing_quote(text, quote + 1);
    if (close == npos) return quote;
    quote = close;
  }
  return npos;
}

/// Tools that never quote write a word such as `"hello` as it is, and go on with the row.
bool goes_on_with_numbers(std::string_view cell) {
  const size_t separator = cell.find_last_of(",;\t| ");
  if (separator == npos) return false;
  const std::string_view last = cell.substr(separator + 1);
  return parse_number(last) &&
         (cell[separator] != ' ' || last.substr(0, last.size() - 1).find('.') != npos);
}

}  // namespace

std::optional<std::string_view> Records::next() {
  const auto first = lines_.next();
  number_ = lines_.number();
  if (!first || first->find('"') == npos) return first;
  // Most rows with quotes have them in pairs, and counting is faster than following them.
  if (std::ranges::count(*first, '"') % 2 == 0 || is_comment(*first)) return first;
  const size_t open = open_cell(*first);
  if (open == npos) return first;
  // NumPy wraps the arrays that it prints.
  const bool vector = first->substr(open + 1).starts_with('[');
  if (!vector && goes_on_with_numbers(first->substr(open))) return first;

  joined_ = *first;
  for (size_t cell = open; cell != npos;) {
    const auto line = lines_.next();
    if (!line || joined_.size() > max_line_bytes) {
      lines_.refuse(number_, "a quote opens on this line and is not closed");
    }
    joined_ += joined_[cell + 1] == '[' ? ' ' : '\n';
    const size_t from = joined_.size();
    joined_ += *line;
    if (const size_t close = closing_quote(joined_, from); close != npos) {
      const size_t next = open_cell(std::string_view(joined_).substr(close + 1));
      cell = next == npos ? npos : close + 1 + next;
    }
  }
  return joined_;
}

std::vector<SampleLine> read_sample(Records& records, std::vector<SampleLine>& comments) {
  std::vector<SampleLine> sample;
  std::string comment;
  for (size_t bytes = 0; sample.size() < 100 && (bytes < size_t{256} << 10 || sample.size() < 4);) {
    const auto line = records.next();
    if (!line) break;
    records.lines().check_encoding(records.number(), *line);
    if (is_comment(*line)) {
      comment = *line;
      if (!sample.empty()) comments.push_back({.number = records.number(), .text = comment});
    } else if (!is_blank(*line)) {
      sample.push_back({.number = records.number(),
                        .text = std::string(*line),
                        .comment_above = std::exchange(comment, {})});
      bytes += line->size();
    }
  }
  return sample;
}

}  // namespace ilk::io
