// The layout of a table that holds each vector in one cell, as pandas and databases export them.
#include <fmt/format.h>

#include <algorithm>

#include "io/cells.hpp"
#include "io/csv_layout.hpp"

namespace ilk::io {
namespace {

using Row = std::vector<std::string_view>;

bool has_brackets(std::string_view cell) { return cell.starts_with('[') || cell.starts_with('{'); }

/// Whether the parts could be those of `1,234.5` or `1 234`.
bool may_be_one_number(std::span<const std::string_view> parts) {
  const auto whole_digits = [](std::string_view part) {
    return std::min(part.find_first_of(".,"), part.size());
  };
  if (parts.size() == 2 && parts[0].size() > 4 && parts[0][parts[0].size() - 4] == '.' &&
      !parts[0].starts_with('0') && parse_count(parts[1])) {
    return true;  // 1.234,5
  }
  return whole_digits(parts[0]) == parts[0].size() && parts[0].size() <= 4 &&
         std::ranges::all_of(parts.subspan(1), [&](auto part) { return whole_digits(part) == 3; });
}

/// `numbers` counts the other cells of the row that are numbers, and so may be the data instead.
bool is_vector(std::string_view cell, bool delimited, int64_t numbers) {
  const bool bracketed = has_brackets(cell);
  if (!bracketed && (!delimited || is_number(cell))) return false;
  const VectorCell vector = vector_in(cell);
  const Row parts = split(vector.numbers, vector.separator);
  if (parts.empty() || !is_number(without_type(parts[0]))) return false;
  if (bracketed) return parts.size() > 1 || numbers <= 1;
  return vector.separator != ';' && std::ssize(parts) > std::max<int64_t>(numbers, 1) &&
         std::ranges::all_of(parts, resembles_number) && !may_be_one_number(parts);
}

std::vector<size_t> vector_columns(const Row& row, std::string_view line, char separator) {
  std::vector<size_t> columns;
  const int64_t numbers = std::ranges::count_if(row, is_number);
  for (size_t column = 0; column < row.size(); ++column) {
    const std::string_view cell = row[column];
    if (cell.empty()) continue;
    // Without brackets or quotes, its commas or the row's might be decimal marks.
    const bool quoted = cell.data() > line.data() && *(cell.data() - 1) == '"';
    const bool last_with_points = column + 1 == row.size() && cell.find('.') != cell.npos;
    const bool apart =
        row.size() > 1 && (separator == '\t' || (separator == ',' && last_with_points));
    if (is_vector(cell, quoted || apart || cell.starts_with('('), numbers))
      columns.push_back(column);
  }
  return columns;
}

struct Table {
  char separator = ',';
  std::vector<Row> rows{};
  int64_t votes = 0;              ///< rows with a vector, less the other rows with numbers
  size_t first = 0;               ///< the first row with a vector
  std::vector<size_t> columns{};  ///< of that row's vectors
};

Table split_by(char separator, std::span<const SampleLine> sample) {
  Table table{.separator = separator};
  for (const SampleLine& line : sample) {
    const Row& row = table.rows.emplace_back(split(line.text, separator));
    auto columns = vector_columns(row, line.text, separator);
    if (columns.empty()) {
      table.votes -= !table.columns.empty() || std::ranges::count_if(row, is_number) > 1 ? 1 : 0;
      continue;
    }
    table.votes += 2;
    if (!table.columns.empty()) continue;
    table.columns = std::move(columns);
    table.first = table.rows.size() - 1;
  }
  return table;
}

/// Whether numbers without brackets stand in a column of text, beside columns of numbers.
bool may_be_text(const Table& table) {
  const size_t column = table.columns[0];
  if (has_brackets(table.rows[table.first][column])) return false;
  return std::ranges::any_of(std::span(table.rows).subspan(1), [&](const Row& row) {
    return column < row.size() && !row[column].empty() && !is_number(row[column]) &&
           !is_vector(row[column], true, 0) && std::ranges::any_of(row, is_number);
  });
}

// The row of names is the last above the vectors to name their column. A row without its vector
// is data, so that it is reported.
std::optional<size_t> find_header(const Table& table) {
  for (size_t row = table.first; row-- > 0;) {
    const Row& cells = table.rows[row];
    if (cells.size() <= table.columns[0] ||
        (cells.size() == 1 && table.rows[table.first].size() > 1))
      continue;
    const std::string_view name = cells[table.columns[0]];
    if (!name.empty() && !has_brackets(name) && (name == "0" || !resembles_number(name)))
      return row;
  }
  return {};
}

}  // namespace

std::optional<CsvLayout> find_vector_layout(std::span<const SampleLine> sample,
                                            const LoadOptions& options, const Lines& lines) {
  Table table;
  for (const char separator : {'\t', ',', ';', '|', ' '}) {
    Table other = split_by(separator, sample.first(std::min<size_t>(sample.size(), 20)));
    if (other.votes > table.votes) table = std::move(other);
  }
  if (table.columns.empty() || may_be_text(table)) return {};

  const auto header = options.header.value_or(true) ? find_header(table) : std::nullopt;
  const Row names = header ? table.rows[*header] : Row{};
  const Row& example = table.rows[table.first];
  if (table.columns.size() > 1) {
    // Embeddings are far longer than the lists of tags or coordinates that may stand beside them.
    const auto length = [&](size_t column) { return numbers_in(vector_in(example[column])); };
    std::ranges::stable_sort(table.columns, std::greater{}, length);
    if (length(table.columns[0]) < 8 * length(table.columns[1])) {
      lines.refuse(sample[table.first].number,
                   fmt::format("the columns {} and {} (from 0) both hold vectors: remove one",
                               table.columns[0], table.columns[1]));
    }
  }
  size_t width = names.size();
  for (const Row& row : table.rows) width = header ? width : std::max(width, row.size());
  if (header && example.size() > width) {
    lines.refuse(sample[table.first].number,
                 fmt::format("found {} cells under the {} names on line {}", example.size(), width,
                             sample[*header].number));
  }

  CsvLayout layout{.separator = table.separator,
                   .first_row = header ? *header + 1 : 0,
                   .roles = std::vector(width, Role::other)};
  layout.roles[table.columns[0]] = Role::vector;
  layout.columns = numbers_in(vector_in(example[table.columns[0]]));

  std::vector<size_t> candidates;
  for (size_t column = 0; column < example.size(); ++column) {
    if (example[column].empty() || std::ranges::count(table.columns, column) > 0) continue;
    const bool first = column == 0 && (!header || names[0].empty());
    if (!is_number(example[column]) || (first && parse_count(example[column])) ||
        (header && names_labels(names[column]))) {
      candidates.push_back(column);
    }
  }
  layout.name_column = options.id_column.empty()
                           ? best_name_column(candidates, names)
                           : column_called(options.id_column, names, width, sample[0], lines);
  if (layout.name_column == table.columns[0]) {
    lines.refuse(sample[table.first].number, "the id column holds the vectors: choose another");
  }
  return layout;
}

}  // namespace ilk::io
