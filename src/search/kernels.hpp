// What search asks of a device.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/job.hpp"
#include "ilk/search.hpp"

namespace ilk::knn {

/// The ways to answer a query, cheapest first. A query moves on until one of them proves its
/// answer.
enum class Stage : std::uint8_t {
  guess,   ///< 8-bit screen under thresholds that are very likely safe, and checked afterwards
  bound,   ///< 8-bit screen under thresholds that are certainly safe
  direct,  ///< float32 screen, or none, on the stored rows; it needs no codes and always succeeds
};

constexpr Stage after(Stage stage) { return stage == Stage::guess ? Stage::bound : Stage::direct; }

/// A query that a stage could not answer.
struct Pending {
  int64_t query;
  float threshold;  ///< a level that k items are known to reach
  Stage next;
};

/// Queries and the place for their results, all in the engine's memory.
struct Batch {
  MatrixView queries;
  int64_t k = 0;  ///< from 1 to the number of items
  double* scores = nullptr;
  int64_t* ids = nullptr;
};

/// One stage's work on part of a batch.
struct Task {
  Stage stage = Stage::direct;
  float caution = 1;  ///< see `estimate`
  Batch batch;
  std::span<const Pending> chosen;  ///< empty for every query of the batch
  /// The pass may use the memory of this many queries, which is at least its own number.
  int64_t room = 0;

  [[nodiscard]] int64_t query(int64_t i) const { return chosen.empty() ? i : chosen[i].query; }
  [[nodiscard]] int64_t size() const {
    return chosen.empty() ? batch.queries.rows : std::ssize(chosen);
  }
};

/// What a stage costs on a device.
struct Demand {
  size_t fixed_bytes = 0;
  size_t bytes_per_query = 0;
  int64_t most_queries = 0;  ///< in one pass; 0 if the stage does not suit these items and k
  int64_t most_copies = 1;   ///< of a query's memory that a pass can put to use

  [[nodiscard]] size_t least_bytes() const { return fixed_bytes + bytes_per_query; }
};

/// How a pass wants the items dealt: in rounds that grow from `first` rows to `most`.
struct Pace {
  int64_t first;
  int64_t growth;
  int64_t most;
};

/// Rows [first, end) in the engine's order. `first` is a multiple of `group_rows`.
struct Round {
  int64_t first;
  int64_t end;
};

/// An engine throws this on meeting NaN or infinity. The driver then finds the row.
struct NotFinite : std::exception {};

/// One sweep of some queries over all items.
class Pass {
 public:
  virtual ~Pass() = default;
  [[nodiscard]] virtual Pace pace() const = 0;
  virtual void enqueue(Round round) = 0;
  /// Waits, writes the proven answers into the batch, and returns the other queries.
  virtual std::vector<Pending> finish() = 0;
};

struct CodeSize {
  size_t kept = 0;
  size_t peak = 0;  ///< while encoding
};

/// Borrowed items on one device. Once encoded, it serves any number of passes at the same time.
class Engine {
 public:
  virtual ~Engine() = default;

  [[nodiscard]] virtual CodeSize code_size(const Job& job) const = 0;
  /// Checks that the items are finite and builds their codes around `centre`.
  virtual void encode(std::vector<double> centre, Job& job) = 0;
  /// Only checks that the items are finite, as a direct pass also does.
  virtual void check_items(Job& job) const = 0;

  [[nodiscard]] virtual Demand demand(Stage stage, int64_t k, const Job& job) const = 0;
  /// `task` and `job` outlive the pass.
  [[nodiscard]] virtual std::unique_ptr<Pass> begin(const Task& task, Job& job) const = 0;
};

std::unique_ptr<Engine> make_cpu_engine(const MatrixView& items, Metric metric);

}  // namespace ilk::knn
