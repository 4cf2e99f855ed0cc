// Finds the separator, the header and the columns of labels. Whatever might be data is either read
// as data or reported: only what cannot be data is passed over.
#include "io/csv_layout.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "io/cells.hpp"

namespace ilk::io {
namespace {

using Header = std::vector<std::string_view>;

struct Row {
  const SampleLine* line;
  std::vector<std::string_view> cells;
  bool has_numbers;

  [[nodiscard]] size_t width() const { return cells.size(); }
  [[nodiscard]] std::string_view cell(size_t column) const {
    return column < width() ? cells[column] : "";
  }
};

bool is_fraction(std::string_view cell) {
  return is_number(cell) && cell.find_first_of(".,") != std::string_view::npos;
}
bool has_fractions(std::span<const Row> rows) {
  return std::ranges::any_of(
      rows, [](const Row& row) { return std::ranges::any_of(row.cells, is_fraction); });
}

bool counts_from(int64_t first, std::span<const std::string_view> cells) {
  return std::ranges::all_of(cells, [&](auto cell) { return parse_count(cell) == first++; });
}

/// Whether a column counts up from 0 or 1, for long enough that this is no accident.
bool numbers_rows(std::span<const Row> rows, size_t column) {
  std::vector<std::string_view> cells;
  for (const Row& row : rows) cells.push_back(row.cell(column));
  return cells.size() >= 3 && (counts_from(0, cells) || counts_from(1, cells));
}

// The separator that yields the most numbers, and the fewest other cells among them. A tie goes
// against the comma, as in `1,5;2,5`.
char find_separator(std::span<const SampleLine> sample, Job& job) {
  char best = ',';
  std::pair<int64_t, int64_t> best_score{};
  for (const char separator : {',', ' ', '|', ';', '\t'}) {
    std::pair<int64_t, int64_t> score{};
    bool used = separator == ',';
    for (const SampleLine& line : sample) {
      const auto cells = split(line.text, separator);
      const auto numbers = std::ranges::count_if(cells, is_number);
      if (numbers > 0) {
        score.first += numbers;
        score.second -= std::ssize(cells) - numbers;
        used |= cells.size() > 1 || (separator == ';' && line.text.ends_with(';'));
      } else if (sample.size() == 1 && separator != ' ') {  // a header without rows
        score.second = std::ssize(cells);
        used |= cells.size() > 1;
      }
      job.advance();
    }
    if (used && (separator == ',' || score >= best_score)) {
      best = separator;
      best_score = score;
    }
  }
  return best;
}

class Table {
 public:
  Table(std::span<const SampleLine> sample, char separator, const LoadOptions& options,
        const Lines& lines)
      : separator_(separator),
        header_(options.header),
        id_column_(options.id_column),
        lines_(lines) {
    for (const SampleLine& line : sample) {
      auto cells = split(line.text, separator);
      if (cells.empty()) lines.refuse(line.number, "the row's only value is missing");
      const bool has_numbers = std::ranges::any_of(cells, resembles_number);
      rows_.push_back({.line = &line, .cells = std::move(cells), .has_numbers = has_numbers});
    }
  }

  CsvLayout layout() {
    if (header_.value_or(true)) {
      skip_text();
      find_names();
    }
    CsvLayout layout{.separator = separator_, .first_row = first_};
    if (!id_column_.empty()) {
      layout.name_column = column_called(id_column_, names_, width(), *rows_[0].line, lines_);
    }
    layout.roles = find_roles(layout.name_column);
    layout.columns = std::ranges::count(layout.roles, Role::value);
    std::vector<size_t> labels;
    for (size_t column = 0; column < width(); ++column) {
      if (layout.roles[column] == Role::label) labels.push_back(column);
    }
    if (!layout.name_column) layout.name_column = best_name_column(labels, names_);
    return layout;
  }

 private:
  [[nodiscard]] std::span<const Row> body() const { return std::span(rows_).subspan(first_); }
  [[nodiscard]] size_t width() const { return names_.empty() ? body()[0].width() : names_.size(); }
  [[noreturn]] void refuse(const Row& row, std::string_view problem) const {
    lines_.refuse(row.line->number, problem);
  }

  // Passes over lines without numbers. A title may hold a date or a count too, but only if it is
  // narrower than the table and stands above a full header.
  void skip_text() {
    size_t widest = 0;
    for (size_t row = 0; row + 1 < rows_.size(); ++row) {
      const size_t width = rows_[row + 1].width();
      if (rows_[row].has_numbers) {
        widest = std::max(widest, rows_[row].width());
      } else if (widest == 0 || (widest < width && rows_[row].width() == width)) {
        first_ = row + 1;
      }
    }
    if (body().size() != 1 || body()[0].has_numbers) return;
    // Of a file without numbers, only a lone header is a table.
    if (first_ > 0 || (rows_[0].width() == 1 && !header_)) {
      refuse(rows_[0], fmt::format("expected numbers, found {}", in_quotes(rows_[0].line->text)));
    }
    first_ = 1;
  }

  void find_names() {
    if (body().empty()) {
      names_ = rows_[0].cells;
    } else if (!take_text_header() && !take_comment_header()) {
      take_numeric_header();
    }
  }

  bool take_text_header() {
    if (first_ == 0) return false;
    const Row& above = rows_[first_ - 1];
    const Row& row = body()[0];
    const bool one_short = above.width() + 1 == row.width();
    // R's write.table and pandas' to_string give the column of row names no cell in the header.
    const bool quoted = row.line->text.starts_with('"') && !row.line->text.ends_with('"');
    const bool row_names = one_short && (quoted || (above.width() > 1 && numbers_rows(body(), 0)));
    if (above.width() == row.width() || row_names) {
      names_ = above.cells;
      if (row_names) names_.insert(names_.begin(), "");
      if (first_ > 1) take_label_names(rows_[first_ - 2]);
      return true;
    }
    // One name above `1,5` may head a single column with decimal commas.
    const bool title =
        above.width() == 1 && (!one_short || separator_ != ',' || has_fractions(body()));
    if (title || (header_ && !one_short)) return false;
    refuse(row,
           fmt::format("found {} values under the {} names on line {}: fill in what is missing, "
                       "or start that line with # if it is a title",
                       row.width(), above.width(), above.line->number));
  }

  // Where a row of units stands below the names, it must not hide an id column.
  void take_label_names(const Row& upper) {
    if (upper.width() != names_.size()) return;
    for (size_t column = 0; column < names_.size(); ++column) {
      if (names_labels(upper.cell(column))) names_[column] = upper.cell(column);
    }
  }

  bool take_comment_header() {
    std::string_view comment = body()[0].line->comment_above;
    if (!comment.starts_with('#')) return false;
    if (separator_ == ' ' || !comment.substr(1).starts_with(separator_)) comment.remove_prefix(1);
    const Header names = split(comment, separator_);
    if (names.size() != body()[0].width() || std::ranges::any_of(names, is_number)) return false;
    // Prose splits at spaces too, so there it takes the caller's word or a first name like `id`.
    if ((separator_ == ' ' || names.size() == 1) && !header_ && !names_labels(names[0]))
      return false;
    names_ = names;
    return true;
  }

  void take_numeric_header() {
    const Row& row = body()[0];
    const std::span<const Row> below = body().subspan(1);
    const bool index_below = numbers_rows(below, 0);
    // pandas' default: a cell for the index, and then 0, 1, 2...
    const std::string_view corner = row.cell(0);
    const bool names_index =
        corner.empty() ? below.empty() || !below[0].cell(0).empty()
                       : names_labels(corner) || (index_below && !resembles_number(corner));
    const bool indexed =
        names_index && row.width() > 1 && counts_from(0, std::span(row.cells).subspan(1));
    const bool no_corner =
        index_below && row.width() + 1 == below[0].width() && counts_from(0, row.cells);
    // Short rows such as 1,2,3 are everyday data.
    const bool numbered = counts_from(0, row.cells) ||
                          (counts_from(1, row.cells) && row.width() >= 8 && has_fractions(below));
    if (indexed || no_corner ||
        (header_ && (first_ == 0 || numbered || !std::ranges::all_of(row.cells, is_number)))) {
      names_ = row.cells;
      if (no_corner) names_.insert(names_.begin(), "");
      if (indexed && !names_labels(corner)) index_column_ = true;
      ++first_;
    } else if (numbered && !below.empty()) {
      refuse(row, fmt::format("{} may be data, or column numbers as pandas writes them: say which "
                              "with --header or --no-header (header= in Python)",
                              in_quotes(row.line->text)));
    }
  }

  [[nodiscard]] std::vector<Role> find_roles(std::optional<size_t> id_column) const {
    std::vector<Role> roles(width(), Role::value);
    size_t margin = 0;
    const auto is_empty = [&](const Row& row) { return row.cell(margin).empty(); };
    while (!index_column_ && margin < roles.size() &&
           (names_.empty() ? body().size() > 1 : names_[margin].empty()) &&
           std::ranges::all_of(body(), is_empty)) {
      roles[margin++] = Role::margin;
    }
    for (size_t column = margin; column < names_.size(); ++column) {
      const std::string_view name = names_[column];
      if (column == id_column) continue;
      if (names_labels(name) || (column == margin && (name.empty() || index_column_)) ||
          holds_words(column)) {
        roles[column] = Role::label;
      } else if (is_one_of(name, {"label", "class", "target", "category", "cluster"})) {
        lines_.refuse(rows_[first_ - std::min<size_t>(first_, 1)].line->number,
                      fmt::format("the column {} may not belong to the vectors: name it id to "
                                  "skip it, or x to keep it",
                                  in_quotes(name)));
      }
    }
    if (id_column) {
      roles[*id_column] = Role::other;
    } else if (names_.empty() && margin + 1 < roles.size() && holds_ids(margin)) {
      roles[margin] = Role::label;
    }
    if (!header_ && !id_column && margin < roles.size() && roles[margin] == Role::value)
      check_not_row_numbers(margin);
    return roles;
  }

  // Without a header, only the first column can hold ids. Some may resemble numbers, as hashes do.
  [[nodiscard]] bool holds_ids(size_t column) const {
    const Row& top = body()[0];
    const auto numbers = std::span(top.cells).subspan(column + 1);
    const bool numbered = numbers.size() > 1 && has_fractions(body().subspan(1)) &&
                          counts_from(parse_count(numbers[0]).value_or(0), numbers) &&
                          (numbers[0] != "1" || numbers.size() >= 8);
    if (!header_ && (numbered || (names_labels(top.cell(column)) && body().size() > 1)))
      return false;
    int64_t words = 0;
    for (const Row& row : body()) {
      const std::string_view cell = row.cell(column);
      if (is_one_of(cell, {"true", "false", "yes", "no"})) continue;
      const bool hash = cell.size() >= 16 && cell.find_first_of("., ") == std::string_view::npos;
      words += !cell.empty() && (!resembles_number(cell) || (hash && !is_number(cell))) ? 1 : 0;
    }
    return 4 * words > 3 * std::ssize(body());
  }

  // One row alone could hold a typo, and truth values may be meant as 0 and 1.
  [[nodiscard]] bool holds_words(size_t column) const {
    int words = 0;
    for (const Row& row : body()) {
      const std::string_view cell = row.cell(column);
      if (resembles_number(cell) || is_one_of(cell, {"true", "false", "yes", "no"})) return false;
      if (!cell.empty() && cell.find_first_of("0123456789") == std::string_view::npos) ++words;
    }
    return words >= 2;
  }

  void check_not_row_numbers(size_t column) const {
    if (!numbers_rows(body(), column) || !has_fractions(body())) return;
    refuse(body()[0], fmt::format("the first column counts up from {} and may number the rows: "
                                  "take it for ids with --id-column, or keep it with --{}header "
                                  "(id_column= or header= in Python)",
                                  body()[0].cell(column), names_.empty() ? "no-" : ""));
  }

  char separator_;
  std::optional<bool> header_;
  std::string_view id_column_;
  const Lines& lines_;
  std::vector<Row> rows_;
  size_t first_ = 0;           ///< the first row of data
  bool index_column_ = false;  ///< the first column is an index, whatever its name
  Header names_;               ///< empty without a header
};

}  // namespace

CsvLayout find_layout(std::span<const SampleLine> sample, const LoadOptions& options,
                      const Lines& lines) {
  if (sample.empty()) return {};
  if (auto layout = find_vector_layout(sample, options, lines)) return *layout;
  return Table(sample, find_separator(sample, lines.job()), options, lines).layout();
}

}  // namespace ilk::io
