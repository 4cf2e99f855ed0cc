// Rows as algorithms see them: a view, perhaps in another order, perhaps checked on first use.
#pragma once

#include <atomic>
#include <span>
#include <vector>

#include "core/numbers.hpp"
#include "ilk/matrix.hpp"

namespace ilk {

/// Memory in blocks, each of which is tested once before it is used.
class Guard {
 public:
  static constexpr size_t block_bytes = size_t{1} << 16;

  Guard(const Guard&) = delete;
  Guard& operator=(const Guard&) = delete;
  virtual ~Guard() = default;

  /// Throws if any of these bytes is damaged.
  void check(const void* first, size_t bytes) const {
    const auto offset = static_cast<size_t>(static_cast<const char*>(first) - start_);
    for (size_t block = offset / block_bytes; block * block_bytes < offset + bytes; ++block) {
      if (passed_[block].load(std::memory_order_relaxed)) continue;
      test(block);
      passed_[block].store(true, std::memory_order_relaxed);
    }
  }

 protected:
  Guard(const char* start, size_t bytes) : start_(start), passed_((bytes / block_bytes) + 1) {}
  virtual void test(size_t block) const = 0;

 private:
  const char* start_;
  mutable std::vector<std::atomic<bool>> passed_;
};

/// For sparse rows, the mean, rounded up.
inline size_t row_bytes(const MatrixView& rows) {
  if (!rows.is_sparse()) return static_cast<size_t>(rows.columns) * size_of(rows.type);
  const auto entry = static_cast<int64_t>(sizeof *rows.indices + size_of(rows.type));
  return sizeof *rows.offsets + (rows.rows > 0 ? ceil_div(rows.entries() * entry, rows.rows) : 0);
}

inline size_t bytes_of(const MatrixView& rows) {
  return static_cast<size_t>(rows.rows) * row_bytes(rows);
}

struct RowSet {
  RowSet() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  RowSet(const MatrixView& view) : stored(view), rows(view.rows), columns(view.columns) {}
  RowSet(const Matrix& matrix) : RowSet(matrix.view()) {}
  // NOLINTEND(google-explicit-constructor)

  [[nodiscard]] int64_t stored_row(int64_t i) const { return picked != nullptr ? picked[i] : i; }

  /// Where a sparse row's entries lie in `stored.indices` and `stored.data`.
  [[nodiscard]] int64_t first_entry(int64_t i) const { return stored.offsets[stored_row(i)]; }
  [[nodiscard]] int64_t end_entry(int64_t i) const { return stored.offsets[stored_row(i) + 1]; }
  [[nodiscard]] int64_t length(int64_t i) const { return end_entry(i) - first_entry(i); }

  /// The first element of a dense row in host memory.
  [[nodiscard]] const void* row(int64_t i) const {
    const void* start = stored.row(stored_row(i));
    if (guard != nullptr) guard->check(start, row_bytes(stored));
    return start;
  }

  /// The same for the rows from `first`.
  void rows_from(int64_t first, std::span<const void*> starts) const {
    if (picked != nullptr || guard != nullptr) {
      for (const void*& start : starts) start = row(first++);
      return;
    }
    const auto* start = stored.row<char>(first);
    const int64_t step = stored.row<char>(1) - stored.row<char>(0);
    for (int64_t i = 0; i < std::ssize(starts); ++i) starts[i] = start + (i * step);
  }

  [[nodiscard]] RowSet slice(int64_t first, int64_t count) const {
    RowSet part = *this;
    part.rows = count;
    if (picked != nullptr) {
      part.picked += first;
    } else {
      part.stored = stored.slice(first, count);
    }
    return part;
  }

  /// How many rows from `first` take the memory of `count` average ones: at least one, and at most
  /// `count`.
  [[nodiscard]] int64_t rows_within(int64_t first, int64_t count) const {
    const int64_t most = count < rows - first ? count : rows - first;
    if (!is_sparse() || count >= rows) return most;
    int64_t room = count * ceil_div(stored.entries(), stored.rows);
    for (int64_t i = 0; i < most; ++i) {
      room -= length(first + i);
      if (room < 0) return i > 0 ? i : 1;
    }
    return most;
  }

  /// The set of these of its rows. It borrows `chosen`, which it rewrites.
  [[nodiscard]] RowSet pick(std::span<int64_t> chosen) const {
    for (int64_t& i : chosen) i = stored_row(i);
    RowSet part = *this;
    part.rows = std::ssize(chosen);
    part.picked = chosen.data();
    return part;
  }

  [[nodiscard]] bool is_sparse() const { return stored.is_sparse(); }
  [[nodiscard]] Device device() const { return stored.device; }
  [[nodiscard]] ElementType type() const { return stored.type; }
  [[nodiscard]] size_t bytes() const { return static_cast<size_t>(rows) * row_bytes(stored); }
  /// Whether the elements of each row lie side by side.
  [[nodiscard]] bool adjacent() const { return stored.column_stride == 1 || columns == 1; }
  /// Whether the rows do too.
  [[nodiscard]] bool packed() const {
    return adjacent() && picked == nullptr && (stored.row_stride == columns || rows <= 1);
  }

  MatrixView stored;
  int64_t rows = 0;
  int64_t columns = 0;
  const int64_t* picked = nullptr;  ///< in host memory: the stored row of each row
  const Guard* guard = nullptr;     ///< only for rows whose elements are adjacent
};

}  // namespace ilk
