// Rows that need not fit in memory: a source delivers them a batch at a time.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ilk/matrix.hpp"

namespace ilk {

/// A name for each row, such as a word or the cell of an id column. Names are bytes, and may
/// repeat.
struct Names {
  std::string bytes;
  std::vector<std::int64_t> ends;  ///< of each name in `bytes`

  [[nodiscard]] std::int64_t size() const { return std::ssize(ends); }
  [[nodiscard]] std::string_view operator[](std::int64_t row) const {
    const std::int64_t first = row > 0 ? ends[row - 1] : 0;
    return std::string_view(bytes).substr(first, ends[row] - first);
  }
  void push_back(std::string_view name) { ends.push_back(std::ssize(bytes.append(name))); }
};

/// `open_rows` makes one for files. A job reads it once, or through `read_at` any number of times.
class RowSource {
 public:
  RowSource() = default;
  RowSource(const RowSource&) = delete;
  RowSource& operator=(const RowSource&) = delete;
  virtual ~RowSource() = default;

  [[nodiscard]] virtual ElementType type() const = 0;
  /// Of dense rows: at most `max_dimensions`, and 0 only where there are no rows.
  [[nodiscard]] virtual std::int64_t columns() const = 0;
  /// Sparse rows come all at once, and a job then calls neither `read` nor `read_at`. Those of
  /// files are mapped from a temporary file where they exceed the memory limit.
  [[nodiscard]] virtual const Matrix* sparse_rows() const { return nullptr; }

  /// Writes the next `count` rows, packed, to host memory and returns how many there were. Fewer
  /// means that the rows have ended. Calls never overlap, but may come from any thread.
  virtual std::int64_t read(void* to, std::int64_t count) = 0;
  /// How far `read` has come, from 0 to 1, if that is known. Called between reads.
  [[nodiscard]] virtual std::optional<double> share_read() const { return {}; }
  /// With `false`, only the job's own thread reads, and reading does not overlap other work.
  [[nodiscard]] virtual bool allows_other_threads() const { return true; }
  /// Called from another thread when the job has failed: a `read` that waits should now throw.
  virtual void cancel() {}

  /// The number of rows, if and only if `read_at` works. A job then never calls `read`.
  [[nodiscard]] virtual std::optional<std::int64_t> rows() const { return {}; }
  /// Writes rows [first, first + count). Many threads call this at once.
  virtual void read_at(void* to, std::int64_t first, std::int64_t count) const;

  /// The names of the rows that have been read, or null if the rows have none. A search calls its
  /// sink between reads, so the sink may use them.
  [[nodiscard]] virtual const Names* names() const { return nullptr; }
  /// What a message calls a row that has been read, such as "part-2.npy: row 7". Empty lets the job
  /// say "items: row 7".
  [[nodiscard]] virtual std::string locate(std::int64_t /*row*/) const { return {}; }
};

/// Borrowed rows: in memory, or from a source.
struct RowInput {
  // NOLINTBEGIN(google-explicit-constructor)
  RowInput(const MatrixView& rows) : view(rows) {}
  RowInput(const Matrix& rows) : view(rows.view()) {}
  RowInput(RowSource& rows) : source(&rows) {}
  // NOLINTEND(google-explicit-constructor)

  MatrixView view;
  RowSource* source = nullptr;
};

}  // namespace ilk
