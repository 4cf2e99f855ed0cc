// The 8-bit screen on the CPU.
#pragma once

#include <vector>

#include "search/cpu/codes.hpp"
#include "search/cpu/shortlist.hpp"

namespace ilk::knn {

inline constexpr int most_screened_queries = 512;

struct ScreenedQuery {
  QueryBound bound;
  const std::int32_t* code;
  Shortlist shortlist;
};

/// Offers each query the items of `group` that may reach its threshold, and takes out of `active`
/// the queries that neither this group nor a later one can serve. `next` is fetched meanwhile.
void screen_group(const ItemCodes& items, int64_t group, int64_t next, float caution,
                  std::vector<ScreenedQuery*>& active);

}  // namespace ilk::knn
