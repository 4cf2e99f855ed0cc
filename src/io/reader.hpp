// What every matrix format offers: its rows in order, a batch at a time.
#pragma once

#include <bit>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "io/source.hpp"

namespace ilk::io {

static_assert(std::endian::native == std::endian::little, "binary formats are copied as they lie");

class RowReader {
 public:
  RowReader() = default;
  RowReader(const RowReader&) = delete;
  RowReader& operator=(const RowReader&) = delete;
  virtual ~RowReader() = default;

  /// At most `max_dimensions`, and 0 only where there are no rows.
  [[nodiscard]] virtual int64_t columns() const = 0;
  /// Known only where the size of the file vouches for it.
  [[nodiscard]] virtual std::optional<int64_t> rows() const { return {}; }
  /// Writes the next `count` rows and returns how many there were. Fewer means that the file has
  /// ended, and ended properly.
  virtual int64_t read(void* to, int64_t count) = 0;
};

// Each reader borrows its source.
std::unique_ptr<RowReader> open_npy(Source& source);
std::unique_ptr<RowReader> open_fvecs(Source& source);
std::unique_ptr<RowReader> open_csv(Source& source, std::optional<bool> header);

inline constexpr std::string_view npy_magic = "\x93NUMPY";
/// Whether the source holds whole fvecs rows as it is. Some row lengths spell gzip's magic.
bool is_plain_fvecs(Source& source);

}  // namespace ilk::io
