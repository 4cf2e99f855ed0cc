// One query's visit to some sparse items: screened through a block's postings, or row by row.
#pragma once

#include "search/cpu/sparse/levels.hpp"
#include "search/cpu/sparse/refiner.hpp"

namespace ilk::knn {

/// One thread's working memory, which it may keep for its next search unless a call has thrown.
class Visitor {
 public:
  /// The memory for each row of the largest block.
  static constexpr size_t bytes_per_row = 13;
  /// And for each entry of the query.
  static constexpr size_t bytes_per_term = 72;

  void load(const MatrixView& queries, int64_t query) { scorer_.load(queries, query); }
  [[nodiscard]] bool is_worth_keeping() const { return scorer_.room() < 1 << 14; }
  /// Offers these rows, and asks no veto.
  void score(const Visit& visit, std::span<const int64_t> rows);
  /// Offers those of `row_at(0)` to `row_at(count - 1)` that no veto forbids.
  template <class RowAt>
  void score_allowed(const Visit& visit, int64_t count, RowAt row_at) {
    int64_t rows[run];
    for (int64_t i = 0; i < count;) {
      size_t taken = 0;
      for (; i < count && taken < run; ++i) {
        rows[taken] = row_at(i);
        taken += visit.veto == nullptr || !visit.veto->forbids(rows[taken]) ? 1 : 0;
      }
      score(visit, {rows, taken});
    }
  }
  /// Offers all rows of the block that could be among the best.
  void screen(const Visit& visit, const Block& block);

 private:
  static constexpr size_t run = 64;
  class Screening;

  void make_room(int64_t rows);

  SparseScorer scorer_;
  std::vector<Weighted> columns_;
  std::vector<double> values_;  ///< of the query in those columns
  size_t unreported_ = 0;       ///< terms scored since the job could last be cancelled
  int64_t room_ = 0;
  Buffer<std::int16_t> levels_;  ///< all 0 between visits
  Buffer<std::int16_t> peaks_;
  Buffer<std::uint32_t> places_;
  Buffer<std::uint32_t> positions_;  ///< of the survivors
  Buffer<std::int16_t> their_levels_;
};

}  // namespace ilk::knn
