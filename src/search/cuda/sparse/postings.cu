// Sorts the entries of sparse items by column, and lists where each column's bands start.
#include <bit>
#include <cub/device/device_radix_sort.cuh>

#include "search/cuda/sparse/postings.cuh"
#include "search/sparse.hpp"

namespace ilk::knn {
namespace {

constexpr int block_threads = 256;

__device__ int64_t thread_number() { return (int64_t{blockIdx.x} * blockDim.x) + threadIdx.x; }

unsigned blocks_for(int64_t threads) {
  return static_cast<unsigned>(ceil_div(threads, block_threads));
}

/// A warp takes a row. Without `squares` it only checks it.
__global__ void measure_rows(SparseRows rows, double* squares, Extremes* extremes, int* flag) {
  const int64_t row = thread_number() / warp_size;
  if (row >= rows.count) return;
  const Entries entries = rows[row];
  const auto [sum, whole] = exact_squares(rows, entries);
  if (lane_index() != 0) return;
  if (!is_scorable(sum)) *flag = 1;
  if (squares == nullptr) return;
  const double norm = sqrt(squares[row] = sum);
  if (norm > 0 && norm < least_screened_norm) extremes->faint = true;
  if (!whole && !extremes->fractional) extremes->fractional = true;
  // Few rows set a record, so looking first spares nearly all the atomics.
  const double bound = fmax(norm, least_screened_norm);
  if (bound > __ldcg(&extremes->norm))
    atomicMax(reinterpret_cast<long long*>(&extremes->norm), __double_as_longlong(bound));
  const auto length = static_cast<int>(entries.end - entries.first);
  if (length > __ldcg(&extremes->longest)) atomicMax(&extremes->longest, length);
}

/// Keys and what is sorted by them.
struct Pairs {
  std::uint32_t* keys;
  Posting* postings;
};

constexpr int lanes_per_row = 8;

__global__ void encode_rows(SparseRows rows, Metric metric, const double* squares,
                            const Extremes* extremes, Pairs entries, Pairs lengths, float* shares) {
  const int64_t row = thread_number() / lanes_per_row;
  if (row >= rows.count) return;
  const double norm = metric == Metric::cosine ? sqrt(squares[row]) : extremes->norm;
  const double scale = norm > 0 ? 1 / norm : 0;
  const auto [first, end] = rows[row];
  const int64_t before = rows.offsets[0];
  for (int64_t at = first + (threadIdx.x % lanes_per_row); at < end; at += lanes_per_row) {
    entries.keys[at - before] = rows.column(at);
    entries.postings[at - before] = {static_cast<int>(row),
                                     static_cast<float>(rows.value(at) * scale)};
  }
  if (metric != Metric::l2 || threadIdx.x % lanes_per_row != 0) return;
  shares[row] = static_cast<float>(squares[row] * scale * scale);
  lengths.keys[row] = __double2loint(squares[row]);
  lengths.postings[row] = {static_cast<int>(row), 0};
}

/// Squares are sorted by their lower half, and then by this one.
__global__ void take_upper_halves(const double* squares, Pairs lengths, int64_t count) {
  const int64_t i = thread_number();
  if (i < count) lengths.keys[i] = __double2hiint(squares[lengths.postings[i].row]);
}

__global__ void find_starts(GpuPostings postings, int64_t count, int64_t entries) {
  const int64_t i = thread_number();
  if (i >= count) return;
  const int64_t place = i << postings.shift;
  const auto band = static_cast<int>(place & ((int64_t{1} << postings.band_bits) - 1));
  postings.starts[i] =
      postings.search(place >> postings.band_bits, min(band, postings.bands), 0, entries);
}

/// The sizes of the postings of some items, and of what making them takes.
class Plan {
 public:
  Plan(const RowSet& items, Metric metric)
      : rows_(items.rows),
        entries_(items.rows == items.stored.rows ? items.stored.entries() : planned_entries(items)),
        lengths_(metric == Metric::l2 ? rows_ : 0) {
    const int64_t bands = std::max<int64_t>(ceil_div(rows_, band_rows), 1);
    postings.bands = static_cast<int>(bands);
    postings.band_bits = std::bit_width<std::uint64_t>(bands - 1);
    postings.column_count = items.columns;
    while (starts() > entries_ + 2) ++postings.shift;
  }

  void lay_out_kept(Carver& carver) {
    offsets = carver.take<int64_t>(rows_ + 1);
    postings.postings = carver.take<Posting>(entries_);
    postings.columns = carver.take<std::uint32_t>(entries_);
    postings.starts = carver.take<int64_t>(starts());
    postings.squares = carver.take<double>(lengths_);
    postings.shares = carver.take<float>(lengths_);
    postings.by_norm = carver.take<Posting>(lengths_);
  }

  void lay_out_scratch(Carver& carver) {
    const int64_t longest = std::max(entries_, lengths_);
    squares_ = lengths_ > 0 ? postings.squares : carver.take<double>(rows_);
    extremes_ = carver.take<Extremes>(1);
    length_keys_ = carver.take<std::uint32_t>(lengths_);
    spare_ = {carver.take<std::uint32_t>(longest), carver.take<Posting>(longest)};
    // CUB cannot say what it needs without starting the GPU. It takes under half of this.
    sort_bytes_ = (2 * longest) + (32 << 10);
    sort_memory_ = carver.take<char>(sort_bytes_);
  }

  void build(cuda::Workspace& work, const MatrixView& items, Metric metric) {
    const SparseRows rows(items, offsets);
    const Pairs entries{postings.columns, postings.postings};
    const Pairs lengths{length_keys_, postings.by_norm};
    work.upload(offsets, items.offsets, rows_ + 1);
    cuda::check(cudaMemsetAsync(extremes_, 0, sizeof(Extremes), work.stream()), "clearing memory");
    work.launch(measure_rows, blocks_for(rows_ * warp_size), block_threads, 0, rows, squares_,
                extremes_, work.flag());
    work.launch(encode_rows, blocks_for(rows_ * lanes_per_row), block_threads, 0, rows, metric,
                squares_, extremes_, entries, lengths, postings.shares);
    sort(work, entries, entries_, std::bit_width<std::uint64_t>(items.columns));
    if (metric == Metric::l2) {
      sort(work, lengths, rows_, 32);
      work.launch(take_upper_halves, blocks_for(rows_), block_threads, 0, squares_, lengths, rows_);
      sort(work, lengths, rows_, 32);
    }
    work.launch(find_starts, blocks_for(starts()), block_threads, 0, postings, starts(), entries_);
    postings.extremes = work.download(extremes_, 1)[0];
  }

  GpuPostings postings;
  int64_t* offsets = nullptr;

 private:
  [[nodiscard]] int64_t starts() const {
    return ((postings.column_count << postings.band_bits) >> postings.shift) + 2;
  }

  /// Stable, and in place.
  void sort(cuda::Workspace& work, Pairs pairs, int64_t count, int bits) {
    if (count == 0) return;
    cub::DoubleBuffer keys(pairs.keys, spare_.keys);
    cub::DoubleBuffer values(pairs.postings, spare_.postings);
    cuda::check(cub::DeviceRadixSort::SortPairs(sort_memory_, sort_bytes_, keys, values, count, 0,
                                                bits, work.stream()),
                "sorting");
    if (keys.Current() == pairs.keys) return;
    work.upload(pairs.keys, keys.Current(), count);
    work.upload(pairs.postings, values.Current(), count);
  }

  int64_t rows_;
  int64_t entries_;
  int64_t lengths_;
  double* squares_ = nullptr;
  Extremes* extremes_ = nullptr;
  std::uint32_t* length_keys_ = nullptr;
  Pairs spare_{};
  size_t sort_bytes_ = 0;
  char* sort_memory_ = nullptr;
};

}  // namespace

CodeSize postings_size(const RowSet& items, Metric metric) {
  Plan plan(items, metric);
  const size_t kept = carved_bytes([&](Carver& carver) { plan.lay_out_kept(carver); });
  return {kept, kept + carved_bytes([&](Carver& carver) { plan.lay_out_scratch(carver); })};
}

std::shared_ptr<void> build_postings(const MatrixView& items, Metric metric, Job& job,
                                     GpuPostings& postings, int64_t*& offsets) {
  Plan plan(items, metric);
  const std::shared_ptr<void> memory =
      cuda::allocate(items.device.index, postings_size(items, metric).kept, job.resources().stream);
  Carver kept(memory.get());
  plan.lay_out_kept(kept);
  cuda::Workspace work(items.device.index, job);
  work.carve([&](Carver& carver) { plan.lay_out_scratch(carver); });
  plan.build(work, items, metric);
  if (*work.flag() != 0) throw Unscorable();
  job.advance(static_cast<double>(items.rows));
  postings = plan.postings;
  offsets = plan.offsets;
  return memory;
}

void check_rows(cuda::Workspace& work, const SparseRows& rows) {
  work.launch(measure_rows, blocks_for(rows.count * warp_size), block_threads, 0, rows, nullptr,
              nullptr, work.flag());
}

}  // namespace ilk::knn
