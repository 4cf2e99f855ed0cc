// What the engines for sparse items share, and the estimates by which their work is planned.
#pragma once

#include <functional>

#include "core/rows.hpp"

namespace ilk::knn {

/// With a norm below this, squares and products may underflow.
inline constexpr double least_screened_norm = 1e-100;

/// No sum over two rows of integers is rounded while the squares of each stay below this.
inline constexpr double whole_squares = 0x1p48;
/// For a value whose square may be below that.
ILK_SHARED bool is_integer(double value) { return (value + 0x1.8p52) - 0x1.8p52 == value; }

/// Bounds the error of float64 sums over so many entries, as a share of (|q| + |p|)^2.
ILK_SHARED double rounding_of(int64_t entries) {
  return static_cast<double>(entries + 64) * 0x1p-52;
}

/// Whether `some` have their offsets among those of `rows`.
inline bool lies_within(const MatrixView& some, const MatrixView& rows) {
  const std::less_equal<> ordered;
  return some.is_sparse() && ordered(rows.offsets, some.offsets) &&
         ordered(some.offsets + some.rows, rows.offsets + rows.rows);
}

/// At least the entries of these rows, which for a plan may be more or fewer than are stored.
int64_t planned_entries(const RowSet& rows);

/// From a sample of the rows.
struct Overlap {
  double entries = 0;  ///< of a row
  double shared = 0;   ///< the columns that two rows both have
};

Overlap mean_overlap(const RowSet& rows);

/// For a query that is like the items.
inline double products_per_query(const RowSet& items) {
  return mean_overlap(items).shared * static_cast<double>(items.rows);
}

}  // namespace ilk::knn
