// Orders the rows, cuts them into slabs, and chooses each slab's bands and panel height.
#include "sparse/cpu/slabs.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "core/csr.hpp"
#include "sparse/order.hpp"

namespace ilk::sparse {
namespace {

/// This many rows of the dense operand, eight vectors of each, about fill the L1 cache.
constexpr double least_band = 86;
/// A wider band would miss that cache as often as no band does.
constexpr double widest_band = 300;
/// Each band costs a row about as much as four entries, for loading and storing its sums.
constexpr double entries_in_band = 10;
/// In sparser slabs, the seven runs of three rows are too short to repay their loops.
constexpr double density_for_three = 0.25;

/// A slab for each thread, or more: the more rows it has, the better the partners they find.
void cut_slabs(Slabs& all, int threads) {
  const int64_t rows = all.rows.rows;
  const int64_t mean = (all.rows.entries() / std::max<int64_t>(rows, 1)) + 1;
  const int64_t roomy = std::clamp<int64_t>((1 << 17) / mean, 12, most_grouped);
  const int64_t parts = round_up(std::max<int64_t>(ceil_div(rows, roomy), 1), threads);
  const int64_t most_rows = std::max<int64_t>(ceil_div(rows, parts), 12);
  const int64_t most_entries = 3 * most_rows * mean / 2;
  for (int64_t first = 0, end = 0; first < rows; first = end) {
    for (int64_t entries = 0; end < std::min(rows, first + most_rows) && entries < most_entries;)
      entries += whole_row(all.rows, all.row_at(end++)).count;
    all.slabs.push_back({.first = first, .end = end});
  }
}

class SlabPacker {
 public:
  SlabPacker(const Slabs& all, Slab& slab, bool reorder)
      : rows_(all.rows), slab_(slab), reorder_(reorder), packer_(rows_) {
    ColumnCounter counter;
    for (int64_t place = slab.first; place < slab.end; ++place) {
      const Stretch row = whole_row(rows_, all.row_at(place));
      (row.count > 0 ? rest_ : empty_).push_back(row);
      entries_ += row.count;
      counter.add(rows_, row.row);
    }
    used_columns_ = counter.count();
  }

  void pack() {
    const auto entries = static_cast<double>(entries_);
    // Short rows wait for their sums to be stored, and not for the operand.
    if (entries <= 2 * used_columns_ || entries_ < 8 * std::ssize(rest_)) return;
    const double density = entries / used_columns_ / static_cast<double>(rest_.size());
    const double band = std::max<double>(least_band, entries_in_band / density);
    const auto bands =
        band <= widest_band ? static_cast<int64_t>(std::ceil((used_columns_ / band) - 0.2)) : 1;
    slab_.columns.resize(entries_);
    slab_.values.resize(entries_ * size_of(rows_.type));
    const int height = density > density_for_three ? 3 : 2;
    std::vector<bool> started(rest_.size());
    std::vector<Stretch> band_rows;
    for (const int64_t edge : band_edges(bands)) {
      band_rows.clear();
      for (size_t i = 0; i < rest_.size(); ++i) {
        Stretch stretch = take_below(rest_[i], rows_.indices, edge);
        if (stretch.count == 0) continue;
        if (!started[i]) stretch.row = ~stretch.row;
        started[i] = true;
        band_rows.push_back(stretch);
      }
      if (reorder_) group_stretches(band_rows, rows_.indices, height);
      const size_t whole = band_rows.size() / height * height;
      add_tile(std::span(band_rows).first(whole), height);
      add_tile(std::span(band_rows).subspan(whole), 1);
    }
    for (Stretch& row : empty_) row.row = ~row.row;
    add_tile(empty_, 1);
    slab_.columns.resize(columns_);
    // Without bands, all the gain is in the loads that rows share. An operand beyond the L2 cache
    // also loses by the new order of the rows.
    if (bands <= 1 &&
        static_cast<double>(columns_) > (rows_.columns <= 1024 ? 0.95 : 0.7) * entries)
      slab_ = {.first = slab_.first, .end = slab_.end};
    slab_.columns.shrink_to_fit();
  }

 private:
  /// Where each band ends, so that they have about as many of the used columns each.
  [[nodiscard]] std::vector<int64_t> band_edges(int64_t bands) const {
    std::vector<int64_t> edges;
    if (bands > 1) {
      std::int32_t least = INT32_MAX;
      std::int32_t most = 0;
      for (const Stretch& row : rest_) {
        least = std::min(least, rows_.indices[row.first]);
        most = std::max(most, rows_.indices[row.first + row.count - 1]);
      }
      // Columns go by groups, so that a wide span needs no more memory than the entries.
      const int shift = std::bit_width(static_cast<size_t>((most - least) / (8 * entries_)));
      std::vector<char> used(((most - least) >> shift) + 1);
      for (const Stretch& row : rest_) {
        for (const std::int32_t column : std::span(rows_.indices + row.first, row.count))
          used[(column - least) >> shift] = 1;
      }
      const int64_t each = ceil_div(std::ranges::count(used, 1), bands);
      for (int64_t group = 0, count = 0; group < std::ssize(used); ++group) {
        if (used[group] != 0 && ++count % each == 0)
          edges.push_back(least + ((group + 1) << shift));
      }
    }
    edges.push_back(max_sparse_columns);
    return edges;
  }

  /// Cells of like lengths follow each other, so that the ends of their loops are predicted.
  void add_tile(std::span<const Stretch> members, int height) {
    const auto cells = static_cast<int>(members.size() / height);
    if (cells == 0) return;
    slab_.tiles.push_back({height, cells});
    const size_t head = height + (1 << height) - 1;
    const size_t size = size_of(rows_.type);
    struct Cell {
      std::uint64_t shape;
      int number;
      int64_t column, columns, entry, entries;
    };
    std::vector<Cell> order(cells);
    heads_.resize(cells * head);
    int64_t entries = 0;
    for (const Stretch& member : members) entries += member.count;
    scratch_columns_.resize(std::max<size_t>(scratch_columns_.size(), entries));
    scratch_values_.resize(scratch_columns_.size());
    auto* values = reinterpret_cast<std::byte*>(scratch_values_.data());
    for (int64_t i = 0, column = 0, entry = 0; i < cells; ++i) {
      const auto own = members.subspan(i * height, height);
      std::int32_t* its_head = &heads_[i * head];
      Cell& cell = order[i] = {0, static_cast<int>(i), column, 0, entry, 0};
      for (const Stretch& member : own) {
        *its_head++ = member.row;
        cell.entries += member.count;
      }
      cell.columns =
          packer_.pack(own, its_head, scratch_columns_.data() + column, values + (entry * size));
      for (size_t run = 0; run < head - height; ++run)
        cell.shape = (cell.shape << 8) + its_head[run];
      column += cell.columns;
      entry += cell.entries;
    }
    std::ranges::sort(order, {}, &Cell::shape);
    for (const Cell& cell : order) {
      slab_.heads.insert(slab_.heads.end(), &heads_[cell.number * head],
                         &heads_[cell.number * head] + head);
      std::copy_n(scratch_columns_.data() + cell.column, cell.columns,
                  slab_.columns.data() + columns_);
      std::copy_n(values + (cell.entry * size), cell.entries * size,
                  slab_.values.data() + (packed_ * size));
      columns_ += cell.columns;
      packed_ += cell.entries;
    }
  }

  const MatrixView& rows_;
  Slab& slab_;
  bool reorder_;
  CellPacker packer_;
  std::vector<Stretch> rest_;  ///< of each row that has entries, what no band has taken yet
  std::vector<Stretch> empty_;
  int64_t entries_ = 0;
  double used_columns_ = 0;
  int64_t columns_ = 0;  ///< packed so far
  int64_t packed_ = 0;   ///< entries
  std::vector<std::int32_t> heads_;
  std::vector<std::int32_t> scratch_columns_;
  std::vector<double> scratch_values_;
};

}  // namespace

Slabs Slabs::pack(const MatrixView& rows, SparseFormat format, bool reorder, Job& job) {
  Slabs all{.rows = rows};
  const bool hybrid = format == SparseFormat::hybrid;
  if (hybrid && reorder) all.order = order_by_first_column(rows, 0.6, job);
  cut_slabs(all, job.threads());
  if (!hybrid) return all;
  job.share_out(
      std::ssize(all.slabs), job.workers_for(10.0 * static_cast<double>(rows.entries())),
      [&](int64_t slab, int /*worker*/) { SlabPacker(all, all.slabs[slab], reorder).pack(); });
  return all;
}

size_t Slabs::bytes() const {
  size_t bytes = bytes_of<std::int32_t>(std::ssize(order));
  for (const Slab& slab : slabs) {
    bytes += sizeof slab + bytes_of<Slab::Tile>(std::ssize(slab.tiles)) + slab.values.size() +
             bytes_of<std::int32_t>(std::ssize(slab.heads) + std::ssize(slab.columns));
  }
  return bytes;
}

}  // namespace ilk::sparse
