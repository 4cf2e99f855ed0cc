// How float64 sums become scores, on every device. tests/reference/ defines the same by hand.
#pragma once

#include <cmath>

#include "core/numbers.hpp"
#include "ilk/search.hpp"

namespace ilk::knn {

/// Term j of a sum goes to lane j mod 32. Lanes then fold in halves: l + 16, l + 8, ..., l + 1.
inline constexpr int sum_lanes = 32;

/// Whether a row with this sum of squares is finite, and small enough that no score can overflow.
ILK_SHARED bool is_scorable(double squares) { return squares <= 1e300; }

/// `sum` is the inner product, or under l2 the sum of squared differences. Only cosine uses the
/// norms.
ILK_SHARED double key_of(Metric metric, double sum, double query_norm, double item_norm) {
  if (metric == Metric::ip) return sum;
  if (metric == Metric::l2) return -std::sqrt(sum);
  const double norms = query_norm * item_norm;
  if (norms == 0) return 0;
  const double cosine = sum / norms;
  if (cosine > 1) return 1;
  return cosine < -1 ? -1 : cosine;
}

ILK_SHARED double score_of(Metric metric, double key) { return metric == Metric::l2 ? -key : key; }

}  // namespace ilk::knn
