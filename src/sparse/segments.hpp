// The GPU's format for vectors. Rows are sorted by length and dealt to warps, so that every warp
// has a few steps of 32 entries, which lie side by side.
#pragma once

#include <span>
#include <vector>

#include "core/job.hpp"
#include "ilk/matrix.hpp"
#include "sparse/places.hpp"

namespace ilk::sparse {

inline constexpr int warp_lanes = 32;
/// The warps that can share a row. They are in one block.
inline constexpr int team_warps = 8;
/// Of the places in `Segment::start`.
inline constexpr int unit_bytes = 32;
inline constexpr std::uint16_t no_row = 0xffff;

/// One warp's work. Its bytes hold the rows (unless it has only one), then each step's values and
/// columns. Columns of three bytes lie as two and one, and all ones mark padding.
struct alignas(16) Segment {
  std::uint32_t start;
  unsigned first_place;       ///< what its rows count from
  std::int32_t first_column;  ///< what its columns count from
  std::uint16_t steps;
  std::uint8_t lane_bits;  ///< a row has 2 to this power of lanes; from 64, of neighbouring warps
  std::uint8_t column_bytes : 7;
  bool slanted : 1;  ///< each column also counts from its row, which suits bands

  [[nodiscard]] ILK_SHARED int row_bytes() const {
    return lane_bits >= 5 ? 0 : (lane_bits == 0 ? 2 : 1) * unit_bytes;
  }
};

/// Plans the format, and writes any stretch of its units. They begin with the table of segments, in
/// which the teams come first.
class SegmentPacker {
 public:
  /// Borrows tidy rows.
  SegmentPacker(const MatrixView& rows, Places& places, Job& job);

  [[nodiscard]] int64_t segments() const { return std::ssize(plan_.segments); }
  [[nodiscard]] int64_t in_teams() const { return in_teams_; }
  [[nodiscard]] int64_t units() const { return units_; }
  /// Many threads may call this at once.
  void write(void* to, int64_t first_unit, int64_t count) const;

 private:
  /// Where a segment comes from: `count` rows of `order_` or, in a team, entries.
  struct Source {
    int64_t first;
    int count;
  };
  struct Plan {
    std::vector<Segment> segments;
    std::vector<Source> sources;
    std::vector<std::int32_t> long_rows;
  };

  [[nodiscard]] int64_t length(int64_t row) const {
    return rows_.offsets[row + 1] - rows_.offsets[row];
  }
  [[nodiscard]] int lanes_for(int64_t length) const;
  [[nodiscard]] int64_t units_of(const Segment& segment) const;
  template <class Visit>
  void for_each_row(const Segment& segment, Source source, Visit visit) const;
  void add(Plan& plan, int64_t first_place, int lanes, Source source) const;
  void add_team(int64_t place, int warps, int64_t first, int64_t count);
  void plan_window(Plan& plan, int64_t first, int64_t end);
  void plan_teams(Places& places);
  template <class T>
  void pack(const Segment& segment, Source source, std::byte* to) const;

  MatrixView rows_;
  int steps_;  ///< that a warp should not exceed
  std::vector<std::int32_t> order_;
  Plan plan_;
  int64_t in_teams_ = 0;
  int64_t units_ = 0;
};

}  // namespace ilk::sparse
