// Copies the parts of a batch from one device to another, and its results back.
#include "search/staging.hpp"

#include "core/csr.hpp"
#include "core/transfer.hpp"
#include "search/sparse.hpp"

namespace ilk::knn {
namespace {

bool needs_copy(const MatrixView& queries, Device device) {
  return queries.device != device || (device.is_cuda() && !RowSet(queries).adjacent());
}

/// The queries of a self-join may be the very rows of which a GPU holds a copy.
bool are_among(const RowSet& items, const Batch& given) {
  return items.is_sparse() && items.device().is_cuda() && given.own_ids != nullptr &&
         lies_within(given.queries, items.stored);
}

size_t copy_bytes_per_query(const Batch& given, const RowSet& items, Device device) {
  const MatrixView& queries = given.queries;
  if (are_among(items, given)) return 0;
  if (queries.is_sparse() == items.is_sparse())
    return needs_copy(queries, device) ? row_bytes(queries) + 16 : 0;
  const ElementType type = real_type(queries.type);
  return items.is_sparse() ? 2 * csr_bytes(0, queries.columns, type)
                           : 16 + (items.columns * size_of(type));
}

bool needs_table(const SearchOutput& output, Device device) {
  return output.ids != nullptr && output.device != device;
}

}  // namespace

template <class T>
const T* StagedBatch::bring(const T* values, int64_t count, Device from) {
  if (values == nullptr || from == device_) return values;
  void* copy = copies_.emplace_back(allocate(device_, bytes_of<T>(count), job_)).get();
  copy_bytes(copy, device_, values, from, bytes_of<T>(count), job_);
  return static_cast<const T*>(copy);
}

QueryLists StagedBatch::bring(const QueryLists& lists) {
  if (!lists.given()) return lists;
  const int64_t queries = batch_.queries.rows;
  const int64_t first = lists.host_offsets[0];
  return {.values = bring(lists.values + first, lists.total(queries), lists.device) - first,
          .offsets = bring(lists.host_offsets, queries + 1),
          .host_offsets = lists.host_offsets,
          .device = device_};
}

StagedBatch::StagedBatch(const Batch& given, const RowSet& items, Device device, Job& job)
    : output_(given.output),
      batch_(given),
      device_(device),
      job_(job),
      hold_(job, device, bytes_per_query(given, items, device) * given.queries.rows) {
  const int64_t queries = given.queries.rows;
  if (are_among(items, given)) {
    batch_.queries = items.stored.slice(given.queries.offsets - items.stored.offsets, queries);
  } else if (given.queries.is_sparse() != items.is_sparse()) {
    batch_.queries = queries_ = items.is_sparse() ? to_csr(given.queries, job)
                                                  : to_dense(given.queries, items.columns, job);
  }
  if (needs_copy(batch_.queries, device)) {
    batch_.queries = moved_queries_ = copy_to(device, batch_.queries, job);
    if (!items.is_sparse()) queries_ = {};
  }
  batch_.floors = bring(given.floors, queries);
  batch_.own_ids = bring(given.own_ids, queries);
  batch_.excluded = bring(given.excluded);
  batch_.listed = bring(given.listed);
  if (const auto [words, first] = given.hidden; words != nullptr) {
    batch_.hidden = {
        bring(words + (first / 64),
              ceil_div((first % 64) + ((queries - 1) * given.mask_step) + items.rows, 64)),
        first % 64};
  }
  if (needs_table(output_, device)) {
    const int64_t places = queries * given.k;
    // A sparse search writes each place once, so its results can cross the bus while it runs.
    if (items.is_sparse() && device.is_cuda() && bytes_of<double>(2 * places) <= channel_bytes)
      pinned_ = cuda_plugin().channel(device.index, 16 * places);
    void* table = pinned_ ? pinned_->pinned()
                          : copies_.emplace_back(allocate(device, 16 * places, job)).get();
    batch_.output = {.scores = static_cast<double*>(table),
                     .ids = static_cast<int64_t*>(table) + places,
                     .device = pinned_ ? Device::cpu() : device};
  }
}

size_t StagedBatch::bytes_per_query(const Batch& given, const RowSet& items, Device device) {
  const auto list_bytes = [&](const QueryLists& lists) -> size_t {
    if (!lists.given() || lists.device == device) return 0;
    return bytes_of<int64_t>(2 + (lists.total(given.queries.rows) / given.queries.rows));
  };
  return copy_bytes_per_query(given, items, device) +
         (needs_table(given.output, device) ? 16 * given.k : 0) + list_bytes(given.excluded) +
         list_bytes(given.listed) + (device.is_cuda() ? given.mask_step / 8 : 0);
}

void StagedBatch::deliver() const {
  if (!needs_table(output_, device_)) return;
  const size_t bytes = bytes_of<double>(batch_.queries.rows * batch_.k);
  copy_bytes(output_.scores, output_.device, batch_.output.scores, batch_.output.device, bytes,
             job_);
  copy_bytes(output_.ids, output_.device, batch_.output.ids, batch_.output.device, bytes, job_);
}

ChosenQueries::ChosenQueries(const Batch& given, std::span<const int64_t> chosen, Job& job) {
  Batch bare = given;
  bare.output = {};
  const StagedBatch staged(bare, given.queries.slice(0, 0), Device::cpu(), job);
  const Batch& all = staged.batch();
  std::vector<int64_t> rows(chosen.begin(), chosen.end());
  queries_ = copy_to(Device::cpu(), RowSet(all.queries).pick(rows), job);
  for (const int64_t query : chosen) {
    floors_.push_back(all.floor(query));
    if (all.own_ids != nullptr) own_ids_.push_back(all.own_ids[query]);
    if (all.excluded.given()) excluded_.push_back(all.excluded.list(query));
    if (all.mask_step > 0) {
      const std::uint64_t* mask =
          all.hidden.words + ((all.hidden.first + (query * all.mask_step)) / 64);
      masks_.insert(masks_.end(), mask, mask + (all.mask_step / 64));
    }
    if (all.listed.given()) listed_.push_back(all.listed.list(query));
  }
  batch_ = {.queries = queries_,
            .k = given.k,
            .floors = floors_.data(),
            .own_ids = all.own_ids != nullptr ? own_ids_.data() : nullptr,
            .hidden = all.mask_step > 0 ? Mask{masks_.data(), 0} : all.hidden,
            .mask_step = all.mask_step,
            .excluded = excluded_.view(),
            .listed = listed_.view()};
}

}  // namespace ilk::knn
