// Decides what of a segment a device keeps: items and codes, codes alone, or nothing.
#include "search/index/segment.hpp"

#include <algorithm>

#include "core/budget.hpp"
#include "core/csr.hpp"
#include "core/transfer.hpp"
#include "search/sparse.hpp"

namespace ilk::knn {
namespace {

/// Items that only visit a GPU to be encoded come in slices of at most this size.
constexpr size_t most_visiting_bytes = size_t{8} << 30;

/// What preparing items leaves free for searching them.
size_t search_reserve(Device device, Job& job) {
  return grant_memory(device, size_t{8} << 30, job) / 8;
}

}  // namespace

bool fits_gpu(const RowSet& items, Device gpu, Metric metric, Job& job) {
  const size_t needed = items.bytes() + code_size_on(gpu, items, metric, job).peak;
  return grant_memory(gpu, needed, job, search_reserve(gpu, job)) == needed;
}

Labels Segment::labels() const {
  const Labels labels = contents_.labels;
  if (contents_.file && labels.ids != nullptr && !labels_checked_) {
    const std::span ids(labels.ids, items().rows);
    contents_.file->check(ids.data(), ids.size_bytes());
    if (std::ranges::adjacent_find(ids, std::greater_equal()) != ids.end()) {
      contents_.file->refuse("its ids are out of order");
    }
    labels_checked_ = true;
  }
  return labels;
}

const RowSet& Segment::checked_items(Job& job) const {
  const MatrixView& rows = items().stored;
  if (!contents_.file || !rows.is_sparse() || items_checked_) return items();
  const io::Container& file = *contents_.file;
  file.check_all(io::as_bytes(std::span(rows.offsets, rows.rows + 1)), job);
  file.check_all(io::as_bytes(std::span(rows.indices, rows.entries())), job);
  file.check_all({static_cast<const char*>(rows.data), rows.entries() * size_of(rows.type)}, job);
  try {
    items_checked_ = check_csr(rows, "a segment", job);
  } catch (const InputError& error) {
    file.refuse(error.what());
  }
  if (!items_checked_) file.refuse("the columns of a row are out of order");
  return items();
}

double Segment::products_per_query(Job& job) const {
  if (products_ < 0) products_ = knn::products_per_query(checked_items(job));
  return products_;
}

bool Segment::adopt_codes(Preparation& preparation, Job& job) const {
  if (contents_.codes.empty()) return false;
  contents_.file->check_all(contents_.codes, job);
  auto searcher = std::make_unique<Searcher>(items(), labels(), metric_, job);
  if (!searcher->adopt(contents_.codes)) return false;
  preparation.code_bytes = searcher->code_bytes();
  preparation.slices.push_back(
      {.part = {.items = items(), .labels = labels(), .prepared = searcher.get()},
       .searcher = std::move(searcher)});
  return true;
}

void Segment::encode_slices(Preparation& preparation, Device device, bool whole, Job& job) const {
  const Part all{.items = checked_items(job), .labels = labels()};
  const int64_t rows = items().rows;
  const bool moves = items().device() != device;
  const bool visits = moves && !whole && !items().is_sparse();
  const size_t reserve = search_reserve(device, job);
  Hold hold(job, device, moves ? 0 : contents_.moved_bytes);
  const auto fits = [&](const RowSet& some) {
    const size_t needed =
        (moves ? some.bytes() : 0) + code_size_on(device, some, metric_, job).peak;
    return grant_memory(device, needed, job, reserve) == needed;
  };

  int64_t first = 0;
  int64_t step =
      ceil_div(rows, visits ? 1 + static_cast<int64_t>(items().bytes() / most_visiting_bytes) : 1);
  const int64_t least_step = std::min(step, std::max<int64_t>(rows / 64, 1024));
  while (first < rows && step >= least_step) {
    Preparation::Slice slice{.first = first,
                             .part = all.slice(first, std::min(step, rows - first))};
    const RowSet stored = slice.part.items;
    if (!fits(stored)) {
      step /= 2;
      continue;
    }
    if (moves) slice.part.items = slice.copy = copy_to(device, stored, job);
    slice.searcher = std::make_unique<Searcher>(slice.part.items, slice.part.labels, metric_, job);
    if (const Hold copy(job, device, bytes_of(slice.copy));
        !slice.searcher->encode(1, countless_queries, job)) {
      if (visits) break;
      slice.searcher->check_items(job);
    }
    if (visits || stored.is_sparse()) slice.part.items = stored;
    if (visits) {
      slice.searcher->move_items_to(stored, job);
      slice.copy = {};
    }
    slice.part.prepared = slice.searcher.get();
    preparation.code_bytes += slice.searcher->code_bytes();
    preparation.held_bytes += slice.searcher->code_bytes() + bytes_of(slice.copy);
    hold.add(slice.searcher->code_bytes() + bytes_of(slice.copy));
    first += stored.rows;
    preparation.slices.push_back(std::move(slice));
  }
  preparation.held_bytes += moves ? 0 : contents_.moved_bytes;
  if (first == rows) return;
  const Part rest = all.slice(first, rows - first);
  if (!contents_.file) Searcher(rest.items, {}, metric_, job).check_items(job);
  preparation.slices.push_back({.first = first, .part = rest});
}

const Preparation& Segment::prepare(Device device, bool whole, Job& job) const {
  return slot(device).get(job, [&] {
    auto preparation = std::make_unique<Preparation>();
    if (device.is_cuda() || !adopt_codes(*preparation, job))
      encode_slices(*preparation, device, whole, job);
    return preparation;
  });
}

}  // namespace ilk::knn
