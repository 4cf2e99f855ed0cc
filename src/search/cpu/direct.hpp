// Scanning the stored rows themselves, for a block of queries. Queries lie across SIMD lanes.
#pragma once

#include <vector>

#include "core/buffer.hpp"
#include "core/top_k.hpp"
#include "search/cpu/vetoes.hpp"
#include "search/score.hpp"

namespace ilk::knn {

/// Items are taken in strips of this many rows, which stay in L1 while all the queries pass.
inline constexpr int strip_rows = 6;
/// Blocks are padded to a multiple of the widest panel of queries on any target.
inline constexpr int widest_panel = 32;

/// A block of queries in the forms that the kernels read, and what they have found.
struct DirectBlock {
  Metric metric = Metric::ip;
  MatrixView layout;     ///< of the items
  bool rounded = false;  ///< float32 may not hold the values of the items, or of the queries
  int64_t queries = 0;
  const QuickVeto* vetoes = nullptr;
  std::vector<TopK> best;
  std::vector<double> norms;       ///< padded
  std::vector<double> thresholds;  ///< of `best`; padded with infinity
  Buffer<double> widened;          ///< see `widen`

  // The kernels fill these on first use: a panel holds dimension 0 of its queries, then 1, ...
  Buffer<float> float_panels;
  Buffer<double> double_panels;
  Buffer<float> float_strip;
  Buffer<double> double_strip;

  [[nodiscard]] double* widened_query(int64_t query) const {
    return &widened[query * round_up(layout.columns, sum_lanes)];
  }
  void offer(int64_t query, double key, int64_t row) {
    if (vetoes != nullptr && vetoes[query].forbids(row)) return;
    best[query].offer({key, row});
    thresholds[query] = best[query].threshold();
  }
};

struct Strip {
  int64_t first_row;
  int count;
  const void* rows[strip_rows];  ///< past `count`, the last row again
  double norms[strip_rows];
  /// The next strip, fetched meanwhile, `ahead_step` bytes for each dimension of this one.
  const char* ahead;
  int64_t ahead_step;
};

/// Screens in float32 and rescores the survivors. Returns how many there were.
int64_t screen_strip(DirectBlock& block, const Strip& strip);
/// Scores every pair exactly.
void score_strip(DirectBlock& block, const Strip& strip);

struct RowQuery {
  static constexpr int64_t least_dimensions = 8;

  const float* values;
  int64_t dimensions;
  double norm;
  double threshold;
};

/// A bit for each of up to `key_run` plain float32 rows whose key may reach the threshold.
std::uint64_t screen_rows(Metric metric, const RowQuery& query, std::span<const void* const> rows);

}  // namespace ilk::knn
