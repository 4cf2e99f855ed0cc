// Packs rows into panels where their windows are full enough, and the others into quads.
#include "sparse/cpu/slices.hpp"

#include <algorithm>
#include <cstring>

#include "core/buffer.hpp"
#include "core/carver.hpp"
#include "core/csr.hpp"
#include "sparse/cpu/slab_product.hpp"

namespace ilk::sparse {
namespace {

/// Of a quad. Its shapes are that many lengths across rows, and as many along a row.
constexpr int most_steps = 16;
constexpr int shapes = 2 * most_steps;

/// One thread's, for slice after slice.
template <class T>
class SlicePacker {
 public:
  explicit SlicePacker(const MatrixView& rows)
      : all_(rows),
        lanes_(lanes_of(rows.type)),
        // A step takes as long as four or five entries of a quad. Beyond the cache, bytes decide.
        least_in_step_(
            std::max<int>(sizeof(T) == 4 ? 4 : 5, rows.entries() > 1 << 21 ? 5 * lanes_ / 8 : 0)),
        bands_(ceil_div(rows.columns, 1 << quad_bits)) {}

  void pack(Slice& slice) {
    const MatrixView rows = all_.slice(slice.first, slice.rows);
    if (!repays_packing(rows)) return;
    groups_.assign(bands_ * shapes, {});
    pieces_.clear();
    make_room(rows);
    for (int64_t first = 0; first < rows.rows; first += lanes_) {
      const MatrixView panel = rows.slice(first, std::min(lanes_, rows.rows - first));
      const int64_t steps = pack_windows(panel, least_in_step_, steps_from(slice.steps));
      for (int64_t row = first; row < first + panel.rows && steps < 0; ++row) cut_row(rows, row);
      if (steps <= 0) continue;
      slice.panels.push_back({static_cast<std::int32_t>(first), static_cast<std::int32_t>(steps)});
      slice.steps += steps;
    }
    const int64_t quad_values = plan_quads(slice);
    const auto lay_out = [&](Carver& carver) {
      slice.windows = carver.take<std::int32_t>(slice.steps);
      slice.picks = carver.take<std::int8_t>(slice.steps * lanes_);
      slice.panel_values = carver.take<T>(slice.steps * lanes_);
      slice.places = carver.take<std::uint16_t>(slice.place_count);
      slice.quad_values = carver.take<T>(quad_values);
    };
    slice.bytes = carved_bytes(lay_out);
    slice.block = allocate_result(slice.bytes);
    Carver carver(slice.block.get());
    lay_out(carver);
    const Steps packed = steps_from(0);
    std::copy_n(packed.windows, slice.steps, slice.windows);
    std::copy_n(packed.picks, slice.steps * lanes_, slice.picks);
    std::memcpy(slice.panel_values, packed.values, bytes_of<T>(slice.steps * lanes_));
    fill_quads(rows, slice);
    slice.packed = true;
  }

 private:
  /// A lane of a quad across rows, or a whole quad along a row.
  struct Piece {
    std::int32_t first;  ///< among the slice's entries
    std::int32_t group;  ///< band x shapes + shape
    std::uint16_t row;
  };
  struct Group {
    int64_t lanes = 0;
    int64_t place = 0;
    int64_t value = 0;
  };

  static int steps_of(size_t group) { return static_cast<int>(group % most_steps) + 1; }
  static bool is_along_row(size_t group) { return group % shapes >= most_steps; }

  /// Where a band has few entries, no line of the operand serves twice, and rows read it faster.
  [[nodiscard]] bool repays_packing(const MatrixView& rows) const {
    if (bands_ * shapes > rows.entries() || rows.entries() > INT32_MAX) return false;
    if (bands_ <= 4) return true;
    const auto [least, most] =
        std::ranges::minmax(std::span(rows.indices + rows.offsets[0], rows.entries()));
    return rows.entries() >= 4096 * int64_t{(most - least) >> quad_bits};
  }

  /// For the fullest case. The pages that no step reaches cost nothing.
  void make_room(const MatrixView& rows) {
    const int64_t steps = (rows.entries() / least_in_step_) + ceil_div(rows.rows, lanes_);
    if (steps <= room_) return;
    windows_ = allocate_result(bytes_of<std::int32_t>(steps));
    picks_ = allocate_result(steps * lanes_);
    values_ = allocate_result(bytes_of<T>(steps * lanes_));
    room_ = steps;
  }

  [[nodiscard]] Steps steps_from(int64_t step) const {
    return {.windows = static_cast<std::int32_t*>(windows_.get()) + step,
            .picks = static_cast<std::int8_t*>(picks_.get()) + (step * lanes_),
            .values = static_cast<T*>(values_.get()) + (step * lanes_)};
  }

  void cut_row(const MatrixView& rows, int64_t row) {
    const std::int32_t* indices = rows.indices + rows.offsets[0];
    auto at = static_cast<std::int32_t>(rows.offsets[row] - rows.offsets[0]);
    const auto add = [&](int group, int lanes) {
      pieces_.push_back({at, group, static_cast<std::uint16_t>(row)});
      groups_[group].lanes += lanes;
      at += lanes * steps_of(group);
    };
    for (const auto end = static_cast<std::int32_t>(rows.offsets[row + 1] - rows.offsets[0]);
         at < end;) {
      const int band = indices[at] >> quad_bits;
      std::int32_t stop = end;
      if (indices[end - 1] >> quad_bits != band) {
        for (stop = at + 1; indices[stop] >> quad_bits == band;) ++stop;
      }
      while (stop - at > most_steps)
        add((band * shapes) + most_steps + std::min((stop - at) / quad_lanes, most_steps) - 1,
            quad_lanes);
      if (at < stop) add((band * shapes) + stop - at - 1, 1);
    }
  }

  /// Gives each group its place, and returns the number of values.
  int64_t plan_quads(Slice& slice) {
    int64_t values = 0;
    for (size_t i = 0; i < groups_.size(); ++i) {
      const Slice::Quads quads{
          .first_column = static_cast<std::int32_t>(i / shapes << quad_bits),
          .steps = steps_of(i),
          .count = static_cast<std::int32_t>(ceil_div(groups_[i].lanes, quad_lanes)),
          .along_row = is_along_row(i)};
      if (quads.count > 0) slice.quads.push_back(quads);
      groups_[i] = {.lanes = 0, .place = slice.place_count, .value = values};
      slice.place_count += int64_t{quads.count} * quad_lanes * (quads.steps + 1);
      values += int64_t{quads.count} * quad_lanes * quads.steps;
    }
    return values;
  }

  void fill_quads(const MatrixView& rows, const Slice& slice) {
    const std::int32_t* indices = rows.indices + rows.offsets[0];
    const T* values = static_cast<const T*>(rows.data) + rows.offsets[0];
    for (const auto [first, number, row] : pieces_) {
      Group& group = groups_[number];
      const int steps = steps_of(number);
      std::uint16_t* place = slice.places + group.place + group.lanes;
      T* value = static_cast<T*>(slice.quad_values) + group.value + group.lanes;
      *place = row;
      if (is_along_row(number)) {
        std::copy_n(indices + first, quad_lanes * steps, place + quad_lanes);
        std::copy_n(values + first, quad_lanes * steps, value);
        group.lanes = quad_lanes;
      } else {
        for (int step = 0; step < steps; ++step) {
          place[(step + 1) * quad_lanes] = static_cast<std::uint16_t>(indices[first + step]);
          value[step * quad_lanes] = values[first + step];
        }
        ++group.lanes;
      }
      const int64_t filled = group.lanes & quad_lanes;
      group = {group.lanes - filled, group.place + (filled * (steps + 1)),
               group.value + (filled * steps)};
    }
    for (size_t i = 0; i < groups_.size(); ++i) {
      for (auto [lane, place, value] = groups_[i]; lane % quad_lanes != 0; ++lane) {
        slice.places[place + lane] = static_cast<std::uint16_t>(rows.rows);
        for (int step = 0; step < steps_of(i); ++step) {
          slice.places[place + lane + ((step + 1) * quad_lanes)] = 0;
          static_cast<T*>(slice.quad_values)[value + lane + (step * quad_lanes)] = 0;
        }
      }
    }
  }

  const MatrixView& all_;
  int64_t lanes_;
  int least_in_step_;
  int64_t bands_;
  int64_t room_ = 0;
  std::shared_ptr<void> windows_;
  std::shared_ptr<void> picks_;
  std::shared_ptr<void> values_;
  std::vector<Piece> pieces_;
  std::vector<Group> groups_;
};

std::vector<Slice> cut_slices(const MatrixView& rows, int threads) {
  const int64_t work = rows.entries() + (2 * rows.rows);
  const int64_t parts =
      threads == 1 ? 1 : threads * std::clamp<int64_t>(work / threads >> 16, 1, 4);
  // Each slice reads every band of the operand, so a wide matrix wants few slices.
  const int64_t most_work =
      std::clamp<int64_t>(work < 1 << 14 ? work : ceil_div(work, parts), 1 << 13,
                          std::clamp<int64_t>(2 * rows.columns, 1 << 17, 1 << 21));
  std::vector<Slice> slices;
  for (int64_t first = 0, end = 0; first < rows.rows; first = end) {
    while (end < std::min(rows.rows, first + (1 << quad_bits) - most_lanes) &&
           rows.offsets[end] - rows.offsets[first] + (2 * (end - first)) < most_work) {
      end = std::min(rows.rows, end + most_lanes);
    }
    slices.push_back({.first = first, .rows = end - first});
  }
  return slices;
}

}  // namespace

std::vector<Slice> pack_slices(const MatrixView& rows, SparseFormat format, Job& job) {
  std::vector<Slice> slices = cut_slices(rows, job.threads());
  if (format == SparseFormat::csr) return slices;
  const int workers = job.workers_for(3.0 * static_cast<double>(rows.entries()));
  with_real(rows.type, [&]<class T>(T) {
    std::vector packers(workers, SlicePacker<T>(rows));
    job.share_out(std::ssize(slices), workers,
                  [&](int64_t slice, int worker) { packers[worker].pack(slices[slice]); });
  });
  return slices;
}

}  // namespace ilk::sparse
