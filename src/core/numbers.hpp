// Small arithmetic that host and device code share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define ILK_SHARED __host__ __device__ inline
#else
#define ILK_SHARED inline
#endif

namespace ilk {

using std::int64_t;
using std::size_t;

ILK_SHARED constexpr int64_t ceil_div(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

ILK_SHARED constexpr int64_t round_up(int64_t value, int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

template <class T>
constexpr size_t bytes_of(int64_t count) {
  return static_cast<size_t>(count) * sizeof(T);
}

/// `std::bit_cast`, which device code cannot call.
template <class To, class From>
ILK_SHARED To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

/// An integer that sorts as `value` does.
ILK_SHARED std::uint64_t ordered_bits(double value) {
  const auto bits = same_bits<std::uint64_t>(value);
  return (bits >> 63) != 0 ? ~bits : bits | (std::uint64_t{1} << 63);
}

ILK_SHARED std::uint32_t ordered_bits(float value) {
  const auto bits = same_bits<std::uint32_t>(value);
  return (bits >> 31) != 0 ? ~bits : bits | (1U << 31);
}

ILK_SHARED double from_ordered_bits(std::uint64_t bits) {
  return same_bits<double>((bits >> 63) != 0 ? bits ^ (std::uint64_t{1} << 63) : ~bits);
}

ILK_SHARED float from_ordered_bits(std::uint32_t bits) {
  return same_bits<float>((bits >> 31) != 0 ? bits ^ (1U << 31) : ~bits);
}

}  // namespace ilk
