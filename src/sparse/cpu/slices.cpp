// Packs rows into panels where their windows are full enough, and the others into quads.
#include "sparse/cpu/slices.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "core/buffer.hpp"
#include "core/csr.hpp"

namespace ilk::sparse {
namespace {

constexpr int most_lanes = 16;
constexpr int longest_piece = 16;

template <class T>
class SlicePacker {
 public:
  SlicePacker(const MatrixView& rows, int lanes, Slice& slice)
      : rows_(rows.slice(slice.first, slice.rows)),
        values_(static_cast<const T*>(rows.data)),
        lanes_(lanes),
        // A step takes as long as four entries of a quad. Beyond the cache, bytes decide.
        least_in_step_(std::max(getenv("LS") ? atoi(getenv("LS")) : 5,
                                rows.entries() > 1 << 21 ? 3 * lanes / 4 : 0)),
        slice_(slice) {}

  void pack() {
    const int64_t bands = ceil_div(rows_.columns, quad_span);
    if (bands * longest_piece > rows_.entries()) return;
    for (int64_t first = 0; first < rows_.rows; first += lanes_) {
      const int64_t end = std::min(rows_.rows, first + lanes_);
      if (add_panel(first, end)) continue;
      if (rest_.empty() || rest_.back().second != first) rest_.emplace_back(first, first);
      rest_.back().second = end;
    }
    slice_.panel_values = allocate_host(bytes_of<T>(std::ssize(panel_values_)));
    std::ranges::copy(panel_values_, static_cast<T*>(slice_.panel_values.get()));
    slice_.picks.shrink_to_fit();
    slice_.bytes = (panel_values_.size() * (sizeof(T) + 1)) + (4 * slice_.windows.size());
    if (!rest_.empty()) add_quads(bands);
    slice_.packed = true;
  }

 private:
  /// Each window starts at the leftmost entry that is left. Gives up once the steps run too empty.
  bool add_panel(int64_t first, int64_t end) {
    if (lanes_ < 8 || lanes_ < least_in_step_ || rows_.columns < lanes_) return false;
    std::array<int64_t, most_lanes> at{};
    std::array<int64_t, most_lanes> stop{};
    std::array<std::int32_t, most_lanes> next{};
    next.fill(INT32_MAX);
    for (int64_t lane = 0; lane < end - first; ++lane) {
      at[lane] = rows_.offsets[first + lane];
      stop[lane] = rows_.offsets[first + lane + 1];
      if (at[lane] < stop[lane]) next[lane] = rows_.indices[at[lane]];
    }
    const int64_t entries = rows_.offsets[end] - rows_.offsets[first];
    const int64_t last = rows_.offsets[end] - 1;
    const size_t before = slice_.windows.size();
    int64_t steps = 0;
    for (int64_t done = 0; done < entries; ++steps) {
      if (steps * least_in_step_ >= std::min(entries, (2 * done) + (2 * least_in_step_))) {
        slice_.windows.resize(before);
        slice_.picks.resize(before * lanes_);
        panel_values_.resize(before * lanes_);
        return false;
      }
      const auto window = static_cast<std::int32_t>(
          std::min<int64_t>(std::ranges::min(next), rows_.columns - lanes_));
      slice_.windows.push_back(window);
      std::array<std::int8_t, most_lanes> picks{};
      std::array<T, most_lanes> values{};
      unsigned takers = 0;
      for (int lane = 0; lane < most_lanes; ++lane)
        takers |= (next[lane] - window < lanes_ ? 1U : 0U) << lane;
      picks.fill(-1);
      for (; takers != 0; takers &= takers - 1, ++done) {
        const int lane = std::countr_zero(takers);
        picks[lane] = static_cast<std::int8_t>(next[lane] - window);
        values[lane] = values_[at[lane]++];
        next[lane] =
            rows_.indices[std::min(at[lane], last)] | (at[lane] < stop[lane] ? 0 : INT32_MAX);
      }
      slice_.picks.insert(slice_.picks.end(), picks.begin(), picks.begin() + lanes_);
      panel_values_.insert(panel_values_.end(), values.begin(), values.begin() + lanes_);
    }
    if (steps > 0)
      slice_.panels.push_back({static_cast<std::int32_t>(first), static_cast<std::int32_t>(steps)});
    return true;
  }

  /// Calls `visit(group, row, first entry, length)`. A group is one length within one band.
  template <class Visit>
  void for_each_piece(Visit visit) const {
    const std::int32_t* indices = rows_.indices;
    for (const auto& [first, end] : rest_) {
      for (int64_t row = first; row < end; ++row) {
        for (int64_t at = rows_.offsets[row], stop = rows_.offsets[row + 1]; at < stop;) {
          const std::int32_t band = indices[at] >> 16;
          int64_t length = std::min<int64_t>(stop - at, longest_piece);
          if (indices[at + length - 1] >> 16 != band) {
            for (length = 1; indices[at + length] >> 16 == band;) ++length;
          }
          visit((int64_t{band} * longest_piece) + length - 1, row, at, length);
          at += length;
        }
      }
    }
  }

  void add_quads(int64_t bands) {
    struct Group {
      int64_t pieces = 0;
      int64_t place = 0;
      int64_t value = 0;
    };
    std::vector<Group> groups(bands * longest_piece);
    for_each_piece([&](int64_t group, int64_t, int64_t, int64_t) { ++groups[group].pieces; });
    int64_t places = 0;
    int64_t values = 0;
    for (int64_t i = 0; i < std::ssize(groups); ++i) {
      const Slice::Quads quads{
          .first_column = static_cast<std::int32_t>(i / longest_piece * quad_span),
          .length = static_cast<std::int32_t>((i % longest_piece) + 1),
          .count = ceil_div(groups[i].pieces, quad_lanes)};
      if (quads.count > 0) slice_.quads.push_back(quads);
      groups[i] = {.pieces = 0, .place = places, .value = values};
      places += quads.count * quad_lanes * (quads.length + 1);
      values += quads.count * quad_lanes * quads.length;
    }
    slice_.places.resize(places);
    slice_.quad_values = allocate_zeroed(bytes_of<T>(values));
    slice_.bytes += (2 * places) + bytes_of<T>(values);
    for_each_piece([&](int64_t number, int64_t row, int64_t first, int64_t length) {
      Group& group = groups[number];
      const int64_t lane = group.pieces++ & (quad_lanes - 1);
      std::uint16_t* place = &slice_.places[group.place + lane];
      T* value = static_cast<T*>(slice_.quad_values.get()) + group.value + lane;
      *place = static_cast<std::uint16_t>(row);
      for (int64_t i = 0; i < length; ++i) {
        place[(i + 1) * quad_lanes] = static_cast<std::uint16_t>(rows_.indices[first + i]);
        value[i * quad_lanes] = values_[first + i];
      }
      const int64_t filled = (lane + 1) & quad_lanes;
      group.place += filled * (length + 1);
      group.value += filled * length;
    });
    for (const Group& group : groups) {
      for (int64_t piece = group.pieces; piece % quad_lanes != 0; ++piece)
        slice_.places[group.place + (piece % quad_lanes)] = static_cast<std::uint16_t>(rows_.rows);
    }
  }

  MatrixView rows_;
  const T* values_;
  int lanes_;
  int least_in_step_;
  Slice& slice_;
  std::vector<T> panel_values_;
  std::vector<std::pair<int64_t, int64_t>> rest_;  ///< the runs of rows that no panel has
};

}  // namespace

std::vector<Slice> pack_slices(const MatrixView& rows, SparseFormat format, int lanes, Job& job) {
  // Each slice reads every band of the operand, so a wide matrix wants few slices.
  const int64_t work = rows.entries() + (2 * rows.rows);
  const int64_t parts =
      std::clamp<int64_t>(work / 16384, 1, job.threads() > 1 ? 4 * job.threads() : 1);
  const int64_t most_work = std::min(
      ceil_div(work, parts > job.threads() ? parts / job.threads() * job.threads() : parts),
      std::clamp<int64_t>(2 * rows.columns, 1 << 17, 1 << 21));
  std::vector<Slice> slices;
  for (int64_t first = 0, end = 0; first < rows.rows; first = end) {
    while (end < std::min(rows.rows, first + quad_span - most_lanes) &&
           rows.offsets[end] - rows.offsets[first] + (2 * (end - first)) < most_work) {
      end = std::min(rows.rows, end + most_lanes);
    }
    slices.push_back({.first = first, .rows = end - first});
  }
  if (format == SparseFormat::csr) return slices;
  job.for_each(std::ssize(slices), job.workers_for(4.0 * static_cast<double>(work)),
               [&](int64_t slice, int /*worker*/) {
                 with_real(rows.type,
                           [&]<class T>(T) { SlicePacker<T>(rows, lanes, slices[slice]).pack(); });
               });
  return slices;
}

}  // namespace ilk::sparse
