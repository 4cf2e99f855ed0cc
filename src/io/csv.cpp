// CSV, TSV and other text tables: a row of numbers, or a vector in one cell, on each line.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "io/cells.hpp"
#include "io/csv_layout.hpp"
#include "io/reader.hpp"
#include "io/records.hpp"

namespace ilk::io {
namespace {

constexpr auto npos = std::string_view::npos;

/// Whether a number's comma could also group thousands, as in `1,234`.
bool may_group(std::string_view number, size_t comma) {
  const size_t first = number.find_first_of("0123456789");
  return first < comma && comma - first <= 3 && number[first] != '0' &&
         number.size() == comma + 4 && parse_count(number.substr(comma + 1));
}

/// For a cell that is no number: whether it would be one without its grouping, as `1,234.5` would.
bool is_grouped(std::string_view cell) {
  std::string digits(cell);
  std::erase_if(digits,
                [](char letter) { return std::string_view(".,' \xc2\xa0").find(letter) != npos; });
  return cell.find(',') != npos && parse_number(digits);
}

std::string problem_with(std::string_view cell) {
  if (cell.empty()) return "a cell is empty: fill in the missing value or remove the row";
  if (cell == "...") {
    return "NumPy shortened this vector with '...' when it printed it: export it again as a list";
  }
  std::string_view remedy =
      "correct it, or take its column for ids with --id-column (id_column= in Python)";
  if (resembles_number(cell)) remedy = "correct it";
  if (is_grouped(cell)) remedy = "use no thousands separators, and one separator between cells";
  return fmt::format("{} is not a number: {}", in_quotes(cell), remedy);
}

template <class T>
class CsvReader final : public RowSource {
 public:
  CsvReader(Source& source, const LoadOptions& options, Names& names)
      : records_(source),
        lines_(records_.lines()),
        sample_(read_sample(records_, comments_)),
        layout_(find_layout(sample_, options, lines_)),
        columns_(layout_.columns),
        names_(names),
        next_sample_(layout_.first_row),
        may_be_header_(!options.header && layout_.first_row == 0) {
    if (columns_ > max_dimensions || (columns_ == 0 && next_sample_ < sample_.size())) {
      lines_.refuse(sample_[std::min(next_sample_, sample_.size() - 1)].number,
                    fmt::format("a row must have 1 to {} numbers", max_dimensions));
    }
    for (const SampleLine& comment : comments_) check_comment(comment.text, comment.number);
    for (size_t column = 0; column < layout_.roles.size(); ++column) {
      const Role role = layout_.roles[column];
      if (role != Role::value || runs_.empty() || runs_.back().role != Role::value) {
        runs_.push_back({.role = role, .names = column == layout_.name_column, .cells = 0});
      }
      ++runs_.back().cells;
    }
  }

  [[nodiscard]] ElementType type() const override { return type_of(static_cast<T*>(nullptr)); }
  [[nodiscard]] int64_t columns() const override { return columns_; }
  [[nodiscard]] const Names* names() const override {
    return layout_.name_column ? &names_ : nullptr;
  }

  int64_t read(void* to, int64_t count) override {
    for (int64_t row = 0; row < count; ++row) {
      if (!next_line()) {
        check_ending();
        return row;
      }
      parse_row(static_cast<T*>(to) + (row * columns_));
      may_be_header_ = false;
    }
    return count;
  }

 private:
  /// Neighbouring cells of values, or one cell of another role.
  struct Run {
    Role role;
    bool names;
    int64_t cells;
  };

  /// A cell that is in doubt until the file ends, kept for messages.
  struct Witness {
    int64_t line;
    std::string cell;
  };

  bool next_line() {
    if (next_sample_ < sample_.size()) {
      line_ = sample_[next_sample_].text;
      number_ = sample_[next_sample_++].number;
      return true;
    }
    while (const auto line = records_.next()) {
      line_ = *line;
      number_ = records_.number();
      if (is_comment(line_)) {
        check_comment(line_, number_);
      } else if (!is_blank(line_)) {
        return true;
      }
    }
    return false;
  }

  void parse_row(T* to) {
    total_.reset();
    Cells cells(line_, layout_.separator);
    for (const Run& run : runs_) {
      if (run.role == Role::value) {
        parse_values(cells, to, run.cells);
        to += run.cells;
      } else if (run.role == Role::vector) {
        parse_vector(cells.next(), to);
      } else {
        const std::string_view cell = run.names ? cells.next_text(text_) : cells.next();
        if (run.role != Role::other) check_skipped(cell, run.role);
        if (run.names) names_.push_back(cell);
      }
    }
    while (!cells.done()) {
      if (!cells.next().empty()) refuse_width();
    }
    if (point_line_ != 0 && comma_) {
      lines_.refuse(comma_->line, fmt::format("{} has a comma, but line {} has a decimal point: "
                                              "use one decimal mark and no thousands separators",
                                              in_quotes(comma_->cell), point_line_));
    }
  }

  void parse_vector(std::string_view cell, T* to) {
    vector_ = vector_in(cell);
    Cells cells(vector_->numbers, vector_->separator);
    parse_values(cells, to, columns_);
    if (!cells.done()) refuse_width();
    vector_.reset();
  }

  void parse_values(Cells& cells, T* to, int64_t count) {
    for (int64_t done = 0; done < count; ++done) {
      bool marked = false;
      done += cells.take_numbers(to + done, count - done, comma_is_decimal_ ? ',' : '.', marked);
      if (marked && !comma_is_decimal_) note_point();
      if (done < count) to[done] = parse_value(without_type(cells.next()));
    }
  }

  void note_point() {
    if (point_line_ == 0) point_line_ = number_;
  }

  T parse_value(std::string_view cell) {
    const auto value = parse_number<T>(cell);
    if (!value) refuse_value(cell);
    if (!std::isfinite(*value)) lines_.refuse(number_, not_finite(cell, type()));
    if (cell.find('.') != npos) note_point();
    if (const size_t comma = cell.find(','); comma != npos && !comma_is_decimal_) {
      if (!comma_) comma_ = {.line = number_, .cell = std::string(cell)};
      // Spreadsheets turn to semicolons exactly where the comma is the decimal mark.
      comma_is_decimal_ =
          (vector_ ? vector_->separator : layout_.separator) == ';' || !may_group(cell, comma);
    }
    return *value;
  }

  // Hashtags and word pieces start with # too.
  void check_comment(std::string_view line, int64_t number) const {
    if (layout_.roles.empty() ||
        (layout_.roles[0] != Role::label && layout_.roles[0] != Role::other))
      return;
    const auto cells = split(line, layout_.separator);
    const auto vector = std::ranges::find(layout_.roles, Role::vector) - layout_.roles.begin();
    const bool row =
        vector < std::ssize(layout_.roles)
            ? vector < std::ssize(cells) && numbers_in(vector_in(cells[vector])) == columns_
            : cells.size() == layout_.roles.size() &&
                  std::ranges::count_if(cells, resembles_number) >= columns_;
    if (!row) return;
    lines_.refuse(
        number,
        fmt::format("{} may start a comment or name a row: put it in quotes, or remove the line",
                    in_quotes(cells[0])));
  }

  void check_skipped(std::string_view cell, Role role) {
    if (is_one_of(cell, {"total", "totals", "grand total", "sum", "mean", "average"})) {
      total_ = {.line = number_, .cell = std::string(cell)};
    }
    if (role == Role::margin && !cell.empty()) {
      lines_.refuse(number_,
                    fmt::format("found {} in a column that is empty above", in_quotes(cell)));
    }
    if (std::ranges::none_of(cell, [](char letter) { return letter == '.' || letter == ','; }))
      return;
    if (const auto value = parse_number(cell); value && *value != std::trunc(*value)) {
      lines_.refuse(number_,
                    fmt::format("{} looks like data, but its column was taken for ids: "
                                "name the column x to keep it, or confirm that with --id-column",
                                in_quotes(cell)));
    }
  }

  void check_ending() const {
    if (total_) {
      lines_.refuse(
          total_->line,
          fmt::format("the last row, {}, may sum up the others: remove it, or rename it to keep it",
                      in_quotes(total_->cell)));
    }
    if (!comma_ || comma_is_decimal_) return;
    lines_.refuse(comma_->line,
                  fmt::format("the comma in {} may mark decimals or thousands: save the file with "
                              "decimal points and no thousands separators",
                              in_quotes(comma_->cell)));
  }

  [[nodiscard]] int64_t numbers_found() const {
    if (vector_) return numbers_in(*vector_);
    const int64_t skipped = std::ssize(layout_.roles) - columns_;
    return std::max<int64_t>(std::ssize(split(line_, layout_.separator)) - skipped, 0);
  }

  [[noreturn]] void refuse_width() const {
    if (!vector_ && std::ranges::count(layout_.roles, Role::vector) > 0) {
      lines_.refuse(number_, fmt::format("expected {} cells, found {}", layout_.roles.size(),
                                         split(line_, layout_.separator).size()));
    }
    lines_.refuse(number_, fmt::format("expected {} number{}, found {}", columns_,
                                       columns_ == 1 ? "" : "s", numbers_found()));
  }

  [[noreturn]] void refuse_value(std::string_view cell) const {
    if (cell.empty() && numbers_found() != columns_) refuse_width();
    lines_.refuse(number_, problem_with(cell) + (may_be_header_ && cell != "..."
                                                     ? "; if this row holds column names, give "
                                                       "--header (header=True in Python)"
                                                     : ""));
  }

  Records records_;
  const Lines& lines_;
  std::vector<SampleLine> comments_;
  std::vector<SampleLine> sample_;
  CsvLayout layout_;
  int64_t columns_;
  Names& names_;
  std::vector<Run> runs_;
  size_t next_sample_;
  bool may_be_header_;

  std::string_view line_;
  int64_t number_ = 0;
  std::optional<VectorCell> vector_;  ///< while one is being parsed
  std::string text_;

  int64_t point_line_ = 0;        ///< the first with a decimal point
  std::optional<Witness> total_;  ///< the current row's label, if it is a word like "total"
  std::optional<Witness> comma_;
  bool comma_is_decimal_ = false;
};

}  // namespace

std::unique_ptr<RowSource> open_csv(Source& source, const LoadOptions& options, Names& names) {
  if (options.text_type == ElementType::float64) {
    return std::make_unique<CsvReader<double>>(source, options, names);
  }
  return std::make_unique<CsvReader<float>>(source, options, names);
}

}  // namespace ilk::io
