// Gathering the results of some queries from one part of the items after another.
#pragma once

#include <vector>

#include "core/buffer.hpp"
#include "core/top_k.hpp"
#include "search/searcher.hpp"

namespace ilk::knn {

class Collector {
 public:
  Collector(const Collector&) = delete;
  Collector& operator=(const Collector&) = delete;
  virtual ~Collector() = default;

  /// Adds what `searcher` finds for `batch`: our queries from `first`, whose k, floors and output
  /// are set here. Adding the same rows again changes nothing, so work that failed on one device
  /// can be redone on another.
  virtual void take(const Searcher& searcher, Batch batch, int64_t first, Job& job) = 0;
  /// The k that it first asks of `rows` rows.
  [[nodiscard]] virtual int64_t k_for(int64_t rows) const = 0;

 protected:
  Collector(Metric metric, int64_t queries, std::optional<double> threshold);

  Metric metric_;
  int64_t queries_;
  double floor_;  ///< the key just below the threshold's
};

/// Keeps the best k in the caller's output. What it has found sets the floors for the next part.
class BestCollector final : public Collector {
 public:
  BestCollector(Metric metric, int64_t queries, int64_t k, std::optional<double> threshold,
                const SearchOutput& output)
      : Collector(metric, queries, threshold), k_(k), output_(output) {}

  void take(const Searcher& searcher, Batch batch, int64_t first, Job& job) override;
  [[nodiscard]] int64_t k_for(int64_t rows) const override { return std::min(k_, rows); }
  /// Completes the output.
  void finish(Job& job);

 private:
  /// Where results are merged: the output or, if that is on a GPU, a copy on the host.
  SearchOutput host_table(Job& job);
  void merge(const SearchOutput& best, int64_t first, const Batch& found, Job& job) const;

  int64_t k_;
  SearchOutput output_;
  bool started_ = false;
  Buffer<double> scores_;
  Buffer<int64_t> ids_;
};

/// A range search threw this because its results passed the memory that they were given.
struct TooManyResults : std::exception {};

/// Keeps all that reaches the threshold. It asks for a top k above that floor, and asks again with
/// a larger k for the queries that fill theirs.
class RangeCollector final : public Collector {
 public:
  /// One query alone may pass `most_results`.
  RangeCollector(Metric metric, int64_t queries, double threshold, int64_t most_results);

  void take(const Searcher& searcher, Batch batch, int64_t first, Job& job) override;
  [[nodiscard]] int64_t k_for(int64_t rows) const override;
  /// Best first.
  [[nodiscard]] std::span<const Scored> found(int64_t query) const { return found_[query]; }
  [[nodiscard]] int64_t results() const { return results_; }

 private:
  /// Returns the queries whose k was too small. Query q of `batch` is our `first + numbers[q]`.
  std::vector<int64_t> take_top(const Searcher& searcher, const Batch& batch, int64_t first,
                                std::span<const int64_t> numbers, Job& job);

  std::vector<std::vector<Scored>> found_;
  int64_t k_;
  int64_t results_ = 0;
  int64_t most_results_;
};

}  // namespace ilk::knn
