// The CPU's layout for products with vectors.
//
// A panel is as many neighbouring rows as a vector has lanes. Where their entries lie close
// together, each step loads a window of the operand, as wide as a vector, and every lane picks from
// that. All other rows go into quads, whose four lanes load their operands one by one: four short
// rows of one length, or four lanes along a long row.
#pragma once

#include <vector>

#include "core/job.hpp"
#include "ilk/sparse.hpp"

namespace ilk::sparse {

inline constexpr int most_lanes = 16;
inline constexpr int quad_lanes = 4;
/// Quads count their rows and columns in 16 bits, and so keep that part of the operand in cache.
inline constexpr int quad_bits = 16;

/// The rows that one thread multiplies.
struct Slice {
  struct Panel {
    std::int32_t first_row;  ///< in the slice
    std::int32_t steps;
  };
  /// Quads of one shape within one band of the columns.
  struct Quads {
    std::int32_t first_column;
    std::int32_t steps;
    std::int32_t count;
    bool along_row;
  };

  int64_t first = 0;
  int64_t rows = 0;
  bool packed = false;  ///< or else it is multiplied as compressed rows

  std::vector<Panel> panels{};
  std::vector<Quads> quads{};
  std::shared_ptr<void> block{};  ///< of the arrays below
  size_t bytes = 0;

  int64_t steps = 0;
  std::int32_t* windows = nullptr;  ///< the first column of each step
  std::int8_t* picks = nullptr;     ///< for each lane; -1 where it has no entry
  void* panel_values = nullptr;

  int64_t place_count = 0;
  /// For each quad its rows, and then step by step its columns. An idle lane has the row `rows`.
  std::uint16_t* places = nullptr;
  void* quad_values = nullptr;
};

std::vector<Slice> pack_slices(const MatrixView& rows, SparseFormat format, Job& job);

/// Room for the steps of some panels.
struct Steps {
  std::int32_t* windows;
  std::int8_t* picks;
  void* values;
};

/// Packs a panel of up to `lanes_of` rows, and returns its steps. Returns -1 as soon as it is clear
/// that they would hold fewer than `least_entries` on average.
int64_t pack_windows(const MatrixView& rows, int least_entries, const Steps& to);

}  // namespace ilk::sparse
