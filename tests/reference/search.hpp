// The definition of search: a float64 scan. Every fast path must return these very bits.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <optional>
#include <vector>

#include "ilk/search.hpp"

namespace ilk::reference {

/// Term j is added to lane j mod 32, in order. Then the upper half of the lanes is added to the
/// lower half until one lane is left. Every product and every sum is rounded on its own.
template <class Term>
double sum(std::int64_t terms, Term term) {
  std::array<double, 32> lanes{};
  for (std::int64_t j = 0; j < terms; ++j) lanes[j % 32] += term(j);
  for (int half = 16; half > 0; half /= 2) {
    for (int lane = 0; lane < half; ++lane) lanes[lane] += lanes[lane + half];
  }
  return lanes[0];
}

template <class T>
double inner_product(const T* a, const T* b, std::int64_t dimensions) {
  return sum(dimensions, [&](std::int64_t j) { return double{a[j]} * double{b[j]}; });
}

template <class T>
double score(Metric metric, const T* query, const T* item, std::int64_t dimensions) {
  if (metric == Metric::l2) {
    return std::sqrt(sum(dimensions, [&](std::int64_t j) {
      const double difference = double{query[j]} - double{item[j]};
      return difference * difference;
    }));
  }
  const double product = inner_product(query, item, dimensions);
  if (metric == Metric::ip) return product;
  const double norms = std::sqrt(inner_product(query, query, dimensions)) *
                       std::sqrt(inner_product(item, item, dimensions));
  return norms == 0 ? 0 : std::clamp(product / norms, -1.0, 1.0);
}

/// A 16-bit float with a sign, `fraction_bits` of fraction, and the rest as exponent.
inline double decode(unsigned bits, int fraction_bits) {
  const int top = (1 << (15 - fraction_bits)) - 1;
  const int exponent = static_cast<int>(bits >> fraction_bits) & top;
  const double fraction = std::ldexp(bits & ((1U << fraction_bits) - 1), -fraction_bits);
  double size = std::ldexp((exponent > 0 ? 1 : 0) + fraction, std::max(exponent, 1) - (top / 2));
  if (exponent == top) size = fraction > 0 ? NAN : INFINITY;
  return bits >> 15 != 0 ? -size : size;
}

inline double value(const MatrixView& matrix, std::int64_t row, std::int64_t column) {
  const std::int64_t at = column * matrix.column_stride;
  switch (matrix.type) {
    case ElementType::float64:
      return matrix.row<double>(row)[at];
    case ElementType::float16:
      return decode(matrix.row<Float16>(row)[at].bits, 10);
    case ElementType::bfloat16:
      return decode(matrix.row<BFloat16>(row)[at].bits, 7);
    case ElementType::int8:
      return matrix.row<std::int8_t>(row)[at];
    case ElementType::uint8:
      return matrix.row<std::uint8_t>(row)[at];
    case ElementType::int32:
      return matrix.row<std::int32_t>(row)[at];
    default:
      return matrix.row<float>(row)[at];
  }
}

inline std::vector<double> values(const MatrixView& matrix) {
  std::vector<double> all;
  all.reserve(matrix.rows * matrix.columns);
  for (std::int64_t row = 0; row < matrix.rows; ++row) {
    for (std::int64_t j = 0; j < matrix.columns; ++j) all.push_back(value(matrix, row, j));
  }
  return all;
}

struct Rules {
  std::vector<std::int64_t> ids{};  ///< of the items; empty for their row numbers
  std::function<bool(std::int64_t query, std::int64_t id)> allows{};
  std::optional<double> threshold{};
};

inline SearchResult search(const MatrixView& items, const MatrixView& queries, std::int64_t k,
                           Metric metric, const Rules& rules = {}) {
  SearchResult result{
      .queries = queries.rows, .k = std::min(k, items.rows), .scores = {}, .ids = {}};
  const std::int64_t dimensions = items.columns;
  const std::vector<double> stored = values(items);
  const std::vector<double> asked = values(queries);
  const auto better = [&](double a, double b) { return metric == Metric::l2 ? a < b : a > b; };
  using Pair = std::pair<double, std::int64_t>;
  for (std::int64_t query = 0; query < queries.rows; ++query) {
    std::vector<Pair> pairs;
    for (std::int64_t row = 0; row < items.rows; ++row) {
      const std::int64_t id = rules.ids.empty() ? row : rules.ids[row];
      if (rules.allows && !rules.allows(query, id)) continue;
      const double found =
          score(metric, &asked[query * dimensions], &stored[row * dimensions], dimensions);
      if (!rules.threshold || !better(*rules.threshold, found)) pairs.emplace_back(found, id);
    }
    const auto end = pairs.begin() + std::min(result.k, std::ssize(pairs));
    std::ranges::partial_sort(pairs, end, [&](const Pair& a, const Pair& b) {
      return a.first == b.first ? a.second < b.second : better(a.first, b.first);
    });
    pairs.resize(result.k, {std::numeric_limits<double>::quiet_NaN(), -1});
    for (const auto& [found, id] : pairs) {
      result.scores.push_back(found);
      result.ids.push_back(id);
    }
  }
  return result;
}

}  // namespace ilk::reference
