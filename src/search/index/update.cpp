// Adds segments, marks removed rows, and merges segments.
#include "search/index/update.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/budget.hpp"
#include "core/csr.hpp"
#include "core/transfer.hpp"
#include "search/checks.hpp"

namespace ilk::knn {
namespace {

size_t live_bytes(const Piece& piece) {
  return piece.live * row_bytes(piece.segment->items().stored);
}

/// Mapped and borrowed rows may be so for want of memory, so only a few are ever copied.
bool stays(const Piece& piece) {
  return piece.segment->is_borrowed() && live_bytes(piece) > 1 << 20;
}

}  // namespace

size_t held_bytes(const Snapshot& snapshot, Device device) {
  size_t bytes = 0;
  for (const Piece& piece : snapshot.pieces) {
    if (const Preparation* preparation = piece.segment->preparation(device))
      bytes += preparation->held_bytes;
  }
  return bytes;
}

void Update::add_piece(const NewRows& fresh) {
  const Hold hold(job_, device_, held_bytes(snapshot_, device_));
  Segment::Contents contents{.items = fresh.rows,
                             .labels = {.first = snapshot_.last_id + (fresh.ids ? 0 : 1)}};
  std::shared_ptr<SortedIds> sorted;
  if (fresh.ids) {
    sorted = std::make_shared<SortedIds>(*fresh.ids, job_);
    contents.labels = sorted->labels();
    if (contents.labels.ids == nullptr) sorted->ids = std::vector<int64_t>();
    if (!sorted->order.empty()) contents.items = contents.items.pick(sorted->order);
    contents.owners.push_back(sorted);
  }

  const Device from = fresh.rows.device;
  const bool whole = device_.is_cuda() &&
                     (from == device_ || fits_gpu(contents.items, device_, snapshot_.metric, job_));
  // Of sparse rows a GPU has a second copy, as it can neither pick nor save them.
  const Device to = whole && !snapshot_.sparse ? device_ : Device::cpu();
  Matrix kept = fresh.owner;
  if (fresh.copy || !usable_in_place(contents.items, to)) {
    contents.items = kept = copy_to(to, contents.items, job_);
    contents.moved_bytes = from != to && to == device_ ? bytes_of(kept) : 0;
    if (sorted) sorted->order = std::vector<int64_t>();
  }
  contents.borrowed = kept.data() == nullptr;
  contents.owners.push_back(std::make_shared<Matrix>(kept));

  const int64_t last_id = contents.labels.of(fresh.rows.rows - 1);
  const auto segment = std::make_shared<Segment>(std::move(contents), snapshot_.metric);
  try {
    segment->prepare(device_, whole, job_);
  } catch (const Unscorable&) {
    check_values(fresh.rows, "items", {}, job_);
    throw InputError("the items changed while they were being indexed");
  }
  snapshot_.last_id = std::max(snapshot_.last_id, last_id);
  snapshot_.pieces.push_back({.segment = segment, .live = fresh.rows.rows});
}

NewRows Update::conformed(NewRows fresh) {
  // A tidy copy becomes the index's own, which no limit covers.
  const Matrix checked = fresh.rows.is_sparse() ? tidy_csr(fresh.rows, "items", job_)
                                                : checked_rows(fresh.rows, "items", job_);
  check_dimensions(snapshot_.shape(), checked, "new rows");
  if (snapshot_.columns == 0 && snapshot_.pieces.empty()) snapshot_.sparse = checked.is_sparse();
  Matrix made = checked;
  if (checked.is_sparse() != snapshot_.sparse) {
    made = snapshot_.sparse ? to_csr(checked, job_) : to_dense(checked, snapshot_.columns, job_);
  }
  if (made.view().offsets != fresh.rows.offsets) {
    fresh.owner = made;
    fresh.copy = false;
  }
  fresh.rows = made;
  fresh.rows.open_width = false;
  return fresh;
}

void Update::add(const NewRows& given) {
  const NewRows fresh = conformed(given);
  const MatrixView& rows = fresh.rows;
  check_same_gpu(rows.device, "items", device_);
  if (fresh.ids) {
    check_id_count(fresh.ids->size(), rows.rows);
    for (const int64_t id : *fresh.ids) {
      if (id <= snapshot_.last_id && snapshot_.find(id)) {
        throw InputError(fmt::format("ids: an item has the id {} already: replace it instead", id));
      }
    }
  } else if (snapshot_.last_id > INT64_MAX - rows.rows) {
    throw InputError(
        fmt::format("no id is left above {}: give the new rows ids", snapshot_.last_id));
  }
  snapshot_.columns = std::max(snapshot_.columns, rows.columns);
  if (snapshot_.pieces.empty()) snapshot_.type = rows.type;
  if (rows.rows == 0) return;
  snapshot_.type = common_type(snapshot_.type, rows.type);
  job_.begin("indexing", static_cast<double>(rows.rows));
  add_piece(fresh);
  added_ = true;
}

void Update::remove(std::span<const int64_t> ids) {
  std::vector<Snapshot::Place> places;
  places.reserve(ids.size());
  for (const int64_t id : ids) places.push_back(snapshot_.place_of(id));
  std::vector<std::shared_ptr<std::vector<std::uint64_t>>> masks(snapshot_.pieces.size());
  for (const auto [number, row] : places) {
    Piece& piece = snapshot_.pieces[number];
    if (piece.hidden().has(row)) continue;
    if (!masks[number]) {
      masks[number] = std::make_shared<std::vector<std::uint64_t>>();
      if (piece.removed) *masks[number] = *piece.removed;
      masks[number]->resize(ceil_div(piece.segment->items().rows, 64));
      piece.removed = masks[number];
    }
    (*masks[number])[row / 64] |= std::uint64_t{1} << (row % 64);
    --piece.live;
  }
  std::erase_if(snapshot_.pieces, [](const Piece& piece) { return piece.live == 0; });
}

void Update::rebuild(size_t first, size_t end) {
  const auto begin = snapshot_.pieces.begin();
  const std::vector old(begin + static_cast<int64_t>(first), begin + static_cast<int64_t>(end));
  snapshot_.pieces.erase(begin + static_cast<int64_t>(first), begin + static_cast<int64_t>(end));
  ElementType type = old[0].segment->items().type();
  int64_t count = 0;
  for (const Piece& piece : old) {
    type = common_type(type, piece.segment->items().type());
    count += piece.live;
  }
  std::vector<int64_t> ids;
  ids.reserve(count);
  std::vector<std::vector<int64_t>> live_rows;
  std::vector<RowSet> parts;
  for (const Piece& piece : old) {
    const RowSet& items = piece.segment->checked_items(job_);
    const Labels labels = piece.segment->labels();
    std::vector<int64_t>& live = live_rows.emplace_back(piece.live_rows());
    for (const int64_t row : live) ids.push_back(labels.of(row));
    parts.push_back(piece.removed ? items.pick(live) : items);
  }
  const Matrix rows = join_rows(type, parts, job_);
  job_.begin("indexing", static_cast<double>(count));
  add_piece({.rows = rows, .ids = ids, .copy = false, .owner = rows});
}

void Update::tidy() {
  std::vector<Piece>& pieces = snapshot_.pieces;
  // A larger segment gains little from merging.
  const size_t most_rebuilt_bytes = std::min(size_t{1} << 30, job_.memory_limit() / 4);
  for (size_t i = pieces.size(); i-- > 0;) {
    const bool hollow = 2 * pieces[i].live < pieces[i].segment->items().rows;
    if (hollow && !stays(pieces[i]) && live_bytes(pieces[i]) <= most_rebuilt_bytes)
      rebuild(i, i + 1);
  }
  // Each piece ends up several times as large as the next, so a row is merged only a few times.
  if (!added_) return;
  const auto by_size = [&] {
    std::ranges::stable_sort(pieces, std::greater(), [](const Piece& piece) {
      return std::pair(stays(piece), piece.live);
    });
  };
  by_size();
  size_t first = pieces.size();
  int64_t rows = 0;
  size_t bytes = 0;
  for (; first > 0; rows += pieces[--first].live) {
    const Piece& next = pieces[first - 1];
    bytes += live_bytes(next);
    const bool alike = rows == 0 || next.live <= std::max<int64_t>(4 * rows, group_rows);
    if (!alike || stays(next) || bytes > most_rebuilt_bytes) break;
  }
  if (first + 1 >= pieces.size()) return;
  rebuild(first, pieces.size());
  by_size();
}

}  // namespace ilk::knn
