// The GPU's format for matrices: rows padded to whole quads of entries, in bins of equal size. A
// block can cut its bins anywhere, so its threads get equal shares whatever the rows' lengths.
#pragma once

#include <span>

#include "core/job.hpp"
#include "ilk/matrix.hpp"
#include "sparse/places.hpp"

namespace ilk::sparse {

/// A longer row is cut.
inline constexpr unsigned most_row_quads = 512;

/// Four quads, which makes it a multiple of 16 bytes.
template <class T>
struct alignas(16) Bundle {
  std::int32_t columns[4][4];  ///< -1 for padding
  T values[4][4];
  /// How many quads of the row follow or, for its last, `most_row_quads` plus its place.
  unsigned marks[4];
};

class QuadPacker {
 public:
  /// Borrows tidy rows, and takes them in `order` unless that is empty. `blocks` run at once.
  QuadPacker(const MatrixView& rows, std::span<const std::int32_t> order, int blocks,
             Places& places, Job& job);

  [[nodiscard]] int64_t quads() const { return starts_.back(); }
  /// The first quad of each bin, and the end of the last. A bin holds whole rows or pieces.
  [[nodiscard]] const std::vector<int64_t>& bins() const { return bins_; }
  /// The most by which any run of bins exceeds its share of the quads.
  [[nodiscard]] int64_t slack() const { return slack_; }
  /// Many threads may call this at once.
  template <class T>
  void write(Bundle<T>* to, int64_t first_bundle, int64_t count) const;

 private:
  struct Entries {
    int64_t first;
    int64_t end;
  };

  [[nodiscard]] Entries entries_of(unsigned place) const;
  [[nodiscard]] int64_t quads_of(unsigned place) const;
  void fill_bins(int64_t count, int64_t quads, int64_t choices, Job& job);

  MatrixView rows_;
  std::vector<Entries> pieces_;
  std::vector<unsigned> order_;  ///< of the places
  std::vector<int64_t> starts_;  ///< the first quad of each of those
  std::vector<int64_t> bins_;
  int64_t slack_ = 0;
};

}  // namespace ilk::sparse
