// Items on the CPU.
#include "core/simd.hpp"
#include "search/cpu/passes.hpp"

namespace ilk::knn {
namespace {

class CpuEngine final : public Engine {
 public:
  CpuEngine(const MatrixView& items, Metric metric) : items_(items), metric_(metric) {}

  [[nodiscard]] CodeSize code_size(const Job& job) const override {
    const size_t kept = ItemCodes::kept_bytes(items_, metric_);
    return {.kept = kept, .peak = kept + ItemCodes::scratch_bytes(items_, job)};
  }

  void encode(std::vector<double> centre, Job& job) override {
    codes_ = std::make_unique<ItemCodes>(items_, metric_, std::move(centre), job);
  }

  void check_items(Job& job) const override {
    const int workers = job.workers_for(static_cast<double>(items_.rows * items_.columns) / 4);
    job.for_each(ceil_div(items_.rows, group_rows), workers, [&](int64_t group, int /*worker*/) {
      for (int64_t id = group * group_rows; id < std::min(items_.rows, (group + 1) * group_rows);
           ++id) {
        const auto* row = items_.row<float>(id);
        double norm = 0;
        finite_norms({&row, 1}, items_.columns, &norm);
      }
    });
  }

  [[nodiscard]] Demand demand(Stage stage, int64_t k, const Job& job) const override {
    return stage == Stage::direct ? direct_demand(items_, k, job) : screen_demand(items_, k, job);
  }

  [[nodiscard]] std::unique_ptr<Pass> begin(const Task& task, Job& job) const override {
    return task.stage == Stage::direct ? begin_direct(items_, metric_, task, job)
                                       : begin_screen(items_, *codes_, task, job);
  }

 private:
  MatrixView items_;
  Metric metric_;
  std::unique_ptr<ItemCodes> codes_;
};

}  // namespace

std::unique_ptr<Engine> make_cpu_engine(const MatrixView& items, Metric metric) {
  choose_instruction_set();
  return std::make_unique<CpuEngine>(items, metric);
}

}  // namespace ilk::knn
