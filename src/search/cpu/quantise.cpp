// Rotates and rounds one row.
#include <algorithm>

#include "search/cpu/codes.hpp"
#include "search/cpu/sums.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "search/cpu/quantise.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ilk::knn::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
constexpr int lanes = hn::MaxLanes(Floats());
constexpr int chunk = 4 * narrow_chunk_words;

template <class T>
void write_residual(const Encoder& encoder, const T* HWY_RESTRICT row, Placement placement,
                    double factor, float* HWY_RESTRICT out) {
  const double* HWY_RESTRICT centre = encoder.frame.centre;
  const float* HWY_RESTRICT signs = encoder.signs.data();
  for (int64_t j = 0; j < encoder.dimensions; ++j) {
    out[j] = residual(placement, factor, row[j], centre[j]) * signs[j];
  }
  std::fill(out + encoder.dimensions, out + encoder.format.scratch_stride(), 0.0F);
}

// Writes up to two vectors past the width.
void rotation_step(const float* in, int64_t half, float* out) {
  for (int64_t i = 0; i < half; i += lanes) {
    const auto low = hn::LoadU(Floats(), in + i);
    const auto high = hn::LoadU(Floats(), in + half + i);
    hn::StoreInterleaved2(hn::Add(low, high), hn::Sub(low, high), Floats(), out + (2 * i));
  }
}

float largest_value(const float* values, int64_t width) {
  auto largest = hn::Zero(Floats());
  for (int64_t j = 0; j < width; j += lanes) {
    largest = hn::Max(largest, hn::Abs(hn::LoadU(Floats(), values + j)));
  }
  return hn::GetLane(hn::MaxOfLanes(Floats(), largest));
}

// The largest norm of the 32 values that one 16-bit sum adds up.
float largest_half_chunk(const float* values, int64_t width) {
  float largest = 0;
  if constexpr (lanes >= 4) {
    const hn::RebindToSigned<Floats> integers;
    const auto high =
        hn::RebindMask(Floats(), hn::TestBit(hn::Iota(integers, 0), hn::Set(integers, 2)));
    for (int64_t first = 0; first < width; first += chunk) {
      auto squares = hn::Zero(Floats());
      for (int j = 0; j < chunk; j += lanes) {
        const auto value = hn::LoadU(Floats(), values + first + j);
        squares = hn::MulAdd(value, value, squares);
      }
      const auto lows = hn::SumOfLanes(Floats(), hn::IfThenZeroElse(high, squares));
      const auto highs = hn::SumOfLanes(Floats(), hn::IfThenElseZero(high, squares));
      largest = std::max(largest, hn::GetLane(hn::Max(lows, highs)));
    }
  }
  return std::sqrt(largest);
}

float rotate_row(const Encoder& encoder, const MatrixView& layout, const void* row,
                 const Placement& placement, double unit, float* rotated, float* spare) {
  const CodeFormat format = encoder.format;
  const int64_t width = format.width();
  const int steps = rotation_steps(width);
  float* in = steps % 2 == 0 ? rotated : spare;
  float* out = steps % 2 == 0 ? spare : rotated;
  const double factor = residual_factor(unit, width);
  if (is_plain_float32(layout)) {
    write_residual(encoder, static_cast<const float*>(row), placement, factor, in);
  } else {
    auto* widened = reinterpret_cast<double*>(spare + format.scratch_stride());
    widen(layout, row, widened);
    write_residual(encoder, widened, placement, factor, in);
  }
  std::fill(out + width, out + format.scratch_stride(), 0.0F);
  for (int step = 0; step < steps; ++step, std::swap(in, out)) rotation_step(in, width / 2, out);
  std::fill(rotated + width, rotated + format.scratch_stride(), 0.0F);

  const float scale = code_scale(largest_value(rotated, width), static_cast<float>(format.range()));
  // Rounding 32 values adds at most sqrt(32) / 2 to their norm, which takes 178 to under 181.
  return format.narrow ? std::max(scale, code_scale(largest_half_chunk(rotated, width), 178))
                       : scale;
}

CodeSums quantise_row(const CodeFormat& format, const float* rotated, float scale,
                      std::int32_t* words) {
  const hn::Rebind<std::int8_t, Floats> bytes;
  const auto inverse = hn::Set(Floats(), 1 / scale);
  auto squares = hn::Zero(Floats());
  auto error_squares = hn::Zero(Floats());
  for (int64_t j = 0; j < format.width(); j += lanes) {
    const auto value = hn::Mul(hn::LoadU(Floats(), rotated + j), inverse);
    const auto code = hn::NearestInt(value);
    const auto error = hn::Sub(value, hn::ConvertTo(Floats(), code));
    squares = hn::MulAdd(value, value, squares);
    error_squares = hn::MulAdd(error, error, error_squares);
    hn::StoreU(hn::DemoteTo(bytes, code), bytes, reinterpret_cast<std::int8_t*>(words) + j);
  }
  return {.squares = hn::GetLane(hn::SumOfLanes(Floats(), squares)),
          .error_squares = hn::GetLane(hn::SumOfLanes(Floats(), error_squares))};
}

}  // namespace
}  // namespace ilk::knn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ilk::knn {

HWY_EXPORT(rotate_row);
HWY_EXPORT(quantise_row);

float rotate_row(const Encoder& encoder, const MatrixView& layout, const void* row,
                 const Placement& placement, double unit, float* rotated, float* spare) {
  return HWY_DYNAMIC_DISPATCH(rotate_row)(encoder, layout, row, placement, unit, rotated, spare);
}

CodeSums quantise_row(const CodeFormat& format, const float* rotated, float scale,
                      std::int32_t* words) {
  return HWY_DYNAMIC_DISPATCH(quantise_row)(format, rotated, scale, words);
}

}  // namespace ilk::knn
#endif
