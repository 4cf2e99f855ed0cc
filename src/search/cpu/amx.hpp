// The screen's products on Intel's matrix unit, which reads the panels of item codes as they are.
#pragma once

#include "search/cpu/codes.hpp"

namespace ilk::knn {

/// The calling thread's tile registers. Needs `uses_amx()`.
class AmxTiles {
 public:
  static constexpr int queries = 32;

  AmxTiles();
  AmxTiles(const AmxTiles&) = delete;
  AmxTiles& operator=(const AmxTiles&) = delete;
  ~AmxTiles();

  /// Multiplies a group by `queries` codes that lie `stride` words apart. Rows are read to a
  /// multiple of 16 words, so the queries' must end in zeros. Meanwhile fetches from `ahead` on,
  /// up to `ahead_end`.
  void multiply(const std::int32_t* group, int64_t words, const std::int32_t* codes, int64_t stride,
                Dots* dots, const std::int32_t*& ahead, const std::int32_t* ahead_end) const;
};

}  // namespace ilk::knn
