// The CPU's layout for products with vectors, in which each SIMD lane sums a row.
//
// A panel is as many neighbouring rows as a vector has lanes. Where their entries lie close
// together, each step loads a window of the operand, as wide as a vector, and every lane picks from
// that. All other rows are cut into short pieces, and four pieces of one length form a quad, whose
// operands are loaded one by one.
#pragma once

#include <vector>

#include "core/job.hpp"
#include "ilk/sparse.hpp"

namespace ilk::sparse {

inline constexpr int quad_lanes = 4;
/// Quads count their rows and columns in 16 bits, and so keep that part of the operand in cache.
inline constexpr int64_t quad_span = 1 << 16;

/// The rows that one thread multiplies.
struct Slice {
  struct Panel {
    std::int32_t first_row;  ///< in the slice
    std::int32_t steps;
  };
  struct Quads {
    std::int32_t first_column;
    std::int32_t length;
    int64_t count;
  };

  int64_t first = 0;
  int64_t rows = 0;
  bool packed = false;  ///< or else it is multiplied as compressed rows

  std::vector<Panel> panels{};
  std::vector<std::int32_t> windows{};  ///< the first column of each step
  std::vector<std::int8_t> picks{};     ///< for each lane; -1 where it has no entry
  std::shared_ptr<void> panel_values{};

  std::vector<Quads> quads{};
  /// For each quad its rows, and then step by step its columns. An idle lane has the row `rows`.
  std::vector<std::uint16_t> places{};
  std::shared_ptr<void> quad_values{};
  size_t bytes = 0;
};

std::vector<Slice> pack_slices(const MatrixView& rows, SparseFormat format, int lanes, Job& job);

}  // namespace ilk::sparse
