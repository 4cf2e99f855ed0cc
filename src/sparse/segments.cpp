// Sorts rows into the GPU's segments, and interleaves their entries.
#include "sparse/segments.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/budget.hpp"
#include "core/csr.hpp"
#include "ilk/error.hpp"

namespace ilk::sparse {
namespace {

constexpr int most_steps = 64;
/// Copies what lies in both of two stretches of bytes, given by their first units.
void copy_shared(void* to, int64_t first, int64_t count, int64_t from_first,
                 std::span<const std::byte> from) {
  const int64_t skipped = (first - from_first) * unit_bytes;
  const int64_t begin = std::max<int64_t>(skipped, 0);
  const int64_t end = std::min(skipped + (count * unit_bytes), std::ssize(from));
  if (begin < end)
    std::memcpy(static_cast<char*>(to) + (begin - skipped), &from[begin], end - begin);
}

/// Writes a word for each lane, and returns their end.
template <class Word, int Shift = 0, class From>
std::byte* put_step(std::byte* to, const From* from) {
  Word words[warp_lanes];
  for (int lane = 0; lane < warp_lanes; ++lane)
    words[lane] = static_cast<Word>(from[lane] / (1 << Shift));
  std::memcpy(to, words, sizeof words);
  return to + sizeof words;
}

}  // namespace

int SegmentPacker::lanes_for(int64_t length) const {
  const int64_t wanted = ceil_div(length, steps_);
  return static_cast<int>(
      std::bit_ceil<std::uint64_t>(std::clamp<int64_t>(wanted, 1, team_warps * warp_lanes)));
}

int64_t SegmentPacker::units_of(const Segment& segment) const {
  static_assert(unit_bytes == warp_lanes);
  return (segment.row_bytes() / unit_bytes) +
         (segment.steps * static_cast<int64_t>(size_of(rows_.type) + segment.column_bytes));
}

/// Calls `visit(row, first entry, entries)`.
template <class Visit>
void SegmentPacker::for_each_row(const Segment& segment, Source source, Visit visit) const {
  if (segment.lane_bits > 5) return visit(segment.first_place, source.first, source.count);
  for (const int row : std::span(order_).subspan(source.first, source.count))
    visit(row, rows_.offsets[row], static_cast<int>(length(row)));
}

void SegmentPacker::add(Plan& plan, int64_t first_place, int lanes, Source source) const {
  Segment segment{};
  segment.first_place = static_cast<unsigned>(first_place);
  segment.lane_bits = static_cast<std::uint8_t>(std::countr_zero<unsigned>(lanes));
  int longest = 0;
  int64_t low[2] = {INT32_MAX, INT32_MAX};  // of the columns, upright and slanted
  int64_t high[2] = {INT32_MIN, INT32_MIN};
  for_each_row(segment, source, [&](int64_t row, int64_t first, int count) {
    longest = std::max(longest, count);
    for (int slant = 0; slant < 2 && count > 0; ++slant) {
      low[slant] = std::min(low[slant], rows_.indices[first] - (slant * row));
      high[slant] = std::max(high[slant], rows_.indices[first + count - 1] - (slant * row));
    }
  });
  segment.steps = static_cast<std::uint16_t>(ceil_div(longest, std::min(lanes, warp_lanes)));
  segment.slanted = lanes < warp_lanes && high[1] - low[1] < high[0] - low[0];
  const int slant = segment.slanted ? 1 : 0;
  segment.first_column = static_cast<std::int32_t>(low[slant]);
  const auto padding =
      static_cast<std::uint64_t>(std::max<int64_t>(high[slant] - low[slant], 0) + 1);
  segment.column_bytes = ceil_div(static_cast<int64_t>(std::bit_width(padding)), 8) & 7;
  plan.segments.push_back(segment);
  plan.sources.push_back(source);
}

void SegmentPacker::add_team(int64_t place, int warps, int64_t first, int64_t count) {
  const int64_t steps = ceil_div(count, warp_lanes);
  const auto edge = [&](int warp) { return std::min(steps * warp / warps * warp_lanes, count); };
  for (int warp = 0; warp < warps; ++warp) {
    add(plan_, place, warps * warp_lanes,
        {.first = first + edge(warp), .count = static_cast<int>(edge(warp + 1) - edge(warp))});
  }
}

void SegmentPacker::plan_window(Plan& plan, int64_t first, int64_t end) {
  // A counting sort, longest first, of the rows that one warp can take.
  const int64_t most = int64_t{steps_} * warp_lanes;
  std::vector<int> starts(most + 2);
  for (int64_t row = first; row < end; ++row) {
    if (length(row) <= most) ++starts[most - length(row) + 1];
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (int64_t row = first; row < end; ++row) {
    (length(row) <= most ? order_[first + starts[most - length(row)]++]
                         : plan.long_rows.emplace_back()) = static_cast<std::int32_t>(row);
  }
  for (int64_t at = first, stop = first + starts.back(); at < stop;) {
    const int lanes = lanes_for(length(order_[at]));
    const auto count = static_cast<int>(std::min<int64_t>(warp_lanes / lanes, stop - at));
    add(plan, lanes == warp_lanes ? order_[at] : first, lanes, {.first = at, .count = count});
    at += count;
  }
}

/// Teams come in falling sizes, which are powers of two, so none straddles two blocks.
void SegmentPacker::plan_teams(Places& places) {
  std::ranges::stable_sort(plan_.long_rows, std::greater(), [&](int row) { return length(row); });
  constexpr int64_t most = int64_t{most_steps} * team_warps * warp_lanes;
  for (const int row : plan_.long_rows) {
    const int64_t entries = length(row);
    for (int64_t at = 0; at < entries; at += most) {
      add_team(entries > most ? places.next_piece_of(row) : row, lanes_for(entries) / warp_lanes,
               rows_.offsets[row] + at, std::min(most, entries - at));
    }
  }
  in_teams_ = segments();
}

SegmentPacker::SegmentPacker(const MatrixView& rows, Places& places, Job& job)
    : rows_(rows),
      // Few steps give a small matrix enough warps to fill the GPU.
      steps_(static_cast<int>(std::clamp<int64_t>(rows.entries() >> 19, 4, most_steps))) {
  constexpr int64_t window = 1024;  // a wider one pads less, but scatters the reads of a warp
  const int64_t most_segments = ceil_div(rows.rows + (4 * rows.entries() / steps_), warp_lanes);
  require_memory(
      Device::cpu(),
      bytes_of<int>(rows.rows) + (2 * (sizeof(Segment) + sizeof(Source)) * most_segments),
      "packing the matrix", job);
  order_.resize(rows.rows);
  std::vector<Plan> plans(ceil_div(rows.rows, window));
  job.for_each(std::ssize(plans), job.workers_for(10 * static_cast<double>(rows.rows)),
               [&](int64_t i, int /*worker*/) {
                 plan_window(plans[i], i * window, std::min(rows.rows, (i + 1) * window));
               });
  const auto append = [](auto& all, const auto& more) {
    all.insert(all.end(), more.begin(), more.end());
  };
  for (const Plan& plan : plans) append(plan_.long_rows, plan.long_rows);
  plan_teams(places);
  for (const Plan& plan : plans) {
    append(plan_.segments, plan.segments);
    append(plan_.sources, plan.sources);
  }
  units_ = ceil_div(segments(), unit_bytes / sizeof(Segment));
  for (Segment& segment : plan_.segments) {
    segment.start = static_cast<std::uint32_t>(units_);
    units_ += units_of(segment);
  }
  if (units_ > UINT32_MAX) throw MemoryError("a GPU takes a sparse matrix up to 128G: use the CPU");
}

template <class T>
void SegmentPacker::pack(const Segment& segment, Source source, std::byte* to) const {
  const int lane_bits = std::min<int>(segment.lane_bits, 5);
  const int places = segment.steps * warp_lanes;
  auto* rows = reinterpret_cast<std::uint16_t*>(to);
  T values[most_steps * warp_lanes];
  std::uint32_t columns[most_steps * warp_lanes];
  std::fill_n(rows, segment.row_bytes() / 2, no_row);
  std::fill_n(values, places, T{0});
  std::fill_n(columns, places, ~0U);
  int slot = 0;
  for_each_row(segment, source, [&](unsigned row, int64_t first, int count) {
    if (segment.row_bytes() > 0) rows[slot] = static_cast<std::uint16_t>(row - segment.first_place);
    const auto origin =
        static_cast<std::uint32_t>(segment.first_column) + (segment.slanted ? row : 0);
    const T* its_values = static_cast<const T*>(rows_.data) + first;
    const std::int32_t* its_columns = rows_.indices + first;
    const int first_lane = slot++ << lane_bits;
    for (int i = 0; i < count; ++i) {
      const int place = ((i >> lane_bits) * warp_lanes) + first_lane + (i & ((1 << lane_bits) - 1));
      values[place] = its_values[i];
      columns[place] = its_columns[i] - origin;
    }
  });
  to += segment.row_bytes();
  for (int step = 0; step < places; step += warp_lanes) {
    to = put_step<T>(to, values + step);
    if (segment.column_bytes == 1) to = put_step<std::uint8_t>(to, columns + step);
    if (segment.column_bytes / 2 == 1) to = put_step<std::uint16_t>(to, columns + step);
    if (segment.column_bytes == 3) to = put_step<std::uint8_t, 16>(to, columns + step);
    if (segment.column_bytes == 4) to = put_step<std::uint32_t>(to, columns + step);
  }
}

void SegmentPacker::write(void* to, int64_t first_unit, int64_t count) const {
  copy_shared(to, first_unit, count, 0, std::as_bytes(std::span(plan_.segments)));
  alignas(64) std::byte packed[(most_steps + 1) * warp_lanes * (sizeof(double) + 4)];
  auto at = std::ranges::upper_bound(plan_.segments, first_unit, {}, &Segment::start) -
            plan_.segments.begin();
  for (at = std::max<int64_t>(at - 1, 0);
       at < std::ssize(plan_.segments) && plan_.segments[at].start < first_unit + count; ++at) {
    const Segment& segment = plan_.segments[at];
    with_real(rows_.type, [&]<class T>(T) { pack<T>(segment, plan_.sources[at], packed); });
    copy_shared(to, first_unit, count, segment.start,
                std::span(packed).first(units_of(segment) * unit_bytes));
  }
}

}  // namespace ilk::sparse
