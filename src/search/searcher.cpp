// Plans passes and rounds under the memory limit, and moves queries through the stages.
#include "search/searcher.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

#include "core/plugin.hpp"
#include "core/transfer.hpp"
#include "search/checks.hpp"
#include "search/layout.hpp"
#include "search/staging.hpp"

namespace ilk::knn {
namespace {

/// The slack allows for rounding errors that all point one way. Real ones are independent, and
/// add up to about 1 / sqrt(2d) of it. The guess allows five times that.
float likely_caution(int64_t dimensions) {
  return std::min(1.0F, 3.5F / std::sqrt(static_cast<float>(dimensions)));
}

/// Early rounds are short, so that they tighten the thresholds cheaply for the long ones.
Round round_from(int64_t first, const Pace& pace) {
  const int64_t wanted = std::min(std::max(pace.first, first * (pace.growth - 1)), pace.most);
  return {first, std::min(pace.rows, first + round_up(std::max<int64_t>(wanted, 1), group_rows))};
}

/// On a GPU that does not hold the items, it can only say what it would need.
std::unique_ptr<Engine> make_engine(Device device, const RowSet& items, Metric metric) {
  if (!device.is_cuda())
    return (items.is_sparse() ? make_sparse_engine : make_cpu_engine)(items, metric);
  RowSet there = items;
  there.stored.device = device;
  if (items.is_sparse()) return cuda_plugin().sparse_search_engine(there, metric);
  there.stored.rows = items.rows;
  return cuda_plugin().search_engine(there.stored, metric);
}

size_t least_bytes_of(const Engine& engine, Device device, int64_t k, Job& job) {
  const Demand demand = engine.demand(Stage::direct, k, job);
  if (device.is_cuda() || job.threads() == 1 ||
      grant_memory(device, 4 * demand.fixed_bytes, job) == 4 * demand.fixed_bytes) {
    return demand.least_bytes();
  }
  job.halve_threads();
  return least_bytes_of(engine, device, k, job);
}

size_t set_bytes_per_query(const Batch& batch) {
  const int64_t queries = batch.queries.rows;
  return bytes_of<int64_t>(IdSet::slots_per_id * ceil_div(batch.excluded.total(queries), queries));
}

}  // namespace

bool usable_in_place(const RowSet& items, Device device) {
  return items.device() == device &&
         (!device.is_cuda() || (items.adjacent() && items.picked == nullptr));
}

size_t least_search_bytes(const RowSet& items, Device device, int64_t k, Job& job) {
  return least_bytes_of(*make_engine(device, items, Metric::ip), device, k, job);
}

CodeSize code_size_on(Device device, const RowSet& items, Metric metric, const Job& job) {
  return make_engine(device, items, metric)->code_size(job);
}

size_t code_bytes_per_row(const RowSet& items, Device device, Metric metric, const Job& job) {
  // One more than a power of two, which a tree pads the most.
  RowSet some = items;
  some.rows = (1 << 16) + 1;
  some.picked = nullptr;
  return (code_size_on(device, some, metric, job).peak / some.rows) + 16;
}

Searcher::Searcher(const RowSet& items, Labels labels, Metric metric, Job& job)
    : items_(items),
      metric_(metric),
      host_labels_(labels),
      labels_(labels),
      engine_(make_engine(items.device(), items, metric)) {
  if (!device().is_cuda() || labels.ids == nullptr) return;
  moved_ids_ = allocate(device(), bytes_of<int64_t>(items.rows), job);
  copy_bytes(moved_ids_.get(), device(), labels.ids, Device::cpu(), bytes_of<int64_t>(items.rows),
             job);
  labels_.ids = static_cast<const int64_t*>(moved_ids_.get());
}

bool Searcher::encode(int64_t k, int64_t queries, Job& job) {
  const size_t direct = least_bytes_of(*engine_, device(), k, job);
  const Demand screen = engine_->demand(Stage::guess, k, job);
  if (screen.most_queries == 0) return false;
  const CodeSize size = engine_->code_size(job);
  const size_t needed =
      std::max(size.peak, size.kept + (2 * std::max(screen.least_bytes(), direct)));
  if (grant_memory(device(), needed, job) < needed) return false;
  code_bytes_ = engine_->encode(
      items_.is_sparse() ? std::vector<double>() : find_centre(items_, metric_, job), queries, job);
  if (code_bytes_ > 0 && moved_ids_) code_bytes_ += bytes_of<int64_t>(items_.rows);
  return code_bytes_ > 0;
}

bool Searcher::adopt(std::string_view codes) {
  code_bytes_ = engine_->adopt(codes) ? codes.size() : 0;
  return code_bytes_ > 0;
}

void Searcher::move_items_to(const RowSet& host_items, Job& job) {
  home_ = std::make_unique<Searcher>(host_items, host_labels_, metric_, job);
  engine_->let_go_of_items();
}

Searcher Searcher::slice(int64_t first, int64_t count, Job& job) const {
  return {(home_ ? home_->items_ : items_).slice(first, count), host_labels_.from(first), metric_,
          job};
}

int64_t Searcher::roomy_k(Job& job) const {
  const Claim claim{.wanted = std::min<int64_t>(rows(), 1 << 20),
                    .each = 64,
                    .share = 0.25,
                    .reserve = least_bytes_of(*engine_, device(), 1, job)};
  return std::min(grant_units(device(), claim, job), grant_units(Device::cpu(), claim, job));
}

bool Searcher::screens(int64_t k, const Job& job) const {
  return code_bytes_ > 0 && engine_->demand(Stage::guess, k, job).most_queries > 0;
}

// Room for no queries says that the stage cannot run; the direct stage always can. A few queries
// get room to spare, so that each thread can work on all of them.
Room Searcher::room_for(Stage stage, int64_t queries, const Batch& batch, Job& job) const {
  if (stage == Stage::direct && home_) return home_->room_for(stage, queries, batch, job);
  if (stage != Stage::direct && (code_bytes_ == 0 || batch.listed.given())) return {};
  const Demand demand = engine_->demand(stage, batch.k, job);
  if (demand.most_queries == 0) return {};
  const size_t sets = set_bytes_per_query(batch);
  const size_t least = demand.bytes_per_query + sets;
  const int64_t even = ceil_div(queries, ceil_div(queries, demand.most_queries));
  const int64_t wanted =
      even * std::clamp<int64_t>(demand.most_queries / 4 / queries, 1, demand.most_copies);
  const size_t granted =
      grant_memory(device(), (least + demand.spare_per_query) * wanted, job, demand.fixed_bytes);
  const int64_t fitting = std::min(static_cast<int64_t>(granted / least), wanted);
  if (fitting > 0) return {.queries = fitting, .bytes_each = (granted / fitting) - sets};
  return {.queries = stage == Stage::direct ? 1 : 0, .bytes_each = demand.bytes_per_query};
}

std::vector<Pending> Searcher::run_pass(Task task, const Twins& twins, Job& job) const {
  if (task.stage == Stage::direct && home_) {
    return home_->run_pass(task, {twins.at_items, twins.at_items}, job);
  }
  task.batch = twins.at_codes;
  task.caution = task.stage == Stage::guess ? likely_caution(items_.columns) : 1;
  const std::unique_ptr<Pass> pass = engine_->begin(task, job);
  const Pace pace = pass->pace();
  // A query that is tried again has been counted as done already.
  const double counted =
      static_cast<double>(task.chosen.empty() ? task.size() : 0) / static_cast<double>(pace.rows);
  for (Round round{0, 0}; round.end < pace.rows;) {
    round = round_from(round.end, pace);
    pass->enqueue(round);
    job.advance(counted * static_cast<double>(round.end - round.first));
  }
  if (!home_) return pass->finish();
  const std::vector<Screened> lists = pass->hand_over();
  Task at_home = task;
  at_home.batch = twins.at_items;
  return settle(home_->items_, {}, metric_, at_home, [&](int64_t q) { return lists[q]; }, job);
}

void Searcher::retry(std::vector<Pending> pending, const Twins& twins, StageCounts& counts,
                     Job& job) const {
  for (const Stage stage : {Stage::bound, Stage::direct}) {
    const auto waiting =
        std::ranges::partition(pending, [&](const Pending& query) { return query.next > stage; });
    if (waiting.empty()) continue;
    const Room room = room_for(stage, std::ssize(waiting), twins.at_codes, job);
    if (room.queries == 0) continue;
    const std::vector<Pending> due(waiting.begin(), waiting.end());
    pending.erase(waiting.begin(), waiting.end());
    (stage == Stage::bound ? counts.bound : counts.direct) += std::ssize(due);
    for (int64_t at = 0; at < std::ssize(due); at += room.queries) {
      const auto chosen = std::span(due).subspan(at, std::min(room.queries, std::ssize(due) - at));
      std::ranges::copy(run_pass({.stage = stage, .chosen = chosen, .room = room}, twins, job),
                        std::back_inserter(pending));
    }
  }
}

void Searcher::answer(const Twins& twins, StageCounts& counts, Job& job) const {
  const int64_t queries = twins.at_codes.queries.rows;
  Task task{.stage = Stage::guess, .room = room_for(Stage::guess, queries, twins.at_codes, job)};
  // Streaming all the codes for every query or two is slower than the direct stage.
  if (task.room.queries < std::min<int64_t>(queries, 4)) {
    const Room direct = room_for(Stage::direct, queries, twins.at_codes, job);
    if (direct.queries > task.room.queries) task = {.stage = Stage::direct, .room = direct};
  }
  (task.stage == Stage::guess ? counts.guess : counts.direct) += queries;
  for (int64_t at = 0; at < queries; at += task.room.queries) {
    const int64_t count = std::min(task.room.queries, queries - at);
    const Twins some{twins.at_codes.slice(at, count), twins.at_items.slice(at, count)};
    retry(run_pass(task, some, job), some, counts, job);
  }
}

StageCounts Searcher::search(const Batch& batch, Job& job) const {
  check_same_gpu(batch.queries.device, "queries", device());
  check_same_gpu(batch.output.device, "results", device());
  check_same_gpu(batch.excluded.device, "excluded ids", device());
  Batch for_codes = batch;
  for_codes.labels = labels_;
  if (home_) for_codes.output = {};

  // Any query may end in the direct stage, so a search starts only if there is room for that.
  const Searcher& keeper = home_ ? *home_ : *this;
  const size_t least =
      least_bytes_of(*keeper.engine_, keeper.device(), batch.k, job) + set_bytes_per_query(batch);
  require_memory(keeper.device(),
                 least + StagedBatch::bytes_per_query(batch, items_, keeper.device()), "the search",
                 job);
  const size_t each = StagedBatch::bytes_per_query(for_codes, items_, device());
  const int64_t queries = batch.queries.rows;
  const auto ample = static_cast<int64_t>((size_t{256} << 20) / std::max<size_t>(each, 1));
  int64_t step = grant_units(
      device(), {.wanted = std::min(queries, ample), .each = each, .share = 0.25, .reserve = least},
      job);

  // Queries become sparse or dense on the host.
  if (device().is_cuda() && batch.queries.is_sparse() != items_.is_sparse())
    step = grant_units(Device::cpu(), {.wanted = step, .each = each, .share = 0.25, .reserve = 0},
                       job);

  StageCounts counts;
  for (int64_t at = 0, count = 0; at < queries; at += count) {
    count = RowSet(batch.queries).rows_within(at, step);
    const StagedBatch at_codes(for_codes.slice(at, count), items_, device(), job);
    std::optional<StagedBatch> at_home;
    if (home_) at_home.emplace(batch.slice(at, count), items_, Device::cpu(), job);
    const StagedBatch& at_items = at_home ? *at_home : at_codes;
    Twins twins{at_codes.batch(), at_items.batch()};
    twins.at_items.labels = keeper.labels_;
    answer(twins, counts, job);
    at_items.deliver();
  }
  return counts;
}

}  // namespace ilk::knn
