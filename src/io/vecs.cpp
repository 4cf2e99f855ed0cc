// fvecs, ivecs and bvecs: each row is an int32 length and then that many values.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "core/buffer.hpp"
#include "io/reader.hpp"

namespace ilk::io {
namespace {

constexpr int64_t length_bytes = sizeof(std::int32_t);

int64_t length_at(const char& row_start) {
  std::int32_t length = 0;
  std::memcpy(&length, &row_start, length_bytes);
  return length;
}

bool is_row_length(int64_t length) { return length >= 1 && length <= max_dimensions; }

int64_t stored_bytes(int64_t length, ElementType type) {
  return length_bytes + (length * static_cast<int64_t>(size_of(type)));
}

/// The length that a row of a plain file claims.
int64_t length_of_row(const Source& source, int64_t row, int64_t stride) {
  std::array<char, length_bytes> field{};
  source.read_at(field, source.offset() + (row * stride));
  return length_at(field[0]);
}

class VecsReader final : public RowSource {
 public:
  VecsReader(Source& source, ElementType type) : source_(source), type_(type) {
    const std::string_view start = source.peek(length_bytes);
    if (start.empty()) {
      if (source.bytes_left()) rows_ = 0;
      return;
    }
    if (start.size() < length_bytes) source.refuse("row 0 is truncated inside its length");
    columns_ = length_at(start[0]);
    if (!is_row_length(columns_)) {
      source.refuse(
          fmt::format("row 0 claims {} values, but a row has 1 to {}", columns_, max_dimensions));
    }
    stride_ = stored_bytes(columns_, type);
    const auto bytes = source.bytes_left();
    if (!bytes) return;
    if (!is_plain_vecs(source, type)) refuse_plain(*bytes);
    rows_ = *bytes / stride_;
    start_ = source.offset();
  }

  [[nodiscard]] ElementType type() const override { return type_; }
  [[nodiscard]] int64_t columns() const override { return columns_; }
  [[nodiscard]] std::optional<int64_t> rows() const override { return rows_; }

  int64_t read(void* to, int64_t count) override {
    for (int64_t done = 0; done < count; ++done) {
      const char* row = next_row();
      if (row == nullptr) return done;
      copy_row(to, done, row);
    }
    return count;
  }

  void read_at(void* to, int64_t first, int64_t count) const override {
    // Small enough to stay in the cache between the two copies.
    const int64_t piece = std::min(count, std::max<int64_t>((int64_t{96} << 10) / stride_, 1));
    const Buffer<char> stored(piece * stride_);
    for (int64_t done = 0; done < count; done += piece) {
      const int64_t rows = std::min(piece, count - done);
      source_.read_at({stored.data(), bytes_of<char>(rows * stride_)},
                      start_ + ((first + done) * stride_));
      for (int64_t row = 0; row < rows; ++row) {
        check_length(first + done + row, length_at(stored[row * stride_]));
        copy_row(to, done + row, &stored[row * stride_]);
      }
    }
  }

 private:
  void copy_row(void* to, int64_t row, const char* stored) const {
    const int64_t width = stride_ - length_bytes;
    std::memcpy(static_cast<char*>(to) + (row * width), stored + length_bytes, width);
  }

  const char* next_row() {
    const std::string_view row = source_.peek(stride_);
    if (row.empty()) return nullptr;
    if (row.size() >= length_bytes) check_length(row_, length_at(row[0]));
    if (std::ssize(row) < stride_) refuse_truncated(row_, std::ssize(row));
    source_.skip(stride_);
    ++row_;
    return row.data();
  }

  void check_length(int64_t row, int64_t length) const {
    if (length == columns_) return;
    source_.refuse(fmt::format("row {} has {} values, but row 0 has {}", row, length, columns_));
  }

  [[noreturn]] void refuse_truncated(int64_t row, int64_t found) const {
    source_.refuse(
        fmt::format("row {} is truncated: expected {} bytes, found {}", row, stride_, found));
  }

  // A file that was cut short shows it at its end. Any other fault has to be looked for.
  void refuse_plain(int64_t bytes) {
    const int64_t last = (bytes - length_bytes) / stride_;
    if (bytes % stride_ != 0 && length_of_row(source_, last, stride_) == columns_) {
      refuse_truncated(bytes / stride_, bytes % stride_);
    }
    while (next_row() != nullptr) continue;
    source_.refuse("the file changed while it was being read");
  }

  Source& source_;
  ElementType type_;
  int64_t columns_ = 0;
  int64_t stride_ = length_bytes;
  std::optional<int64_t> rows_;
  int64_t start_ = 0;
  int64_t row_ = 0;
};

}  // namespace

bool is_plain_vecs(Source& source, ElementType type) {
  const std::string_view start = source.peek(length_bytes);
  const auto bytes = source.bytes_left();
  if (!bytes || start.size() < length_bytes) return false;
  const int64_t length = length_at(start[0]);
  const int64_t stride = stored_bytes(length, type);
  return is_row_length(length) && *bytes % stride == 0 &&
         (*bytes == stride || length_of_row(source, 1, stride) == length);
}

std::unique_ptr<RowSource> open_vecs(Source& source, ElementType type) {
  return std::make_unique<VecsReader>(source, type);
}

}  // namespace ilk::io
