// Exact scores for what the screen has left, and the check that they prove an answer. Rescoring
// waits on memory, so it takes the pairs in whichever order reads fewer rows.
#include <numeric>
#include <utility>

#include "core/csr.hpp"
#include "core/scratch.hpp"
#include "search/cpu/passes.hpp"
#include "search/cpu/sums.hpp"

namespace ilk::knn {
namespace {

/// A query whose screening is over.
struct Finalist {
  Screened list;
  int64_t query;
  double floor;
  std::span<Scored> found{};  ///< cut to the best k whenever it is full
  size_t count = 0;
  float hope = -infinity;  ///< going by item, what an upper estimate has to reach
};

/// The pairs that reach their query's hope, sorted by item.
struct PairsByItem {
  PairsByItem(std::span<const Finalist> finalists, int64_t pairs, int64_t items, const Job& job)
      : queries(make_scratch<std::uint16_t>(pairs, job)), ends(items + 1), positions(items + 1) {
    // The others gather after the last item, which takes no branch.
    const auto for_each_pair = [&](auto visit) {
      for (size_t q = 0; q < finalists.size(); ++q) {
        const float hope = finalists[q].hope;
        for (const Candidate& candidate : finalists[q].list.candidates)
          visit(q, candidate.level.upper < hope ? items : candidate.position);
      }
    };
    for_each_pair([&](size_t /*q*/, int64_t position) { ++ends[position]; });
    size_t used = 0;
    for (int64_t position = 0; position < items; ++position) {
      positions[used] = position;
      used += ends[position] > 0 ? 1 : 0;
    }
    positions.resize(used);
    std::exclusive_scan(ends.begin(), ends.end(), ends.begin(), 0U);
    for_each_pair([&](size_t q, int64_t position) { queries[ends[position]++] = q; });
  }

  static_assert(most_settled <= 1 << 16);
  std::shared_ptr<std::uint16_t[]> queries;
  std::vector<std::uint32_t> ends;       ///< in `queries`, by position
  std::vector<std::uint32_t> positions;  ///< those that have a pair
};

/// Settles some queries on one thread.
class Rescorer {
 public:
  Rescorer(const RowSet& items, Places places, Metric metric, const Task& task, Job& job)
      : items_(items),
        places_(places),
        metric_(metric),
        term_(term_of(metric, items.type(), task.batch.queries.type)),
        batch_(task.batch),
        caution_(task.caution),
        job_(job),
        left_(round_up(items.columns, sum_lanes)) {}

  /// Returns the queries whose answer it cannot prove.
  std::vector<Pending> run(std::span<Finalist> finalists) {
    int64_t pairs = 0;
    int64_t longest = 0;
    int64_t rooms = 0;
    for (const Finalist& finalist : finalists) {
      pairs += std::ssize(finalist.list.candidates);
      rooms += room_for(finalist);
      longest = std::max(longest, room_for(finalist));
    }
    // Short rows arrive almost as fast as their pairs can be sorted.
    const int64_t crowd = row_bytes(items_.stored) > 800 ? 1 : 4;
    const bool crowded = pairs > crowd * items_.rows && pairs < INT32_MAX;
    const auto found = make_scratch<Scored>(crowded ? rooms : longest, job_);
    Scored* room = found.get();
    for (Finalist& finalist : finalists) {
      finalist.found = std::span(room, room_for(finalist));
      room += crowded ? finalist.found.size() : 0;
    }
    if (crowded) by_item(finalists, pairs);
    std::vector<Pending> unproven;
    for (Finalist& finalist : finalists) {
      conclude(finalist, crowded ? catch_up(finalist) : by_query(finalist), unproven);
      job_.advance();
    }
    return unproven;
  }

 private:
  static constexpr int most_rows = most_settled;

  [[nodiscard]] int64_t room_for(const Finalist& finalist) const {
    return std::min(std::ssize(finalist.list.candidates), (2 * batch_.k) + 64) + 1;
  }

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
    if (finalist.count == finalist.found.size()) [[unlikely]]
      finalist.count = best(finalist).size();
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
      exact_sums(term_, left_.data(), items_.stored, {rows_, count}, sums_);
      for (size_t i = 0; i < count; ++i) {
        offer(finalist, sums_[i], norm_at(positions[i]), row_at(positions[i]));
      }
    }
  }

  // The likeliest k go first. The worst of them spares some of the rest.
  std::span<Scored> by_query(Finalist& finalist) {
    if (finalist.list.candidates.empty()) return {};
    widen(batch_.queries, batch_.queries.row(finalist.query), left_.data());
    const float likely = finalist.list.threshold;
    score_if(finalist, [&](Estimate level) { return level.lower >= likely; });
    float bar = likely;
    if (std::cmp_greater_equal(finalist.count, batch_.k)) {
      const Scored worst = std::ranges::min(finalist.found.first(finalist.count), {}, &Scored::key);
      bar = threshold_below(finalist.list.levels.of(metric_, worst.key));
    }
    score_if(finalist, [&](Estimate level) {
      return static_cast<int>(level.lower < likely) & static_cast<int>(level.upper >= bar);
    });
    return best(finalist);
  }

  [[nodiscard]] std::span<Scored> best(const Finalist& finalist) const {
    return best_of(finalist.found.first(finalist.count), batch_.k, job_);
  }

  /// The level that `best` proves: the k-th's, or the floor's.
  [[nodiscard]] double level_of(const Finalist& finalist, std::span<const Scored> best) const {
    return finalist.list.levels.of(metric_,
                                   std::ssize(best) == batch_.k ? best.back().key : finalist.floor);
  }

  /// The k-th best is likely to be near the k-th estimate, which lies `caution_` slacks above the
  /// threshold. Aiming there spares an eighth of the pairs.
  [[nodiscard]] float hope_for(const Finalist& finalist) const {
    const Screened& list = finalist.list;
    if (!list.whole || list.candidates.empty() || finalist.floor > -infinity || caution_ == 1)
      return -infinity;
    const Estimate any = list.candidates[0].level;
    return list.threshold + (0.95F * caution_ / (1 + caution_) * (any.upper - any.lower));
  }

  /// After `by_item`, scores what a hope that was too high has left out.
  std::span<Scored> catch_up(Finalist& finalist) {
    const auto so_far = best(finalist);
    const float bar = threshold_below(level_of(finalist, so_far));
    if (!(bar < finalist.hope)) return so_far;
    finalist.count = so_far.size();
    widen(batch_.queries, batch_.queries.row(finalist.query), left_.data());
    score_if(finalist,
             [&](Estimate level) { return level.upper >= bar && level.upper < finalist.hope; });
    return finalist.count > so_far.size() ? best(finalist) : so_far;
  }

  // The queries stay in the cache, and each item is read once. A sum is the same with its two rows
  // swapped.
  void by_item(std::span<Finalist> finalists, int64_t pairs) {
    for (Finalist& finalist : finalists) finalist.hope = hope_for(finalist);
    const auto [queries, ends, positions] = PairsByItem(finalists, pairs, items_.rows, job_);
    // Packed and aligned, the queries take the fewest cache lines and are converted only once.
    const MatrixView& given = batch_.queries;
    const ElementType type = real_type(given.type);
    const auto stride = static_cast<int64_t>(round_up(given.columns * size_of(type), 64));
    const auto packed = make_scratch<char>(std::ssize(finalists) * stride, job_);
    const MatrixView layout(packed.get(), type, 1, given.columns);
    for (int64_t q = 0; q < std::ssize(finalists); ++q) {
      convert(&packed[q * stride], type, given.row(finalists[q].query), given.type, given.columns,
              given.column_stride);
    }

    const int64_t used = std::ssize(positions);
    // A row takes longer to arrive than its few pairs take.
    const size_t bytes = items_.adjacent() ? row_bytes(items_.stored) : 1;
    const auto ahead = std::clamp<int64_t>(8192 / bytes, 2, 8);
    for (int64_t at = 0, pair = 0; at < used; ++at) {
      const int64_t row = row_at(positions[at]);
      const void* later = items_.row(row_at(positions[std::min(at + ahead, used - 1)]));
      const double norm = norm_at(positions[at]);
      const std::span asking(&queries[pair], ends[positions[at]] - pair);
      pair += std::ssize(asking);
      for (size_t i = 0; i < asking.size(); ++i) rows_[i] = &packed[asking[i] * stride];
      widen(items_.stored, items_.row(row), left_.data());
      exact_sums(term_, left_.data(), layout, {rows_, asking.size()}, sums_,
                 {static_cast<const char*>(later), bytes});
      for (size_t i = 0; i < asking.size(); ++i) offer(finalists[asking[i]], sums_[i], norm, row);
      if (at % 64 == 0) job_.advance();
    }
  }

  void conclude(const Finalist& finalist, std::span<const Scored> best,
                std::vector<Pending>& unproven) {
    const Screened& list = finalist.list;
    const double level = level_of(finalist, best);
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
  Term term_;
  const Batch& batch_;
  float caution_;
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
    unproven[part] = Rescorer(items, places, metric, task, job).run(finalists);
  });
  std::vector<Pending> pending;
  for (const auto& part : unproven) pending.insert(pending.end(), part.begin(), part.end());
  return pending;
}

}  // namespace ilk::knn
