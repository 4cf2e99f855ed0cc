// The lines of a UTF-8 text, ended by LF, CRLF or CR.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "ilk/matrix.hpp"
#include "io/source.hpp"

namespace ilk::io {

/// Room for the longest row at numpy.savetxt's 26 bytes a number.
inline constexpr size_t max_line_bytes = 32 * max_dimensions;

/// Up to `count` of the next lines that are not blank, without passing over them. Fewer if they are
/// long. Valid until the source's next peek or read.
std::vector<std::string_view> peek_lines(Source& source, size_t count);

class Lines {
 public:
  /// Passes over a byte-order mark, and refuses UTF-16 and UTF-32.
  explicit Lines(Source& source);

  /// The next line without its ending, valid until the next call.
  std::optional<std::string_view> next();
  /// Of the line that `next` gave last, from 1.
  [[nodiscard]] int64_t number() const { return number_; }

  /// Whole lines with their endings, of up to `bytes` in all, or else one longer line without its
  /// ending. Empty at the end. Valid until the next call, before which the caller must `count`
  /// them.
  std::string_view next_block(size_t bytes);
  void count(int64_t lines) { number_ += lines; }

  [[nodiscard]] Job& job() const { return source_.job(); }
  /// Refuses `text`, which is from that line, if it has a NUL byte.
  void check_encoding(int64_t line, std::string_view text) const;
  /// Throws the `InputError` that reads `name:line: problem`.
  [[noreturn]] void refuse(int64_t line, std::string_view problem) const;

 private:
  Source& source_;
  int64_t number_ = 0;
  bool after_return_ = false;
};

}  // namespace ilk::io
