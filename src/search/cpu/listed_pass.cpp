// A pass that scores each query's own list of rows.
#include "search/cpu/passes.hpp"
#include "search/cpu/sums.hpp"

namespace ilk::knn {
namespace {

class ListedPass final : public Pass {
 public:
  ListedPass(const RowSet& items, Metric metric, const Task& task, Job& job)
      : items_(items), metric_(metric), batch_(task.batch), job_(job) {}

  [[nodiscard]] Pace pace() const override { return one_round; }

  void enqueue(Round /*round*/) override {
    const int64_t queries = batch_.queries.rows;
    const auto pairs = static_cast<double>(batch_.listed.total(queries) + queries);
    job_.for_each(queries, job_.workers_for(pairs * static_cast<double>(50 + items_.columns) / 4),
                  [&](int64_t query, int /*worker*/) { answer(query); });
  }

  std::vector<Pending> finish() override { return {}; }

 private:
  void answer(int64_t query) {
    const void* own = batch_.queries.row(query);
    double norm = 0;
    checked_norms(batch_.queries, {&own, 1}, &norm);
    const Buffer<double> left(round_up(items_.columns, sum_lanes));
    widen(batch_.queries, own, left.data());
    const std::span<const int64_t> rows = batch_.listed.list(query);
    TopK best(std::min(batch_.k, std::ssize(rows) + 1), batch_.floor(query));
    double keys[key_run];
    for (size_t first = 0; first < rows.size(); first += key_run, job_.advance()) {
      const auto run = rows.subspan(first, std::min(key_run, rows.size() - first));
      const void* pointers[key_run];
      for (size_t i = 0; i < run.size(); ++i) pointers[i] = items_.row(run[i]);
      exact_keys(metric_, left.data(), norm, items_.stored, {pointers, run.size()}, keys);
      for (size_t i = 0; i < run.size(); ++i) best.offer({keys[i], run[i]});
    }
    write_results(batch_, query, metric_, best.sorted(job_));
  }

  const RowSet& items_;
  Metric metric_;
  const Batch& batch_;
  Job& job_;
};

}  // namespace

std::unique_ptr<Pass> begin_listed(const RowSet& items, Metric metric, const Task& task, Job& job) {
  return std::make_unique<ListedPass>(items, metric, task, job);
}

}  // namespace ilk::knn
