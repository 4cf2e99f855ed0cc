// Exact scores for what the screen has left.
#pragma once

#include "core/top_k.hpp"
#include "search/cpu/codes.hpp"
#include "search/cpu/shortlist.hpp"

namespace ilk::knn {

/// A query whose screening is over.
struct Finalist {
  const float* row;
  double norm;
  Levels levels;
  const Shortlist* shortlist;
  TopK best;
};

/// Leaves in each `best` the k best of its shortlist. There are at most 65,536 finalists.
void rescore(const MatrixView& items, const ItemCodes& codes, std::span<Finalist> finalists,
             Job& job);

/// The scratch memory of that, for each candidate.
inline constexpr size_t rescoring_bytes = 6;

}  // namespace ilk::knn
