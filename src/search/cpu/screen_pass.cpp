// A pass through the 8-bit screen: encode the queries, shortlist, rescore, and check the answer.
#include <numeric>

#include "core/scratch.hpp"
#include "search/cpu/passes.hpp"
#include "search/cpu/screen.hpp"

namespace ilk::knn {
namespace {

/// Rescoring a row from memory costs what 15 to 30 rows cost in the direct stage, so past this
/// many candidates that stage is the faster one.
int64_t shortlist_capacity(int64_t items, int64_t k) {
  return std::min<int64_t>(items / 16, 1 << 16) + (4 * k) + (2 * group_rows);
}

/// Enough for most data, where memory is short.
int64_t least_capacity(int64_t items, int64_t k) {
  return std::min(shortlist_capacity(items, k), (4 * k) + (4 * group_rows));
}

size_t query_bytes(const RowSet& items, int64_t k, int64_t capacity) {
  return Shortlist::most_bytes(k, capacity) +
         (Shortlist::most_candidates(capacity) * rescoring_bytes) +
         bytes_of<double>(items.columns + 8) +
         bytes_of<std::int32_t>(code_format(items.columns).query_words()) + sizeof(QuickVeto) + 512;
}

int64_t capacity_within(size_t bytes, const RowSet& items, int64_t k) {
  int64_t capacity = shortlist_capacity(items.rows, k);
  const int64_t least = least_capacity(items.rows, k);
  while (capacity > least && query_bytes(items, k, capacity) > bytes) capacity = capacity * 3 / 4;
  return std::max(capacity, least);
}

int64_t encoding_floats(const CodeFormat& format) { return 5 * format.scratch_stride(); }

/// For a large k, one group in this many is screened first, as a sample. The rank in it that
/// matches k gives a threshold at once, which the other groups would take many candidates to find.
constexpr int64_t sample_step = 16;

/// Groups are alike within, so the sample takes the least promising one of each run in sorted
/// order. That errs towards a low threshold, which is the harmless side.
std::vector<int64_t> sample_groups(const ItemCodes& codes) {
  std::vector<int64_t> sorted(codes.count / group_rows);
  std::iota(sorted.begin(), sorted.end(), 0);
  std::ranges::sort(sorted, std::greater(), [&](int64_t group) {
    return std::pair(codes.groups[group].reach, codes.groups[group].most_bias);
  });
  std::vector<int64_t> sample;
  for (int64_t at = sample_step - 1; at < std::ssize(sorted); at += sample_step) {
    sample.push_back(sorted[at]);
  }
  return sample;
}

/// A rank that the k best very rarely fill, in a random `share` of the items.
int64_t rank_in_sample(int64_t k, double share) {
  const double expected = static_cast<double>(k) * share;
  return static_cast<int64_t>((1.1 * expected) + (4 * std::sqrt(expected)) + 5);
}

class ScreenPass final : public Pass {
 public:
  ScreenPass(const RowSet& items, const ItemCodes& codes, const Task& task, Job& job)
      : items_(items),
        codes_(codes),
        metric_(codes.encoder.frame.metric),
        task_(task),
        job_(job),
        nanoseconds_(static_cast<double>(items.rows * (items.columns + 16)) / 128),
        split_(task, QueryBlock::most, nanoseconds_, job),
        capacity_(capacity_within(task.room.bytes_each, items, task.batch.k)),
        query_codes_(make_scratch<std::int32_t>(
            (split_.queries + QueryBlock::spare_queries) * codes.encoder.format.query_words(),
            job)),
        queries_(split_.queries),
        shortlists_(split_.queries * split_.slices),
        blocks_(split_.tasks()),
        vetoes_(split_.blocks) {
    const int64_t k = task.batch.k;
    if (task.stage == Stage::guess && task.batch.floors == nullptr && k >= 32 &&
        items.rows >= 4 * sample_step * group_rows * split_.slices) {
      sample_ = sample_groups(codes);
      sampled_.resize(ceil_div(items.rows, group_rows));
      for (const int64_t group : sample_) sampled_[group] = true;
    }
    const int workers = split_.slices > 1 ? 1 : split_.workers;
    job.for_each(split_.blocks, workers, [&](int64_t block, int /*worker*/) { encode(block); });
  }

  [[nodiscard]] Pace pace() const override { return split_.pace(items_.rows, nanoseconds_); }

  void enqueue(Round round) override {
    if (round.first == 0 && !sample_.empty()) screen_sample();
    if (std::ranges::all_of(blocks_, &QueryBlock::finished)) return;
    const int64_t end = ceil_div(round.end, group_rows);
    const int64_t last = ceil_div(items_.rows, group_rows) - 1;
    job_.for_each(split_.tasks(), split_.workers, [&](int64_t task, int /*worker*/) {
      // Slices interleave, so that each begins among the largest norms.
      for (int64_t group = (round.first / group_rows) + (task % split_.slices);
           group < end && !blocks_[task].finished; group += split_.slices) {
        if (!sampled_.empty() && sampled_[group]) continue;
        screen_group(codes_, group, std::min(group + split_.slices, last), task_.caution,
                     blocks_[task]);
      }
    });
  }

  std::vector<Pending> finish() override {
    return settle(
        items_, {.rows = codes_.rows, .norms = codes_.norms}, metric_, task_,
        [&](int64_t q) { return screened(q); }, job_);
  }

 private:
  struct Query {
    Levels levels;
    double norm;
  };

  /// Turns the lists of a sample to the real k. Returns the memory that they move to, which is
  /// about what they will need.
  std::shared_ptr<Candidate[]> aim(QueryBlock& block) const {
    const auto room_of = [&](int q) {
      const int64_t expected = sample_step * std::ssize(block.shortlists[q]->candidates());
      return std::min(expected + (expected / 8),
                      Shortlist::most_candidates(capacity_ / split_.slices));
    };
    int64_t total = 0;
    for (int q = 0; q < block.count; ++q) {
      block.shortlists[q]->close();
      total += room_of(q);
    }
    auto rooms = make_scratch<Candidate>(total, job_);
    Candidate* next = rooms.get();
    for (int q = 0; q < block.count; ++q) {
      const std::span room(next, room_of(q));
      next += room.size();
      block.shortlists[q]->aim_at(task_.batch.k, room);
      block.thresholds[q] = block.shortlists[q]->threshold();
    }
    return rooms;
  }

  void screen_sample() {
    const int64_t size = std::ssize(sample_);
    rooms_.resize(blocks_.size());
    job_.for_each(split_.tasks(), split_.workers, [&](int64_t task, int /*worker*/) {
      QueryBlock& block = blocks_[task];
      for (int64_t at = task % split_.slices; at < size && !block.finished; at += split_.slices) {
        screen_group(codes_, sample_[at], sample_[std::min(at + split_.slices, size - 1)],
                     task_.caution, block);
        job_.advance();
      }
      block.finished = false;
      rooms_[task] = aim(block);
    });
  }

  void encode(int64_t block) {
    const CodeFormat format = codes_.encoder.format;
    const Buffer<float> scratch(encoding_floats(format));
    const int64_t k = task_.batch.k;
    const int64_t capacity =
        std::min(capacity_, shortlist_capacity(items_.rows / split_.slices, k));
    const int64_t first_k =
        sample_.empty() ? k
                        : rank_in_sample(k, 1 / static_cast<double>(sample_step * split_.slices));
    const int64_t end = split_.first_query(block + 1);
    vetoes_[block] = Vetoes(task_, split_.first_query(block), end);
    for (int64_t q = split_.first_query(block); q < end; ++q) {
      const MatrixView row = task_.batch.queries.slice(task_.query(q), 1);
      const RowSums sums = codes_.sums_of(row, row.data);
      const QueryPlacement placement = place_query(codes_.encoder.frame, sums, items_.columns);
      std::int32_t* code = &query_codes_[q * format.query_words()];
      const EncodedQuery encoded = codes_.encode_query(row, placement, scratch.data(), code);
      queries_[q] = {.levels = placement.levels, .norm = std::sqrt(sums.squares)};
      const float threshold =
          std::max(threshold_below(placement.levels.of(metric_, task_.batch.floor(task_.query(q)))),
                   task_.chosen.empty() ? -infinity : task_.chosen[q].threshold);
      for (int64_t slice = 0; slice < split_.slices; ++slice) {
        Shortlist& shortlist = shortlists_[(slice * split_.queries) + q];
        shortlist = Shortlist(first_k, capacity, threshold);
        QueryBlock& joined = blocks_[(block * split_.slices) + slice];
        if (joined.count == 0) joined.codes = code;
        joined.vetoes = vetoes_[block].data();
        joined.add(encoded, &shortlist);
      }
    }
  }

  Screened screened(int64_t q) {
    Shortlist& shortlist = shortlists_[q];
    for (int64_t slice = 1; slice < split_.slices; ++slice) {
      shortlist.merge(shortlists_[(slice * split_.queries) + q]);
    }
    shortlist.close();
    const bool whole = shortlist.threshold() < infinity;
    const bool cramped = capacity_ < shortlist_capacity(items_.rows, task_.batch.k);
    return {.levels = queries_[q].levels,
            .norm = queries_[q].norm,
            .threshold = shortlist.threshold(),
            .whole = whole,
            .next = whole || cramped ? after(task_.stage) : Stage::direct,
            .candidates = shortlist.candidates()};
  }

  const RowSet& items_;
  const ItemCodes& codes_;
  Metric metric_;
  const Task& task_;
  Job& job_;
  double nanoseconds_;
  Split split_;
  int64_t capacity_;
  std::shared_ptr<std::int32_t[]> query_codes_;
  std::vector<int64_t> sample_;
  std::vector<bool> sampled_;                        ///< by group
  std::vector<std::shared_ptr<Candidate[]>> rooms_;  ///< as `blocks_`
  std::vector<Query> queries_;
  std::vector<Shortlist> shortlists_;  ///< by slice, then query
  std::vector<QueryBlock> blocks_;     ///< by block, then slice
  std::vector<Vetoes> vetoes_;         ///< by block
};

}  // namespace

Demand screen_demand(const RowSet& items, Stage stage, int64_t k, const Job& job) {
  // Beyond 65,536 dimensions an integer product could pass `dot_limit`.
  if (items.rows <= group_rows || items.rows < 16 * k || items.columns > 1 << 16) return {};
  const CodeFormat format = code_format(items.columns);
  const size_t most = query_bytes(items, k, shortlist_capacity(items.rows, k));
  const size_t least =
      stage == Stage::guess ? query_bytes(items, k, least_capacity(items.rows, k)) : most;
  const size_t per_thread = bytes_of<float>(encoding_floats(format)) + (2 * sizeof(QueryBlock)) +
                            bytes_of<double>(items.columns + sum_lanes);
  return {.fixed_bytes = (job.threads() * per_thread) +
                         bytes_of<std::int32_t>(QueryBlock::spare_queries * format.query_words()),
          .bytes_per_query = least,
          // Long lists would leave the cache, and fault in new pages.
          .most_queries = std::clamp<int64_t>((1 << 19) / k, 48, most_settled) * job.threads(),
          .most_copies = job.threads(),
          .spare_per_query = most - least};
}

std::unique_ptr<Pass> begin_screen(const RowSet& items, const ItemCodes& codes, const Task& task,
                                   Job& job) {
  return std::make_unique<ScreenPass>(items, codes, task, job);
}

}  // namespace ilk::knn
