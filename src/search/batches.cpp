// Cuts the queries into batches that fit, and hands each batch's results on.
#include "search/batches.hpp"

#include <algorithm>
#include <utility>

#include "core/budget.hpp"
#include "core/pages.hpp"
#include "core/plugin.hpp"
#include "core/scratch.hpp"
#include "search/checks.hpp"
#include "search/score.hpp"

namespace ilk::knn {
namespace {

/// A batch of queries with its results takes this much, or more where sweeps are costly.
constexpr size_t ample_batch_bytes = size_t{64} << 20;
/// What one result of a range search takes while it is gathered and handed on.
constexpr size_t range_result_bytes = 48;

/// The sink that `collect_into` makes. A search that is given one writes straight into its result.
struct TableSink {
  SearchResult* result;

  void operator()(const ResultBatch& batch) const {
    if (batch.k < 0) throw InputError("a range search needs a RangeResult to collect into");
    result->queries += batch.queries;
    result->k = batch.k;
    result->scores.insert(result->scores.end(), batch.scores.begin(), batch.scores.end());
    result->ids.insert(result->ids.end(), batch.ids.begin(), batch.ids.end());
  }
};

/// Lets `fill` write the rows of `queries` more queries in `result`, which gets room for `coming`.
void extend(SearchResult& result, int64_t queries, int64_t coming, int64_t k, Job& job,
            const std::function<void(const SearchOutput&)>& fill) {
  const size_t before = result.ids.size();
  const auto reserve = [&](auto& values) {
    if (before + (coming * k) <= values.capacity()) return;
    values.reserve(before + std::max<size_t>(coming * k, before));
    prefer_huge_pages(values.data(), bytes_of<double>(values.capacity()));
  };
  try {
    reserve(result.scores);
    reserve(result.ids);
  } catch (const std::bad_alloc&) {
    throw MemoryError("out of memory for the results: lower k, or search fewer queries at a time");
  }
  try {
    job.for_each(2, job.workers_for(static_cast<double>(queries * k)), [&](int64_t task, int) {
      if (task == 0) result.scores.resize(before + (queries * k));
      if (task == 1) result.ids.resize(before + (queries * k));
    });
    fill({.scores = result.scores.data() + before, .ids = result.ids.data() + before});
  } catch (...) {
    result.scores.resize(before);
    result.ids.resize(before);
    throw;
  }
  result.queries += queries;
  result.k = k;
}

class Batches {
 public:
  Batches(Catalogue& items, const SearchRequest& request, const ResultSink& sink, Job& job)
      : items_(items), request_(request), sink_(sink), job_(job), filter_(request.filter, job) {
    if (!request.queries) return;
    feed_ = checked_feed(*request.queries, "queries", job);
    check_dimensions(items.shape(), feed_->shape());
    if (const auto count = feed_->rows()) filter_.check_count(*count, true);
  }

  void run() {
    if (!feed_) open({});
    for (int64_t first = 0; !ended_;) {
      Hold hold(job_, Device::cpu());
      const Asked asked = next_queries(first, hold);
      first += asked.queries.rows;
      filter_.check_count(first, ended_);
      if (!opened_) open(ended_ && first > 0 ? request_.k : std::nullopt);
      if (asked.queries.rows == 0 && first > 0) return;
      const double before = std::exchange(share_, share_before(first).value_or(0));
      if (request_.k) {
        find_best(asked, share_ - before);
      } else {
        find_in_range(asked, share_ - before);
      }
    }
  }

 private:
  [[nodiscard]] int64_t k() const {
    const int64_t others = std::max<int64_t>(items_.shape().rows - (feed_ ? 0 : 1), 0);
    return std::min(request_.k.value_or(0), others);
  }

  [[nodiscard]] std::optional<double> share_before(int64_t end) const {
    return feed_ ? feed_->share_before(end) : Feed(items_.shape()).share_before(end);
  }

  void open(std::optional<int64_t> once) {
    const bool measurable = items_.open(once, job_) && share_before(0);
    job_.begin("searching", measurable ? 1 : 0);
    job_.value_units(0);
    opened_ = true;
  }

  [[nodiscard]] size_t reserve() const {
    RowSet shape = items_.shape();
    shape.stored.columns = shape.columns = std::max<int64_t>(shape.columns, 1);
    return least_streaming_bytes(shape, Device::cpu(), std::clamp<int64_t>(k(), 1, 1 << 20), job_);
  }

  Asked next_queries(int64_t first, Hold& hold) {
    const RowSet shape = feed_ ? feed_->shape() : items_.shape();
    const bool borrowed = feed_ && feed_->in_memory() != nullptr;
    const size_t each = (borrowed ? 0 : row_bytes(shape.stored)) + (16 * k()) + 64;
    const size_t ample = std::max(ample_batch_bytes, items_.bytes_per_sweep() / 4);
    const int64_t left = shape.rows - first;
    const Claim claim{.wanted = std::min(left, std::max<int64_t>(ample / each, 4096)),
                      .each = each,
                      .share = 0.25,
                      .reserve = reserve()};
    const int64_t wanted = std::min(left, grant_units(Device::cpu(), claim, job_));

    Asked asked{.queries = {}, .first = first};
    copy_ = {};
    if (!feed_) {
      own_ids_.resize(wanted);
      asked.queries = items_.own_rows(first, own_ids_, copy_, job_);
      asked.own_ids = own_ids_.data();
    } else if (borrowed) {
      asked.queries = shape.stored.slice(first, wanted);
    } else {
      copy_ = Matrix(wanted, shape.columns, shape.type());
      const Destination to{.data = copy_.data(), .device = Device::cpu(), .type = shape.type()};
      asked.queries = copy_.view().slice(0, feed_->read(to, first, wanted, job_));
    }
    ended_ = (feed_ && asked.queries.rows < wanted) || asked.queries.rows == left;
    hold.add(asked.queries.rows * (each - (16 * k())));
    return asked;
  }

  void sweep(const Asked& asked, Collector& collector, double share) {
    if (asked.queries.rows > 0 && items_.shape().rows > (feed_ ? 0 : 1)) {
      items_.sweep(asked, filter_, collector, share, job_);
      return;
    }
    if (feed_) check_values(asked.queries, "queries", {.first = asked.first}, job_);
    items_.check_items(job_);
  }

  void hand_on(const Asked& asked, ResultBatch batch) {
    batch.first_query = asked.first;
    batch.queries = asked.queries.rows;
    if (asked.own_ids != nullptr) batch.own_ids = std::span(asked.own_ids, batch.queries);
    sink_(batch);
  }

  void find_best(const Asked& asked, double share) {
    const int64_t queries = asked.queries.rows;
    const int64_t columns = k();
    const auto fill = [&](const SearchOutput& output) {
      BestCollector best(items_.metric(), queries, columns, request_.threshold, output);
      sweep(asked, best, share);
      best.finish(job_);
    };
    if (const auto* table = sink_.target<TableSink>()) {
      const std::optional<int64_t> all = feed_ ? feed_->rows() : items_.shape().rows;
      return extend(*table->result, queries, all ? *all - asked.first : queries, columns, job_,
                    fill);
    }
    const int64_t places = queries * columns;
    const Hold hold(job_, Device::cpu(), 16 * places);
    const auto scores = make_scratch<double>(places, job_);
    const auto ids = make_scratch<int64_t>(places, job_);
    fill({.scores = scores.get(), .ids = ids.get()});
    hand_on(asked, {.k = columns,
                    .scores = std::span(scores.get(), places),
                    .ids = std::span(ids.get(), places)});
  }

  // Nobody knows in advance how many results there are, so a step that finds too many is redone
  // with fewer queries.
  void find_in_range(const Asked& asked, double share) {
    const Claim claim{.wanted = int64_t{1} << 26,
                      .each = range_result_bytes,
                      .share = 0.25,
                      .reserve = reserve()};
    const int64_t most = grant_units(Device::cpu(), claim, job_);
    const Hold hold(job_, Device::cpu(), most * range_result_bytes);
    const int64_t queries = asked.queries.rows;
    int64_t first = 0;
    for (bool more = true; more;) {
      const int64_t count = std::min(range_step_, queries - first);
      const Asked some{.queries = asked.queries.slice(first, count),
                       .first = asked.first + first,
                       .own_ids = asked.own_ids != nullptr ? asked.own_ids + first : nullptr};
      RangeCollector range(items_.metric(), count, request_.threshold.value_or(0), most);
      try {
        sweep(some, range, share * static_cast<double>(count) / static_cast<double>(queries));
      } catch (const TooManyResults&) {
        range_step_ = ceil_div(count, 8);
        continue;
      }
      hand_on_range(some, range);
      if (count == range_step_ && 3 * range.results() < most) range_step_ *= 2;
      first += count;
      more = first < queries;
    }
  }

  void hand_on_range(const Asked& asked, const RangeCollector& range) {
    std::vector<int64_t> offsets{0};
    const auto scores = make_scratch<double>(range.results(), job_);
    const auto ids = make_scratch<int64_t>(range.results(), job_);
    for (int64_t q = 0, at = 0; q < asked.queries.rows; ++q) {
      for (const Scored& pair : range.found(q)) {
        scores[at] = score_of(items_.metric(), pair.key);
        ids[at++] = pair.id;
      }
      offsets.push_back(at);
    }
    hand_on(asked, {.k = -1,
                    .offsets = offsets,
                    .scores = std::span(scores.get(), range.results()),
                    .ids = std::span(ids.get(), range.results())});
  }

  Catalogue& items_;
  const SearchRequest& request_;
  const ResultSink& sink_;
  Job& job_;
  HostFilter filter_;
  std::optional<Feed> feed_;  ///< of the queries, unless this is a self-join
  Matrix copy_;
  std::vector<int64_t> own_ids_;
  bool opened_ = false;
  bool ended_ = false;
  double share_ = 0;
  int64_t range_step_ = 1 << 16;
};

Matrix checked_queries(const Catalogue& items, const MatrixView& given, Job& job) {
  Matrix queries = checked_rows(given, "queries", job);
  check_dimensions(items.shape(), queries);
  return queries;
}

void search_checked(Catalogue& items, const MatrixView& queries, int64_t k, SearchOutput output,
                    const Filter& filter, Job& job) {
  const RowSet shape = items.shape();
  k = result_columns(k, shape.rows);
  if (output.columns != 0) k = result_columns(output.columns, output.columns);
  output.device = usable_device(output.device);
  const HostFilter lists(filter, job);
  lists.check_count(queries.rows, true);
  if (queries.rows > 0 && k > 0 && (output.scores == nullptr || output.ids == nullptr)) {
    throw InputError("the output for the scores or the ids is a null pointer");
  }
  job.begin("searching", 1);
  BestCollector best(items.metric(), queries.rows, k, {}, output);
  if (queries.rows > 0 && shape.rows > 0) {
    items.sweep({.queries = queries}, lists, best, 1, job);
  } else {
    check_values(queries, "queries", {}, job);
    items.check_items(job);
  }
  best.finish(job);
}

}  // namespace

void search_into(Catalogue& items, const MatrixView& queries, int64_t k, SearchOutput output,
                 const Filter& filter, Job& job) {
  search_checked(items, checked_queries(items, queries, job), k, output, filter, job);
}

SearchResult search_into_result(Catalogue& items, const MatrixView& queries, int64_t k,
                                const Filter& filter, Job& job) {
  const Matrix checked = checked_queries(items, queries, job);
  SearchResult result;
  extend(
      result, checked.rows(), checked.rows(), result_columns(k, items.shape().rows), job,
      [&](const SearchOutput& output) { search_checked(items, checked, k, output, filter, job); });
  return result;
}

void search_in_batches(Catalogue& items, const SearchRequest& request, const ResultSink& sink,
                       Job& job) {
  check_request(request);
  try {
    Batches(items, request, sink, job).run();
  } catch (const BadRow& bad) {
    if (request.queries) bad.locate_in(*request.queries, "queries");
    throw;
  }
}

}  // namespace ilk::knn

namespace ilk {

ResultSink collect_into(SearchResult& result) { return knn::TableSink{&result}; }

ResultSink collect_into(RangeResult& result) {
  return [&result](const ResultBatch& batch) {
    for (int64_t q = 0; q < batch.queries; ++q) {
      const auto all = batch.ids.subspan(batch.start(q), batch.start(q + 1) - batch.start(q));
      const auto count = std::ranges::find(all, no_id) - all.begin();
      const auto scores = batch.scores.subspan(batch.start(q), count);
      result.queries.insert(result.queries.end(), count, batch.query(q));
      result.ids.insert(result.ids.end(), all.begin(), all.begin() + count);
      result.scores.insert(result.scores.end(), scores.begin(), scores.end());
    }
  };
}

}  // namespace ilk
