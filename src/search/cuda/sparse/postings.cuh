// Sparse items by column on the GPU, in float32: what its sparse screen reads.
#pragma once

#include "search/cuda/sparse/rows.cuh"
#include "search/kernels.hpp"

namespace ilk::knn {

/// A band of neighbouring rows has room for its levels in shared memory.
inline constexpr int band_rows = 4096;

struct alignas(8) Posting {
  int row;
  float code;  ///< a share of `Extremes::norm`, or under cosine of the row's own
};

/// Of all the items.
struct Extremes {
  double norm;  ///< at least the largest, and at least `least_screened_norm`
  int longest;
  bool faint;       ///< whether a norm lies between 0 and `least_screened_norm`
  bool fractional;  ///< whether some `Squares` are not whole
};

struct GpuPostings {
  /// In order of column, and then of row.
  Posting* postings = nullptr;
  std::uint32_t* columns = nullptr;  ///< of each posting
  /// Where the postings from the place `i << shift` on start. A place is a column and a band.
  int64_t* starts = nullptr;
  int shift = 0;
  int band_bits = 0;
  int bands = 0;
  int64_t column_count = 0;
  // Only under l2:
  double* squares = nullptr;
  float* shares = nullptr;     ///< the same, of the square of `Extremes::norm`
  Posting* by_norm = nullptr;  ///< only their rows: by rising squares, and then in order
  Extremes extremes{};

  /// The first posting that lies in this band of the column, or after it.
  __device__ int64_t search(int64_t column, int band, int64_t first, int64_t end) const {
    return first_not(first, end, [&](int64_t at) {
      const int64_t own = __ldg(columns + at);
      return own < column || (own == column && band > 0 && postings[at].row < band * band_rows);
    });
  }
  /// The same through `starts`. The band after a column's last is the next column's first.
  __device__ int64_t start(int64_t column, int band) const {
    if (band == bands) {
      ++column;
      band = 0;
    }
    const int64_t place = (column << band_bits) + band;
    const int64_t* near = starts + (place >> shift);
    if (place >> shift << shift == place) return __ldg(near);
    return search(column, band, __ldg(near), __ldg(near + 1));
  }
};

/// Rows are numbered in an `int`, with room for a band beyond the last.
inline constexpr int64_t most_posted_rows = INT32_MAX - band_rows;

CodeSize postings_size(const RowSet& items, Metric metric);

/// Returns the memory of `postings` and of `offsets`, which are the items' own. Throws
/// `Unscorable`.
std::shared_ptr<void> build_postings(const MatrixView& items, Metric metric, Job& job,
                                     GpuPostings& postings, int64_t*& offsets);

/// Raises the workspace's flag for a row that is not scorable.
void check_rows(cuda::Workspace& work, const SparseRows& rows);

}  // namespace ilk::knn
