// One query's levels: integers that bound the items' scores from above. docs/exactness.md has the
// proof.
#pragma once

#include "core/top_k.hpp"
#include "search/cuda/sparse/postings.cuh"
#include "search/sparse.hpp"

namespace ilk::knn {

inline constexpr int no_level = INT32_MIN;

/// At least the product of what `weight` and `code` were rounded from, whatever the reference's
/// sums make of it. So a sum of these that is at most 0 means a score of at most 0.
__device__ inline int level_of(float weight, float code) {
  const float product = weight * code;
  return __float2int_ru(fmaf(fabsf(product), 0x1p-21F, product)) + 1;
}

struct Scale {
  double per_score;
  double per_value;  ///< turns the query's values into weights
  Squares squares;   ///< the query's
  double rounding;   ///< of the reference's distances
  double error;      ///< the same in levels
  float bias_weight;
  int slack;  ///< how far a level may lie above the score's; 0 where levels bound nothing

  Scale() = default;
  __device__ Scale(Metric metric, const Extremes& items, Squares query_squares, int64_t terms)
      : squares(query_squares), rounding(rounding_of(terms + items.longest)) {
    const double own = sqrt(squares.sum);
    const double norm = fmax(own, least_screened_norm);
    const bool cosine = metric == Metric::cosine;
    const double bias = metric == Metric::l2 ? items.norm * items.norm / 2 : 0;
    per_score = 0x1p30 / (cosine ? 1 : (norm * items.norm) + bias);
    per_value = cosine ? (own > 0 ? per_score / norm : 0) : per_score * items.norm;
    bias_weight = static_cast<float>(-bias * per_score);
    error =
        metric == Metric::l2 ? rounding * (norm + items.norm) * (norm + items.norm) * per_score : 0;
    const double all = 1024 + (3 * static_cast<double>(terms)) + (2 * error);
    const bool faint = cosine && (items.faint || (own > 0 && own < norm));
    slack = all < 0x1p28 && !faint ? static_cast<int>(all) : 0;
  }

  /// The level that an item needs to have this key.
  __device__ int level_for(Metric metric, double key) const {
    const bool l2 = metric == Metric::l2;
    const double level = ((l2 ? (squares.sum - (key * key)) / 2 : key) * per_score) - error;
    return max(__double2int_rd(level), !l2 && key > 0 ? 1 : no_level + 1);
  }
};

}  // namespace ilk::knn
