// CSV, TSV and other text tables: a row of numbers on each line.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "ilk/matrix.hpp"
#include "io/cells.hpp"
#include "io/csv_layout.hpp"
#include "io/reader.hpp"

namespace ilk::io {
namespace {

constexpr auto npos = std::string_view::npos;

/// `comments` receives those below the first line of the sample.
std::vector<SampleLine> read_sample(Lines& lines, std::vector<SampleLine>& comments) {
  std::vector<SampleLine> sample;
  std::string comment;
  for (size_t bytes = 0; sample.size() < 100 && (bytes < size_t{256} << 10 || sample.size() < 4);) {
    const auto line = lines.next();
    if (!line) break;
    if (line->find('\0') != npos) {
      lines.refuse(
          lines.number(),
          "found a NUL byte, so this is not UTF-8 text: save it as UTF-8, or name its format");
    }
    if (is_comment(*line)) {
      comment = *line;
      if (!sample.empty()) comments.push_back({.number = lines.number(), .text = comment});
    } else if (!is_blank(*line)) {
      sample.push_back({.number = lines.number(),
                        .text = std::string(*line),
                        .comment_above = std::exchange(comment, {})});
      bytes += line->size();
    }
  }
  return sample;
}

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

/// `parsed` says that the cell is a number, though not a finite one.
std::string problem_with(std::string_view cell, bool parsed) {
  if (cell.empty()) return "a cell is empty: fill in the missing value or remove the row";
  if (parsed) {
    const bool spelled = cell.find_first_of("nN") != npos;
    return in_quotes(cell) +
           (spelled ? " is not a finite number" : " is beyond the range of float32");
  }
  std::string_view remedy = "correct it, or name its column id in a header to skip that";
  if (resembles_number(cell)) remedy = "correct it";
  if (is_grouped(cell)) remedy = "use no thousands separators, and one separator between cells";
  return fmt::format("{} is not a number: {}", in_quotes(cell), remedy);
}

class CsvReader final : public RowReader {
 public:
  CsvReader(Source& source, std::optional<bool> header)
      : lines_(source),
        sample_(read_sample(lines_, comments_)),
        layout_(find_layout(sample_, header, lines_)),
        columns_(std::ranges::count(layout_.roles, Role::value)),
        next_sample_(layout_.first_row),
        may_be_header_(!header && layout_.first_row == 0) {
    if (columns_ > max_dimensions || (columns_ == 0 && next_sample_ < sample_.size())) {
      lines_.refuse(sample_[std::min(next_sample_, sample_.size() - 1)].number,
                    fmt::format("a row must have 1 to {} numbers", max_dimensions));
    }
    for (const SampleLine& comment : comments_) check_comment(comment.text, comment.number);
  }

  [[nodiscard]] int64_t columns() const override { return columns_; }

  int64_t read(void* to, int64_t count) override {
    for (int64_t row = 0; row < count; ++row) {
      if (!next_line()) {
        check_ending();
        return row;
      }
      parse_row(static_cast<float*>(to) + (row * columns_));
      may_be_header_ = false;
    }
    return count;
  }

 private:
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
    while (const auto line = lines_.next()) {
      line_ = *line;
      number_ = lines_.number();
      if (is_comment(line_)) {
        check_comment(line_, number_);
      } else if (!is_blank(line_)) {
        return true;
      }
    }
    return false;
  }

  void parse_row(float* to) {
    total_.reset();
    Cells cells(line_, layout_.separator);
    for (const Role role : layout_.roles) {
      if (role != Role::value) {
        check_skipped(cells.next(), role);
        continue;
      }
      if (!cells.next_plain(*to)) *to = parse_value(cells.next());
      ++to;
    }
    while (!cells.done()) {
      if (!cells.next().empty()) refuse_width();
    }
    if (point_line_ == 0 && has_point()) point_line_ = number_;
    if (point_line_ != 0 && comma_) {
      lines_.refuse(comma_->line, fmt::format("{} has a comma, but line {} has a decimal point: "
                                              "use one decimal mark and no thousands separators",
                                              in_quotes(comma_->cell), point_line_));
    }
  }

  [[nodiscard]] bool has_point() const {
    if (line_.find('.') == npos) return false;
    Cells cells(line_, layout_.separator);
    return std::ranges::any_of(layout_.roles, [&](Role role) {
      return cells.next().find('.') != npos && role == Role::value;
    });
  }

  float parse_value(std::string_view cell) {
    const auto value = parse_number(cell);
    if (!value || !std::isfinite(*value)) refuse_value(cell, value.has_value());
    if (const size_t comma = cell.find(','); comma != npos && !comma_is_decimal_) {
      if (!comma_) comma_ = {.line = number_, .cell = std::string(cell)};
      // Spreadsheets turn to semicolons exactly where the comma is the decimal mark.
      comma_is_decimal_ = layout_.separator == ';' || !may_group(cell, comma);
    }
    return *value;
  }

  // Hashtags and word pieces start with # too.
  void check_comment(std::string_view line, int64_t number) const {
    if (layout_.roles.empty() || layout_.roles[0] != Role::label) return;
    const auto cells = split(line, layout_.separator);
    if (cells.size() != layout_.roles.size() ||
        std::ranges::count_if(cells, resembles_number) < columns_)
      return;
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
    if (cell.find_first_of(".,") == npos) return;
    if (const auto value = parse_number(cell); value && *value != std::trunc(*value)) {
      lines_.refuse(number_, fmt::format("{} looks like data, but the header marks its column as "
                                         "ids: name the column x to keep it, or remove it",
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

  [[noreturn]] void refuse_width() const {
    const int64_t skipped = std::ssize(layout_.roles) - columns_;
    const int64_t found = std::ssize(split(line_, layout_.separator)) - skipped;
    lines_.refuse(number_, fmt::format("expected {} number{}, found {}", columns_,
                                       columns_ == 1 ? "" : "s", std::max<int64_t>(found, 0)));
  }

  [[noreturn]] void refuse_value(std::string_view cell, bool parsed) const {
    if (cell.empty() && split(line_, layout_.separator).size() != layout_.roles.size())
      refuse_width();
    const bool hint = may_be_header_ && !parsed;
    lines_.refuse(
        number_,
        fmt::format(
            "{}{}", problem_with(cell, parsed),
            hint ? "; if this row holds column names, give --header (header=True in Python)" : ""));
  }

  Lines lines_;
  std::vector<SampleLine> comments_;
  std::vector<SampleLine> sample_;
  CsvLayout layout_;
  int64_t columns_;
  size_t next_sample_;
  bool may_be_header_;

  std::string_view line_;
  int64_t number_ = 0;

  int64_t point_line_ = 0;        ///< the first with a decimal point
  std::optional<Witness> total_;  ///< the current row's label, if it is a word like "total"
  std::optional<Witness> comma_;
  bool comma_is_decimal_ = false;
};

}  // namespace

std::unique_ptr<RowReader> open_csv(Source& source, std::optional<bool> header) {
  return std::make_unique<CsvReader>(source, header);
}

}  // namespace ilk::io
