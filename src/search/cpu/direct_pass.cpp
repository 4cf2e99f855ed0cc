// A pass over the stored rows: through a float32 screen while that filters, else all in float64.
#include "search/cpu/direct.hpp"
#include "search/cpu/passes.hpp"
#include "search/cpu/sums.hpp"

namespace ilk::knn {
namespace {

constexpr int64_t most_in_block = 192;

/// One block of queries on one slice of the items.
class Scan {
 public:
  Scan(const MatrixView& items, Metric metric, std::vector<const float*> queries, int64_t k)
      : items_(items) {
    const int64_t count = std::ssize(queries);
    block_.metric = metric;
    block_.dimensions = items.columns;
    block_.queries = std::move(queries);
    block_.norms.resize(round_up(count, widest_panel));
    block_.thresholds.resize(count, -infinity);
    block_.thresholds.resize(block_.norms.size(), infinity);
    block_.widened = Buffer<double>(count * round_up(items.columns, sum_lanes));
    block_.best.reserve(count);
    finite_norms(block_.queries, items.columns, block_.norms.data());
    for (int64_t q = 0; q < count; ++q) {
      widen(block_.queries[q], items.columns, block_.widened_query(q));
      block_.best.emplace_back(k);
    }
  }

  void take(int64_t first, int64_t end) {
    if (block_.queries.size() <= 2) {
      take_pairs(first, end);
      return;
    }
    for (; first < end; first += strip_rows) {
      const bool follows =
          items_.row_stride == items_.columns && first + (2 * strip_rows) <= items_.rows;
      Strip strip{.first_id = first,
                  .count = static_cast<int>(std::min<int64_t>(strip_rows, end - first)),
                  .rows = {},
                  .norms = {},
                  .ahead = items_.row<float>(follows ? first + strip_rows : first),
                  .ahead_step = follows ? strip_rows : 0};
      for (int r = 0; r < strip_rows; ++r) {
        strip.rows[r] = items_.row<float>(std::min(first + r, end - 1));
      }
      finite_norms(strip.rows, items_.columns, strip.norms);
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
    } else if (screen_strip(block_, strip) * 10 > strip.count * std::ssize(block_.queries)) {
      resting_ = rest_ = std::min(2 * rest_ + 2, 256);
    } else {
      rest_ = 0;
    }
  }

  // So few queries would leave the lanes of a panel empty, and memory is the limit anyway.
  void take_pairs(int64_t first, int64_t end) {
    constexpr int64_t most_rows = 64;
    const int64_t step = std::clamp<int64_t>(32768 / items_.columns, 1, most_rows);
    const float* pointers[most_rows];
    double norms[most_rows] = {};
    double sums[most_rows];
    for (; first < end; first += step) {
      const std::span rows(pointers, std::min(step, end - first));
      for (int64_t r = 0; r < std::ssize(rows); ++r) rows[r] = items_.row<float>(first + r);
      if (block_.metric == Metric::cosine) finite_norms(rows, items_.columns, norms);
      for (int64_t q = 0; q < std::ssize(block_.queries); ++q) {
        exact_sums(term_of(block_.metric), block_.widened_query(q), rows, items_.columns, sums);
        for (int64_t r = 0; r < std::ssize(rows); ++r) {
          if (!std::isfinite(sums[r])) throw NotFinite();
          const double key = key_of(block_.metric, sums[r], block_.norms[q], norms[r]);
          if (key > block_.thresholds[q]) block_.offer(q, key, first + r);
        }
      }
    }
  }

  const MatrixView& items_;
  DirectBlock block_;
  int resting_ = 0;
  int rest_ = 0;
};

class DirectPass final : public Pass {
 public:
  DirectPass(const MatrixView& items, Metric metric, const Task& task, Job& job)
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
    std::vector<const float*> queries;
    for (int64_t q = split_.first_query(block); q < split_.first_query(block + 1); ++q) {
      queries.push_back(task_.batch.queries.row<float>(task_.query(q)));
    }
    return std::make_unique<Scan>(items_, metric_, std::move(queries), task_.batch.k);
  }

  const MatrixView& items_;
  Metric metric_;
  const Task& task_;
  Job& job_;
  double nanoseconds_;
  Split split_;
  std::vector<std::unique_ptr<Scan>> scans_;  ///< by block, then slice
};

}  // namespace

void finite_norms(std::span<const float* const> rows, int64_t dimensions, double* norms) {
  exact_sums(Term::square, nullptr, rows, dimensions, norms);
  for (double& norm : std::span(norms, rows.size())) {
    if (!std::isfinite(norm)) throw NotFinite();
    norm = std::sqrt(norm);
  }
}

Demand direct_demand(const MatrixView& items, int64_t k, const Job& job) {
  // A query is held widened and in both kinds of panel. Each block pads its panels and has a strip.
  const size_t row = bytes_of<double>(items.columns + sum_lanes);
  return {.fixed_bytes = job.threads() * (widest_panel + strip_rows) * row,
          .bytes_per_query = (3 * row) + TopK::bytes(k),
          .most_queries = most_in_block * job.threads(),
          .most_copies = job.threads()};
}

std::unique_ptr<Pass> begin_direct(const MatrixView& items, Metric metric, const Task& task,
                                   Job& job) {
  return std::make_unique<DirectPass>(items, metric, task, job);
}

}  // namespace ilk::knn
