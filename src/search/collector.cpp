// Merges each part's results into those of the parts before it.
#include "search/collector.hpp"

#include <cmath>
#include <numeric>
#include <utility>

#include "core/scratch.hpp"
#include "core/transfer.hpp"
#include "search/score.hpp"
#include "search/staging.hpp"

namespace ilk::knn {
namespace {

double just_below(double key) { return std::nextafter(key, -double{infinity}); }

/// One query's row of a table, without its empty places.
void read_row(const SearchOutput& table, int64_t query, int64_t k, Metric metric,
              std::vector<Scored>& pairs) {
  pairs.clear();
  for (int64_t at = query * k; at < (query + 1) * k && table.ids[at] != no_id; ++at) {
    pairs.push_back({.key = score_of(metric, table.scores[at]), .id = table.ids[at]});
  }
}

void unite(const std::vector<Scored>& a, const std::vector<Scored>& b, std::vector<Scored>& both) {
  both.resize(a.size() + b.size());
  both.erase(std::ranges::set_union(a, b, both.begin(), ranks_before).out, both.end());
}

/// Searches as many queries at a time as a table of their results has room for, and gives each
/// such batch to `use(first query, batch)`.
template <class Use>
void search_in_steps(const Searcher& searcher, const Batch& batch, Job& job, Use use) {
  const size_t each = 16 * batch.k;
  const auto ample = std::max<int64_t>(static_cast<int64_t>((size_t{64} << 20) / each), 4096);
  const int64_t queries = batch.queries.rows;
  const int64_t step = grant_units(
      Device::cpu(),
      {.wanted = std::min(queries, ample), .each = each, .share = 0.25, .reserve = 0}, job);
  const Hold hold(job, Device::cpu(), step * each);
  const auto scores = make_scratch<double>(step * batch.k, job);
  const auto ids = make_scratch<int64_t>(step * batch.k, job);
  for (int64_t first = 0; first < queries; first += step) {
    Batch some = batch.slice(first, std::min(step, queries - first));
    some.output = {.scores = scores.get(), .ids = ids.get()};
    searcher.search(some, job);
    use(first, some);
  }
}

/// Runs `body(first, end)` over `queries` that each take about `nanoseconds`.
void in_parallel(int64_t queries, double nanoseconds, Job& job,
                 const std::function<void(int64_t, int64_t)>& body) {
  const int workers = job.workers_for(nanoseconds * static_cast<double>(queries));
  const int64_t parts = std::min<int64_t>(queries, workers > 1 ? 8 * workers : 1);
  job.for_each(parts, workers, [&](int64_t part, int /*worker*/) {
    body(part * queries / parts, (part + 1) * queries / parts);
  });
}

}  // namespace

Collector::Collector(Metric metric, int64_t queries, std::optional<double> threshold)
    : metric_(metric),
      queries_(queries),
      floor_(threshold ? just_below(score_of(metric, *threshold)) : -double{infinity}) {}

SearchOutput BestCollector::host_table(Job& job) {
  const int64_t places = queries_ * k_;
  if (output_.device.is_cuda() && ids_.data() == nullptr) {
    scores_ = Buffer<double>(places);
    const Buffer<int64_t> ids(places);
    const size_t bytes = started_ ? bytes_of<double>(places) : 0;
    copy_bytes(scores_.data(), Device::cpu(), output_.scores, output_.device, bytes, job);
    copy_bytes(ids.data(), Device::cpu(), output_.ids, output_.device, bytes, job);
    ids_ = ids;
  }
  const SearchOutput table = output_.device.is_cuda()
                                 ? SearchOutput{.scores = scores_.data(), .ids = ids_.data()}
                                 : output_;
  if (!std::exchange(started_, true)) {
    std::fill_n(table.scores, places, std::numeric_limits<double>::quiet_NaN());
    std::fill_n(table.ids, places, no_id);
  }
  return table;
}

void BestCollector::merge(const SearchOutput& best, int64_t first, const Batch& found,
                          Job& job) const {
  const double each = 20 + (10 * static_cast<double>(k_));
  in_parallel(found.queries.rows, each, job, [&](int64_t from, int64_t end) {
    std::vector<Scored> old;
    std::vector<Scored> fresh;
    std::vector<Scored> both;
    for (int64_t q = from; q < end; ++q) {
      read_row(found.output, q, found.k, metric_, fresh);
      if (fresh.empty()) continue;
      read_row(best, first + q, k_, metric_, old);
      unite(old, fresh, both);
      for (int64_t rank = 0; rank < std::min(k_, std::ssize(both)); ++rank) {
        best.scores[((first + q) * k_) + rank] = score_of(metric_, both[rank].key);
        best.ids[((first + q) * k_) + rank] = both[rank].id;
      }
    }
  });
}

void BestCollector::take(const Searcher& searcher, Batch batch, int64_t first, Job& job) {
  batch.k = k_for(searcher.rows());
  std::vector<double> floors(started_ || floor_ > -infinity ? batch.queries.rows : 0, floor_);
  batch.floors = floors.empty() ? nullptr : floors.data();
  if (!started_ && batch.k == k_ && batch.queries.rows == queries_) {
    batch.output = output_;
    searcher.search(batch, job);
    started_ = true;
    return;
  }
  const SearchOutput best = host_table(job);
  for (int64_t q = 0; q < std::ssize(floors); ++q) {
    // A later part may hold a lower id, which wins a tie.
    const int64_t last = ((first + q + 1) * k_) - 1;
    if (best.ids[last] != no_id) floors[q] = just_below(score_of(metric_, best.scores[last]));
  }
  search_in_steps(searcher, batch, job,
                  [&](int64_t from, const Batch& found) { merge(best, first + from, found, job); });
}

void BestCollector::finish(Job& job) {
  if (!started_) host_table(job);
  if (ids_.data() == nullptr) return;
  const size_t bytes = bytes_of<double>(queries_ * k_);
  copy_bytes(output_.scores, output_.device, scores_.data(), Device::cpu(), bytes, job);
  copy_bytes(output_.ids, output_.device, ids_.data(), Device::cpu(), bytes, job);
}

RangeCollector::RangeCollector(Metric metric, int64_t queries, double threshold,
                               int64_t most_results)
    : Collector(metric, queries, threshold),
      found_(queries),
      k_(std::clamp<int64_t>((1 << 21) / std::max<int64_t>(queries, 1), 128, 1024)),
      most_results_(queries > 1 ? most_results : INT64_MAX) {}

// A larger share of the rows would rule out the 8-bit screen.
int64_t RangeCollector::k_for(int64_t rows) const {
  return std::min({k_, rows, std::max<int64_t>(rows / 16, 32)});
}

std::vector<int64_t> RangeCollector::take_top(const Searcher& searcher, const Batch& batch,
                                              int64_t first, std::span<const int64_t> numbers,
                                              Job& job) {
  std::vector<int64_t> full;
  const auto is_full = [&](const Batch& found, int64_t q) {
    return found.k < searcher.rows() && found.output.ids[((q + 1) * found.k) - 1] != no_id;
  };
  search_in_steps(searcher, batch, job, [&](int64_t step, const Batch& found) {
    std::atomic<int64_t> added = 0;
    in_parallel(found.queries.rows, 200, job, [&](int64_t from, int64_t end) {
      std::vector<Scored> fresh;
      std::vector<Scored> both;
      for (int64_t q = from; q < end; ++q) {
        if (is_full(found, q) || found.output.ids[q * found.k] == no_id) continue;
        std::vector<Scored>& kept = found_[first + numbers[step + q]];
        read_row(found.output, q, found.k, metric_, fresh);
        unite(kept, fresh, both);
        added += std::ssize(both) - std::ssize(kept);
        kept = both;
      }
    });
    results_ += added;
    if (results_ > most_results_) throw TooManyResults();
    for (int64_t q = 0; q < found.queries.rows; ++q) {
      if (is_full(found, q)) full.push_back(numbers[step + q]);
    }
  });
  return full;
}

void RangeCollector::take(const Searcher& searcher, Batch batch, int64_t first, Job& job) {
  const int64_t rows = searcher.rows();
  const int64_t roomy = searcher.roomy_k(job);
  const std::vector<double> floors(batch.queries.rows, floor_);
  batch.floors = floors.data();
  batch.k = std::min(k_for(rows), roomy);
  std::vector<int64_t> open(batch.queries.rows);
  std::iota(open.begin(), open.end(), 0);
  open = take_top(searcher, batch, first, open, job);
  if (8 * std::ssize(open) > batch.queries.rows) k_ = std::min<int64_t>(4 * k_, 4096);
  job.value_units(0);
  // Lists of rows cannot be sliced, but are short.
  const int64_t most = batch.listed.given() ? rows : std::min(rows / 16, roomy);
  while (!open.empty() && (2 * batch.k <= most || batch.listed.given())) {
    batch.k = std::min(16 * batch.k, most);
    open = take_top(searcher, ChosenQueries(batch, open, job).batch(), first, open, job);
  }
  if (open.empty()) return;
  // The rest take slices of no more rows than their k.
  const ChosenQueries rest(batch, open, job);
  for (int64_t row = 0; row < rows; row += roomy) {
    Batch some = rest.batch();
    some.k = std::min(roomy, rows - row);
    some.hidden = some.hidden.from(row);
    take_top(searcher.slice(row, some.k, job), some, first, open, job);
  }
}

}  // namespace ilk::knn
