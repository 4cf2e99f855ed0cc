// Which column of a text table names the rows.
#include <fmt/format.h>

#include <algorithm>

#include "core/text.hpp"
#include "io/cells.hpp"
#include "io/csv_layout.hpp"

namespace ilk::io {

size_t column_called(std::string_view name, std::span<const std::string_view> header, size_t width,
                     const SampleLine& line, const Lines& lines) {
  // A number is always a position, since pandas numbers its columns from the second.
  if (const auto number = parse_count(name)) {
    if (static_cast<size_t>(*number) < width) return *number;
    lines.refuse(line.number,
                 fmt::format("the id column is {}, but the columns are 0 to {}", name, width - 1));
  }
  auto found = std::ranges::find(header, name);
  if (found == header.end()) found = std::ranges::find(header, ascii_lower(name), ascii_lower);
  if (found != header.end()) return found - header.begin();
  std::string known;
  for (const std::string_view column : header.first(std::min<size_t>(header.size(), 8))) {
    known += fmt::format("{}{}", known.empty() ? "" : ", ", in_quotes(column));
  }
  lines.refuse(line.number,
               fmt::format("there is no column {}{}", in_quotes(name),
                           header.empty() ? ", and no header: give the id column's number from 0"
                                          : " among " + known + (header.size() > 8 ? "..." : "")));
}

std::optional<size_t> best_name_column(std::span<const size_t> candidates,
                                       std::span<const std::string_view> header) {
  if (candidates.empty()) return {};
  return *std::ranges::min_element(candidates, {}, [&](size_t column) {
    if (header.empty()) return 0;
    if (is_one_of(header[column], {"", "#", "idx", "index", "unnamed: 0"})) return 3;
    if (is_one_of(header[column], {"id", "ids", "uuid"})) return 0;
    return names_labels(header[column]) ? 1 : 2;
  });
}

}  // namespace ilk::io
