// How a text table is laid out, judged from its first lines.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ilk/io.hpp"
#include "io/records.hpp"

namespace ilk::io {

enum class Role : std::uint8_t {
  value,
  vector,  ///< all of the row's values in one cell
  label,   ///< taken for ids or text, and watched for signs that it is data
  other,   ///< known not to be data
  margin,  ///< empty in every row
};

struct CsvLayout {
  char separator = ',';
  size_t first_row = 0;       ///< the sample's lines before this one are titles and the header
  std::vector<Role> roles{};  ///< one for each cell of a row
  int64_t columns = 0;        ///< of the vectors
  std::optional<size_t> name_column{};
};

/// `sample` holds no blank lines or comments. Throws where it can be read in more than one way, or
/// in none. `lines` names the file.
CsvLayout find_layout(std::span<const SampleLine> sample, const LoadOptions& options,
                      const Lines& lines);
/// The same for a table that holds each vector in one cell, if this is one.
std::optional<CsvLayout> find_vector_layout(std::span<const SampleLine> sample,
                                            const LoadOptions& options, const Lines& lines);

/// The column that `LoadOptions::id_column` means. `header` is empty if there is none.
size_t column_called(std::string_view name, std::span<const std::string_view> header, size_t width,
                     const SampleLine& line, const Lines& lines);
/// Prefers a column of ids to one of text, and that to a table's index.
std::optional<size_t> best_name_column(std::span<const size_t> candidates,
                                       std::span<const std::string_view> header);

}  // namespace ilk::io
