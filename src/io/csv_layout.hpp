// How a text table is laid out, judged from its first lines.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/lines.hpp"

namespace ilk::io {

struct SampleLine {
  int64_t number = 0;
  std::string text;
  std::string comment_above{};  ///< numpy.savetxt writes its header as a comment
};

enum class Role : std::uint8_t {
  value,
  label,   ///< names the row
  margin,  ///< empty in every row
};

struct CsvLayout {
  char separator = ',';
  size_t first_row = 0;     ///< the sample's lines before this one are titles and the header
  std::vector<Role> roles;  ///< one for each cell of a row
};

/// `sample` holds no blank lines or comments. Throws where it can be read in more than one way, or
/// in none. `lines` names the file.
CsvLayout find_layout(std::span<const SampleLine> sample, std::optional<bool> header,
                      const Lines& lines);

}  // namespace ilk::io
