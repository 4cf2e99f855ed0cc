// Reads `%%MatrixMarket matrix FORMAT FIELD SYMMETRY` and the sizes, and checks them.
#include "io/market_header.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/text.hpp"
#include "io/cells.hpp"
#include "io/fields.hpp"
#include "io/reader.hpp"

namespace ilk::io {
namespace {

/// How many titles and comments may stand above the banner.
constexpr int64_t most_titles = 25;

/// The words after `%%MatrixMarket`, if this is the banner. Some collections have a single `%`.
std::optional<std::string_view> banner_in(std::string_view line) {
  constexpr std::string_view name = "matrixmarket";
  const size_t start = std::min(line.find_first_not_of(" \t%"), line.size());
  const std::string_view marks = line.substr(0, start);
  if (marks.find('%') == std::string_view::npos) return {};
  if (ascii_lower(line.substr(start, name.size())) != name) return {};
  const std::string_view words = line.substr(start + name.size());
  Fields fields(words, '%');
  fields.more();
  // A comment may well start with the format's name.
  if (!marks.ends_with("%%") && !is_one_of(fields.peek(), {"matrix"})) return {};
  return words;
}

std::string_view find_banner(Lines& lines) {
  for (int64_t titles = 0; titles < most_titles;) {
    const auto line = lines.next();
    if (!line) break;
    if (const auto words = banner_in(*line)) return *words;
    titles += is_blank(*line) ? 0 : 1;
  }
  lines.refuse(1,
               "the banner that says how to read the entries is missing: start the file with a "
               "line such as '%%MatrixMarket matrix coordinate real general', or name its format");
}

void parse_banner(Fields fields, MarketHeader& header) {
  const auto take = [&](std::initializer_list<std::string_view> words, std::string_view what) {
    fields.more();
    if (is_one_of(fields.peek(), {"complex"})) {
      throw InputError(
          "the matrix is complex, but ilk takes real numbers: save its real part or its "
          "magnitudes");
    }
    if (!is_one_of(fields.peek(), words)) fields.expected(fmt::format("{} in the banner", what));
    return ascii_lower(fields.take());
  };
  take({"matrix"}, "'matrix'");
  header.dense = take({"coordinate", "array"}, "'coordinate' or 'array'") == "array";
  header.pattern = take({"real", "double", "integer", "unsigned-integer", "pattern"},
                        "'real', 'integer' or 'pattern'") == "pattern";
  const std::string symmetry = take({"general", "symmetric", "skew-symmetric", "hermitian"},
                                    "'general', 'symmetric' or 'skew-symmetric'");
  if (symmetry != "general") header.mirror = symmetry == "skew-symmetric" ? -1 : 1;
  if (header.dense && header.pattern) {
    throw InputError("an array has values, so it is no pattern: write 'real' or 'coordinate'");
  }
}

void parse_sizes(Fields fields, MarketHeader& header) {
  const auto take = [&](std::string_view what, int64_t most) {
    fields.more();
    const std::string_view field = fields.peek();
    const auto count = fields.take_count();
    if (!count) fields.expected(fmt::format("the number of {}", what));
    if (*count <= most) return *count;
    throw InputError(
        fmt::format("the matrix has {} {}, but ilk reads up to {}", field, what, most));
  };
  header.rows = take("rows", max_sparse_columns);
  header.columns = take("columns", header.dense ? max_dimensions : max_sparse_columns);
  if (header.mirror != 0 && header.rows != header.columns) {
    throw InputError(fmt::format("a {} x {} matrix has no symmetry: write 'general' in the banner",
                                 header.rows, header.columns));
  }
  if (!header.dense) {
    header.entries = take("entries", int64_t{1} << 58);
  } else if (header.columns == 0 && header.rows > 0) {
    throw InputError("the array has no columns, but a dense row needs one");
  } else {
    header.entries = header.mirror == 0 ? header.rows * header.columns
                                        : header.rows * (header.rows + header.mirror) / 2;
  }
  if (fields.more()) fields.expected("the end of the line of sizes");
}

}  // namespace

bool is_matrix_market(Source& source) {
  return std::ranges::any_of(peek_lines(source, most_titles),
                             [](std::string_view line) { return banner_in(line).has_value(); });
}

MarketHeader read_market_header(Lines& lines) {
  MarketHeader header;
  const auto parse_line = [&](auto parse, std::string_view line) {
    try {
      parse(Fields(line, '%'), header);
    } catch (const InputError& error) {
      lines.refuse(lines.number(), error.what());
    }
  };
  parse_line(parse_banner, find_banner(lines));
  auto line = lines.next();
  while (line && !Fields(*line, '%').more()) line = lines.next();
  if (!line) lines.refuse(lines.number(), "the file ends before the line of sizes");
  parse_line(parse_sizes, *line);
  header.size_line = lines.number();
  return header;
}

}  // namespace ilk::io
