// The float64 sums behind exact scores, in the reference's order.
#pragma once

#include <span>

#include "search/score.hpp"

namespace ilk::knn {

enum class Term : std::uint8_t {
  product,     ///< left * row
  difference,  ///< (left - row)^2
  square,      ///< row^2
};

constexpr Term term_of(Metric metric) {
  return metric == Metric::l2 ? Term::difference : Term::product;
}

/// One sum for each of `rows`, which may lie anywhere: they are fetched ahead of their turn.
/// So is `next`, a row that the caller needs afterwards. `left` is padded with zeros to a multiple
/// of `sum_lanes`.
void exact_sums(Term term, const double* left, std::span<const float* const> rows,
                int64_t dimensions, double* sums, const float* next = nullptr);

inline double exact_sum(Term term, const double* left, const float* row, int64_t dimensions) {
  double sum = 0;
  exact_sums(term, left, {&row, 1}, dimensions, &sum);
  return sum;
}

/// Copies a row into the form that `left` takes.
void widen(const float* row, int64_t dimensions, double* left);

}  // namespace ilk::knn
