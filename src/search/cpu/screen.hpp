// The 8-bit screen on the CPU.
#pragma once

#include <array>

#include "search/cpu/amx.hpp"
#include "search/cpu/codes.hpp"
#include "search/cpu/shortlist.hpp"
#include "search/cpu/vetoes.hpp"

namespace ilk::knn {

/// The queries that one thread screens together. Their bounds are held field by field, so that a
/// loop over the queries is vectorised.
struct QueryBlock {
  static constexpr int most = 256;
  static constexpr int spare_queries = AmxTiles::queries;

  void add(const EncodedQuery& query, Shortlist* shortlist) {
    const QueryBound& bound = query.bound;
    scales[count] = bound.code.scale;
    inverse_scales[count] = bound.code.inverse_scale;
    norms[count] = bound.code.norm;
    errors[count] = bound.code.error;
    weights[count] = bound.weight;
    floors[count] = bound.floor;
    thresholds[count] = shortlist->threshold();
    raises[count] = query.raise;
    shortlists[count++] = shortlist;
  }

  [[nodiscard]] QueryBound bound(int64_t q) const {
    return {{scales[q], inverse_scales[q], norms[q], errors[q]}, weights[q], floors[q]};
  }

  /// Adjacent, and followed by `spare_queries` more that may be read but are not used.
  const std::int32_t* codes = nullptr;
  const QuickVeto* vetoes = nullptr;
  int count = 0;
  bool finished = false;  ///< no later group can serve any of the queries
  std::array<float, most> scales{}, inverse_scales{}, norms{}, errors{}, weights{}, floors{};
  std::array<float, most> thresholds{};  ///< of the shortlists
  std::array<int, most> raises{};
  std::array<Shortlist*, most> shortlists{};
};

/// Offers each query the items of `group` that may reach its threshold. `next` is fetched
/// meanwhile.
void screen_group(const ItemCodes& items, int64_t group, int64_t next, float caution,
                  QueryBlock& block);

}  // namespace ilk::knn
