// The product of quads and a matrix. A block takes some bins and a tile of the operand's
// columns, narrow enough to stay in its cache. Each group of lanes takes an equal run of its quads.
#include "sparse/quads.hpp"

#include <cuda_pipeline.h>

#include <algorithm>
#include <bit>

#include "core/csr.hpp"
#include "sparse/cuda/layout.cuh"
#include "sparse/order.hpp"

namespace ilk::sparse {
namespace {

constexpr int most_threads = 512;

template <class T>
using Chunk = Several<T, chunk_bytes / sizeof(T)>;

/// Zeros for a negative `column`: padding must not multiply the operand, which may hold infinities.
/// The compiler's own code for this waits for each load before it starts the next.
template <class T>
__device__ Chunk<T> load_for(int column, const Chunk<T>* from) {
  uint4 words{};
  asm volatile("{ .reg .pred p; setp.ge.s32 p, %5, 0; @p ld.global.v4.b32 {%0, %1, %2, %3}, [%4]; }"
               : "+r"(words.x), "+r"(words.y), "+r"(words.z), "+r"(words.w)
               : "l"(from), "r"(column));
  return same_bits<Chunk<T>>(words);
}

/// A lane's sums: `Repeats` chunks of a row of the product, `Group` chunks apart.
template <class T, int Group, int Repeats>
struct Sums {
  static constexpr int width = chunk_bytes / sizeof(T);

  __device__ void add(T factor, const Chunk<T>& taken, int r) {
#pragma unroll
    for (int j = 0; j < width; ++j) chunks[r].at[j] = fma(factor, taken.at[j], chunks[r].at[j]);
  }

  __device__ void put(Chunk<T>* first, int gap) const {
#pragma unroll
    for (int r = 0; r < Repeats; ++r) first[r * gap] = chunks[r];
  }

  /// The product is not read again, so it leaves the caches to the operand.
  __device__ void stream(T* first) const {
#pragma unroll
    for (int r = 0; r < Repeats; ++r)
      __stcs(reinterpret_cast<uint4*>(first) + (r * Group), same_bits<uint4>(chunks[r]));
  }

  /// For the product's last columns, or rows that are not aligned.
  __device__ void put_some(T* first, int columns) const {
#pragma unroll
    for (int j = 0; j < Repeats * width; ++j) {
      const int column = (j / width * Group * width) + (j % width);
      if (column < columns) first[column] = chunks[j / width].at[j % width];
    }
  }

  Chunk<T> chunks[Repeats] = {};
};

/// `Repeats` above 1 needs whole tiles.
template <class T, int Group, int Repeats>
__global__ void __launch_bounds__(most_threads, 2)
    multiply_quads(const Bundle<T>* all, const int64_t* bins, unsigned count, unsigned own_bins,
                   Operands with) {
  using Own = Sums<T, Group, Repeats>;
  extern __shared__ uint4 shared[];
  // What each group adds to a row that an earlier group began.
  Chunk<T>* head = reinterpret_cast<Chunk<T>*>(shared) + threadIdx.x;
  uint4* staged = shared + (Repeats * blockDim.x);
  const auto* bundles = reinterpret_cast<const Bundle<T>*>(staged);
  const auto mark_of = [&](unsigned quad) { return bundles[quad / 4].marks[quad % 4]; };

  const size_t start = bins[blockIdx.x * own_bins];
  const size_t stop = bins[min((blockIdx.x + 1) * own_bins, count)];
  if (start == stop) return;
  const unsigned first = start % 4;
  const unsigned end = first + static_cast<unsigned>(stop - start);
  const auto* source = reinterpret_cast<const uint4*>(all + (start / 4));
  const unsigned words = (end + 3) / 4 * (sizeof(Bundle<T>) / sizeof(uint4));
  for (unsigned i = threadIdx.x; i < words; i += blockDim.x)
    __pipeline_memcpy_async(staged + i, source + i, sizeof(uint4));
  __pipeline_commit();

  const unsigned groups = blockDim.x / Group;
  const unsigned each = (end - first + groups - 1) / groups;
  const unsigned own_first = min(first + (threadIdx.x / Group * each), end);
  const unsigned own_end = min(own_first + each, end);
  const int column = ((blockIdx.y * Repeats * Group) + (threadIdx.x % Group)) * Own::width;
  const char* dense = with.dense + (column < with.columns ? column * sizeof(T) : 0);
  T* product = static_cast<T*>(with.product.data) + column;
  const bool whole =
      column + Own::width <= with.columns &&
      (reinterpret_cast<size_t>(product) | (with.product.stride * sizeof(T))) % chunk_bytes == 0;
  const unsigned plain_rows = whole ? with.rows : 0;
  Own sums;
  const auto store = [&](unsigned mark) {
    const unsigned place = mark - most_row_quads;
    if (place < plain_rows) {
      sums.stream(product + (place * with.product.stride));
    } else {
      sums.put_some(with.at<T>(place) + column, with.columns - column);
    }
  };
  __pipeline_wait_prior(0);
  __syncthreads();
  bool continues = own_first > first && mark_of(own_first - 1) < most_row_quads;
  cuda::take_turn();

  unsigned mark = most_row_quads;
#pragma unroll 1
  for (unsigned quad = own_first; quad < own_end; ++quad) {
    const Bundle<T>& bundle = bundles[quad / 4];
    const auto columns = *reinterpret_cast<const Several<int, 4>*>(bundle.columns[quad % 4]);
    const auto values = *reinterpret_cast<const Several<T, 4>*>(bundle.values[quad % 4]);
    mark = bundle.marks[quad % 4];
    Chunk<T> taken[4 * Repeats];
#pragma unroll
    for (int i = 0; i < 4 * Repeats; ++i) {
      const int row = columns.at[i / Repeats];
      taken[i] = load_for<T>(row, with.step_from<Chunk<T>>(dense, row) + (i % Repeats * Group));
    }
#pragma unroll
    for (int i = 0; i < 4 * Repeats; ++i) sums.add(values.at[i / Repeats], taken[i], i % Repeats);
    if (mark < most_row_quads) continue;
    if (continues) {
      sums.put(head, blockDim.x);
    } else {
      store(mark);
    }
    sums = {};
    continues = false;
  }

  const bool open = mark < most_row_quads;
  if (open && continues) sums.put(head, blockDim.x);
  const int followers = open && !continues ? (mark + each - 1) / each : 0;
  __syncthreads();
  if (followers == 0) return;
#pragma unroll 8 / Repeats
  for (int i = 1; i <= followers; ++i) {
#pragma unroll
    for (int r = 0; r < Repeats; ++r) sums.add(1, head[(i * Group) + (r * blockDim.x)], r);
  }
  store(mark_of(own_end - 1 + mark));
}

template <class T>
class Quads final : public GpuLayout {
 public:
  Quads(const MatrixView& rows, bool reorder, Device gpu, Job& job) : GpuLayout(rows, gpu) {
    require_memory(Device::cpu(), rows.rows * (sizeof(int64_t) + (2 * sizeof(unsigned))),
                   "packing the matrix", job);
    const QuadPacker packer(
        rows, reorder ? order_by_first_column(rows, 0.8, job) : std::vector<std::int32_t>(),
        blocks_, places_, job);
    count_ = std::ssize(packer.bins()) - 1;
    bin_quads_ = std::max<int64_t>(ceil_div(packer.quads(), count_), 1);
    columns_ = rows.columns;
    slack_ = packer.slack();
    const auto write = [&](void* to, int64_t first, int64_t count) {
      packer.write(static_cast<Bundle<T>*>(to), first, count);
    };
    bundles_ = static_cast<const Bundle<T>*>(
        fill(ceil_div(packer.quads(), 4), sizeof(Bundle<T>), job, write));
    bins_ = upload(std::span(packer.bins()), job);
    upload_places(job);
  }

 private:
  /// The chunks of a tile. Wide ones read the quads less often, but few bins need narrow ones to
  /// fill the GPU.
  [[nodiscard]] int tile_for(int64_t chunks) const {
    int tile = chunks % 16 == 0 ? 16 : static_cast<int>(std::bit_ceil(std::min<size_t>(chunks, 8)));
    while (tile > 4 && 4 * count_ * ceil_div(chunks, tile) < 3 * blocks_) tile /= 2;
    return tile;
  }

  /// One block on each multiprocessor makes the most of its cache, and leaves room for the next
  /// kernel to start. Two hide more of the wait where it would seldom read a row twice.
  [[nodiscard]] int64_t bins_of_block(int64_t tiles) const {
    const int64_t share = count_ * bin_quads_ * tiles / blocks_;
    const bool two = tiles > 2 || (share > 100 && 4 * share < 2 * columns_);
    const int64_t even = ceil_div(count_, std::max<int64_t>(blocks_ * (two ? 2 : 1) / tiles, 1));
    // More quads would crowd the operand out of the cache, which shares their memory.
    constexpr auto most_quads = static_cast<int64_t>(4 * (46 << 10) / sizeof(Bundle<T>));
    return std::clamp<int64_t>(most_quads / bin_quads_, 1, even);
  }

  void launch(cuda::Workspace& work, const Operands& with, int64_t all_columns) const override {
    constexpr int width = chunk_bytes / sizeof(T);
    const int64_t chunks = ceil_div(all_columns, width);
    const int tile = tile_for(chunks);
    const int64_t own_bins = bins_of_block(ceil_div(chunks, tile));
    const int64_t quads = (own_bins * bin_quads_) + slack_;
    const int group = std::min(tile, 8);
    const auto threads = static_cast<int>(
        std::clamp<int64_t>(round_up(quads * group / (group < 4 ? 2 : 1), 64), 128, most_threads));
    const int repeats = tile == 16 && with.columns % (tile * width) == 0 ? 2 : 1;
    const auto kernel = repeats == 2 ? multiply_quads<T, 8, 2>
                        : group == 8 ? multiply_quads<T, 8, 1>
                        : group == 4 ? multiply_quads<T, 4, 1>
                        : group == 2 ? multiply_quads<T, 2, 1>
                                     : multiply_quads<T, 1, 1>;
    const dim3 grid(ceil_div(count_, own_bins), ceil_div(with.columns, group * repeats * width));
    const size_t shared =
        bytes_of<Chunk<T>>(threads * repeats) + bytes_of<Bundle<T>>((quads / 4) + 2);
    work.launch_early(kernel, grid, threads, shared, bundles_, bins_, static_cast<unsigned>(count_),
                      static_cast<unsigned>(own_bins), with);
  }

  int blocks_ = cuda::facts_of(device_.index).multiprocessors;
  const Bundle<T>* bundles_;
  const int64_t* bins_;
  int64_t count_;  ///< of bins
  int64_t bin_quads_;
  int64_t slack_;
  int64_t columns_;
};

}  // namespace

std::unique_ptr<Layout> lay_out_quads(const MatrixView& rows, bool reorder, Device gpu, Job& job) {
  return with_real(rows.type, [&]<class T>(T) -> std::unique_ptr<Layout> {
    return std::make_unique<Quads<T>>(rows, reorder, gpu, job);
  });
}

}  // namespace ilk::sparse
