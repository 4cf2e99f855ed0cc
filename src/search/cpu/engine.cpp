// Items on the CPU.
#include "core/simd.hpp"
#include "search/cpu/passes.hpp"
#include "search/cpu/sums.hpp"

namespace ilk::knn {
namespace {

class CpuEngine final : public Engine {
 public:
  CpuEngine(const RowSet& items, Metric metric) : items_(items), metric_(metric) {}

  [[nodiscard]] CodeSize code_size(const Job& job) const override {
    const size_t kept = ItemCodes::kept_bytes(items_, metric_);
    const CodeSize tree = Tree::suits(items_, metric_) ? Tree::size_for(items_) : CodeSize{};
    return {.kept = std::max(kept, tree.kept),
            .peak = std::max(kept + ItemCodes::scratch_bytes(items_, job), tree.peak)};
  }

  size_t encode(std::vector<double> centre, int64_t queries, Job& job) override {
    if (queries >= Tree::queries_that_repay && Tree::suits(items_, metric_)) {
      check_items(job);
      tree_ = Tree::build(items_, job);
    }
    if (!tree_) codes_ = ItemCodes::encode(items_, metric_, centre, job);
    return stored_codes().size();
  }

  [[nodiscard]] std::string_view stored_codes() const override {
    if (tree_) return tree_->block;
    return codes_ ? codes_->block : std::string_view();
  }

  bool adopt(std::string_view codes) override {
    if (Tree::suits(items_, metric_)) tree_ = Tree::adopt(items_, codes);
    if (!tree_) codes_ = ItemCodes::adopt(items_, metric_, codes);
    return tree_ || codes_;
  }

  void check_items(Job& job) const override {
    const int workers = job.workers_for(static_cast<double>(items_.rows * items_.columns) / 4);
    job.for_each(ceil_div(items_.rows, group_rows), workers, [&](int64_t group, int /*worker*/) {
      for (int64_t id = group * group_rows; id < std::min(items_.rows, (group + 1) * group_rows);
           ++id) {
        const void* row = items_.row(id);
        double norm = 0;
        checked_norms(items_.stored, {&row, 1}, &norm);
      }
    });
  }

  [[nodiscard]] Demand demand(Stage stage, int64_t k, const Job& job) const override {
    if (stage != Stage::direct && tree_)
      return 4 * k < items_.rows ? tree_demand(k, job) : Demand{};
    return stage == Stage::direct ? direct_demand(items_, k, job)
                                  : screen_demand(items_, stage, k, job);
  }

  [[nodiscard]] std::unique_ptr<Pass> begin(const Task& task, Job& job) const override {
    if (task.batch.listed.given()) return begin_listed(items_, metric_, task, job);
    if (task.stage != Stage::direct && tree_) return begin_tree(*tree_, task, job);
    return task.stage != Stage::direct && codes_ ? begin_screen(items_, *codes_, task, job)
                                                 : begin_direct(items_, metric_, task, job);
  }

 private:
  RowSet items_;
  Metric metric_;
  std::optional<ItemCodes> codes_;
  std::optional<Tree> tree_;
};

}  // namespace

std::unique_ptr<Engine> make_cpu_engine(const RowSet& items, Metric metric) {
  choose_instruction_set();
  return std::make_unique<CpuEngine>(items, metric);
}

}  // namespace ilk::knn
