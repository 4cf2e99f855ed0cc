// Rescoring waits on memory, so it takes the pairs in whichever order reads fewer rows.
#include "search/cpu/rescore.hpp"

#include <numeric>

#include "search/cpu/sums.hpp"

namespace ilk::knn {
namespace {

class Rescorer {
 public:
  Rescorer(const MatrixView& items, const ItemCodes& codes, std::span<Finalist> finalists, Job& job)
      : items_(items),
        codes_(codes),
        metric_(codes.encoder.frame.metric),
        finalists_(finalists),
        job_(job),
        left_(round_up(items.columns, sum_lanes)) {}

  /// Scores the candidates for which `wanted_by(finalist)` gives a test that their estimate passes.
  template <class WantedBy>
  void score(WantedBy wanted_by) {
    int64_t pairs = 0;
    for (const Finalist& finalist : finalists_) {
      pairs += std::ranges::count_if(finalist.shortlist->candidates(), wanted_by(finalist),
                                     &Candidate::level);
    }
    // Short rows arrive faster than their pairs can be sorted.
    if (pairs > items_.rows && items_.columns > 200) {
      by_item(wanted_by, pairs);
    } else {
      for (Finalist& finalist : finalists_) by_query(finalist, wanted_by(finalist));
    }
    for (Finalist& finalist : finalists_) finalist.best.tighten();
  }

 private:
  static constexpr int run = 256;

  [[nodiscard]] const float* row_at(int64_t position) const {
    return items_.row<float>(codes_.ids[position]);
  }

  void offer(Finalist& finalist, int64_t position, double sum) const {
    const double norm = metric_ == Metric::cosine ? codes_.norms[position] : 0;
    finalist.best.offer({key_of(metric_, sum, finalist.norm, norm), codes_.ids[position]});
  }

  template <class Wanted>
  void by_query(Finalist& finalist, Wanted wanted) {
    widen(finalist.row, items_.columns, left_.data());
    const std::span<const Candidate> candidates = finalist.shortlist->candidates();
    int64_t positions[run];
    for (size_t next = 0; next < candidates.size(); job_.advance()) {
      size_t count = 0;
      for (; next < candidates.size() && count < run; ++next) {
        positions[count] = candidates[next].position;
        count += wanted(candidates[next].level) ? 1 : 0;
      }
      for (size_t i = 0; i < count; ++i) rows_[i] = row_at(positions[i]);
      exact_sums(term_of(metric_), left_.data(), {rows_, count}, items_.columns, sums_);
      for (size_t i = 0; i < count; ++i) offer(finalist, positions[i], sums_[i]);
    }
  }

  // The queries stay in the cache, and each item is read once. A sum is the same with its two rows
  // swapped.
  template <class WantedBy>
  void by_item(WantedBy wanted_by, int64_t pairs) {
    const auto for_each_pair = [&](auto visit) {
      for (size_t q = 0; q < finalists_.size(); ++q) {
        const auto wanted = wanted_by(finalists_[q]);
        for (const Candidate& candidate : finalists_[q].shortlist->candidates()) {
          if (wanted(candidate.level)) visit(q, candidate.position);
        }
      }
    };
    std::vector<std::uint32_t> ends(items_.rows);
    for_each_pair([&](size_t /*q*/, int64_t position) { ++ends[position]; });
    std::exclusive_scan(ends.begin(), ends.end(), ends.begin(), 0U);
    const Buffer<std::uint16_t> queries(pairs);
    for_each_pair([&](size_t q, int64_t position) { queries[ends[position]++] = q; });

    const auto next_position = [&](int64_t position, int64_t pair) {
      while (position + 1 < items_.rows && ends[position] <= pair) ++position;
      return position;
    };
    for (int64_t pair = 0, position = next_position(0, 0), done = 0; pair < pairs; ++done) {
      const int64_t count = std::min<int64_t>(ends[position] - pair, run);
      const int64_t following = next_position(position, pair + count);
      widen(row_at(position), items_.columns, left_.data());
      for (int64_t i = 0; i < count; ++i) rows_[i] = finalists_[queries[pair + i]].row;
      exact_sums(term_of(metric_), left_.data(), std::span(rows_, count), items_.columns, sums_,
                 row_at(following));
      for (int64_t i = 0; i < count; ++i) offer(finalists_[queries[pair + i]], position, sums_[i]);
      pair += count;
      position = following;
      if (done % 64 == 0) job_.advance();
    }
  }

  const MatrixView& items_;
  const ItemCodes& codes_;
  Metric metric_;
  std::span<Finalist> finalists_;
  Job& job_;
  Buffer<double> left_;
  const float* rows_[run] = {};
  double sums_[run] = {};
};

}  // namespace

void rescore(const MatrixView& items, const ItemCodes& codes, std::span<Finalist> finalists,
             Job& job) {
  Rescorer rescorer(items, codes, finalists, job);
  // The likeliest k go first. Their exact threshold spares some of the rest.
  rescorer.score([](const Finalist& finalist) {
    return [bar = finalist.shortlist->threshold()](Estimate level) { return level.lower >= bar; };
  });
  std::vector<float> bars;
  bars.reserve(finalists.size());
  for (const Finalist& finalist : finalists) {
    const double exact = finalist.levels.of(codes.encoder.frame.metric, finalist.best.threshold());
    bars.push_back(std::max(threshold_below(exact), finalist.shortlist->threshold()));
  }
  rescorer.score([&](const Finalist& finalist) {
    return [likely = finalist.shortlist->threshold(), bar = bars[&finalist - finalists.data()]](
               Estimate level) { return level.lower < likely && level.upper >= bar; };
  });
}

}  // namespace ilk::knn
