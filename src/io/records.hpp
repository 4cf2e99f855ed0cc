// The rows of a text table: lines, joined where a quoted cell runs over several.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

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

struct SampleLine {
  int64_t number = 0;
  std::string text;
  std::string comment_above{};  ///< numpy.savetxt writes its header as a comment
};

/// The first records that are neither blank nor comments, from which a layout is judged. `comments`
/// receives those below the first of them.
std::vector<SampleLine> read_sample(Records& records, std::vector<SampleLine>& comments);

}  // namespace ilk::io
