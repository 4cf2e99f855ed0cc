// Items on a GPU, and its passes. A pass only queues kernels, and waits once at its end.
#include <utility>

#include "core/buffer.hpp"
#include "ilk/error.hpp"
#include "search/cuda/screen.cuh"

namespace ilk::knn {
namespace {

/// The widest block of queries that either screen pads a pass to.
constexpr int64_t most_padding = 256;
constexpr int64_t most_copies = 32;

/// How long one query's list is when memory is shared among many. The second stage serves the few
/// that overflowed the first. No list needs more room than all the items take.
int64_t list_capacity(Stage stage, int64_t items, int64_t k, int64_t copies = 1) {
  const int64_t guess = 2048 + (24 * k);
  const int64_t base =
      stage == Stage::direct ? 8192 + (2 * k) : (stage == Stage::bound ? 8 : 1) * guess;
  return std::min({base * copies, items + group_rows, int64_t{1} << 30});
}

int64_t rows_to_deal(const Batch& batch, int64_t items) {
  if (!batch.listed.given()) return items;
  int64_t longest = 1;
  for (int64_t q = 0; q < batch.queries.rows; ++q)
    longest = std::max(longest, batch.listed.from(q).total(1));
  return longest;
}

class GpuPass final : public Pass {
 public:
  GpuPass(const MatrixView& items, Metric metric, const Codes& codes, bool has_items,
          const Task& task, Job& job)
      : codes_(codes),
        has_items_(has_items),
        rows_(rows_to_deal(task.batch, items.rows)),
        task_(task),
        work_(items.device.index, job),
        wgmma_(cuda::uses_wgmma(work_.gpu())),
        shape_(direct() ? ScreenShape{1, 0, 0}
               : wgmma_ ? wgmma_shape(codes.width, task.size(), work_.gpu())
                        : mma_shape),
        copies_(std::min(task.room.queries / task.size(), most_copies)),
        lists_{metric,
               Rows(items),
               task.batch,
               Rows(task.batch.queries),
               static_cast<int>(task.size()),
               static_cast<int>(task.batch.k),
               static_cast<int>(list_capacity(task.stage, items.rows, task.batch.k, copies_)),
               nullptr,
               nullptr,
               nullptr,
               work_.flag()},
        query_codes_{nullptr, static_cast<int>(round_up(task.size(), shape_.block_queries))} {
    Pending* chosen = nullptr;
    work_.carve([&](Carver& carver) {
      lists_.states = carver.take<QueryState>(query_codes_.padded_count);
      lists_.entries = carver.take<Entry>(task.size() * lists_.capacity);
      lists_.slots = carver.take<int64_t>(task.batch.excluded.total(task.batch.queries.rows) *
                                          IdSet::slots_per_id);
      if (!task.chosen.empty()) chosen = carver.take<Pending>(task.size());
      if (!direct()) {
        query_codes_.bytes =
            carver.take<std::int8_t>(int64_t{query_codes_.padded_count} * codes.width);
      }
    });
    if (chosen != nullptr) work_.upload(chosen, task.chosen.data(), task.size());
    start_queries(work_, lists_, chosen, direct() ? nullptr : &codes, query_codes_);
  }

  [[nodiscard]] Pace pace() const override {
    const int64_t k = lists_.k;
    const int64_t patient = std::max(patient_rows(), k);
    if (direct()) {
      // Every row of a round may be listed, beside the k best so far.
      const int64_t fitting = lists_.capacity >= lists_.items.count
                                  ? lists_.items.count
                                  : (lists_.capacity - k) / group_rows * group_rows;
      return {rows_, std::max<int64_t>(k, 1024), 16, std::min(fitting, patient)};
    }
    // A round that multiplies the items seen by g lists some k (g - 1) candidates, times what the
    // slack adds. Many queries pay for candidates; a few pay for launches, and have longer lists.
    if (lists_.count <= tile_queries && copies_ >= 16)
      return {rows_, std::max<int64_t>(2 * k, 1024), 32, patient};
    return {rows_, std::max<int64_t>(2 * k, 256), k <= 32 ? 4 : 2, patient};
  }

  void enqueue(Round round) override {
    if ((queued_rows_ += round.end - round.first) > 2 * patient_rows()) {
      work_.wait();
      queued_rows_ = round.end - round.first;
    }
    const bool last = round.end == rows_;
    if (direct()) {
      screen_directly(work_, lists_, round);
      merge_lists(work_, lists_, last);
      return;
    }
    const Screen screen{lists_, codes_, query_codes_.bytes,
                        static_cast<int>(round.first / group_rows),
                        static_cast<int>(ceil_div(round.end, group_rows))};
    (wgmma_ ? screen_with_wgmma : screen_with_mma)(
        work_, grid_for(screen.end_group - screen.first_group), screen);
    refine_lists(work_, lists_, codes_, task_.caution, last && has_items_);
  }

  std::vector<Pending> finish() override {
    work_.wait();
    if (*lists_.flag == 0) return {};
    if (direct()) throw Unscorable();
    std::vector<Pending> pending;
    for (const QueryState& state : work_.download(lists_.states, lists_.count)) {
      if (state.outcome == Outcome::unscorable) throw Unscorable();
      if (state.outcome == Outcome::proven) continue;
      pending.push_back({state.query, state.known_level, after(task_.stage)});
    }
    return pending;
  }

  std::vector<Screened> hand_over() override {
    static_assert(sizeof(Candidate) == sizeof(Entry));
    name_rows(work_, lists_, codes_);
    const std::vector<QueryState> states = work_.download(lists_.states, lists_.count);
    std::vector<Screened> lists;
    // Each run of queries comes in one copy, as wide as its longest list.
    constexpr int run = 256;
    for (int first = 0; first < lists_.count; first += run) {
      const auto some = std::span(states).subspan(first, std::min(run, lists_.count - first));
      const size_t width = std::ranges::max(some, {}, &QueryState::kept).kept;
      Candidate* place = handed_.emplace_back(width * some.size()).data();
      if (width > 0) {
        cuda::check(cudaMemcpy2DAsync(place, width * sizeof(Entry),
                                      lists_.entries + (int64_t{first} * lists_.capacity),
                                      bytes_of<Entry>(lists_.capacity), width * sizeof(Entry),
                                      some.size(), cudaMemcpyDeviceToHost, work_.stream()),
                    "copying candidates");
      }
      for (const QueryState& state : some) {
        if (state.outcome == Outcome::unscorable) throw Unscorable();
        lists.push_back({state.levels, state.norm, state.threshold,
                         state.outcome == Outcome::proven, after(task_.stage),
                         std::span(std::exchange(place, place + width), state.kept)});
      }
    }
    work_.wait();
    return lists;
  }

 private:
  [[nodiscard]] bool direct() const { return task_.stage == Stage::direct; }

  /// The rows that take some tens of milliseconds. The host never queues much more than this, so
  /// that progress is real and a cancelled job ends soon.
  [[nodiscard]] int64_t patient_rows() const {
    const int64_t products = direct() ? int64_t{1} << 35 : int64_t{1} << 45;
    const int64_t queries = direct() ? lists_.count : round_up(lists_.count, most_padding);
    return std::max<int64_t>(products / queries / (lists_.items.dimensions + 32), group_rows);
  }

  /// Slices the groups so that the blocks fill whole waves, at the least cost in starting them.
  [[nodiscard]] dim3 grid_for(int groups) const {
    const int query_blocks = query_codes_.padded_count / shape_.block_queries;
    const int wave = cuda::facts_of(work_.gpu()).multiprocessors * shape_.blocks_per_multiprocessor;
    int best = 1;
    int64_t least_cost = INT64_MAX;
    for (int waves = 1; waves <= 32; ++waves) {
      const int slices = std::clamp(waves * wave / query_blocks, 1, groups);
      const int64_t cost = ceil_div(slices * query_blocks, wave) *
                           ((ceil_div(groups, slices) * codes_.width) + shape_.start_cost);
      if (cost < least_cost) best = slices;
      least_cost = std::min(least_cost, cost);
    }
    return {static_cast<unsigned>(query_blocks), static_cast<unsigned>(best)};
  }

  const Codes& codes_;
  bool has_items_;
  int64_t rows_;
  const Task& task_;
  std::vector<Buffer<Candidate>> handed_;
  cuda::Workspace work_;
  bool wgmma_;
  ScreenShape shape_;
  int64_t copies_;
  Lists lists_;
  QueryCodes query_codes_;
  int64_t queued_rows_ = 0;
};

class GpuEngine final : public Engine {
 public:
  GpuEngine(const MatrixView& items, Metric metric) : items_(items), metric_(metric) {}

  [[nodiscard]] CodeSize code_size(const Job&) const override { return knn::code_size(items_); }

  size_t encode(std::vector<double> centre, int64_t, Job& job) override {
    storage_ = encode_items(items_, metric_, centre, job, codes_);
    return storage_ ? code_size(job).kept : 0;
  }

  void let_go_of_items() override { items_.data = nullptr; }

  void check_items(Job& job) const override { knn::check_items(items_, job); }

  [[nodiscard]] Demand demand(Stage stage, int64_t k, const Job&) const override {
    if (k > int64_t{1} << 28) throw InputError("a GPU takes k up to 268435456: use the CPU");
    const bool direct = stage == Stage::direct;
    const int width = direct ? 0 : code_width(items_.columns);
    if (!direct && (items_.rows <= group_rows || items_.rows < 8 * k || width > most_code_width))
      return {};
    const size_t padded = sizeof(QueryState) + width;
    const size_t each =
        padded + sizeof(Pending) + bytes_of<Entry>(list_capacity(stage, items_.rows, k));
    // Lists take up to this much, which the memory pool keeps between searches.
    constexpr size_t most_bytes = size_t{900} << 20;
    const auto fitting = std::max<int64_t>(static_cast<int64_t>(most_bytes / each), 1);
    return {(direct ? 0 : most_padding * padded) + (5 * Carver::alignment), each,
            std::min<int64_t>(fitting, 16384), most_copies};
  }

  [[nodiscard]] std::unique_ptr<Pass> begin(const Task& task, Job& job) const override {
    return std::make_unique<GpuPass>(items_, metric_, codes_, items_.data != nullptr, task, job);
  }

 private:
  MatrixView items_;
  Metric metric_;
  Codes codes_{};
  std::shared_ptr<void> storage_;
};

}  // namespace

std::unique_ptr<Engine> make_cuda_engine(const MatrixView& items, Metric metric) {
  return std::make_unique<GpuEngine>(items, metric);
}

}  // namespace ilk::knn
