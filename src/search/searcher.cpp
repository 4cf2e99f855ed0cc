// Plans batches and rounds under the memory limit, and moves queries through the stages.
#include "search/searcher.hpp"

#include <algorithm>
#include <cmath>

#include "core/plugin.hpp"
#include "core/transfer.hpp"
#include "search/checks.hpp"
#include "search/layout.hpp"

namespace ilk::knn {
namespace {

/// The slack allows for rounding errors that all point one way. Real ones are independent, and
/// add up to about 1 / sqrt(2d) of it. The guess allows five times that.
float likely_caution(int64_t dimensions) {
  return std::min(1.0F, 3.5F / std::sqrt(static_cast<float>(dimensions)));
}

/// Early rounds are short, so that they tighten the thresholds cheaply for the long ones.
std::vector<Round> plan_rounds(int64_t rows, Pace pace) {
  std::vector<Round> rounds;
  for (int64_t first = 0; first < rows; first = rounds.back().end) {
    const int64_t wanted = std::min(std::max(pace.first, first * (pace.growth - 1)), pace.most);
    rounds.push_back(
        {first, std::min(rows, first + round_up(std::max<int64_t>(wanted, 1), group_rows))});
  }
  return rounds;
}

[[noreturn]] void name_bad_value(const MatrixView& items, const MatrixView& queries, Job& job) {
  check_finite(queries, "queries", job);
  check_finite(items, "items", job);
  throw InputError("the items or queries changed while they were being searched");
}

}  // namespace

Searcher::Searcher(const MatrixView& items, Metric metric, Device device, bool copy, Job& job)
    : items_(items), metric_(metric) {
  job.begin("indexing", 0);
  check_same_gpu(items.device, "items", device);
  if (items.device != device) {
    moved_bytes_ = bytes_of(items);
    const size_t granted = grant_memory(device, moved_bytes_, 0, job);
    if (granted < moved_bytes_) refuse_memory("holding the items", moved_bytes_, granted, device);
  }
  if (copy || items.device != device) {
    copy_ = copy_to(device, items, job);
    items_ = copy_.view();
  }
  engine_ = device.is_cuda() ? cuda_plugin().search_engine(items_, metric)
                             : make_cpu_engine(items_, metric);
}

bool Searcher::encode(int64_t k, Job& job) {
  const Demand screen = engine_->demand(Stage::guess, k, job);
  if (screen.most_queries == 0) return false;
  const CodeSize size = engine_->code_size(job);
  const size_t searching =
      std::max(screen.least_bytes(), engine_->demand(Stage::direct, k, job).least_bytes());
  const size_t needed = std::max(size.peak, size.kept + (2 * searching));
  if (grant_memory(items_.device, needed, moved_bytes_, job) < needed) return false;

  const int64_t step = ceil_div(items_.rows, centre_sample_rows);
  MatrixView sample = items_.slice(0, ceil_div(items_.rows, step), step);
  Matrix fetched;
  if (sample.device.is_cuda()) sample = fetched = copy_to(Device::cpu(), sample, job);
  job.begin("indexing", static_cast<double>(items_.rows));
  try {
    engine_->encode(find_centre(sample, metric_), job);
  } catch (const NotFinite&) {
    name_bad_value(items_, {}, job);
  }
  code_bytes_ = size.kept;
  return true;
}

void Searcher::check_items(Job& job) const {
  try {
    engine_->check_items(job);
  } catch (const NotFinite&) {
    name_bad_value(items_, {}, job);
  }
}

// How many queries a pass may take: 0 if the stage cannot run, which for the last resort is an
// error. A few queries get room to spare, so that each thread can work on all of them.
int64_t Searcher::room_for(Stage stage, int64_t queries, int64_t k, size_t staging_per_query,
                           size_t held, Job& job) const {
  const Demand demand = engine_->demand(stage, k, job);
  if (demand.most_queries == 0) return 0;
  const size_t each = demand.bytes_per_query + staging_per_query;
  const int64_t even = ceil_div(queries, ceil_div(queries, demand.most_queries));
  const int64_t copies =
      std::clamp<int64_t>(demand.most_queries / 4 / queries, 1, demand.most_copies);
  const int64_t wanted = even * copies;
  const size_t granted =
      grant_memory(items_.device, demand.fixed_bytes + (each * wanted), held, job);
  const size_t least = demand.least_bytes() + staging_per_query;
  if (granted >= least) return static_cast<int64_t>((granted - demand.fixed_bytes) / each);
  if (stage != Stage::direct) return 0;
  if (job.threads() > 1 && !items_.device.is_cuda()) {
    job.halve_threads();
    return room_for(stage, queries, k, staging_per_query, held, job);
  }
  // A call may set a limit that is below what the index already holds.
  const size_t limit = granted > 0 ? held + granted : grant_memory(items_.device, held, 0, job);
  refuse_memory("the search", held + least, limit, items_.device);
}

std::vector<Pending> Searcher::run_pass(const Task& task, Job& job) const {
  const std::unique_ptr<Pass> pass = engine_->begin(task, job);
  // A query that is tried again has been counted as done already.
  const auto counted = static_cast<double>(task.chosen.empty() ? task.size() : 0);
  for (const Round& round : plan_rounds(items_.rows, pass->pace())) {
    pass->enqueue(round);
    job.advance(counted * static_cast<double>(round.end - round.first));
  }
  return pass->finish();
}

void Searcher::search_batch(const Task& first, size_t held, StageCounts& counts, Job& job) const {
  const Batch& batch = first.batch;
  (first.stage == Stage::guess ? counts.guess : counts.direct) += first.size();
  std::vector<Pending> pending = run_pass(first, job);
  for (const Stage stage : {Stage::bound, Stage::direct}) {
    const auto waiting =
        std::ranges::partition(pending, [&](const Pending& query) { return query.next > stage; });
    if (waiting.empty()) continue;
    const int64_t step = room_for(stage, std::ssize(waiting), batch.k, 0, held, job);
    if (step == 0) continue;
    const std::vector<Pending> due(waiting.begin(), waiting.end());
    pending.erase(waiting.begin(), waiting.end());
    (stage == Stage::bound ? counts.bound : counts.direct) += std::ssize(due);
    for (int64_t at = 0; at < std::ssize(due); at += step) {
      const auto chosen = std::span(due).subspan(at, std::min(step, std::ssize(due) - at));
      std::ranges::copy(
          run_pass({.stage = stage, .caution = 1, .batch = batch, .chosen = chosen, .room = step},
                   job),
          std::back_inserter(pending));
    }
  }
}

StageCounts Searcher::search(const MatrixView& queries, int64_t k, const SearchOutput& output,
                             Job& job) const {
  const Device device = items_.device;
  check_same_gpu(queries.device, "queries", device);
  check_same_gpu(output.device, "results", device);
  const bool stage_in = queries.device != device;
  const bool stage_out = output.device != device;
  const size_t staging = (stage_in ? bytes_of(queries.slice(0, 1)) : 0) +
                         (stage_out ? bytes_of<double>(k) + bytes_of<int64_t>(k) : 0);
  const size_t held = moved_bytes_ + code_bytes_;

  // Any query may end in the direct stage, so a search starts only if there is room for that, and
  // the staged rows of a batch leave that room free.
  const int64_t direct_step = room_for(Stage::direct, queries.rows, k, staging, held, job);
  const int64_t guess_step =
      code_bytes_ == 0 ? 0 : room_for(Stage::guess, queries.rows, k, staging, held, job);
  // Streaming all the codes for every query or two is slower than the direct stage.
  const bool screen = guess_step >= std::min({queries.rows, direct_step, int64_t{4}});
  const Stage first = screen ? Stage::guess : Stage::direct;
  int64_t step = screen ? guess_step : direct_step;
  if (staging > 0) {
    const size_t reserve = engine_->demand(Stage::direct, k, job).least_bytes();
    const size_t spare = grant_memory(device, staging * step, held + reserve, job);
    step = std::max<int64_t>(1, static_cast<int64_t>(spare / staging));
  }

  StageCounts counts;
  job.begin("searching", static_cast<double>(queries.rows) * static_cast<double>(items_.rows));
  for (int64_t at = 0; at < queries.rows; at += step) {
    const int64_t count = std::min(step, queries.rows - at);
    const Batch outer{queries.slice(at, count), k, output.scores + (at * k), output.ids + (at * k)};
    Batch batch = outer;
    const size_t table = bytes_of<double>(count * k);
    Matrix staged_queries;
    std::shared_ptr<void> staged_results;
    if (stage_in) batch.queries = staged_queries = copy_to(device, outer.queries, job);
    if (stage_out) {
      staged_results = allocate(device, 2 * table, job);
      batch.scores = static_cast<double*>(staged_results.get());
      batch.ids = static_cast<int64_t*>(staged_results.get()) + (count * k);
    }
    try {
      search_batch({.stage = first,
                    .caution = likely_caution(items_.columns),
                    .batch = batch,
                    .chosen = {},
                    .room = step},
                   held + (staging * count), counts, job);
    } catch (const NotFinite&) {
      name_bad_value(items_, queries, job);
    }
    if (stage_out) {
      copy_bytes(outer.scores, output.device, batch.scores, device, table, job);
      copy_bytes(outer.ids, output.device, batch.ids, device, table, job);
    }
  }
  return counts;
}

}  // namespace ilk::knn
