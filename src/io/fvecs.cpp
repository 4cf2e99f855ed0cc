// fvecs: each row is an int32 length and then that many float32 values.
#include <fmt/format.h>

#include <cstring>

#include "ilk/matrix.hpp"
#include "io/reader.hpp"

namespace ilk::io {
namespace {

constexpr size_t length_bytes = sizeof(std::int32_t);

int64_t length_at(std::string_view row) {
  std::int32_t length = 0;
  std::memcpy(&length, row.data(), length_bytes);
  return length;
}

bool is_row_length(int64_t length) { return length >= 1 && length <= max_dimensions; }
int64_t stored_bytes(int64_t length) { return 4 * (length + 1); }

class FvecsReader final : public RowReader {
 public:
  explicit FvecsReader(Source& source) : source_(source) {
    const std::string_view start = source.peek(length_bytes);
    if (start.empty()) return;
    if (start.size() < length_bytes) source.refuse("row 0 is truncated inside its length");
    columns_ = length_at(start);
    if (!is_row_length(columns_)) {
      source.refuse(fmt::format("row 0 claims {} values, but a row has 1 to {}: is this fvecs?",
                                columns_, max_dimensions));
    }
    if (const auto bytes = source.bytes_left()) rows_ = *bytes / stored_bytes(columns_);
  }

  [[nodiscard]] int64_t columns() const override { return columns_; }
  [[nodiscard]] std::optional<int64_t> rows() const override { return rows_; }

  int64_t read(void* to, int64_t count) override {
    const size_t width = bytes_of<float>(columns_);
    for (int64_t done = 0; done < count; ++done, ++row_) {
      const std::string_view row = source_.peek(length_bytes + width);
      if (row.empty()) return done;
      if (row.size() >= length_bytes && length_at(row) != columns_) {
        source_.refuse(
            fmt::format("row {} has {} values, but row 0 has {}", row_, length_at(row), columns_));
      }
      if (row.size() < length_bytes + width) {
        source_.refuse(fmt::format("row {} is truncated: expected {} bytes, found {}", row_,
                                   length_bytes + width, row.size()));
      }
      std::memcpy(static_cast<float*>(to) + (done * columns_), &row[length_bytes], width);
      source_.skip(length_bytes + width);
    }
    return count;
  }

 private:
  Source& source_;
  int64_t columns_ = 0;
  std::optional<int64_t> rows_;
  int64_t row_ = 0;
};

}  // namespace

bool is_plain_fvecs(Source& source) {
  const std::string_view start = source.peek(length_bytes);
  const auto bytes = source.bytes_left();
  return bytes && start.size() >= length_bytes && is_row_length(length_at(start)) &&
         *bytes % stored_bytes(length_at(start)) == 0;
}

std::unique_ptr<RowReader> open_fvecs(Source& source) {
  return std::make_unique<FvecsReader>(source);
}

}  // namespace ilk::io
