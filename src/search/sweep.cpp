// Narrows each part of the items by the filter, and cuts what is not prepared into tiles that fit.
#include "search/sweep.hpp"

#include "core/budget.hpp"
#include "search/checks.hpp"

namespace ilk::knn {
namespace {

/// Encoding costs about as much as the direct stage does for this many queries.
int64_t queries_that_repay_codes(const RowSet& items) { return items.is_sparse() ? 6 : 128; }

/// Small enough that the first tile arrives soon, and large enough to dwarf what each tile costs.
size_t ample_tile_bytes(Device device) { return size_t{device.is_cuda() ? 1024U : 256U} << 20; }

int64_t least_tile_rows(const RowSet& items) {
  return std::max<int64_t>(1, static_cast<int64_t>((size_t{32} << 10) / row_bytes(items.stored)));
}

/// Whether `chosen` of a part's rows are searched sooner on their own than among the others. The
/// unit is one row through the screen for one query.
bool repays_picking(int64_t chosen, const Part& part, int64_t queries) {
  const bool sparse = part.items.is_sparse();
  const auto unprepared = static_cast<double>(sparse ? std::min(200 * queries, queries + 1200)
                                                     : std::min(6 * (queries + 8), queries + 300));
  const double whole = part.prepared != nullptr ? static_cast<double>(queries + 12) : unprepared;
  return 1.25 * unprepared * static_cast<double>(chosen) <
         whole * static_cast<double>(part.items.rows);
}

}  // namespace

Feed checked_feed(const RowInput& rows, std::string_view name, Job& job) {
  const Matrix checked = checked_rows(view_of(rows), name, job);
  return rows.source != nullptr && !checked.is_sparse() ? Feed(*rows.source) : Feed(checked);
}

size_t least_streaming_bytes(const RowSet& items, Device device, int64_t k, Job& job) {
  // Two tiles; and one query, staged, with its results so far and those of one tile.
  return least_search_bytes(items, device, k, job) +
         (2 * least_tile_rows(items) * row_bytes(items.stored)) +
         (items.is_sparse() ? 0 : bytes_of<double>(2 * items.columns)) +
         bytes_of<double>((6 * k) + 64);
}

Sweep::Sweep(Metric metric, const Asked& asked, const HostFilter& filter, Collector& collector,
             DeviceChoice& choice, Job& job)
    : metric_(metric),
      asked_(asked),
      batch_{.queries = asked.queries,
             .own_ids = asked.own_ids,
             .excluded = filter.exclude.from(asked.first)},
      allow_(filter.allow.from(asked.first)),
      filter_(filter),
      collector_(collector),
      choice_(choice),
      job_(job) {}

template <class Work>
void Sweep::naming_faults(const Part& part, Work work) {
  try {
    work();
  } catch (const Unscorable&) {
    // In a self-join the queries are items, and go by their ids.
    const bool joined = asked_.own_ids != nullptr;
    check_values(asked_.queries, joined ? "items" : "queries", {asked_.own_ids, asked_.first},
                 job_);
    check_values(part.items, "items", part.labels, job_);
    throw InputError("the items or queries changed while they were being searched");
  }
}

bool Sweep::lists_rows(const RowSet& items) const {
  return allow_.given() && allow_.total(queries()) / queries() < items.rows / 64;
}

bool Sweep::repays_codes(const RowSet& items) const {
  return queries() >= queries_that_repay_codes(items) && !lists_rows(items);
}

int64_t Sweep::tile_rows(const RowSet& items, Device device, int buffers) const {
  const size_t row = row_bytes(items.stored);
  const size_t code = repays_codes(items) ? code_bytes_per_row(items, device, metric_, job_) : 0;
  // Every tile costs each query a little, so many queries want them large.
  const size_t ample = std::max(ample_tile_bytes(device), static_cast<size_t>(queries()) << 16);
  const int64_t wanted =
      buffers > 0 ? std::min(items.rows, static_cast<int64_t>(ample / row)) : items.rows;
  const int64_t k = collector_.k_for(items.rows);
  const Claim claim{.wanted = wanted,
                    .each = (buffers * row) + code,
                    .share = 0.75,
                    .reserve = least_streaming_bytes(items, device, k, job_)};
  return std::max(grant_units(device, claim, job_), least_tile_rows(items));
}

// Each query gets a list of its rows, or a mask, so only some queries go at a time.
void Sweep::collect_allowed(const Searcher& searcher, const Part& part) {
  const bool listed = lists_rows(part.items);
  const int64_t words = ceil_div(part.items.rows, 64);
  const size_t each = listed ? bytes_of<int64_t>((5 * allow_.total(queries()) / queries()) + 8)
                             : bytes_of<int64_t>(2 * words);
  const int64_t ample = std::max<int64_t>(static_cast<int64_t>((size_t{256} << 20) / each), 256);
  const Claim claim{
      .wanted = std::min(queries(), ample), .each = each, .share = 0.25, .reserve = 0};
  const int64_t step = grant_units(Device::cpu(), claim, job_);
  const Hold hold(job_, Device::cpu(), step > 1 ? step * each : 0);
  for (int64_t first = 0; first < queries(); first += step) {
    Batch some = batch_.slice(first, std::min(step, queries() - first));
    if (listed) {
      const OwnedLists rows = allowed_rows(part, some, allow_.from(first), job_);
      collector_.take(searcher, {.queries = some.queries, .listed = rows.view()}, first, job_);
    } else {
      const auto masks = allowing_masks(part, allow_.from(first), some.queries.rows, words, job_);
      some.hidden = {.words = masks.data(), .first = 0};
      some.mask_step = 64 * words;
      collector_.take(searcher, some, first, job_);
    }
  }
}

void Sweep::collect(const Searcher& searcher, const Part& part, double share) {
  job_.value_units(share / static_cast<double>(queries()));
  if (allow_.given()) {
    collect_allowed(searcher, part);
  } else {
    Batch batch = batch_;
    batch.hidden = part.hidden;
    collector_.take(searcher, batch, 0, job_);
  }
  job_.value_units(0);
}

void Sweep::visit_in_place(const Part& part, double share) {
  const int64_t rows = part.items.rows;
  const int64_t step =
      repays_codes(part.items) ? tile_rows(part.items, part.items.device(), 0) : rows;
  for (int64_t first = 0, count = 0; first < rows; first += count) {
    count = part.items.rows_within(first, step);
    const Part slice = part.slice(first, count);
    const double its_share =
        share * static_cast<double>(slice.items.rows) / static_cast<double>(rows);
    naming_faults(slice, [&] {
      Searcher searcher(slice.items, slice.labels, metric_, job_);
      if (repays_codes(slice.items))
        searcher.encode(collector_.k_for(slice.items.rows), queries(), job_);
      const Hold codes(job_, searcher.device(), searcher.code_bytes());
      collect(searcher, slice, its_share);
    });
  }
}

void Sweep::visit_unprepared(const Part& part, Device device, double share) {
  check_same_gpu(part.items.device(), "items", device);
  // Rows whose elements are scattered are read faster once they are packed.
  if (usable_in_place(part.items, device) && (part.items.adjacent() || lists_rows(part.items))) {
    visit_in_place(part, share);
    return;
  }
  const Feed feed(part.items);
  choice_.require(device, [&] {
    return least_streaming_bytes(part.items, device, collector_.k_for(part.items.rows), job_);
  });
  for_each_tile(feed, 0, tile_rows(part.items, device, 2), device, job_, [&](const Tile& tile) {
    Part moved = part.slice(tile.first, tile.rows.rows);
    moved.items = tile.rows;
    visit_in_place(moved, share * tile.share);
  });
}

void Sweep::visit_selected(const Part& part, double share) {
  const Searcher* prepared = part.prepared;
  const bool listed = lists_rows(part.items);
  if (prepared != nullptr &&
      (prepared->has_items() ||
       (!listed && prepared->screens(collector_.k_for(part.items.rows), job_)))) {
    naming_faults(part, [&] { collect(*prepared, part, share); });
  } else if (listed) {
    visit_unprepared(part, part.items.device(), share);  // the few rows are not worth moving all
  } else {
    choice_.run(part.items, queries(),
                [&](Device device) { visit_unprepared(part, device, share); });
  }
}

void Sweep::visit_filtered(const Part& part, double share) {
  Selection selection(part, filter_, job_);
  if (selection.count() == 0) return;
  if (filter_.allow.given() || !repays_picking(selection.count(), part, queries())) {
    Part masked = part;
    masked.hidden = selection.hidden();
    visit_selected(masked, share);
    return;
  }
  visit_selected(selection.pick(job_), share);
}

void Sweep::visit(const Part& part, double share) {
  if (part.items.rows == 0) return;
  job_.value_units(0);
  if (filter_.shared_allow || !filter_.shared_exclude.empty()) {
    visit_filtered(part, share);
  } else {
    visit_selected(part, share);
  }
}

void Sweep::visit(const Feed& feed, int64_t first, double share) {
  if (const RowSet* items = feed.in_memory()) {
    visit(Part{.items = *items}.slice(first, items->rows - first), share);
    return;
  }
  const RowSet shape = feed.shape();
  const auto visit_on = [&](Device device) {
    choice_.require(device, [&] {
      return least_streaming_bytes(shape, device, collector_.k_for(shape.rows), job_);
    });
    for_each_tile(feed, first, tile_rows(shape, device, 2), device, job_, [&](const Tile& tile) {
      visit({.items = tile.rows, .labels = {.first = tile.first}}, share * tile.share);
    });
  };
  // Where only some rows are wanted, or they arrive slowly, each tile stops on the host first.
  if (feed.rows() && !filter_.shared_allow && !filter_.allow.given()) {
    choice_.run(shape, queries(), visit_on);
  } else {
    visit_on(Device::cpu());
  }
}

}  // namespace ilk::knn
