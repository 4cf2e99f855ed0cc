// The float64 sums behind exact scores, in the reference's order.
#pragma once

#include <span>

#include "core/elements.hpp"
#include "ilk/matrix.hpp"
#include "search/score.hpp"

namespace ilk::knn {

enum class Term : std::uint8_t {
  product,        ///< left * row
  short_product,  ///< the same where both hold float32 values, so that no product is rounded
  difference,     ///< (left - row)^2
  square,         ///< row^2
};

constexpr Term term_of(Metric metric) {
  return metric == Metric::l2 ? Term::difference : Term::product;
}

/// For rows of these two types.
inline Term term_of(Metric metric, ElementType left, ElementType row) {
  return metric == Metric::l2 || is_wide(left) || is_wide(row) ? term_of(metric)
                                                               : Term::short_product;
}

/// Whether kernels read the rows of `layout` as they lie. Other rows are converted one by one.
inline bool is_plain_float32(const MatrixView& layout) {
  return layout.type == ElementType::float32 && layout.column_stride == 1;
}

/// One sum for each of `rows`, which have the type, length and column stride of `layout` and may
/// lie anywhere: they are fetched ahead of their turn. Where they are in the cache, `next` is
/// memory that the caller needs afterwards, and is fetched instead. `left` is padded with zeros to
/// a multiple of `sum_lanes`.
void exact_sums(Term term, const double* left, const MatrixView& layout,
                std::span<const void* const> rows, double* sums, std::span<const char> next = {});

inline double exact_sum(Term term, const double* left, const MatrixView& layout, const void* row) {
  double sum = 0;
  exact_sums(term, left, layout, {&row, 1}, &sum);
  return sum;
}

/// The exact norm of each row. Throws `Unscorable`.
void checked_norms(const MatrixView& layout, std::span<const void* const> rows, double* norms);

/// The keys of up to `key_run` rows for a widened query. Throws `Unscorable`.
inline constexpr size_t key_run = 64;
void exact_keys(Metric metric, const double* query, double query_norm, const MatrixView& layout,
                std::span<const void* const> rows, double* keys);

/// Copies a row into the form that `left` takes.
void widen(const MatrixView& layout, const void* row, double* left);

}  // namespace ilk::knn
