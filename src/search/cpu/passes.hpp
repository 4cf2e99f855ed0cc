// The CPU's kinds of pass, and how they share their work among threads.
#pragma once

#include <algorithm>

#include "core/top_k.hpp"
#include "search/cpu/codes.hpp"
#include "search/cpu/tree.hpp"
#include "search/cpu/vetoes.hpp"
#include "search/score.hpp"

namespace ilk::knn {

/// A thread takes a block of queries over a slice of the items. Items are sliced only when there
/// are too few queries to go round, since each slice has to find a threshold of its own.
struct Split {
  /// `nanoseconds` is what one query takes on one thread.
  Split(const Task& task, int64_t most_in_block, double nanoseconds, const Job& job)
      : queries(task.size()),
        workers(job.workers_for(nanoseconds * static_cast<double>(queries + 4))),
        blocks(round_up(ceil_div(queries, most_in_block), workers)) {
    if (queries >= workers * least_in_block) return;
    slices = std::min(ceil_div(workers * least_in_block, queries), int64_t{workers});
    slices = std::max<int64_t>(std::min(slices, task.room.queries / queries), 1);
    blocks = std::min(queries, std::max(workers / slices, ceil_div(queries, most_in_block)));
  }

  [[nodiscard]] int64_t tasks() const { return blocks * slices; }
  [[nodiscard]] int64_t first_query(int64_t block) const { return block * queries / blocks; }
  /// Rounds of about 20 ms, between which the job can be cancelled.
  [[nodiscard]] Pace pace(int64_t items, double nanoseconds) const {
    const double rounds = nanoseconds * static_cast<double>(queries) / workers / 20e6;
    const auto rows = static_cast<int64_t>(static_cast<double>(items) / std::max(rounds, 1.0));
    const int64_t whole = round_up(std::max<int64_t>(rows, 1), slices * group_rows);
    return {.rows = items, .first = whole, .growth = 1, .most = whole};
  }

  /// With fewer queries than this, a thread waits for the items to arrive from memory.
  static constexpr int64_t least_in_block = 32;

  int64_t queries;
  int workers;
  int64_t blocks;
  int64_t slices = 1;
};

/// The ids of `best` are rows.
inline void write_results(const Batch& batch, int64_t query, Metric metric,
                          std::span<const Scored> best) {
  for (int64_t rank = 0; rank < std::ssize(best); ++rank) {
    batch.write(query, rank, best[rank].id, score_of(metric, best[rank].key));
  }
  for (int64_t rank = std::ssize(best); rank < batch.k; ++rank) batch.write(query, rank, -1, 0);
}

/// The queries that one thread rescores together. The more, the more of them share an item.
inline constexpr int64_t most_settled = 512;
/// The scratch memory of `settle`, for each candidate.
inline constexpr size_t rescoring_bytes = 22;

Demand screen_demand(const RowSet& items, Stage stage, int64_t k, const Job& job);
std::unique_ptr<Pass> begin_screen(const RowSet& items, const ItemCodes& codes, const Task& task,
                                   Job& job);

Demand tree_demand(int64_t k, const Job& job);
std::unique_ptr<Pass> begin_tree(const Tree& tree, const Task& task, Job& job);

Demand direct_demand(const RowSet& items, int64_t k, const Job& job);
std::unique_ptr<Pass> begin_direct(const RowSet& items, Metric metric, const Task& task, Job& job);
std::unique_ptr<Pass> begin_listed(const RowSet& items, Metric metric, const Task& task, Job& job);

}  // namespace ilk::knn
