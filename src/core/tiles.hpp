// The tile pipeline: rows pass through a device a tile at a time, while the next tile arrives.
#pragma once

#include <functional>
#include <optional>

#include "core/transfer.hpp"
#include "ilk/source.hpp"

namespace ilk {

/// Rows in memory, or from a borrowed source of dense ones.
class Feed {
 public:
  explicit Feed(const RowSet& rows) : rows_(rows) {}
  explicit Feed(const Matrix& rows) : rows_(rows), owner_(rows) {}
  explicit Feed(RowSource& source);

  [[nodiscard]] ElementType type() const { return rows_.type(); }
  [[nodiscard]] int64_t columns() const { return rows_.columns; }
  [[nodiscard]] size_t row_bytes() const { return ilk::row_bytes(rows_.stored); }
  /// Unknown for a stream, which can be read only once, in order, and to the host.
  [[nodiscard]] std::optional<int64_t> rows() const;
  /// For plans: the type, the columns, and the rows or else a very large number of them.
  [[nodiscard]] RowSet shape() const;
  [[nodiscard]] const RowSet* in_memory() const { return source_ == nullptr ? &rows_ : nullptr; }
  /// The share of all rows that lie before `end`, where the last read ended.
  [[nodiscard]] std::optional<double> share_before(int64_t end) const;

  /// Copies up to `count` dense rows from `first`, and returns their number.
  int64_t read(const Destination& to, int64_t first, int64_t count, Job& job) const;
  [[nodiscard]] bool allows_other_threads() const {
    return source_ == nullptr || source_->allows_other_threads();
  }
  void cancel() const;

 private:
  RowSet rows_;  ///< for a source, only its type and columns
  Matrix owner_;
  RowSource* source_ = nullptr;
};

struct Tile {
  MatrixView rows;
  int64_t first;
  double share;  ///< of the feed; 0 where that is unknown
};

/// Calls `use` for each `tile_rows` rows from `first` on. The tiles take turns in two buffers on
/// `device`, which count against the job's limit. Sparse tiles have fewer rows where those are
/// long.
void for_each_tile(const Feed& feed, int64_t first, int64_t tile_rows, Device device, Job& job,
                   const std::function<void(const Tile&)>& use);

}  // namespace ilk
