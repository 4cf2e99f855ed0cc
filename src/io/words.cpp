// word2vec, fastText's .vec and GloVe: a word and its numbers in each row. Words are bytes, and in
// text they may hold spaces.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <vector>

#include "io/cells.hpp"
#include "io/lines.hpp"
#include "io/reader.hpp"

namespace ilk::io {
namespace {

constexpr auto npos = std::string_view::npos;

struct Shape {
  int64_t rows;
  int64_t columns;
};

std::optional<Shape> shape_in(std::string_view header) {
  const auto cells = split(header, ' ');
  if (cells.size() != 2) return {};
  const auto rows = parse_count(cells[0]);
  const auto columns = parse_count(cells[1]);
  if (!rows || !columns || *columns < 1 || *columns > max_dimensions) return {};
  return Shape{.rows = *rows, .columns = *columns};
}

std::string_view without_end_space(std::string_view line) {
  return line.substr(0, line.find_last_not_of(" \t") + 1);
}

/// Removes the last field from a line, and returns it.
std::string_view take_last(std::string_view& line) {
  line = without_end_space(line);
  const size_t space = line.find_last_of(" \t");
  const std::string_view field = line.substr(space + 1);
  line = line.substr(0, space == npos ? 0 : space);
  return field;
}

/// Splits a line into the numbers at its end and what is left, which is at least the first field.
std::pair<std::string_view, int64_t> word_and_count(std::string_view line) {
  int64_t count = 0;
  for (std::string_view rest = line;; line = rest, ++count) {
    const std::string_view field = take_last(rest);
    rest = without_end_space(rest);
    if (rest.empty() || field.find(',') != npos || !parse_number(field)) return {line, count};
  }
}

/// The median, which neither a word that ends in a number nor a ragged row moves.
int64_t usual_count(std::span<const std::string_view> lines) {
  std::vector<int64_t> counts;
  for (const std::string_view line : lines) counts.push_back(word_and_count(line).second);
  if (counts.size() < 3) return counts.empty() ? 0 : counts[0];
  std::ranges::sort(counts);
  return counts[counts.size() / 2];
}

int64_t decimals_in(std::string_view number) {
  const size_t point = number.find('.');
  return point == npos ? 0 : std::ssize(number) - static_cast<int64_t>(point) - 1;
}

class WordReader : public RowSource {
 public:
  WordReader(int64_t columns, std::optional<int64_t> promised, Names& names)
      : columns_(columns), promised_(promised), names_(names) {}

  [[nodiscard]] int64_t columns() const override { return columns_; }
  [[nodiscard]] const Names* names() const override { return &names_; }

 protected:
  /// Call it before each row, and at the end.
  void check_count(bool more, const Source& source) const {
    if (!promised_ || more == (row_ < *promised_)) return;
    source.refuse(more
                      ? fmt::format("more follows the {} words that the header promises", row_)
                      : fmt::format("the file is truncated: the header promises {} words, found {}",
                                    *promised_, row_));
  }

  int64_t columns_;
  std::optional<int64_t> promised_;
  Names& names_;
  int64_t row_ = 0;
};

template <class T>
class TextWords final : public WordReader {
 public:
  TextWords(Source& source, const Lines& lines, int64_t columns, std::optional<int64_t> promised,
            Names& names)
      : WordReader(columns, promised, names), source_(source), lines_(lines) {}

  [[nodiscard]] ElementType type() const override { return type_of(static_cast<T*>(nullptr)); }

  int64_t read(void* to, int64_t count) override {
    for (int64_t done = 0; done < count; ++done, ++row_) {
      auto line = lines_.next();
      while (line && without_end_space(*line).empty()) line = lines_.next();
      check_count(line.has_value(), source_);
      if (!line) return done;
      names_.push_back(
          parse_row(without_end_space(*line), static_cast<T*>(to) + (done * columns_)));
    }
    return count;
  }

 private:
  /// Returns the word.
  std::string_view parse_row(std::string_view line, T* to) const {
    const size_t space = std::min(line.find(' '), line.size());
    Cells cells(line.substr(space), ' ');
    bool marked = false;
    if (cells.take_numbers(to, columns_, '.', marked) == columns_ && cells.done()) {
      return line.substr(0, space);
    }
    return parse_backwards(line, to);
  }

  std::string_view parse_backwards(std::string_view line, T* to) const {
    std::string_view word = line;
    int64_t decimals = 0;
    for (int64_t column = columns_ - 1; column >= 0; --column) {
      const std::string_view field = take_last(word);
      if (field.data() == line.data()) refuse_width(columns_ - 1 - column);
      const auto value = field.find(',') == npos ? parse_number<T>(field) : std::nullopt;
      if (!value || !std::isfinite(*value)) {
        lines_.refuse(lines_.number(), value
                                           ? not_finite(field, type())
                                           : fmt::format("expected a word and {} numbers, found {} "
                                                         "among the numbers",
                                                         columns_, in_quotes(field)));
      }
      to[column] = *value;
      decimals = std::max(decimals, decimals_in(field));
    }
    word = without_end_space(word);
    // `route 66` and `web 2.0` are words, but a number that is written like the others is one too
    // many.
    if (const int64_t extra = word_and_count(word).second; extra > 0) {
      std::string_view rest = word;
      const int64_t own = decimals_in(take_last(rest));
      if (!(own == 0 && decimals > 0) && !(own <= 2 && decimals >= 4))
        refuse_width(columns_ + extra);
    }
    return word;
  }

  [[noreturn]] void refuse_width(int64_t found) const {
    lines_.refuse(lines_.number(), fmt::format("expected {} number{} after the word, found {}",
                                               columns_, columns_ == 1 ? "" : "s", found));
  }

  Source& source_;
  Lines lines_;
};

/// A row is a word, a space, float32 values and perhaps a newline.
class BinaryWords final : public WordReader {
 public:
  BinaryWords(Source& source, Shape shape, Names& names)
      : WordReader(shape.columns, shape.rows, names), source_(source) {}

  [[nodiscard]] ElementType type() const override { return ElementType::float32; }

  int64_t read(void* to, int64_t count) override {
    constexpr size_t longest_word = 4096;
    const size_t width = bytes_of<float>(columns_);
    for (int64_t done = 0; done < count; ++done, ++row_) {
      while (source_.peek(1).starts_with('\n')) source_.skip(1);
      const std::string_view row = source_.peek(longest_word + width);
      check_count(!row.empty(), source_);
      if (row.empty()) return done;
      const size_t space = row.substr(0, longest_word).find(' ');
      if (space == npos && row.size() >= longest_word) {
        source_.refuse(
            fmt::format("row {} does not start with a word: is the header right?", row_));
      }
      if (space == npos || row.size() < space + 1 + width) check_count(false, source_);
      names_.push_back(row.substr(0, space));
      row.copy(static_cast<char*>(to) + (done * width), width, space + 1);
      source_.skip(space + 1 + width);
    }
    return count;
  }

 private:
  Source& source_;
};

std::unique_ptr<RowSource> open_text(Source& source, const Lines& lines, int64_t columns,
                                     std::optional<int64_t> promised, ElementType type,
                                     Names& names) {
  if (type == ElementType::float64) {
    return std::make_unique<TextWords<double>>(source, lines, columns, promised, names);
  }
  return std::make_unique<TextWords<float>>(source, lines, columns, promised, names);
}

// Floats hardly ever spell a number up to a newline, and soon hold a control character.
bool is_binary(Source& source, int64_t columns) {
  const auto lines = peek_lines(source, 1);
  if (lines.empty()) return false;
  const int64_t numbers = word_and_count(lines[0]).second;
  if (numbers >= columns) return false;
  return numbers == 0 || std::ranges::any_of(source.peek(1).substr(0, 256), is_control);
}

}  // namespace

bool has_word2vec_header(Source& source) {
  const auto lines = peek_lines(source, 1);
  return !lines.empty() && shape_in(lines[0]);
}

// Unlike a table of two columns, it goes on with a word or with a longer row.
bool is_word2vec(Source& source) {
  if (!has_word2vec_header(source)) return false;
  const auto lines = peek_lines(source, 2);
  if (lines.size() < 2) return false;
  const std::string_view first = lines[1].substr(0, lines[1].find_first_of(" \t"));
  const int64_t columns = shape_in(lines[0])->columns;
  const int64_t numbers = word_and_count(lines[1]).second;
  if (numbers == columns && columns > 1) return true;
  if (std::ranges::any_of(source.peek(1).substr(0, 256), is_control)) return true;
  return numbers > 0 && !first.empty() && !resembles_number(first) && !is_comment(lines[1]);
}

bool is_glove(Source& source) {
  const auto lines = peek_lines(source, 25);
  const int64_t columns = usual_count(lines);
  if (columns == 0 || word_and_count(lines[0]).second < columns) return false;
  // Tabs make a table, and so does a row of column numbers as pandas writes it.
  if (without_end_space(lines[0]).find('\t') != npos) return false;
  const auto top = split(lines[0], ' ');
  if (top.size() > 1 && top[1] == "0" && parse_count(top.back()) == columns - 1 &&
      names_labels(top[0])) {
    return false;
  }
  const auto starts_with_word = [&](std::string_view line) {
    const auto [word, count] = word_and_count(line);
    const bool cells = word.size() > 1 && word.find_first_of(",;|\t") != npos;
    const bool quoted = word.size() > 2 && word.starts_with('"') && word.ends_with('"');
    const std::string_view bare = word.substr(std::min(word.find_first_not_of(' '), word.size()));
    return count == columns && !cells && !quoted && !bare.empty() && !parse_number(bare) &&
           !(resembles_number(bare) && bare.find('.') != npos) && !bare.starts_with('[');
  };
  // A vocabulary has each word once, unlike a column with gaps such as NA.
  std::set<std::string_view> words;
  for (const std::string_view line : lines) {
    if (starts_with_word(line)) words.insert(word_and_count(line).first);
  }
  return 2 * words.size() > lines.size();
}

std::unique_ptr<RowSource> open_word2vec(Source& source, ElementType text_type, Names& names) {
  Lines lines(source);
  const std::string_view header = lines.next().value_or("");
  const auto shape = shape_in(header);
  if (!shape) {
    lines.refuse(1,
                 fmt::format("expected the numbers of words and of dimensions, found {}: without "
                             "that line, the format is glove",
                             in_quotes(header)));
  }
  if (is_binary(source, shape->columns))
    return std::make_unique<BinaryWords>(source, *shape, names);
  return open_text(source, lines, shape->columns, shape->rows, text_type, names);
}

std::unique_ptr<RowSource> open_glove(Source& source, ElementType text_type, Names& names) {
  if (has_word2vec_header(source) && is_word2vec(source) &&
      usual_count(std::span<const std::string_view>(peek_lines(source, 4)).subspan(1)) > 1) {
    return open_word2vec(source, text_type, names);
  }
  const auto sample = peek_lines(source, 25);
  const int64_t columns = usual_count(sample);
  if (!sample.empty() && (columns == 0 || columns > max_dimensions)) {
    source.refuse(fmt::format("expected a word and 1 to {} numbers on each line, found {}",
                              max_dimensions, in_quotes(sample[0])));
  }
  return open_text(source, Lines(source), columns, {}, text_type, names);
}

}  // namespace ilk::io
