// Sparse items on the CPU. Every pass proves its answers, with postings or without.
#include <optional>
#include <utility>

#include "core/budget.hpp"
#include "core/simd.hpp"
#include "search/cpu/passes.hpp"
#include "search/cpu/sparse/visitor.hpp"

namespace ilk::knn {
namespace {

/// A part of the direct stage.
constexpr int64_t direct_rows = 2048;

/// The queries that go through a block together, while its frequent columns are in the cache.
int64_t longest_run(int64_t k) {
  return std::clamp<int64_t>((128 << 10) / static_cast<int64_t>(TopK::bytes(k)), 1, 128);
}

class SparsePass final : public Pass {
 public:
  /// Without `postings` the items are not yet checked.
  SparsePass(const RowSet& items, Metric metric, const Postings* postings, const Task& task,
             Job& job)
      : items_(items),
        metric_(metric),
        postings_(postings),
        screens_(postings != nullptr && task.stage != Stage::direct),
        parts_(screens_ ? std::ssize(postings->blocks) : ceil_div(items.rows, direct_rows)),
        task_(task),
        job_(job) {
    if (task.batch.listed.given()) parts_ = 1;
  }

  [[nodiscard]] Pace pace() const override { return one_round; }

  void enqueue(Round /*round*/) override {
    const int64_t queries = task_.size();
    const int workers = std::min(job_.workers_for(nanoseconds()), workers_that_fit());
    if (queries >= workers || parts_ == 1) {
      const int64_t run = std::min(screens_ ? longest_run(task_.batch.k) : 1,
                                   ceil_div(queries, workers > 1 ? 8 * workers : 1));
      job_.for_each(ceil_div(queries, run), workers, [&](int64_t task, int /*worker*/) {
        const int64_t first = task * run;
        std::vector<TopK> best = find(first, std::min(queries, first + run), 0, 1);
        for (int64_t i = 0; i < std::ssize(best); ++i) write(first + i, best[i]);
      });
      return;
    }
    const int64_t slices = std::min<int64_t>(workers, parts_);
    for (int64_t query = 0; query < queries; ++query) {
      std::vector<std::vector<TopK>> best(slices);
      job_.for_each(slices, workers, [&](int64_t slice, int /*worker*/) {
        best[slice] = find(query, query + 1, slice, slices);
      });
      for (int64_t slice = 1; slice < slices; ++slice) best[0][0].merge(best[slice][0]);
      write(query, best[0][0]);
    }
  }

  std::vector<Pending> finish() override { return {}; }

 private:
  /// Each holds a query. `Demand` allows for one as long as the items are.
  [[nodiscard]] int workers_that_fit() const {
    int64_t longest = 0;
    for (int64_t q = 0; q < task_.size(); ++q)
      longest = std::max(longest, task_.batch.queries.slice(task_.query(q), 1).entries());
    if (longest < 1 << 12) return job_.threads();
    const size_t each = Visitor::bytes_per_term * longest;
    require_memory(Device::cpu(), each, "the longest query", job_);
    return static_cast<int>(grant_units(
        Device::cpu(), {.wanted = job_.threads(), .each = each, .share = 1, .reserve = 0}, job_));
  }

  [[nodiscard]] double nanoseconds() const {
    const Batch& batch = task_.batch;
    const int64_t rows =
        batch.listed.given() ? batch.listed.total(task_.size()) : task_.size() * items_.rows;
    const auto bytes = static_cast<double>(rows) * static_cast<double>(row_bytes(items_.stored));
    return screens_ ? (bytes / 1000) + static_cast<double>(task_.size() * (300 + (50 * batch.k)))
                    : bytes / 6;
  }

  /// The best of every `step`-th part from `first_part`, for queries [first, end) of the task.
  std::vector<TopK> find(int64_t first, int64_t end, int64_t first_part, int64_t step) {
    thread_local Visitor kept;
    // Progress callbacks may search too, so the memory is this call's alone until it returns.
    Visitor visitor = std::exchange(kept, {});
    const Batch& batch = task_.batch;
    const Vetoes vetoes(task_, first, end);
    std::vector<TopK> best;
    best.reserve(end - first);
    for (int64_t q = first; q < end; ++q) best.emplace_back(batch.k, batch.floor(task_.query(q)));
    for (int64_t part = first_part; part < parts_; part += step) {
      for (int64_t i = 0; i < end - first; ++i, job_.advance()) {
        if (part == first_part || end - first > 1)
          visitor.load(batch.queries, task_.query(first + i));
        if (screens_) fetch_ahead(postings_->blocks[part], first + i, end);
        visit_part(visitor, first + i, part,
                   {.items = items_,
                    .postings = postings_,
                    .metric = metric_,
                    .veto = vetoes.data() != nullptr ? vetoes.data() + i : nullptr,
                    .best = best[i],
                    .k = batch.k,
                    .job = job_});
      }
    }
    if (visitor.is_worth_keeping()) kept = std::move(visitor);
    return best;
  }

  /// Where columns are many and short, a query would otherwise spend its time waiting for memory.
  [[gnu::always_inline]] void fetch_ahead(const Block& block, int64_t q, int64_t end) const {
    if (block.slots.size() < 1 << 17) return;
    const auto columns_of = [&](int64_t later) {
      const MatrixView row = task_.batch.queries.slice(task_.query(later), 1);
      return std::span(row.indices + row.offsets[0], std::min<int64_t>(row.entries(), 32));
    };
    if (q + 2 < end) block.fetch_slots(columns_of(q + 2));
    if (q + 1 < end) block.fetch_singles(columns_of(q + 1));
  }

  void visit_part(Visitor& visitor, int64_t q, int64_t part, const Visit& visit) const {
    if (task_.batch.listed.given()) {
      const std::span<const int64_t> rows = task_.batch.listed.list(task_.query(q));
      for (size_t i = 0; i < rows.size() && postings_ == nullptr; ++i)
        check_sparse_rows(items_, rows[i], rows[i] + 1);
      visitor.score(visit, rows);
    } else if (screens_) {
      visitor.screen(visit, postings_->blocks[part]);
    } else {
      const int64_t first = part * direct_rows;
      const int64_t count = std::min(direct_rows, items_.rows - first);
      if (q == 0 && postings_ == nullptr) check_sparse_rows(items_, first, first + count);
      visitor.score_allowed(visit, count, [&](int64_t i) { return first + i; });
    }
  }

  void write(int64_t q, TopK& best) {
    write_results(task_.batch, task_.query(q), metric_, best.sorted(job_));
  }

  const RowSet& items_;
  Metric metric_;
  const Postings* postings_;
  bool screens_;
  int64_t parts_;
  const Task& task_;
  Job& job_;
};

class SparseEngine final : public Engine {
 public:
  SparseEngine(const RowSet& items, Metric metric) : items_(items), metric_(metric) {}

  [[nodiscard]] CodeSize code_size(const Job& job) const override {
    return Postings::size_for(items_, job);
  }

  size_t encode(std::vector<double> /*centre*/, int64_t /*queries*/, Job& job) override {
    return postings_.emplace(Postings::build(items_, metric_, job)).bytes();
  }

  void check_items(Job& job) const override {
    job.for_each(ceil_div(items_.rows, direct_rows),
                 job.workers_for(static_cast<double>(items_.bytes()) / 16),
                 [&](int64_t part, int /*worker*/) {
                   check_sparse_rows(items_, part * direct_rows,
                                     std::min(items_.rows, (part + 1) * direct_rows));
                 });
  }

  [[nodiscard]] Demand demand(Stage stage, int64_t k, const Job& job) const override {
    const bool direct = stage == Stage::direct;
    const size_t query = Visitor::bytes_per_term * row_bytes(items_.stored) / 8;
    const size_t screen = (longest_run(k) * TopK::bytes(k)) +
                          (Visitor::bytes_per_row * std::min(items_.rows, most_block_rows));
    return {.fixed_bytes = job.threads() * ((2 * TopK::bytes(k)) + query + (direct ? 0 : screen)),
            .bytes_per_query = 8,
            .most_queries = int64_t{direct ? 64 : 4096} * job.threads()};
  }

  [[nodiscard]] std::unique_ptr<Pass> begin(const Task& task, Job& job) const override {
    return std::make_unique<SparsePass>(items_, metric_, postings_ ? &*postings_ : nullptr, task,
                                        job);
  }

 private:
  RowSet items_;
  Metric metric_;
  std::optional<Postings> postings_;
};

}  // namespace

std::unique_ptr<Engine> make_sparse_engine(const RowSet& items, Metric metric) {
  choose_instruction_set();
  return std::make_unique<SparseEngine>(items, metric);
}

}  // namespace ilk::knn
