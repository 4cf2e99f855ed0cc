// Finds line ends in the source's own buffer.
#include "io/lines.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "ilk/error.hpp"
#include "ilk/matrix.hpp"

namespace ilk::io {
namespace {

constexpr auto npos = std::string_view::npos;
constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";

// Two memchr calls beat find_first_of by far. The window keeps the search for an ending that the
// file never uses from running through the whole buffer for each line.
size_t find_ending(std::string_view text, size_t from) {
  constexpr size_t window = 1024;
  for (; from < text.size(); from += window) {
    const std::string_view part = text.substr(from, window);
    const size_t feed = part.find('\n');
    const size_t ending = std::min(feed, part.substr(0, feed).find('\r'));
    if (ending != npos) return from + ending;
  }
  return npos;
}

}  // namespace

std::vector<std::string_view> peek_lines(Source& source, size_t count) {
  for (size_t window = size_t{64} << 10;; window *= 2) {
    std::string_view text = source.peek(window).substr(0, window);
    const bool last = text.size() < window || window > max_line_bytes;
    if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
    std::vector<std::string_view> lines;
    while (lines.size() < count && !text.empty()) {
      const size_t ending = find_ending(text, 0);
      if (ending == npos && !last) break;
      const std::string_view line = text.substr(0, ending);
      if (line.find_first_not_of(" \t") != npos) lines.push_back(line);
      text.remove_prefix(std::min(line.size() + 1, text.size()));
    }
    if (last || lines.size() >= std::min<size_t>(count, 3)) return lines;
  }
}

Lines::Lines(Source& source) : source_(source) {
  check_encoding(1, source.peek(4).substr(0, 4));  // room for a mark and one wide character
  if (source.peek(byte_order_mark.size()).starts_with(byte_order_mark)) {
    source.skip(byte_order_mark.size());
  }
}

std::optional<std::string_view> Lines::next() {
  if (after_return_ && source_.peek(1).starts_with('\n')) source_.skip(1);
  std::string_view text = source_.peek(1);
  if (text.empty()) return {};
  ++number_;
  size_t ending = find_ending(text, 0);
  while (ending == npos) {
    const size_t searched = text.size();
    if (searched > max_line_bytes) {
      refuse(number_, fmt::format("the line is longer than {}: is this a table of numbers?",
                                  format_bytes(max_line_bytes)));
    }
    text = source_.peek(std::min(2 * searched, max_line_bytes + 1));
    if (text.size() == searched) break;
    ending = find_ending(text, searched);
  }
  after_return_ = ending != npos && text[ending] == '\r';
  source_.skip(ending == npos ? text.size() : ending + 1);
  return text.substr(0, ending);
}

std::string_view Lines::next_block(size_t bytes) {
  if (std::exchange(after_return_, false) && source_.peek(1).starts_with('\n')) source_.skip(1);
  const std::string_view text = source_.peek(bytes).substr(0, bytes);
  if (text.empty()) return {};
  const size_t ending = text.find_last_of("\r\n");
  if (ending == npos) {
    const std::string_view line = *next();
    --number_;
    return line;
  }
  after_return_ = text[ending] == '\r';
  source_.skip(ending + 1);
  return text.substr(0, ending + 1);
}

void Lines::check_encoding(int64_t line, std::string_view text) const {
  if (text.find('\0') == npos) return;
  refuse(line, "found a NUL byte, so this is not UTF-8 text: save it as UTF-8, or name its format");
}

void Lines::refuse(int64_t line, std::string_view problem) const {
  throw InputError(fmt::format("{}:{}: {}", source_.name(), line, problem));
}

}  // namespace ilk::io
