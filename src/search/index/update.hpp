// Changing a snapshot that is not yet published.
#pragma once

#include "search/index/snapshot.hpp"

namespace ilk::knn {

struct NewRows {
  MatrixView rows;
  std::optional<std::span<const int64_t>> ids{};  ///< unset numbers them on from the last
  bool copy = true;
  Matrix owner{};  ///< of rows that the index may keep, instead of copying or borrowing them
};

class Update {
 public:
  /// New segments are prepared for `device`.
  Update(Snapshot& snapshot, Device device, Job& job)
      : snapshot_(snapshot), device_(device), job_(job) {}

  void add(const NewRows& given);
  void remove(std::span<const int64_t> ids);
  /// Rebuilds segments that are mostly removed, and merges small ones, so that they stay few.
  void tidy();

 private:
  /// The rows checked, and made sparse or dense as the index is.
  NewRows conformed(NewRows fresh);
  void add_piece(const NewRows& fresh);
  /// Takes these pieces out, and adds their live rows as one.
  void rebuild(size_t first, size_t end);

  Snapshot& snapshot_;
  Device device_;
  Job& job_;
  bool added_ = false;
};

/// What the prepared segments hold against the limit of `device`.
size_t held_bytes(const Snapshot& snapshot, Device device);

}  // namespace ilk::knn
