// The rows of a text table: lines, joined where a quoted cell runs over several.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "io/lines.hpp"

namespace ilk::io {

class Records {
 public:
  explicit Records(Source& source) : lines_(source) {}

  /// Valid until the next call. Blank lines and comments are records too.
  std::optional<std::string_view> next();
  /// The line on which that record starts.
  [[nodiscard]] int64_t number() const { return number_; }
  [[nodiscard]] const Lines& lines() const { return lines_; }

 private:
  Lines lines_;
  int64_t number_ = 0;
  std::string joined_;
};

}  // namespace ilk::io
