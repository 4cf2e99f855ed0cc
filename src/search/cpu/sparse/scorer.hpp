// Exact scores of sparse rows. They are the reference's for the same rows written out with their
// zeros, since adding a zero never changes a lane.
#pragma once

#include <span>
#include <vector>

#include "core/rows.hpp"
#include "search/score.hpp"
#include "search/sparse.hpp"

namespace ilk::knn {

/// The exact sum of a tidy row's squares.
double sparse_squares(const RowSet& rows, int64_t row);
/// Throws `Unscorable` for a bad one among tidy rows [first, end).
void check_sparse_rows(const RowSet& rows, int64_t first, int64_t end);

inline std::uint32_t hash_column(std::int32_t column) {
  return static_cast<std::uint32_t>(column) * 0x9e3779b1U;
}

/// Holds one query at a time.
class SparseScorer {
 public:
  struct Term {
    std::int32_t column = -1;
    std::uint32_t next = 0;  ///< another term in the same slot; 0 is none
    double value = 0;
  };

  /// Throws `Unscorable`.
  void load(const MatrixView& queries, int64_t query);
  [[nodiscard]] double squares() const { return squares_; }
  [[nodiscard]] double norm() const { return norm_; }
  /// Whether its values are all integers, and its squares below `whole_squares`.
  [[nodiscard]] bool is_whole() const { return whole_; }
  /// The entries of the longest query so far.
  [[nodiscard]] size_t room() const { return terms_.size(); }
  /// The query's non-zeros.
  [[nodiscard]] std::span<const Term> terms() const { return {terms_.data() + 1, count_}; }

  /// `norms`, where not null, has that of each item. A key below `bar` may come out as -infinity.
  void keys(Metric metric, const RowSet& items, const double* norms, std::span<const int64_t> rows,
            double bar, double* keys);

 private:
  void fill_slots();
  template <class T>
  double product(const std::int32_t* columns, const T* values, int64_t count);
  template <class T>
  double squared_distance(const std::int32_t* columns, const T* values, int64_t count) const;

  template <class T>
  double squared_distance_within(double bar, const std::int32_t* columns, const T* values,
                                 int64_t count);

  double squares_ = 0;
  double norm_ = 0;
  bool whole_ = false;
  std::vector<Term> terms_;  ///< between one that matches no column and one beyond them all
  size_t count_ = 0;
  std::vector<std::uint32_t> slots_;  ///< by the hash of a column; all 0 unless `shift_` is set
  int shift_ = 0;
  std::vector<Term> shared_;
};

}  // namespace ilk::knn
