// A pass over the stored rows: through a float32 screen while that filters, else all in float64.
#include <bit>

#include "core/elements.hpp"
#include "search/cpu/direct.hpp"
#include "search/cpu/passes.hpp"
#include "search/cpu/sums.hpp"

namespace ilk::knn {
namespace {

constexpr int64_t most_in_block = 192;
constexpr int64_t most_paired = 2;

/// One block of queries on one slice of the items.
class Scan {
 public:
  Scan(const RowSet& items, Metric metric, const Task& task, int64_t first, int64_t end)
      : items_(items), vetoes_(task, first, end) {
    const MatrixView& queries = task.batch.queries;
    const int64_t count = end - first;
    block_.metric = metric;
    block_.layout = items.stored;
    block_.rounded = is_wide(items.type()) || is_wide(queries.type);
    block_.queries = count;
    block_.vetoes = vetoes_.data();
    block_.norms.resize(round_up(count, widest_panel));
    block_.thresholds.resize(block_.norms.size(), infinity);
    block_.widened = Buffer<double>(count * round_up(items.columns, sum_lanes));
    block_.best.reserve(count);
    for (int64_t q = 0; q < count; ++q) {
      const void* row = queries.row(task.query(first + q));
      checked_norms(queries, {&row, 1}, &block_.norms[q]);
      widen(queries, row, block_.widened_query(q));
      block_.thresholds[q] = task.batch.floor(task.query(first + q));
      block_.best.emplace_back(task.batch.k, block_.thresholds[q]);
      if (count <= most_paired && !block_.rounded && is_plain_float32(items.stored) &&
          items.columns >= RowQuery::least_dimensions) {
        narrowed_.insert(narrowed_.end(), block_.widened_query(q),
                         block_.widened_query(q) + items.columns);
      }
    }
  }

  void take(int64_t first, int64_t end) {
    if (block_.queries <= most_paired) {
      take_pairs(first, end);
      return;
    }
    const auto step = static_cast<int64_t>(strip_rows * size_of(items_.type()));
    for (; first < end; first += strip_rows) {
      const bool follows = items_.packed() && first + (2 * strip_rows) <= items_.rows;
      Strip strip{
          .first_row = first,
          .count = static_cast<int>(std::min<int64_t>(strip_rows, end - first)),
          .rows = {},
          .norms = {},
          .ahead = static_cast<const char*>(items_.row(follows ? first + strip_rows : first)),
          .ahead_step = follows ? step : 0};
      for (int r = 0; r < strip_rows; ++r) strip.rows[r] = items_.row(std::min(first + r, end - 1));
      checked_norms(items_.stored, strip.rows, strip.norms);
      take_strip(strip);
    }
  }

  [[nodiscard]] TopK& best(int64_t query) { return block_.best[query]; }

 private:
  // A survivor costs about as much as eight pairs do in float64. While there are more than that,
  // the screen rests, for longer each time.
  void take_strip(const Strip& strip) {
    if (resting_ > 0) {
      --resting_;
      score_strip(block_, strip);
    } else if (screen_strip(block_, strip) * 10 > strip.count * block_.queries) {
      resting_ = rest_ = std::min(2 * rest_ + 2, 256);
    } else {
      rest_ = 0;
    }
  }

  // So few queries would leave the lanes of a panel empty.
  void take_pairs(int64_t first, int64_t end) {
    const int64_t step = std::clamp<int64_t>(32768 / items_.columns, 1, key_run);
    const void* pointers[key_run];
    for (; first < end; first += step) {
      const std::span rows(pointers, std::min(step, end - first));
      items_.rows_from(first, rows);
      for (int64_t q = 0; q < block_.queries; ++q) take_run(q, first, rows);
    }
  }

  void take_run(int64_t q, int64_t first, std::span<const void* const> rows) {
    const int64_t columns = items_.columns;
    const bool open = block_.thresholds[q] == -infinity;
    std::uint64_t passing = ~std::uint64_t{0} >> (64 - rows.size());
    if (!narrowed_.empty() && !open) {
      passing = screen_rows(
          block_.metric, {&narrowed_[q * columns], columns, block_.norms[q], block_.thresholds[q]},
          rows);
    }
    const void* survivors[key_run];
    int64_t numbers[key_run];
    size_t count = 0;
    for (; passing != 0; passing &= passing - 1, ++count) {
      survivors[count] = rows[std::countr_zero(passing)];
      numbers[count] = first + std::countr_zero(passing);
    }
    if (count == 0) return;
    double keys[key_run];
    exact_keys(block_.metric, block_.widened_query(q), block_.norms[q], items_.stored,
               {survivors, count}, keys);
    for (size_t i = 0; i < count; ++i) {
      if (keys[i] > block_.thresholds[q]) block_.offer(q, keys[i], numbers[i]);
    }
  }

  const RowSet& items_;
  Vetoes vetoes_;
  DirectBlock block_;
  std::vector<float> narrowed_;  ///< the queries, where `screen_rows` can take them
  int resting_ = 0;
  int rest_ = 0;
};

class DirectPass final : public Pass {
 public:
  DirectPass(const RowSet& items, Metric metric, const Task& task, Job& job)
      : items_(items),
        metric_(metric),
        task_(task),
        job_(job),
        nanoseconds_(static_cast<double>(items.rows * (items.columns + 32)) / 24),
        split_(task, most_in_block, nanoseconds_, job),
        scans_(split_.tasks()) {}

  [[nodiscard]] Pace pace() const override { return split_.pace(items_.rows, nanoseconds_); }

  void enqueue(Round round) override {
    job_.for_each(split_.tasks(), split_.workers, [&](int64_t task, int /*worker*/) {
      if (!scans_[task]) scans_[task] = make_scan(task / split_.slices);
      const auto edge = [&](int64_t slice) {
        return round.first + ((round.end - round.first) * slice / split_.slices);
      };
      scans_[task]->take(edge(task % split_.slices), edge((task % split_.slices) + 1));
    });
  }

  std::vector<Pending> finish() override {
    const int workers =
        job_.workers_for(50.0 * static_cast<double>(split_.queries * task_.batch.k));
    job_.for_each(split_.blocks, workers, [&](int64_t block, int /*worker*/) {
      const int64_t first = split_.first_query(block);
      for (int64_t q = first; q < split_.first_query(block + 1); ++q, job_.advance()) {
        TopK& best = scans_[block * split_.slices]->best(q - first);
        for (int64_t slice = 1; slice < split_.slices; ++slice) {
          best.merge(scans_[(block * split_.slices) + slice]->best(q - first));
        }
        write_results(task_.batch, task_.query(q), metric_, best.sorted(job_));
      }
    });
    return {};
  }

 private:
  [[nodiscard]] std::unique_ptr<Scan> make_scan(int64_t block) const {
    return std::make_unique<Scan>(items_, metric_, task_, split_.first_query(block),
                                  split_.first_query(block + 1));
  }

  const RowSet& items_;
  Metric metric_;
  const Task& task_;
  Job& job_;
  double nanoseconds_;
  Split split_;
  std::vector<std::unique_ptr<Scan>> scans_;  ///< by block, then slice
};

}  // namespace

Demand direct_demand(const RowSet& items, int64_t k, const Job& job) {
  // A query is held widened and in both kinds of panel. Each block pads its panels and has a strip.
  const size_t row = bytes_of<double>(items.columns + sum_lanes);
  return {.fixed_bytes = job.threads() * (widest_panel + (2 * strip_rows)) * row,
          .bytes_per_query = (3 * row) + TopK::bytes(k) + sizeof(QuickVeto),
          .most_queries = most_in_block * job.threads(),
          .most_copies = job.threads()};
}

std::unique_ptr<Pass> begin_direct(const RowSet& items, Metric metric, const Task& task, Job& job) {
  return std::make_unique<DirectPass>(items, metric, task, job);
}

}  // namespace ilk::knn
