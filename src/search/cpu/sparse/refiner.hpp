// A second screen, in float64, for when 16 bits cannot tell a block's rows apart: beside an
// unscaled feature, say, or in a tight cluster.
#pragma once

#include "core/top_k.hpp"
#include "search/cpu/sparse/postings.hpp"
#include "search/cpu/vetoes.hpp"

namespace ilk::knn {

/// What a query keeps from one visit to the next.
struct Visit {
  const RowSet& items;
  const Postings* postings;  ///< null where there are none
  Metric metric;
  const QuickVeto* veto;
  TopK& best;
  int64_t k;
  Job& job;
};

/// Drops those of the rows at `positions` that k of the others are sure to beat, if that is faster
/// than scoring them all. `work` is how many postings the query has. Returns how many are left.
int64_t refine(const Visit& visit, const Block& block, const SparseScorer& query, int64_t work,
               std::span<std::uint32_t> positions);

}  // namespace ilk::knn
