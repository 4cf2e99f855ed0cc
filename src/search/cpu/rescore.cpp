// Exact scores for what the screen has left, and the check that they prove an answer. Rescoring
// waits on memory, so it takes the pairs in whichever order reads fewer rows.
#include <numeric>

#include "search/cpu/passes.hpp"
#include "search/cpu/sums.hpp"

namespace ilk::knn {
namespace {

/// A query whose screening is over.
struct Finalist {
  Screened list;
  const void* row;
  TopK best;
};

class Rescorer {
 public:
  Rescorer(const RowSet& items, Places places, Metric metric, const MatrixView& queries,
           std::span<Finalist> finalists, Job& job)
      : items_(items),
        places_(places),
        metric_(metric),
        queries_(queries),
        finalists_(finalists),
        job_(job),
        left_(round_up(items.columns, sum_lanes)) {}

  /// Leaves in each `best` the k best of its list.
  void run() {
    // The likeliest k go first. Their exact threshold spares some of the rest.
    score([](const Finalist& finalist) {
      return [bar = finalist.list.threshold](Estimate level) { return level.lower >= bar; };
    });
    std::vector<float> bars;
    bars.reserve(finalists_.size());
    for (const Finalist& finalist : finalists_) {
      const double exact = finalist.list.levels.of(metric_, finalist.best.threshold());
      bars.push_back(std::max(threshold_below(exact), finalist.list.threshold));
    }
    score([&](const Finalist& finalist) {
      return [likely = finalist.list.threshold, bar = bars[&finalist - finalists_.data()]](
                 Estimate level) { return level.lower < likely && level.upper >= bar; };
    });
  }

 private:
  static constexpr int most_rows = 256;

  /// Scores the candidates for which `wanted_by(finalist)` gives a test that their estimate passes.
  template <class WantedBy>
  void score(WantedBy wanted_by) {
    int64_t pairs = 0;
    for (const Finalist& finalist : finalists_) {
      pairs +=
          std::ranges::count_if(finalist.list.candidates, wanted_by(finalist), &Candidate::level);
    }
    if (pairs == 0) return;
    // Short rows arrive faster than their pairs can be sorted.
    if (pairs > items_.rows && pairs < INT32_MAX && items_.columns > 200) {
      by_item(wanted_by, pairs);
    } else {
      for (Finalist& finalist : finalists_) by_query(finalist, wanted_by(finalist));
    }
    for (Finalist& finalist : finalists_) finalist.best.tighten();
  }

  [[nodiscard]] int64_t row_at(int64_t position) const {
    return places_.rows != nullptr ? places_.rows[position] : position;
  }

  [[nodiscard]] double norm_at(int64_t position) const {
    if (metric_ != Metric::cosine) return 0;
    if (places_.norms != nullptr) return places_.norms[position];
    return std::sqrt(exact_sum(Term::square, nullptr, items_.stored, items_.row(row_at(position))));
  }

  template <class Wanted>
  void by_query(Finalist& finalist, Wanted wanted) {
    widen(queries_, finalist.row, left_.data());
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
        finalist.best.offer({key_of(metric_, sums_[i], finalist.list.norm, norm_at(positions[i])),
                             row_at(positions[i])});
      }
    }
  }

  // The queries stay in the cache, and each item is read once. A sum is the same with its two rows
  // swapped.
  template <class WantedBy>
  void by_item(WantedBy wanted_by, int64_t pairs) {
    const auto for_each_pair = [&](auto visit) {
      for (size_t q = 0; q < finalists_.size(); ++q) {
        const auto wanted = wanted_by(finalists_[q]);
        for (const Candidate& candidate : finalists_[q].list.candidates) {
          if (wanted(candidate.level)) visit(q, candidate.position);
        }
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
      const int64_t row = row_at(position);
      widen(items_.stored, items_.row(row), left_.data());
      const double norm = norm_at(position);
      for (int64_t i = 0; i < count; ++i) rows_[i] = finalists_[queries[pair + i]].row;
      exact_sums(term_of(metric_), left_.data(), queries_, std::span(rows_, count), sums_,
                 items_.row(row_at(following)));
      for (int64_t i = 0; i < count; ++i) {
        Finalist& finalist = finalists_[queries[pair + i]];
        finalist.best.offer({key_of(metric_, sums_[i], finalist.list.norm, norm), row});
      }
      pair += count;
      position = following;
      if (done % 64 == 0) job_.advance();
    }
  }

  const RowSet& items_;
  Places places_;
  Metric metric_;
  const MatrixView& queries_;
  std::span<Finalist> finalists_;
  Job& job_;
  Buffer<double> left_;
  const void* rows_[most_rows] = {};
  double sums_[most_rows] = {};
};

}  // namespace

std::vector<Pending> settle(const RowSet& items, Places places, Metric metric, const Task& task,
                            const std::function<Screened(int64_t)>& screened, Job& job) {
  const Batch& batch = task.batch;
  const int64_t queries = task.size();
  const auto rescored = static_cast<double>(queries * (batch.k + 8));
  const int workers = job.workers_for(rescored * static_cast<double>(100 + items.columns));
  const int64_t parts = std::min(queries, round_up(ceil_div(queries, most_settled), workers));
  std::vector<std::vector<Pending>> unproven(parts);
  job.for_each(parts, workers, [&](int64_t part, int /*worker*/) {
    const int64_t first = part * queries / parts;
    const int64_t end = (part + 1) * queries / parts;
    std::vector<Finalist> finalists;
    finalists.reserve(end - first);
    for (int64_t q = first; q < end; ++q) {
      const Screened list = screened(q);
      // A k above the list's length sets no threshold either, and takes more memory.
      const int64_t k = std::min(batch.k, std::ssize(list.candidates) + 1);
      finalists.push_back({.list = list,
                           .row = batch.queries.row(task.query(q)),
                           .best = TopK(k, batch.floor(task.query(q)))});
    }
    Rescorer(items, places, metric, batch.queries, finalists, job).run();
    for (int64_t q = first; q < end; ++q, job.advance()) {
      auto& [list, row, best] = finalists[q - first];
      const double level = list.levels.of(metric, best.threshold());
      if (list.whole && level >= list.threshold) {
        write_results(batch, task.query(q), metric, best.sorted(job));
      } else {
        unproven[part].push_back(
            {.query = task.query(q), .threshold = threshold_below(level), .next = list.next});
      }
    }
  });
  std::vector<Pending> pending;
  for (const auto& part : unproven) pending.insert(pending.end(), part.begin(), part.end());
  return pending;
}

}  // namespace ilk::knn
