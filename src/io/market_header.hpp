// The banner and the size line of a Matrix Market file.
#pragma once

#include "io/lines.hpp"

namespace ilk::io {

struct MarketHeader {
  bool dense = false;    ///< `array`, not `coordinate`
  bool pattern = false;  ///< entries have no values
  int mirror = 0;        ///< what an entry is multiplied by across the diagonal: 0, 1 or -1
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t entries = 0;  ///< lines of data
  int64_t size_line = 0;
};

MarketHeader read_market_header(Lines& lines);

}  // namespace ilk::io
