// The rarer spellings of numbers, and the loop that hands out runs of lines.
#include "io/fields.hpp"

#include <fmt/format.h>

#include <cmath>
#include <vector>

#include "ilk/error.hpp"
#include "io/cells.hpp"

namespace ilk::io {
namespace {

constexpr auto npos = std::string_view::npos;

bool marks_exponent(char letter) {
  const int lower = letter | 0x20;
  return lower == 'd' || lower == 'e' || lower == 'q';
}

/// Fortran has `1.5D-02` and `1.5Q-02`, `1.5-102` where three digits leave no room for the letter,
/// and, from old compilers, `1.5D 02`.
template <class T>
std::optional<T> parse_fortran(std::string_view field) {
  const size_t digits = field.find_last_not_of("0123456789") + 1;
  const size_t longest = 64;
  if (digits < 2 || digits == field.size() || field.size() >= longest) return {};
  const char sign = field[digits - 1];
  size_t mantissa = digits - (sign == '-' || sign == '+' || sign == ' ' ? 1 : 0);
  if (marks_exponent(field[mantissa - 1])) {
    --mantissa;
  } else if (mantissa == digits || field.find('.') == npos) {
    return {};
  }
  std::array<char, longest + 2> plain;
  char* end = std::copy_n(field.begin(), mantissa, plain.data());
  *end++ = 'e';
  *end++ = sign == '-' ? '-' : '+';
  end = std::copy(field.begin() + digits, field.end(), end);
  return parse_number<T>({plain.data(), end});
}

/// Removes about `bytes` of whole lines from the front of `text`, and returns them.
std::string_view take_lines(std::string_view& text, size_t bytes) {
  size_t last = text.find_first_of("\r\n", bytes);
  if (last != npos && text.substr(last).starts_with("\r\n")) ++last;
  const std::string_view lines = text.substr(0, last == npos ? npos : last + 1);
  text.remove_prefix(lines.size());
  return lines;
}

struct Task {
  std::unique_ptr<Piece> piece;
  std::string_view text{};
  int64_t endings = 0;  ///< in the text, or before the problem
  std::string problem{};

  void parse(char comment) {
    Fields fields(text, comment);
    problem.clear();
    try {
      piece->parse(fields);
    } catch (const InputError& error) {
      problem = error.what();
    }
    endings = fields.endings();
  }
};

}  // namespace

std::optional<int64_t> Fields::take_count_slowly() {
  const std::string_view field = peek();
  const double count = field.find(',') == npos ? parse_number<double>(field).value_or(-1) : -1;
  if (!(count >= 0 && count <= 0x1p62) || count != std::floor(count)) return {};
  at_ += field.size();
  return static_cast<int64_t>(count);
}

template <class T>
T Fields::take_number_slowly() {
  std::string_view field = peek();
  if (field.find(',') != npos) expected("a number with a decimal point and no commas");
  Fields after = *this;
  after.skip(field.size());
  if (!field.empty() && marks_exponent(field.back()) && after.more()) {
    field = {at_, after.at_ + after.peek().size()};
  }
  auto value = parse_fortran<T>(field);
  if (!value) value = parse_number<T>(field);
  if (!value) expected("a number");
  if (!std::isfinite(*value)) throw InputError(not_finite(field, type_of(&*value)));
  at_ += field.size();
  return *value;
}
template float Fields::take_number_slowly();
template double Fields::take_number_slowly();

void Fields::expected(std::string_view what) const {
  throw InputError(
      fmt::format("expected {}, found {}", what, stops(at_) ? "nothing" : in_quotes(peek())));
}

void read_pieces(Lines& lines, char comment, const std::function<std::unique_ptr<Piece>()>& make) {
  Job& job = lines.job();
  // A piece stays in the L2 cache. What is made of its text is at most some 12 times as large.
  constexpr size_t piece_bytes = size_t{128} << 10;
  const size_t block_bytes =
      std::clamp(job.memory_limit() / 32, size_t{4} << 10,
                 piece_bytes * (job.threads() == 1 ? 1 : 4 * static_cast<size_t>(job.threads())));
  std::vector<Task> tasks;
  for (std::string_view block; !(block = lines.next_block(block_bytes)).empty();) {
    int64_t count = 0;
    for (; !block.empty(); ++count) {
      if (count == std::ssize(tasks)) tasks.push_back({.piece = make()});
      tasks[count].text = take_lines(block, piece_bytes);
    }
    job.for_each(count, job.threads(), [&](int64_t task, int) { tasks[task].parse(comment); });
    for (Task& task : std::span(tasks).first(count)) {
      if (!task.problem.empty() || !task.piece->keep()) {
        task.parse(comment);  // now that all before it is known
        lines.refuse(lines.number() + task.endings + 1, task.problem);
      }
      const bool ended = task.text.ends_with('\n') || task.text.ends_with('\r');
      lines.count(task.endings + (ended ? 0 : 1));
    }
  }
}

}  // namespace ilk::io
