// The bounds that let a screen drop an item unseen. docs/exactness.md proves them.
#pragma once

#include <cmath>

#include "search/frame.hpp"

namespace ilk::knn {

/// The step of a code whose largest value is `extent`. The floor keeps products of scales normal.
ILK_SHARED float code_scale(float extent, float limit) {
  const float scale = extent / limit;
  return scale > 0x1p-50F ? scale : 0x1p-50F;
}

/// What is known of a rotated residual v and its code v', or of every such pair in a group.
struct CodeBound {
  float scale;
  float inverse_scale;
  float norm;   ///< at least |v| and |v'|
  float error;  ///< at least |v - v'|, with room for all float32 rounding
};

/// Float32 sums, added in any order.
struct CodeSums {
  float squares = 0;        ///< of v / scale
  float error_squares = 0;  ///< of v / scale - code
};

ILK_SHARED CodeBound bound_code(float scale, CodeSums sums, int64_t width) {
  const float outward = scale * (1 + (static_cast<float>(width + 32) * 0x1p-23F));
  const float norm = std::sqrt(sums.squares) * outward;
  const float error = (std::sqrt(sums.error_squares) * outward) + (norm * 0x1p-17F);
  return {scale, 1 / scale, norm + error, error};
}

struct alignas(16) GroupBound {
  CodeBound code;
  float least_bias;
  float most_bias;
  float bias_error;  ///< covers the rounding of `weight * bias`, for a weight of 1
  float reach;       ///< see `reach_of`
};

ILK_SHARED GroupBound bound_group(CodeBound code, float least_bias, float most_bias, float reach) {
  const float size = -least_bias > most_bias ? -least_bias : most_bias;
  return {code, least_bias, most_bias, size * 0x1p-20F, reach};
}

struct QueryBound {
  CodeBound code;
  float weight;
  float floor;
};

/// How far a level can lie from its estimate, by cause.
struct Slack {
  float codes;
  float rounding;
};

ILK_SHARED Slack slack_of(const QueryBound& query, const GroupBound& group) {
  return {(query.code.norm * group.code.error) + (query.code.error * group.code.norm),
          (std::fabs(query.weight) * group.bias_error) + query.floor};
}

/// Integer products of codes stay below this.
inline constexpr int dot_limit = 1 << 30;

/// An item of the group can reach `threshold` only if its integer product is at least this.
/// `dot_limit` says that none can.
ILK_SHARED int least_dot(const QueryBound& query, const GroupBound& group, float threshold) {
  const Slack slack = slack_of(query, group);
  const float bias = query.weight * (query.weight < 0 ? group.least_bias : group.most_bias);
  const float gap = threshold - bias - (slack.codes + slack.rounding);
  const float dot = gap * query.code.inverse_scale * group.code.inverse_scale;
  // No product of two codes exceeds that of their norms. An infinite threshold fails this too.
  const bool in_reach = gap <= query.code.norm * group.code.norm;
  const auto limit = static_cast<float>(dot_limit);
  const float raised = dot > -limit ? dot : -limit;
  const float clamped = raised < limit ? raised : limit;
  return static_cast<int>(in_reach ? clamped : limit);
}

struct Estimate {
  float upper;  ///< the item's level is not above this
  float lower;  ///< nor below this: certainly if `caution` is 1, else very likely
};

ILK_SHARED Estimate estimate(const QueryBound& query, const GroupBound& group, float bias, int dot,
                             float caution) {
  const Slack slack = slack_of(query, group);
  const float level =
      (query.weight * bias) + (query.code.scale * group.code.scale * static_cast<float>(dot));
  return {level + (slack.codes + slack.rounding),
          level - ((caution * slack.codes) + slack.rounding)};
}

/// A float32 threshold that is not above `level`.
ILK_SHARED float threshold_below(double level) {
  if (!(std::fabs(level) < 0x1p100)) return level > 0 ? 0x1p100F : -infinity;
  return static_cast<float>(level - (std::fabs(level) * 0x1p-23) - 0x1p-126);
}

/// The wider screen: float32 arithmetic on the stored rows, summed in any order. `rounded` says
/// that some of their values were rounded to float32 first. Returns whether the exact key can be
/// `threshold` or more. A sum that overflowed always can.
ILK_SHARED bool float_sum_may_reach(Metric metric, bool rounded, float sum, double query_norm,
                                    double item_norm, int64_t dimensions, double threshold) {
  const double relative = static_cast<double>(dimensions + 4) * 0x1p-23;
  const double underflow = static_cast<double>(dimensions) * 0x1p-124;
  const double norms = query_norm * item_norm;
  const double sizes = rounded ? query_norm + item_norm + 0x1p-114 : 0;
  // A zero row's product is exactly 0.
  const double error =
      (relative * norms) + (norms + sizes > 0 ? underflow : 0) + (sizes * 0x1p-138);
  const double upper = metric == Metric::l2 ? underflow - (sum * (1 - relative)) : sum + error;
  double bar = threshold;
  if (metric == Metric::l2) {
    // Rounding moves each row a little. Both sides are squared, and keep their sign.
    bar -= sizes * 0x1p-23;
    bar *= std::fabs(bar);
  }
  if (metric == Metric::cosine) bar *= norms > 0 ? norms : 1;
  return !((upper == -infinity ? infinity : upper) < bar);
}

}  // namespace ilk::knn
