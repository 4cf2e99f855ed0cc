// Exact scores for what the screen has left, and the check that they prove an answer. Rescoring
// waits on memory, so it takes the pairs in whichever order reads fewer rows.
#include <numeric>
#include <utility>

#include "search/cpu/passes.hpp"
#include "search/cpu/sums.hpp"

namespace ilk::knn {
namespace {

/// A query whose screening is over.
struct Finalist {
  Screened list;
  int64_t query;
  double floor;
  Scored* found = nullptr;  ///< with room for every candidate
  size_t count = 0;
};

/// Settles some queries on one thread.
class Rescorer {
 public:
  Rescorer(const RowSet& items, Places places, Metric metric, const Batch& batch, Job& job)
      : items_(items),
        places_(places),
        metric_(metric),
        batch_(batch),
        job_(job),
        left_(round_up(items.columns, sum_lanes)) {}

  /// Returns the queries whose answer it cannot prove.
  std::vector<Pending> run(std::span<Finalist> finalists) {
    int64_t pairs = 0;
    int64_t longest = 0;
    for (const Finalist& finalist : finalists) {
      pairs += std::ssize(finalist.list.candidates);
      longest = std::max(longest, std::ssize(finalist.list.candidates));
    }
    // Short rows arrive almost as fast as their pairs can be sorted.
    const int64_t crowd = row_bytes(items_.stored) > 800 ? 1 : 4;
    const bool crowded = pairs > crowd * items_.rows && pairs < INT32_MAX;
    const Buffer<Scored> found(crowded ? pairs : longest);
    Scored* room = found.data();
    for (Finalist& finalist : finalists) {
      finalist.found = room;
      room += crowded ? finalist.list.candidates.size() : 0;
    }
    if (crowded) by_item(finalists, pairs);
    std::vector<Pending> unproven;
    for (Finalist& finalist : finalists) {
      if (!crowded) by_query(finalist);
      conclude(finalist, unproven);
      job_.advance();
    }
    return unproven;
  }

 private:
  static constexpr int most_rows = 256;

  [[nodiscard]] int64_t row_at(int64_t position) const {
    return places_.rows != nullptr ? places_.rows[position] : position;
  }

  [[nodiscard]] double norm_at(int64_t position) const {
    if (metric_ != Metric::cosine) return 0;
    if (places_.norms != nullptr) return places_.norms[position];
    return std::sqrt(exact_sum(Term::square, nullptr, items_.stored, items_.row(row_at(position))));
  }

  /// An item below the threshold of a whole list has no place in an answer that can be proven.
  void offer(Finalist& finalist, double sum, double norm, int64_t row) const {
    const Screened& list = finalist.list;
    const double key = key_of(metric_, sum, list.norm, norm);
    finalist.found[finalist.count] = {.key = key, .id = row};
    const double bar = list.whole ? list.threshold : -infinity;
    finalist.count += static_cast<size_t>(list.levels.of(metric_, key) >= bar) &
                      static_cast<size_t>(key > finalist.floor);
  }

  template <class Wanted>
  void score_if(Finalist& finalist, Wanted wanted) {
    const std::span<const Candidate> candidates = finalist.list.candidates;
    int64_t positions[most_rows];
    for (size_t next = 0; next < candidates.size(); job_.advance()) {
      size_t count = 0;
      for (; next < candidates.size() && count < most_rows; ++next) {
        positions[count] = candidates[next].position;
        count += wanted(candidates[next].level) ? 1 : 0;
      }
      for (size_t i = 0; i < count; ++i) rows_[i] = items_.row(row_at(positions[i]));
      exact_sums(term_of(metric_), left_.data(), items_.stored, {rows_, count}, sums_);
      for (size_t i = 0; i < count; ++i) {
        offer(finalist, sums_[i], norm_at(positions[i]), row_at(positions[i]));
      }
    }
  }

  // The likeliest k go first. The worst of them spares some of the rest.
  void by_query(Finalist& finalist) {
    if (finalist.list.candidates.empty()) return;
    widen(batch_.queries, batch_.queries.row(finalist.query), left_.data());
    const float likely = finalist.list.threshold;
    score_if(finalist, [&](Estimate level) { return level.lower >= likely; });
    float bar = likely;
    if (std::cmp_greater_equal(finalist.count, batch_.k)) {
      const Scored worst =
          std::ranges::min(std::span(finalist.found, finalist.count), {}, &Scored::key);
      bar = threshold_below(finalist.list.levels.of(metric_, worst.key));
    }
    score_if(finalist, [&](Estimate level) {
      return static_cast<int>(level.lower < likely) & static_cast<int>(level.upper >= bar);
    });
  }

  // The queries stay in the cache, and each item is read once. A sum is the same with its two rows
  // swapped.
  void by_item(std::span<Finalist> finalists, int64_t pairs) {
    const auto for_each_pair = [&](auto visit) {
      for (size_t q = 0; q < finalists.size(); ++q) {
        for (const Candidate& candidate : finalists[q].list.candidates)
          visit(q, candidate.position);
      }
    };
    std::vector<std::uint32_t> ends(items_.rows);
    for_each_pair([&](size_t /*q*/, int64_t position) { ++ends[position]; });
    std::exclusive_scan(ends.begin(), ends.end(), ends.begin(), 0U);
    static_assert(most_settled <= 1 << 16);
    const Buffer<std::uint16_t> queries(pairs);
    for_each_pair([&](size_t q, int64_t position) { queries[ends[position]++] = q; });

    const auto next_position = [&](int64_t position, int64_t pair) {
      while (position + 1 < items_.rows && ends[position] <= pair) ++position;
      return position;
    };
    for (int64_t pair = 0, position = next_position(0, 0), done = 0; pair < pairs; ++done) {
      const int64_t count = std::min<int64_t>(ends[position] - pair, most_rows);
      const int64_t following = next_position(position, pair + count);
      // A row takes longer to arrive than its few pairs take, so it is fetched two turns ahead.
      const int64_t later = next_position(following, ends[following]);
      const int64_t row = row_at(position);
      widen(items_.stored, items_.row(row), left_.data());
      const double norm = norm_at(position);
      for (int64_t i = 0; i < count; ++i) {
        rows_[i] = batch_.queries.row(finalists[queries[pair + i]].query);
      }
      exact_sums(term_of(metric_), left_.data(), batch_.queries, std::span(rows_, count), sums_,
                 items_.row(row_at(later)));
      for (int64_t i = 0; i < count; ++i) offer(finalists[queries[pair + i]], sums_[i], norm, row);
      pair += count;
      position = following;
      if (done % 64 == 0) job_.advance();
    }
  }

  void conclude(const Finalist& finalist, std::vector<Pending>& unproven) {
    const Screened& list = finalist.list;
    const auto best = best_of({finalist.found, finalist.count}, batch_.k, job_);
    const double level =
        list.levels.of(metric_, std::ssize(best) == batch_.k ? best.back().key : finalist.floor);
    if (list.whole && level >= list.threshold) {
      write_results(batch_, finalist.query, metric_, best);
    } else {
      unproven.push_back(
          {.query = finalist.query, .threshold = threshold_below(level), .next = list.next});
    }
  }

  const RowSet& items_;
  Places places_;
  Metric metric_;
  const Batch& batch_;
  Job& job_;
  Buffer<double> left_;
  const void* rows_[most_rows];
  double sums_[most_rows];
};

}  // namespace

std::vector<Pending> settle(const RowSet& items, Places places, Metric metric, const Task& task,
                            const std::function<Screened(int64_t)>& screened, Job& job) {
  const int64_t queries = task.size();
  const auto rescored = static_cast<double>(queries * (task.batch.k + 8));
  const int workers = job.workers_for(rescored * static_cast<double>(100 + items.columns));
  const int64_t parts = std::min(queries, round_up(ceil_div(queries, most_settled), workers));
  std::vector<std::vector<Pending>> unproven(parts);
  job.for_each(parts, workers, [&](int64_t part, int /*worker*/) {
    std::vector<Finalist> finalists;
    for (int64_t q = part * queries / parts; q < (part + 1) * queries / parts; ++q) {
      const int64_t query = task.query(q);
      finalists.push_back({.list = screened(q), .query = query, .floor = task.batch.floor(query)});
    }
    unproven[part] = Rescorer(items, places, metric, task.batch, job).run(finalists);
  });
  std::vector<Pending> pending;
  for (const auto& part : unproven) pending.insert(pending.end(), part.begin(), part.end());
  return pending;
}

}  // namespace ilk::knn
