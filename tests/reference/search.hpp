// The definition of search: a float64 scan. Every fast path must return these very bits.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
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

inline double inner_product(const float* a, const float* b, std::int64_t dimensions) {
  return sum(dimensions, [&](std::int64_t j) { return double{a[j]} * double{b[j]}; });
}

inline double score(Metric metric, const float* query, const float* item, std::int64_t dimensions) {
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

inline SearchResult search(const MatrixView& items, const MatrixView& queries, std::int64_t k,
                           Metric metric) {
  SearchResult result{
      .queries = queries.rows, .k = std::min(k, items.rows), .scores = {}, .ids = {}};
  std::vector<double> scores(items.rows);
  std::vector<std::int64_t> ids(items.rows);
  for (std::int64_t query = 0; query < queries.rows; ++query) {
    for (std::int64_t id = 0; id < items.rows; ++id) {
      scores[id] = score(metric, queries.row<float>(query), items.row<float>(id), items.columns);
    }
    std::iota(ids.begin(), ids.end(), 0);
    std::ranges::partial_sort(ids, ids.begin() + result.k, [&](std::int64_t a, std::int64_t b) {
      if (scores[a] == scores[b]) return a < b;
      return metric == Metric::l2 ? scores[a] < scores[b] : scores[a] > scores[b];
    });
    for (std::int64_t rank = 0; rank < result.k; ++rank) {
      result.scores.push_back(scores[ids[rank]]);
      result.ids.push_back(ids[rank]);
    }
  }
  return result;
}

}  // namespace ilk::reference
