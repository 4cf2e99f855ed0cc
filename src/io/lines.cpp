// Finds line ends in the source's own buffer.
#include "io/lines.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "ilk/error.hpp"
#include "ilk/matrix.hpp"

namespace ilk::io {
namespace {

constexpr auto npos = std::string_view::npos;
// Room for the longest row at numpy.savetxt's 26 bytes a number.
constexpr size_t max_line_bytes = 32 * max_dimensions;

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

Lines::Lines(Source& source) : source_(source) {
  constexpr std::string_view mark = "\xef\xbb\xbf";
  if (source.peek(mark.size()).starts_with(mark)) source.skip(mark.size());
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

void Lines::refuse(int64_t line, std::string_view problem) const {
  throw InputError(fmt::format("{}:{}: {}", source_.name(), line, problem));
}

}  // namespace ilk::io
