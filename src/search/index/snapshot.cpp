// Finding items by their ids.
#include "search/index/snapshot.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/csr.hpp"
#include "core/sort.hpp"
#include "core/transfer.hpp"

namespace ilk::knn {

std::optional<Snapshot::Place> Snapshot::find(int64_t id) const {
  for (size_t i = 0; i < pieces.size(); ++i) {
    const Segment& segment = *pieces[i].segment;
    const int64_t row = row_with(id, segment.labels(), segment.items().rows);
    if (row >= 0 && !pieces[i].hidden().has(row)) return Place{.piece = i, .row = row};
  }
  return {};
}

Snapshot::Place Snapshot::place_of(int64_t id) const {
  if (const auto place = find(id)) return *place;
  throw InputError(fmt::format("ids: the index has no item with the id {}", id));
}

int64_t Snapshot::size() const {
  int64_t live = 0;
  for (const Piece& piece : pieces) live += piece.live;
  return live;
}

RowSet Snapshot::shape() const {
  static constexpr int64_t no_entries = 0;
  RowSet like = MatrixView(nullptr, type, 0, columns);
  if (sparse) like.stored.offsets = &no_entries;
  if (sparse && !pieces.empty()) like.stored = pieces[0].segment->items().stored;
  like.rows = size();
  return like;
}

std::vector<int64_t> Snapshot::ids() const {
  std::vector<int64_t> all;
  all.reserve(size());
  for (const Piece& piece : pieces) {
    const Labels labels = piece.segment->labels();
    const int64_t before = std::ssize(all);
    for (const int64_t row : piece.live_rows()) {
      all.push_back(labels.of(row));
    }
    if (before > 0 && all[before - 1] > all[before]) {
      std::ranges::inplace_merge(all, all.begin() + before);
    }
  }
  return all;
}

Matrix Snapshot::vectors(std::span<const int64_t> ids, Job& job, size_t room) const {
  struct Run {
    size_t piece;
    int64_t first;  ///< among the rows wanted of that piece
    int64_t count = 0;
  };
  std::vector<std::vector<int64_t>> rows(pieces.size());
  std::vector<Run> runs;
  for (size_t i = 0, bytes = 0; i < ids.size() && bytes < room; ++i) {
    const auto [piece, row] = place_of(ids[i]);
    if (runs.empty() || runs.back().piece != piece)
      runs.push_back({piece, std::ssize(rows[piece])});
    ++runs.back().count;
    rows[piece].push_back(row);
    if (sparse) bytes += csr_bytes(0, pieces[piece].segment->checked_items(job).length(row), type);
  }
  std::vector<RowSet> wanted(pieces.size());
  std::vector<Matrix> copies;
  for (size_t piece = 0; piece < pieces.size(); ++piece) {
    if (rows[piece].empty()) continue;
    wanted[piece] = pieces[piece].segment->checked_items(job).pick(rows[piece]);
    // A GPU would make each run wait.
    if (wanted[piece].device().is_cuda() && runs.size() > pieces.size())
      wanted[piece] = copies.emplace_back(copy_to(Device::cpu(), wanted[piece], job));
  }
  std::vector<RowSet> parts{shape().slice(0, 0)};
  for (const Run& run : runs) parts.push_back(wanted[run.piece].slice(run.first, run.count));
  return join_rows(type, parts, job);
}

SortedIds::SortedIds(std::span<const int64_t> given, Job& job) : ids(given.begin(), given.end()) {
  if (!std::ranges::is_sorted(ids)) {
    std::vector<std::pair<int64_t, int64_t>> pairs(ids.size());
    for (int64_t i = 0; i < std::ssize(ids); ++i) pairs[i] = {ids[i], i};
    sort(std::span(pairs), std::less(), job.workers_for(20.0 * static_cast<double>(ids.size())),
         job);
    order.resize(ids.size());
    for (size_t i = 0; i < ids.size(); ++i) std::tie(ids[i], order[i]) = pairs[i];
  }
  if (const auto twice = std::ranges::adjacent_find(ids); twice != ids.end()) {
    throw InputError(fmt::format("ids: {} is given twice", *twice));
  }
  if (std::ranges::binary_search(ids, no_id)) {
    throw InputError("ids: no item can have the id -1, which marks an empty place in results");
  }
}

Labels SortedIds::labels() const {
  if (ids.empty()) return {};
  const auto span = static_cast<std::uint64_t>(ids.back()) - static_cast<std::uint64_t>(ids[0]);
  return span == ids.size() - 1 ? Labels{.first = ids[0]} : Labels{.ids = ids.data()};
}

void check_id_count(size_t ids, int64_t rows) {
  if (std::cmp_equal(ids, rows)) return;
  throw InputError(fmt::format("ids: {} ids for {} rows; give one for each row", ids, rows));
}

}  // namespace ilk::knn
