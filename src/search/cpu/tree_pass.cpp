// A pass through the k-d tree, which always proves its answers.
#include "search/cpu/passes.hpp"
#include "search/cpu/sums.hpp"

namespace ilk::knn {
namespace {

constexpr int64_t run_queries = 32;

class TreePass final : public Pass {
 public:
  TreePass(const Tree& tree, const Task& task, Job& job) : tree_(tree), task_(task), job_(job) {}

  [[nodiscard]] Pace pace() const override { return one_round; }

  void enqueue(Round /*round*/) override {
    const int64_t queries = task_.size();
    const int workers = job_.workers_for(static_cast<double>(queries * 200 * tree_.dimensions));
    job_.for_each(ceil_div(queries, run_queries), workers, [&](int64_t run, int /*worker*/) {
      answer(run * run_queries, std::min(queries, (run + 1) * run_queries));
    });
  }

  std::vector<Pending> finish() override { return {}; }

 private:
  void answer(int64_t first, int64_t end) {
    const Batch& batch = task_.batch;
    const Vetoes vetoes(task_, first, end);
    TopK best(batch.k);
    for (int64_t q = first; q < end; ++q, job_.advance()) {
      const int64_t query = task_.query(q);
      const void* row = batch.queries.row(query);
      double norm = 0;
      checked_norms(batch.queries, {&row, 1}, &norm);
      double values[sum_lanes];
      widen(batch.queries, row, values);
      best.reset(batch.floor(query));
      const QuickVeto* veto = vetoes.data() != nullptr ? vetoes.data() + (q - first) : nullptr;
      walk_tree(tree_, {values, veto, best});
      write_results(batch, query, Metric::l2, best.sorted(job_));
    }
  }

  const Tree& tree_;
  const Task& task_;
  Job& job_;
};

}  // namespace

Demand tree_demand(int64_t k, const Job& job) {
  return {.fixed_bytes = job.threads() * 2 * TopK::bytes(k),
          .bytes_per_query = 8,
          .most_queries = 8192 * job.threads()};
}

std::unique_ptr<Pass> begin_tree(const Tree& tree, const Task& task, Job& job) {
  return std::make_unique<TreePass>(tree, task, job);
}

}  // namespace ilk::knn
