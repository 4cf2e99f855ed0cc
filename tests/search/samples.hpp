// Seeded matrices of the kinds that break approximate arithmetic.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <initializer_list>
#include <limits>
#include <random>
#include <string_view>
#include <vector>

#include "ilk/matrix.hpp"

namespace ilk::testing {

inline Matrix matrix(std::initializer_list<std::initializer_list<float>> rows) {
  Matrix made(std::ssize(rows), std::ssize(*rows.begin()));
  float* out = made.values().data();
  for (const auto& row : rows) out = std::ranges::copy(row, out).out;
  return made;
}

/// What a value may depend on: independent standard normal draws, and its place.
struct Draw {
  double own;
  double of_row;
  double of_column;   ///< the same for items and queries
  double of_cluster;  ///< likewise; rows take turns among seven clusters
  std::int64_t row;
  std::int64_t column;
};

struct Kind {
  std::string_view name;
  double (*value)(const Draw&);
};

inline constexpr Kind kinds[] = {
    {"gaussian", [](const Draw& x) { return x.own; }},
    {"skewed norms", [](const Draw& x) { return x.own * std::exp(2 * x.of_row); }},
    {"common direction", [](const Draw& x) { return (4 * x.of_column) + x.own; }},
    {"outlier columns", [](const Draw& x) { return x.own * (x.column % 29 == 1 ? 30 : 1); }},
    {"decaying spectrum", [](const Draw& x) { return x.own / static_cast<double>(1 + x.column); }},
    {"small integers", [](const Draw& x) { return std::round(x.own); }},
    {"sparse", [](const Draw& x) { return x.own > 1.8 ? x.own : 0; }},
    {"signs", [](const Draw& x) { return x.own > 0 ? 1.0 : -1.0; }},
    {"far from the origin", [](const Draw& x) { return 1e4 + x.own; }},
    {"near-equal", [](const Draw& x) { return x.of_column * (1 + (2e-7 * x.own)); }},
    {"tight clusters", [](const Draw& x) { return x.of_cluster + (1e-4 * x.own); }},
    {"duplicates", [](const Draw& x) { return x.of_cluster; }},
    {"collinear", [](const Draw& x) { return x.of_column * x.of_row; }},
    {"rising", [](const Draw& x) { return x.of_column * static_cast<double>(x.row + 1); }},
    {"zero rows", [](const Draw& x) { return x.of_row > 0 ? x.own : 0; }},
    {"huge", [](const Draw& x) { return x.own * 2e38; }},
    {"tiny", [](const Draw& x) { return x.own * 1e-22; }},
    {"denormal", [](const Draw& x) { return x.own * 1e-43; }},
    {"every magnitude", [](const Draw& x) { return x.own * std::exp(40 * x.of_row); }},
    {"one giant row", [](const Draw& x) { return x.own * (x.row == 0 ? 1e30 : 1); }},
};

inline const Kind& kind_named(std::string_view name) {
  return *std::ranges::find(kinds, name, &Kind::name);
}

inline Matrix sample(const Kind& kind, std::int64_t rows, std::int64_t columns, unsigned seed) {
  std::normal_distribution<double> normal;
  std::mt19937_64 shared_random(columns);
  std::vector<double> shared(8 * columns);
  for (double& value : shared) value = normal(shared_random);

  constexpr double largest = std::numeric_limits<float>::max();
  std::mt19937_64 random(seed + (std::uint64_t{1} << 32));
  Matrix made(rows, columns);
  for (std::int64_t row = 0; row < rows; ++row) {
    const double of_row = normal(random);
    for (std::int64_t column = 0; column < columns; ++column) {
      const double value = kind.value({.own = normal(random),
                                       .of_row = of_row,
                                       .of_column = shared[column],
                                       .of_cluster = shared[((1 + (row % 7)) * columns) + column],
                                       .row = row,
                                       .column = column});
      made.values()[(row * columns) + column] =
          static_cast<float>(std::clamp(value, -largest, largest));
    }
  }
  return made;
}

inline Matrix gaussian(std::int64_t rows, std::int64_t columns, unsigned seed) {
  return sample(kinds[0], rows, columns, seed);
}

inline constexpr ElementType element_types[] = {
    ElementType::float32, ElementType::float64, ElementType::float16, ElementType::bfloat16,
    ElementType::int8,    ElementType::uint8,   ElementType::int32};

/// Values that use all the digits of their type. The 16-bit ones include denormals.
inline Matrix random_of(ElementType type, std::int64_t rows, std::int64_t columns, unsigned seed) {
  if (type == ElementType::float32) return gaussian(rows, columns, seed);
  std::mt19937_64 random(seed);
  std::normal_distribution<double> normal;
  Matrix made(rows, columns, type);
  for (std::int64_t i = 0; i < rows * columns; ++i) {
    std::uint64_t bits = random();
    if (type == ElementType::float64) bits = std::bit_cast<std::uint64_t>(normal(random));
    if (type == ElementType::float16) bits &= 0xbfff;
    if (type == ElementType::bfloat16) bits = (bits & 0x83ff) | (i % 9 == 0 ? 0 : 0x3c00);
    std::memcpy(static_cast<char*>(made.data()) + (i * size_of(type)), &bits, size_of(type));
  }
  return made;
}

}  // namespace ilk::testing
