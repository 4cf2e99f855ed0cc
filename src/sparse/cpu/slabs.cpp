// Orders the rows, cuts them into slabs, and chooses each slab's bands.
#include "sparse/cpu/slabs.hpp"

#include <algorithm>
#include <bit>

#include "core/csr.hpp"
#include "sparse/cpu/slab_product.hpp"
#include "sparse/order.hpp"

namespace ilk::sparse {
namespace {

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
      : rows_(all.rows), slab_(slab), reorder_(reorder) {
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
    const bool narrow_vectors = lanes_of(ElementType::float32) < 16;
    const int64_t bands = count_bands(used_columns_, density, narrow_vectors ? 1.5 : 1);
    std::vector<Stretch> chain;
    chain.reserve(std::min(bands * std::ssize(rest_), entries_) + empty_.size());
    std::vector<bool> started(rest_.size());
    int64_t shared = 0;
    for (const int64_t edge : band_edges(bands)) {
      const size_t first = chain.size();
      for (size_t i = 0; i < rest_.size(); ++i) {
        Stretch stretch = take_below(rest_[i], rows_.indices, edge);
        if (stretch.count == 0) continue;
        if (!started[i]) stretch.row = ~stretch.row;
        started[i] = true;
        chain.push_back(stretch);
      }
      if (reorder_) shared += chain_stretches(std::span(chain).subspan(first), rows_.indices);
    }
    // Without bands, all the gain is in the loads that rows share. An operand far beyond the L2
    // cache also loses by the new order of the rows.
    const double most_loads = bands > 1 ? entries : (rows_.columns <= 8192 ? 0.9 : 0.7) * entries;
    if (reorder_ && entries - static_cast<double>(shared) > most_loads) return;
    for (const Stretch& row : empty_) chain.push_back({.row = ~row.row});
    if (static_cast<double>(link(chain)) > most_loads)
      slab_ = {.first = slab_.first, .end = slab_.end};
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

  /// Fills the slab, and returns how many rows of the operand a product will load.
  int64_t link(std::span<const Stretch> chain) {
    slab_.links.resize(chain.size());
    slab_.columns.resize(entries_);
    slab_.values.resize(entries_ * size_of(rows_.type));
    RunPacker packer(rows_, slab_.columns.data(), slab_.values.data());
    packer.push(chain[0]);
    for (size_t i = 0; i < chain.size(); ++i) {
      packer.push(i + 1 < chain.size() ? chain[i + 1] : Stretch());
      slab_.links[i].row = chain[i].row;
      packer.pop(slab_.links[i].lengths);
    }
    const int64_t loads = packer.end() - slab_.columns.data();
    slab_.columns.resize(loads + Slab::lookahead);
    slab_.columns.shrink_to_fit();
    return loads;
  }

  const MatrixView& rows_;
  Slab& slab_;
  bool reorder_;
  std::vector<Stretch> rest_;  ///< of each row that has entries, what no band has taken yet
  std::vector<Stretch> empty_;
  int64_t entries_ = 0;
  double used_columns_ = 0;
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
    bytes += sizeof slab + bytes_of<Slab::Link>(std::ssize(slab.links)) + slab.values.size() +
             bytes_of<std::int32_t>(std::ssize(slab.columns));
  }
  return bytes;
}

}  // namespace ilk::sparse
