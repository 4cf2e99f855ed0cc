// Looks up a filter's ids in one part of the items.
#include "search/selection.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/plugin.hpp"
#include "core/scratch.hpp"
#include "core/transfer.hpp"
#include "search/checks.hpp"

namespace ilk::knn {
namespace {

void check_offsets(const IdLists& lists, std::string_view name) {
  if (lists.offsets.empty() ||
      (lists.offsets.front() >= 0 && std::ranges::is_sorted(lists.offsets) &&
       lists.offsets.back() <= std::ssize(lists.ids))) {
    return;
  }
  throw InputError(fmt::format("{}: the offsets must not fall, and must lie within the {} ids",
                               name, lists.ids.size()));
}

std::span<const int64_t> on_host(const IdLists& lists, std::vector<int64_t>& copy, Job& job) {
  if (!lists.device.is_cuda()) return lists.ids;
  copy.resize(lists.ids.size());
  copy_bytes(copy.data(), Device::cpu(), lists.ids.data(), usable_device(lists.device),
             lists.ids.size_bytes(), job);
  return copy;
}

/// The 64 bits of a mask from `row` on, of which those from `rows` on mean nothing.
std::uint64_t word_at(Mask mask, int64_t row, int64_t rows) {
  if (mask.words == nullptr) return 0;
  const int64_t bit = mask.first + row;
  const int64_t shift = bit % 64;
  const bool straddles = shift != 0 && row + 64 - shift < rows;
  return (mask.words[bit / 64] >> shift) |
         (straddles ? mask.words[(bit / 64) + 1] << (64 - shift) : 0);
}

std::uint64_t real_bits(int64_t row, int64_t rows) {
  return rows - row < 64 ? ~(~std::uint64_t{0} << (rows - row)) : ~std::uint64_t{0};
}

/// Calls `visit` for the row of each id that `part` has.
template <class Visit>
void for_each_row(std::span<const int64_t> ids, const Part& part, Visit visit) {
  const Labels labels = part.labels;
  const int64_t rows = part.items.rows;
  if (labels.ids == nullptr) {
    for (const int64_t id : ids) {
      if (id >= labels.first && id <= labels.first + (rows - 1)) visit(id - labels.first);
    }
    return;
  }
  if (std::ssize(ids) < 256) {
    for (const int64_t id : ids) {
      if (const int64_t row = row_with(id, labels, rows); row >= 0) visit(row);
    }
    return;
  }
  // Bisections in step have no branch to mispredict, and wait for memory together.
  constexpr size_t together = 32;
  for (size_t first = 0; first < ids.size(); first += together) {
    const auto some = ids.subspan(first, std::min(together, ids.size() - first));
    int64_t found[together] = {};
    for (int64_t left = rows; left > 1; left -= left / 2) {
      for (size_t i = 0; i < some.size(); ++i) {
        found[i] += (left / 2) * static_cast<int>(labels.ids[found[i] + (left / 2)] <= some[i]);
      }
    }
    for (size_t i = 0; i < some.size(); ++i) {
      if (labels.ids[found[i]] == some[i]) visit(found[i]);
    }
  }
}

/// Fills `found` with the first rows from `row` on that are not hidden.
void list_visible(Mask hidden, int64_t row, int64_t rows, std::span<int64_t> found) {
  for (size_t next = 0; next < found.size(); row += 64) {
    std::uint64_t bits = ~word_at(hidden, row, rows);
    // Two rows at a time and unasked, as the branch would be a coin toss in a sparse mask.
    for (bool more = true; more; more = bits != 0 && next < found.size()) {
      for (int turn = 0; turn < 2 && next < found.size(); ++turn, bits &= bits - 1) {
        found[next] = row + std::countr_zero(bits | (std::uint64_t{1} << 63));
        next += static_cast<int>(bits != 0);
      }
    }
  }
}

}  // namespace

int64_t row_with(int64_t id, Labels labels, int64_t rows) {
  if (rows == 0 || id < labels.of(0) || id > labels.of(rows - 1)) return -1;
  if (labels.ids == nullptr) return id - labels.first;
  const int64_t* found = std::lower_bound(labels.ids, labels.ids + rows, id);
  return *found == id ? found - labels.ids : -1;
}

HostFilter::HostFilter(const Filter& filter, Job& job) : given_(filter) {
  if (const auto& lists = filter.allow) {
    check_offsets(*lists, "allow");
    const std::span<const int64_t> ids = on_host(*lists, allow_copy_, job);
    if (lists->offsets.empty()) {
      shared_allow = ids;
    } else {
      allow = {ids.data(), lists->offsets.data(), lists->offsets.data()};
    }
  }
  if (const auto& lists = filter.exclude) {
    check_offsets(*lists, "exclude");
    const int64_t* offsets = lists->offsets.data();
    if (lists->offsets.empty()) {
      shared_exclude = on_host(*lists, exclude_copy_, job);
    } else if (allow.given()) {
      exclude = {on_host(*lists, exclude_copy_, job).data(), offsets, offsets};
    } else if (!lists->ids.empty()) {
      exclude = {lists->ids.data(), offsets, offsets, usable_device(lists->device)};
    }
  }
}

void HostFilter::check_count(int64_t queries, bool all) const {
  for (const auto& [name, lists] :
       {std::pair{"allow", &given_.allow}, {"exclude", &given_.exclude}}) {
    const int64_t count = *lists ? std::ssize((*lists)->offsets) - 1 : -1;
    if (count < 0 || count == queries || (count > queries && !all)) continue;
    throw InputError(fmt::format("{}: {} lists for {}{} queries; give one for each query", name,
                                 count, all ? "" : "at least ", queries));
  }
}

Selection::Selection(const Part& part, const HostFilter& filter, Job& job)
    : part_(part),
      hidden_(make_scratch<std::uint64_t>(ceil_div(part.items.rows, 64), job)),
      starts_(ceil_div(part.items.rows, run_rows) + 1) {
  const int64_t rows = part.items.rows;
  std::uint64_t* words = hidden_.get();
  int64_t* counts = starts_.data() + 1;
  std::fill_n(words, ceil_div(rows, 64), filter.shared_allow ? ~std::uint64_t{0} : 0);
  for (int64_t row = 0; row < rows && !filter.shared_allow; row += run_rows) {
    counts[row / run_rows] = std::min(run_rows, rows - row);
  }
  for_each_row(filter.shared_allow.value_or(std::span<const int64_t>()), part, [=](size_t row) {
    counts[row / run_rows] += static_cast<int64_t>((words[row / 64] >> (row % 64)) & 1);
    words[row / 64] &= ~(std::uint64_t{1} << (row % 64));
  });
  const auto hide = [=](size_t row, std::uint64_t bits) {
    counts[row / run_rows] -= std::popcount(bits & ~words[row / 64]);
    words[row / 64] |= bits;
  };
  for_each_row(filter.shared_exclude, part,
               [&](int64_t row) { hide(row, std::uint64_t{1} << (row % 64)); });
  for (int64_t row = 0; row < rows && part.hidden.words != nullptr; row += 64) {
    hide(row, word_at(part.hidden, row, rows) & real_bits(row, rows));
  }
  std::inclusive_scan(starts_.begin(), starts_.end(), starts_.begin());
}

Part Selection::pick(Job& job) {
  picked_ = make_scratch<int64_t>(2 * count(), job);
  const std::span rows(picked_.get(), count());
  int64_t* ids = picked_.get() + count();
  const int workers = job.workers_for(static_cast<double>(part_.items.rows) / 64);
  job.for_each(std::ssize(starts_) - 1, workers, [&](int64_t run, int /*worker*/) {
    list_visible(hidden(), run * run_rows, part_.items.rows,
                 rows.subspan(starts_[run], starts_[run + 1] - starts_[run]));
    for (int64_t i = starts_[run]; i < starts_[run + 1]; ++i) ids[i] = part_.labels.of(rows[i]);
  });
  return {.items = part_.items.pick(rows), .labels = {.ids = ids}};
}

std::vector<int64_t> visible_rows(Mask hidden, int64_t rows, int64_t count) {
  std::vector<int64_t> found(count);
  list_visible(hidden, 0, rows, found);
  return found;
}

Buffer<std::uint64_t> allowing_masks(const Part& part, const QueryLists& allow, int64_t queries,
                                     int64_t words, Job& job) {
  const Buffer<std::uint64_t> masks(queries * words);
  const int workers =
      job.workers_for(static_cast<double>(allow.total(queries) + (queries * words)));
  job.for_each(queries, workers, [&](int64_t query, int /*worker*/) {
    std::uint64_t* mask = &masks[query * words];
    std::fill_n(mask, words, ~std::uint64_t{0});
    for_each_row(allow.list(query), part, [&](int64_t row) {
      if (!part.hidden.has(row)) mask[row / 64] &= ~(std::uint64_t{1} << (row % 64));
    });
  });
  return masks;
}

OwnedLists allowed_rows(const Part& part, const Batch& batch, const QueryLists& allow, Job& job) {
  const int64_t queries = batch.queries.rows;
  const int workers = job.workers_for(30.0 * static_cast<double>(allow.total(queries)));
  std::vector<std::vector<int64_t>> lists(queries);
  job.for_each(queries, workers, [&](int64_t query, int /*worker*/) {
    std::vector<int64_t> slots(batch.excluded.size(query) * IdSet::slots_per_id, no_id);
    Veto veto = batch.veto(query, slots.data());
    veto.hidden = part.hidden;
    veto.labels = part.labels;
    for (const int64_t id : batch.excluded.list(query)) veto.excluded.slot_for(id) = id;
    std::vector<int64_t>& rows = lists[query];
    for_each_row(allow.list(query), part, [&](int64_t row) {
      if (!veto.forbids(row)) rows.push_back(row);
    });
    if (!std::ranges::is_sorted(rows)) std::ranges::sort(rows);
    rows.erase(std::ranges::unique(rows).begin(), rows.end());
  });
  OwnedLists all;
  for (const std::vector<int64_t>& rows : lists) all.push_back(rows);
  return all;
}

}  // namespace ilk::knn
