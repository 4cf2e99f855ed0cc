// The product of segments and a vector. A warp takes a segment.
#include "sparse/segments.hpp"

#include "core/csr.hpp"
#include "sparse/cuda/layout.cuh"

namespace ilk::sparse {
namespace {

constexpr int threads = team_warps * warp_size;

/// The matrix is read once, so it leaves the caches to the vector.
template <class Word>
__device__ Word own(const std::byte* words) {
  return __ldcs(reinterpret_cast<const Word*>(words) + (threadIdx.x % warp_size));
}

/// One lane's sum. `origin` is the element from which its columns count.
template <class T, int Bytes>
__device__ __forceinline__ T add_steps(const std::byte* start, int steps, const char* origin,
                                       const Operands& with) {
  constexpr int batch = 4;
  constexpr unsigned padding = ~0U >> (32 - (8 * Bytes));
  unsigned columns[batch];
  T values[batch];
  const auto read = [&] {
#pragma unroll
    for (int i = 0; i < batch; ++i, start += (sizeof(T) + Bytes) * warp_size) {
      const std::byte* narrow = start + (sizeof(T) * warp_size);
      columns[i] = padding;
      values[i] = 0;
      if (i >= steps) continue;
      values[i] = own<T>(start);
      if (Bytes == 1) columns[i] = own<std::uint8_t>(narrow);
      if (Bytes == 2 || Bytes == 3) columns[i] = own<std::uint16_t>(narrow);
      if (Bytes == 3) columns[i] |= own<std::uint8_t>(narrow + (2 * warp_size)) << 16;
      if (Bytes == 4) columns[i] = own<unsigned>(narrow);
    }
  };
  read();
  cuda::take_turn();
  T sum = 0;
#pragma unroll 1
  for (; steps > 0; steps -= batch, read()) {
    T taken[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      const T* element = with.step_from<T>(origin, static_cast<int>(columns[i]));
      taken[i] = columns[i] != padding ? *element : 0;
    }
#pragma unroll
    for (int i = 0; i < batch; ++i) sum = fma(values[i], taken[i], sum);
  }
  return sum;
}

template <class T>
__global__ void __launch_bounds__(threads, sizeof(T) == 4 ? 8 : 6)
    multiply_segments(const Segment* segments, unsigned count, unsigned in_teams, Operands with) {
  const int warp = threadIdx.x / warp_size;
  const unsigned first = blockIdx.x * team_warps;
  const bool idle = first + warp >= count;
  const auto segment = same_bits<Segment>(
      __ldg(reinterpret_cast<const uint4*>(segments + (idle ? 0 : first + warp))));
  const std::byte* start =
      reinterpret_cast<const std::byte*>(segments) + (size_t{segment.start} * unit_bytes);
  const unsigned row = segment.row_bytes() == 0
                           ? 0
                           : __ldcs(reinterpret_cast<const std::uint16_t*>(start) +
                                    (threadIdx.x % warp_size >> segment.lane_bits));
  const unsigned place = segment.first_place + row;
  const char* origin = with.dense + ((segment.first_column + int64_t{segment.slanted ? place : 0}) *
                                     with.dense_step);
  const int steps = idle ? 0 : segment.steps;
  start += segment.row_bytes();
  T sum = segment.column_bytes == 1   ? add_steps<T, 1>(start, steps, origin, with)
          : segment.column_bytes == 2 ? add_steps<T, 2>(start, steps, origin, with)
          : segment.column_bytes == 3 ? add_steps<T, 3>(start, steps, origin, with)
                                      : add_steps<T, 4>(start, steps, origin, with);
  const int lanes = 1 << segment.lane_bits;
  sum = sum_of_lanes(sum, lanes);
  const bool writes = !idle && row != no_row && (threadIdx.x & (lanes - 1)) == 0;
  if (first < in_teams) {
    __shared__ T sums[team_warps];
    if (threadIdx.x % warp_size == 0) sums[warp] = sum;
    __syncthreads();
    for (int other = 1; writes && other < lanes / warp_size; ++other) sum += sums[warp + other];
  }
  if (writes) *with.at<T>(place) = sum;
}

class Segments final : public GpuLayout {
 public:
  Segments(const MatrixView& rows, Device gpu, Job& job) : GpuLayout(rows, gpu) {
    const SegmentPacker packer(rows, places_, job);
    segments_ = static_cast<const Segment*>(
        fill(packer.units(), unit_bytes, job,
             [&](void* to, int64_t first, int64_t count) { packer.write(to, first, count); }));
    upload_places(job);
    count_ = static_cast<unsigned>(packer.segments());
    in_teams_ = static_cast<unsigned>(packer.in_teams());
  }

 private:
  void launch(cuda::Workspace& work, const Operands& with, int64_t) const override {
    with_real(type_, [&]<class T>(T) {
      work.launch_early(multiply_segments<T>, ceil_div(count_, team_warps), threads, 0, segments_,
                        count_, in_teams_, with);
    });
  }

  const Segment* segments_;
  unsigned count_;
  unsigned in_teams_;
};

}  // namespace

std::unique_ptr<Layout> lay_out_segments(const MatrixView& rows, Device gpu, Job& job) {
  return std::make_unique<Segments>(rows, gpu, job);
}

}  // namespace ilk::sparse
