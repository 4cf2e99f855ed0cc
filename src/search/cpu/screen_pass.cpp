// A pass through the 8-bit screen: encode the queries, shortlist, rescore, and check the answer.
#include "search/cpu/passes.hpp"
#include "search/cpu/rescore.hpp"
#include "search/cpu/screen.hpp"

namespace ilk::knn {
namespace {

/// Rescoring a row from memory costs what 15 to 30 rows cost in the direct stage, so past this
/// many candidates that stage is the faster one.
int64_t shortlist_capacity(int64_t items, int64_t k) {
  return std::min<int64_t>(items / 16, 1 << 16) + (4 * k) + (2 * group_rows);
}

/// The queries that one thread rescores together. The more, the more of them share an item.
constexpr int64_t most_in_part = 512;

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
        split_(task, QueryBlock::most, nanoseconds_, job),
        query_codes_((split_.queries + QueryBlock::spare_queries) *
                     codes.encoder.format.query_words()),
        queries_(split_.queries),
        shortlists_(split_.queries * split_.slices),
        blocks_(split_.tasks()) {
    const int workers = split_.slices > 1 ? 1 : split_.workers;
    job.for_each(split_.blocks, workers, [&](int64_t block, int /*worker*/) { encode(block); });
  }

  [[nodiscard]] Pace pace() const override { return split_.pace(items_.rows, nanoseconds_); }

  void enqueue(Round round) override {
    if (std::ranges::all_of(blocks_, &QueryBlock::finished)) return;
    const int64_t end = ceil_div(round.end, group_rows);
    const int64_t last = ceil_div(items_.rows, group_rows) - 1;
    job_.for_each(split_.tasks(), split_.workers, [&](int64_t task, int /*worker*/) {
      // Slices interleave, so that each begins among the largest norms.
      for (int64_t group = (round.first / group_rows) + (task % split_.slices);
           group < end && !blocks_[task].finished; group += split_.slices) {
        screen_group(codes_, group, std::min(group + split_.slices, last), task_.caution,
                     blocks_[task]);
      }
    });
  }

  std::vector<Pending> finish() override {
    const auto rescored = static_cast<double>(split_.queries * (task_.batch.k + 8));
    const int workers = job_.workers_for(rescored * static_cast<double>(100 + items_.columns));
    const int64_t parts =
        std::min(split_.queries, round_up(ceil_div(split_.queries, most_in_part), workers));
    std::vector<std::vector<Pending>> unproven(parts);
    job_.for_each(parts, workers, [&](int64_t part, int /*worker*/) {
      unproven[part] = settle(part * split_.queries / parts, (part + 1) * split_.queries / parts);
    });
    std::vector<Pending> pending;
    for (const auto& part : unproven) pending.insert(pending.end(), part.begin(), part.end());
    return pending;
  }

 private:
  struct Query {
    Levels levels;
    double norm;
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
      const EncodedQuery encoded = codes_.encode_query(row, placement, scratch.data(), code);
      queries_[q] = {.levels = placement.levels, .norm = std::sqrt(sums.squares)};
      const float threshold = task_.chosen.empty() ? -infinity : task_.chosen[q].threshold;
      for (int64_t slice = 0; slice < split_.slices; ++slice) {
        Shortlist& shortlist = shortlists_[(slice * split_.queries) + q];
        shortlist = Shortlist(k, capacity, threshold);
        QueryBlock& joined = blocks_[(block * split_.slices) + slice];
        if (joined.count == 0) joined.codes = code;
        joined.add(encoded, &shortlist);
      }
    }
  }

  /// Answers queries [first, end), and returns those whose answer it cannot prove.
  std::vector<Pending> settle(int64_t first, int64_t end) {
    std::vector<Finalist> finalists;
    finalists.reserve(end - first);
    for (int64_t q = first; q < end; ++q) {
      Shortlist& shortlist = shortlists_[q];
      for (int64_t slice = 1; slice < split_.slices; ++slice) {
        shortlist.merge(shortlists_[(slice * split_.queries) + q]);
      }
      shortlist.tighten();
      finalists.push_back({.row = task_.batch.queries.row<float>(task_.query(q)),
                           .norm = queries_[q].norm,
                           .levels = queries_[q].levels,
                           .shortlist = &shortlist,
                           .best = TopK(task_.batch.k)});
    }
    rescore(items_, codes_, finalists, job_);

    std::vector<Pending> unproven;
    for (int64_t q = first; q < end; ++q, job_.advance()) {
      Finalist& finalist = finalists[q - first];
      const float threshold = finalist.shortlist->threshold();
      const double level = finalist.levels.of(metric_, finalist.best.threshold());
      if (level >= threshold) {
        write_results(task_.batch, task_.query(q), metric_, finalist.best.sorted(job_));
      } else {
        unproven.push_back({.query = task_.query(q),
                            .threshold = threshold_below(level),
                            .next = threshold == infinity ? Stage::direct : after(task_.stage)});
      }
    }
    return unproven;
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
  std::vector<Shortlist> shortlists_;  ///< by slice, then query
  std::vector<QueryBlock> blocks_;     ///< by block, then slice
};

}  // namespace

Demand screen_demand(const MatrixView& items, int64_t k, const Job& job) {
  // Beyond 65,536 dimensions an integer product could pass `dot_limit`.
  if (items.rows <= group_rows || items.rows < 16 * k || items.columns > 1 << 16) return {};
  const CodeFormat format = code_format(items.columns);
  const int64_t capacity = shortlist_capacity(items.rows, k);
  const size_t per_thread = bytes_of<float>(encoding_floats(format)) + (2 * sizeof(QueryBlock)) +
                            bytes_of<double>(items.columns + sum_lanes);
  return {.fixed_bytes = (job.threads() * per_thread) +
                         bytes_of<std::int32_t>(QueryBlock::spare_queries * format.query_words()),
          .bytes_per_query = Shortlist::most_bytes(k, capacity) + (2 * capacity * rescoring_bytes) +
                             TopK::bytes(k) + bytes_of<std::int32_t>(format.query_words()) + 512,
          // Long lists would leave the cache, and fault in new pages.
          .most_queries = std::clamp<int64_t>((1 << 17) / k, 48, most_in_part) * job.threads(),
          .most_copies = job.threads()};
}

std::unique_ptr<Pass> begin_screen(const MatrixView& items, const ItemCodes& codes,
                                   const Task& task, Job& job) {
  return std::make_unique<ScreenPass>(items, codes, task, job);
}

}  // namespace ilk::knn
