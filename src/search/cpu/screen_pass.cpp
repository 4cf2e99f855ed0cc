// A pass through the 8-bit screen: encode the queries, shortlist, rescore, and check the answer.
#include <optional>

#include "search/cpu/passes.hpp"
#include "search/cpu/screen.hpp"
#include "search/cpu/sums.hpp"

namespace ilk::knn {
namespace {

/// Rescoring a row from memory costs what 15 to 30 rows cost in the direct stage, so past this
/// many candidates that stage is the faster one.
int64_t shortlist_capacity(int64_t items, int64_t k) {
  return std::min<int64_t>(items / 16, 1 << 16) + (4 * k) + (2 * group_rows);
}

int64_t encoding_floats(const CodeFormat& format) { return 3 * format.scratch_stride(); }

class ScreenPass final : public Pass {
 public:
  ScreenPass(const MatrixView& items, const ItemCodes& codes, const Task& task, Job& job)
      : items_(items),
        codes_(codes),
        metric_(codes.encoder.frame.metric),
        task_(task),
        job_(job),
        nanoseconds_(static_cast<double>(items.rows * (items.columns + 16)) / 128),
        split_(task, most_screened_queries, nanoseconds_, job),
        query_codes_(split_.queries * codes.encoder.format.query_words()),
        queries_(split_.queries),
        screened_(split_.queries * split_.slices),
        active_(split_.tasks()) {
    const int workers = split_.slices > 1 ? 1 : split_.workers;
    job.for_each(split_.blocks, workers, [&](int64_t block, int /*worker*/) { encode(block); });
  }

  [[nodiscard]] Pace pace() const override { return split_.pace(items_.rows, nanoseconds_); }

  void enqueue(Round round) override {
    if (std::ranges::all_of(active_, [](const auto& block) { return block.empty(); })) return;
    const int64_t end = ceil_div(round.end, group_rows);
    const int64_t last = ceil_div(items_.rows, group_rows) - 1;
    job_.for_each(split_.tasks(), split_.workers, [&](int64_t task, int /*worker*/) {
      // Slices interleave, so that each begins among the largest norms.
      for (int64_t group = (round.first / group_rows) + (task % split_.slices);
           group < end && !active_[task].empty(); group += split_.slices) {
        screen_group(codes_, group, std::min(group + split_.slices, last), task_.caution,
                     active_[task]);
      }
    });
  }

  std::vector<Pending> finish() override {
    const auto rescored = static_cast<double>(split_.queries * (task_.batch.k + 8));
    const int workers = job_.workers_for(rescored * static_cast<double>(100 + items_.columns));
    std::vector<Scratch> scratch(workers);
    job_.for_each(split_.queries, workers,
                  [&](int64_t query, int worker) { settle(query, scratch[worker]); });
    std::vector<Pending> pending;
    for (const Query& query : queries_) {
      if (query.unproven) pending.push_back(*query.unproven);
    }
    return pending;
  }

 private:
  struct Query {
    Levels levels{};
    double norm = 0;
    std::optional<Pending> unproven;
  };

  struct Scratch {
    std::vector<double> query;
    std::vector<Candidate> candidates;
    std::vector<const float*> rows;
    std::vector<double> sums;
  };

  void encode(int64_t block) {
    const CodeFormat format = codes_.encoder.format;
    const Buffer<float> scratch(encoding_floats(format));
    const int64_t k = task_.batch.k;
    const int64_t capacity = shortlist_capacity(items_.rows / split_.slices, k);
    for (int64_t q = split_.first_query(block); q < split_.first_query(block + 1); ++q) {
      const auto* row = task_.batch.queries.row<float>(task_.query(q));
      const RowSums sums = codes_.sums_of(row);
      const QueryPlacement placement = place_query(codes_.encoder.frame, sums, items_.columns);
      std::int32_t* code = &query_codes_[q * format.query_words()];
      const QueryBound bound = codes_.encode_query(row, placement, scratch.data(), code);
      queries_[q].levels = placement.levels;
      queries_[q].norm = std::sqrt(sums.squares);
      const float threshold = task_.chosen.empty() ? -infinity : task_.chosen[q].threshold;
      for (int64_t slice = 0; slice < split_.slices; ++slice) {
        active_[(block * split_.slices) + slice].push_back(
            &screened_[(slice * split_.queries) + q].emplace(
                ScreenedQuery{bound, code, {k, capacity, threshold}}));
      }
    }
  }

  /// Gathers the query's candidates from all slices, and returns the highest threshold in use.
  float gather(int64_t q, std::vector<Candidate>& candidates) const {
    const auto shortlist = [&](int64_t slice) -> const Shortlist& {
      return screened_[(slice * split_.queries) + q].value().shortlist;
    };
    float threshold = -infinity;
    for (int64_t slice = 0; slice < split_.slices; ++slice) {
      threshold = std::max(threshold, shortlist(slice).threshold());
    }
    candidates.clear();
    for (int64_t slice = 0; slice < split_.slices; ++slice) {
      for (const Candidate& candidate : shortlist(slice).candidates()) {
        if (candidate.level.upper >= threshold) candidates.push_back(candidate);
      }
    }
    return threshold;
  }

  void rescore(std::span<const Candidate> candidates, double query_norm, Scratch& scratch,
               TopK& best) const {
    scratch.rows.clear();
    for (const Candidate& candidate : candidates) {
      scratch.rows.push_back(items_.row<float>(codes_.ids[candidate.position]));
    }
    scratch.sums.resize(candidates.size());
    exact_sums(term_of(metric_), scratch.query.data(), scratch.rows, items_.columns,
               scratch.sums.data());
    for (size_t i = 0; i < candidates.size(); ++i) {
      const int64_t position = candidates[i].position;
      const double norm = metric_ == Metric::cosine ? codes_.norms[position] : 0;
      best.offer({key_of(metric_, scratch.sums[i], query_norm, norm), codes_.ids[position]});
    }
    best.tighten();
  }

  void settle(int64_t q, Scratch& scratch) {
    Query& query = queries_[q];
    const int64_t k = task_.batch.k;
    std::vector<Candidate>& candidates = scratch.candidates;
    const float threshold = gather(q, candidates);
    if (threshold == infinity) {
      query.unproven = {.query = task_.query(q), .threshold = -infinity, .next = Stage::direct};
      return;
    }
    scratch.query.resize(round_up(items_.columns, sum_lanes));
    widen(task_.batch.queries.row<float>(task_.query(q)), items_.columns, scratch.query.data());

    // The likeliest k set an exact threshold, which spares some of the rest.
    const auto rest = candidates.begin() + std::min(k, std::ssize(candidates));
    std::ranges::nth_element(candidates, rest, std::greater(),
                             [](const Candidate& candidate) { return candidate.level.lower; });
    TopK best(k);
    rescore({candidates.begin(), rest}, query.norm, scratch, best);
    const double first_level = query.levels.of(metric_, best.threshold());
    const auto end = std::remove_if(rest, candidates.end(), [&](const Candidate& candidate) {
      return candidate.level.upper < first_level;
    });
    rescore({rest, end}, query.norm, scratch, best);

    const double level = query.levels.of(metric_, best.threshold());
    if (level >= threshold) {
      write_results(task_.batch, task_.query(q), metric_, best.sorted());
    } else {
      query.unproven = {
          .query = task_.query(q), .threshold = threshold_below(level), .next = after(task_.stage)};
    }
  }

  const MatrixView& items_;
  const ItemCodes& codes_;
  Metric metric_;
  const Task& task_;
  Job& job_;
  double nanoseconds_;
  Split split_;
  Buffer<std::int32_t> query_codes_;
  std::vector<Query> queries_;
  std::vector<std::optional<ScreenedQuery>> screened_;  ///< by slice, then query
  std::vector<std::vector<ScreenedQuery*>> active_;     ///< by block, then slice
};

}  // namespace

Demand screen_demand(const MatrixView& items, int64_t k, const Job& job) {
  // Beyond 65,536 dimensions an integer product could pass `dot_limit`.
  if (items.rows <= group_rows || items.rows < 8 * k || items.columns > 1 << 16) return {};
  const CodeFormat format = code_format(items.columns);
  const size_t shortlist = Shortlist::most_bytes(k, shortlist_capacity(items.rows, k));
  const size_t per_thread = bytes_of<float>(encoding_floats(format)) + TopK::bytes(k) +
                            bytes_of<double>(items.columns + sum_lanes);
  // Settling a query copies its candidates, with a pointer and a sum for each.
  return {.fixed_bytes = job.threads() * (per_thread + (2 * shortlist)),
          .bytes_per_query = shortlist + bytes_of<std::int32_t>(format.query_words()) + 256,
          .most_queries = int64_t{most_screened_queries} * job.threads(),
          .most_copies = job.threads()};
}

std::unique_ptr<Pass> begin_screen(const MatrixView& items, const ItemCodes& codes,
                                   const Task& task, Job& job) {
  return std::make_unique<ScreenPass>(items, codes, task, job);
}

}  // namespace ilk::knn
