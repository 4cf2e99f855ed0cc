// Sparse items on a GPU. Every pass proves its answers, with postings or without.
#include <utility>

#include "ilk/error.hpp"
#include "search/cuda/sparse/search.cuh"
#include "search/sparse.hpp"

namespace ilk::knn {
namespace {

/// One block merges the slices of a query, so they have at most this many results together.
constexpr int64_t most_merged = 1 << 14;

/// What a task keeps in global memory.
size_t task_bytes(int64_t k) {
  return sizeof(SparseQuery) + bytes_of<Scored>(k + (list_is_shared(k) ? 0 : list_length(k)));
}

struct Items {
  RowSet rows;
  Metric metric;
  GpuPostings postings{};
  int64_t* offsets = nullptr;  ///< on the GPU, once there are postings
};

/// Checks rows that have no postings, and returns their offsets, which live as long as `work`.
const int64_t* checked_offsets(cuda::Workspace& work, const MatrixView& rows) {
  int64_t* offsets = nullptr;
  work.carve([&](Carver& carver) { offsets = carver.take<int64_t>(rows.rows + 1); });
  work.upload(offsets, rows.offsets, rows.rows + 1);
  check_rows(work, SparseRows(rows, offsets));
  work.wait();
  if (*work.flag() != 0) throw Unscorable();
  return offsets;
}

class SparsePass final : public Pass {
 public:
  SparsePass(const Items& items, const Task& task, Job& job)
      : job_(job),
        work_(items.rows.device().index, job),
        search_{items.metric,
                SparseRows(items.rows.stored, items.offsets),
                task.stage != Stage::direct ? items.postings : GpuPostings{},
                task.batch,
                SparseRows(task.batch.queries, nullptr),
                static_cast<int>(task.batch.k)} {
    const MatrixView& queries = task.batch.queries;
    const MatrixView& stored = items.rows.stored;
    const int resident = resident_blocks(work_, search_.k);
    cut_slices(std::min<int64_t>(resident, task.room.queries) / queries.rows, stored.entries());
    blocks_ = std::min(resident, search_.tasks());

    // The queries of a self-join have the items' own offsets.
    const bool shares = items.offsets != nullptr && lies_within(queries, stored);
    int64_t* query_offsets = nullptr;
    work_.carve([&](Carver& carver) {
      const int64_t k = search_.k;
      query_offsets = carver.take<int64_t>(shares ? 0 : queries.rows + 1);
      search_.starts = carver.take<SparseQuery>(queries.rows);
      search_.slots =
          carver.take<int64_t>(task.batch.excluded.total(queries.rows) * IdSet::slots_per_id);
      search_.lists = carver.take<Scored>(list_is_shared(k) ? 0 : blocks_ * list_length(k));
      search_.partial = carver.take<Scored>(search_.slices > 1 ? search_.tasks() * k : 0);
      search_.launch = carver.take<Launch>(1);
    });
    search_.flag = work_.flag();
    search_.queries.offsets =
        shares ? items.offsets + (queries.offsets - stored.offsets) : query_offsets;
    if (!shares) work_.upload(query_offsets, queries.offsets, queries.rows + 1);
    if (items.offsets == nullptr) search_.items.offsets = checked_offsets(work_, stored);
    start_queries(work_, search_);
  }

  /// Its rows are tasks. One launch usually does them all, and the rounds only count them.
  [[nodiscard]] Pace pace() const override {
    const int64_t tasks = search_.tasks();
    return {tasks, tasks / 64, 1, tasks};
  }

  void enqueue(Round round) override {
    while (done_ < round.end) {
      job_.advance();
      take_tasks(work_, search_, done_, blocks_);
      // With slices there is a block for each task, so one launch does them all.
      if (search_.slices > 1) merge_slices(work_, search_);
      work_.wait();
      if (std::exchange(*work_.flag(), 0) == 0) {
        done_ = search_.tasks();
        return;
      }
      const Launch launch = work_.download(search_.launch, 1)[0];
      if (launch.unscorable != 0) throw Unscorable();
      done_ += blocks_ + launch.taken;
    }
  }

  std::vector<Pending> finish() override { return {}; }

 private:
  /// A few queries fill the GPU by taking up to `wanted` blocks each, if the items are many.
  void cut_slices(int64_t wanted, int64_t entries) {
    const GpuPostings& postings = search_.postings;
    const int64_t rows = search_.items.count;
    const int64_t unit = postings.bands > 0 ? band_rows : 64;
    wanted = std::min({wanted, most_merged / search_.k, postings.bands > 0 ? entries >> 16 : rows});
    if (wanted < 1 || search_.batch.listed.given()) wanted = 1;
    search_.slice_rows = round_up(ceil_div(rows, wanted), unit);
    search_.slices = static_cast<int>(ceil_div(rows, search_.slice_rows));
  }

  Job& job_;
  cuda::Workspace work_;
  SparseSearch search_;
  int blocks_ = 0;
  int done_ = 0;
};

class SparseEngine final : public Engine {
 public:
  SparseEngine(const RowSet& items, Metric metric) : items_{items, metric} {}

  [[nodiscard]] CodeSize code_size(const Job&) const override {
    return postings_size(items_.rows, items_.metric);
  }

  size_t encode(std::vector<double>, int64_t, Job& job) override {
    storage_ =
        build_postings(items_.rows.stored, items_.metric, job, items_.postings, items_.offsets);
    return code_size(job).kept;
  }

  void check_items(Job& job) const override {
    cuda::Workspace work(items_.rows.device().index, job);
    checked_offsets(work, items_.rows.stored);
  }

  [[nodiscard]] Demand demand(Stage stage, int64_t k, const Job&) const override {
    if (k > int64_t{1} << 28) throw InputError("a GPU takes k up to 268435456: use the CPU");
    if (stage != Stage::direct && items_.rows.rows > most_posted_rows) return {};
    const size_t each = task_bytes(k);
    return {8 * Carver::alignment, each,
            std::clamp<int64_t>(static_cast<int64_t>((size_t{256} << 20) / each), 1, 1 << 20), 512};
  }

  [[nodiscard]] std::unique_ptr<Pass> begin(const Task& task, Job& job) const override {
    return std::make_unique<SparsePass>(items_, task, job);
  }

 private:
  Items items_;
  std::shared_ptr<void> storage_;
};

}  // namespace

std::unique_ptr<Engine> make_cuda_sparse_engine(const RowSet& items, Metric metric) {
  return std::make_unique<SparseEngine>(items, metric);
}

}  // namespace ilk::knn
