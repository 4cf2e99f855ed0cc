// The frame in which the 8-bit screen sees rows: centred, scaled to about unit size, and rotated.
// In it every metric becomes `weight * bias + x . y`; docs/exactness.md derives that.
#pragma once

#include <cmath>
#include <limits>

#include "core/numbers.hpp"
#include "ilk/search.hpp"

namespace ilk::knn {

/// The items that share one scale and one error bound. They are stored, and screened, together.
inline constexpr int group_rows = 128;

inline constexpr float infinity = std::numeric_limits<float>::infinity();

struct Frame {
  Metric metric = Metric::ip;
  /// The centre c, in the engine's memory, padded with zeros to a multiple of 32 values. It is the
  /// items' mean under l2, the mean of their directions under cosine, and that mean's direction
  /// under ip.
  const double* centre = nullptr;
  double centre_squares = 0;
  /// `unit_for` the largest `Placement::radius` among the items.
  double unit = 1;
  bool stops_early = true;  ///< see `reach_of`
};

/// Against the least unit, what float64 sums lose to underflow is below `QueryPlacement::floor`.
ILK_SHARED double unit_for(double radius) { return radius > 0x1p-400 ? radius : 0x1p-400; }

struct RowSums {
  double squares;  ///< p . p
  double along;    ///< p . c, or under l2 (p - c) . (p - c)
};

/// A row p has the residual `gain * p - shift * c`.
struct Placement {
  double gain;
  double shift;
  double bias;  ///< an item's share of the score that the residuals leave out
  /// About the size of the residual, or more. Infinite for a row that cannot be screened: under
  /// cosine, one whose norm has lost digits to underflow.
  double radius;
};

ILK_SHARED Placement place(const Frame& frame, RowSums sums) {
  if (frame.metric == Metric::ip) return {1, sums.along, sums.along, std::sqrt(sums.squares)};
  if (frame.metric == Metric::l2) return {1, 1, -sums.along / 2, std::sqrt(sums.along)};
  const double gain = sums.squares > 0 ? 1 / std::sqrt(sums.squares) : 0;
  const bool faint = sums.squares > 0 && sums.squares < 0x1p-900;
  return {gain, 1, (gain * sums.along) - frame.centre_squares, faint ? infinity : 1};
}

ILK_SHARED float item_bias(const Frame& frame, const Placement& item) {
  const double unit = frame.metric == Metric::l2 ? frame.unit * frame.unit : frame.unit;
  return static_cast<float>(item.bias / unit);
}

/// Maps one query's keys to levels, the screen's unit. A larger key never has a lower level.
struct Levels {
  double offset;
  double factor;

  [[nodiscard]] ILK_SHARED double of(Metric metric, double key) const {
    return ((metric == Metric::l2 ? -key * key / 2 : key) - offset) * factor;
  }
};

struct QueryPlacement {
  Placement row;
  double unit;  ///< what the residual is divided by
  Levels levels;
  float weight;  ///< multiplies an item's bias
  float floor;   ///< covers float64 rounding, here and in the exact score, and float32 underflow
};

ILK_SHARED QueryPlacement place_query(const Frame& frame, RowSums sums, int64_t dimensions) {
  const Placement row = place(frame, sums);
  const double rounding = static_cast<double>(dimensions + 64) * 0x1p-50;
  if (frame.metric == Metric::l2) {
    const double unit = row.radius > frame.unit ? row.radius : frame.unit;
    const double factor = 1 / (unit * frame.unit);
    const double floor = (rounding * sums.along * factor) + 0x1p-90;
    return {row,
            unit,
            {row.bias, factor},
            static_cast<float>(frame.unit / unit),
            floor < 0x1p100 ? static_cast<float>(floor) : infinity};
  }
  const auto floor = static_cast<float>(rounding);
  if (frame.metric == Metric::cosine) {
    return {row, 1, {row.gain * sums.along, 1}, 1, row.radius > 1 ? infinity : floor};
  }
  const double unit = unit_for(row.radius);
  return {row, unit, {0, 1 / (unit * frame.unit)}, static_cast<float>(row.bias / unit), floor};
}

// The rotation flips pseudo-random signs, then repeats one step: for a width of 2h,
// out[2i] = in[i] + in[i + h] and out[2i + 1] = in[i] - in[i + h]. That is the Hadamard transform
// where the width is a power of two, and is orthogonal, up to sqrt(2) a step, for any even width.

ILK_SHARED int rotation_steps(int64_t width) {
  int steps = 0;
  for (; width > 1; width /= 2) ++steps;
  return steps;
}

ILK_SHARED float rotation_sign(int64_t column) {
  std::uint32_t bits = (static_cast<std::uint32_t>(column) + 1) * 0x9e3779b9U;
  bits = (bits ^ (bits >> 15)) * 0x85ebca6bU;
  bits = (bits ^ (bits >> 13)) * 0xc2b2ae35U;
  return (bits >> 31) != 0 ? -1.0F : 1.0F;
}

/// Divides a residual by `unit`, and undoes in advance what the rotation's steps add to its length.
ILK_SHARED double residual_factor(double unit, int64_t width) {
  return 1 / (unit * std::sqrt(static_cast<double>(int64_t{1} << rotation_steps(width))));
}

ILK_SHARED float residual(const Placement& row, double factor, double value, double centre) {
  return static_cast<float>(((row.gain * value) - (row.shift * centre)) * factor);
}

// Items are sorted by band, then by falling bias, so that a group is alike in both. Under ip a
// band is an eighth of an octave of norms, largest first. The other metrics have one band.

inline constexpr int band_shift = 50;
inline constexpr std::uint64_t last_band = (1U << 14) - 1;

ILK_SHARED std::uint64_t order_key(Metric metric, const Placement& item) {
  const std::uint64_t band =
      metric == Metric::ip ? last_band - (same_bits<std::uint64_t>(item.radius) >> 49) : 0;
  return (band << band_shift) | (~ordered_bits(item.bias) >> (64 - band_shift));
}

/// A level that no item exceeds, in the band of `key` or a later one (Cauchy-Schwarz).
ILK_SHARED float reach_of(const Frame& frame, std::uint64_t key) {
  if (frame.metric != Metric::ip || !frame.stops_early) return std::numeric_limits<float>::max();
  const auto ceiling = same_bits<double>((last_band - (key >> band_shift) + 1) << 49);
  return static_cast<float>((ceiling / frame.unit * (1 + 0x1p-20)) + 0x1p-90);
}

}  // namespace ilk::knn
