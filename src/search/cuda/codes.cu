// Measures, sorts and encodes the items on the GPU.
#include <cub/device/device_radix_sort.cuh>

#include "search/cuda/codes.cuh"
#include "search/layout.hpp"

namespace ilk::knn {
namespace {

constexpr int measuring_warps = 8;

struct Measures {
  RowSums* sums;
  std::uint64_t* keys;
  int64_t* ids;
  unsigned long long* radius_bits;  ///< of the largest radius
};

/// A block takes a group's worth of rows. Without a centre, it only checks them.
__global__ void measure_rows(Rows items, Frame frame, Measures out, int* flag) {
  const int64_t end = min(items.count, (blockIdx.x + int64_t{1}) * group_rows);
  double radius = 0;
  for (int64_t id = (int64_t{blockIdx.x} * group_rows) + warp_index(); id < end;
       id += measuring_warps) {
    const RowSums sums = sums_of(frame, items[id], items.dimensions);
    if (lane_index() != 0) continue;
    if (!is_scorable(sums.squares)) *flag = 1;
    if (frame.centre == nullptr) continue;
    const Placement placement = place(frame, sums);
    out.sums[id] = sums;
    out.keys[id] = order_key(frame.metric, placement);
    out.ids[id] = id;
    radius = max(radius, placement.radius);
  }
  if (radius > 0) atomicMax(out.radius_bits, same_bits<unsigned long long>(radius));
}

__global__ void gather_first_keys(const std::uint64_t* keys, int64_t groups,
                                  std::uint64_t* firsts) {
  const int64_t group = (int64_t{blockIdx.x} * blockDim.x) + threadIdx.x;
  if (group < groups) firsts[group] = keys[group * group_rows];
}

/// A block takes a group. Its rotated rows would not fit shared memory, so it rotates each twice:
/// to find the scale, and to round.
__global__ void __launch_bounds__(256, 4)
    encode_groups(Rows items, Measures sorted, const int64_t* order, int64_t first_group,
                  Codes codes) {
  // The maxima of these, and of the negated bias, as ordered bits.
  enum { scale, squares, error_squares, bias, negated_bias, maxima_count };
  __shared__ unsigned maxima[maxima_count];
  __shared__ int64_t ids[group_rows];
  __shared__ Placement placements[group_rows];
  const auto raise = [&](int which, float value) {
    if (lane_index() == 0) atomicMax(&maxima[which], ordered_bits(value));
  };
  const auto largest = [&](int which) { return from_ordered_bits(maxima[which]); };
  if (threadIdx.x < maxima_count) maxima[threadIdx.x] = 0;
  __syncthreads();

  const int64_t group = first_group + blockIdx.x;
  const int64_t source = order[group] * group_rows;
  const int rows = static_cast<int>(min(int64_t{group_rows}, items.count - source));
  for (int i = threadIdx.x; i < rows; i += blockDim.x) {
    ids[i] = codes.rows[(group * group_rows) + i] = sorted.ids[source + i];
    placements[i] = place(codes.frame, sorted.sums[ids[i]]);
    const float own_bias = item_bias(codes.frame, placements[i]);
    codes.biases[(group * group_rows) + i] = own_bias;
    atomicMax(&maxima[bias], ordered_bits(own_bias));
    atomicMax(&maxima[negated_bias], ordered_bits(-own_bias));
  }
  __syncthreads();
  const double factor = residual_factor(codes.frame.unit, codes.width);
  const auto rotate = [&](int i) {
    return rotate_row(codes, items[ids[i]], items.dimensions, placements[i], factor);
  };
  for (int i = warp_index(); i < rows; i += warp_count()) {
    raise(scale, least_scale(rotate(i), codes.width));
  }
  __syncthreads();
  for (int i = warp_index(); i < group_rows; i += warp_count()) {
    const CodeSums sums = quantise_row(i < rows ? rotate(i) : nullptr, codes.width, largest(scale),
                                       codes.bytes, group_rows, (group * group_rows) + i);
    raise(squares, sums.squares);
    raise(error_squares, sums.error_squares);
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    codes.groups[group] = bound_group(
        bound_code(largest(scale), {largest(squares), largest(error_squares)}, codes.width),
        -largest(negated_bias), largest(bias), reach_of(codes.frame, sorted.keys[source]));
  }
}

/// Returns the place of the centre.
double* carve_codes(const MatrixView& items, Carver& carver, Codes& codes) {
  codes.count = items.rows;
  codes.width = code_width(items.columns);
  codes.bytes = carver.take<std::int8_t>(round_up(items.rows, group_rows) * codes.width);
  codes.groups = carver.take<GroupBound>(ceil_div(items.rows, group_rows));
  codes.biases = carver.take<float>(items.rows);
  codes.rows = carver.take<int64_t>(items.rows);
  return carver.take<double>(round_up(items.columns, sum_lanes));
}

struct Scratch {
  RowSums* sums = nullptr;
  unsigned long long* radius_bits = nullptr;
  cub::DoubleBuffer<std::uint64_t> keys;
  cub::DoubleBuffer<int64_t> ids;
  void* sort_memory = nullptr;
  size_t sort_bytes = 0;

  /// With no `sort_memory`, only finds `sort_bytes`.
  void sort(int64_t count, cudaStream_t stream) {
    cuda::check(
        cub::DeviceRadixSort::SortPairs(sort_memory, sort_bytes, keys, ids, count, 0, 64, stream),
        "sorting the items");
  }

  void carve(int64_t count, Carver& carver) {
    sort_memory = nullptr;
    sort(count, nullptr);
    sums = carver.take<RowSums>(count);
    radius_bits = carver.take<unsigned long long>(1);
    for (int i = 0; i < 2; ++i) {
      keys.d_buffers[i] = carver.take<std::uint64_t>(count);
      ids.d_buffers[i] = carver.take<int64_t>(count);
    }
    sort_memory = carver.take<std::byte>(static_cast<int64_t>(sort_bytes));
  }

  Measures measures() { return {sums, keys.Current(), ids.Current(), radius_bits}; }
};

void measure(const MatrixView& items, const Frame& frame, Measures out, cuda::Workspace& work) {
  work.launch(measure_rows, static_cast<unsigned>(ceil_div(items.rows, group_rows)),
              measuring_warps * warp_size, 0, Rows(items), frame, out, work.flag());
  work.wait();
  if (*work.flag() != 0) throw Unscorable();
}

}  // namespace

CodeSize code_size(const MatrixView& items) {
  const cuda::OnGpu current(items.device.index);
  Codes codes{};
  const size_t kept = carved_bytes([&](Carver& carver) { carve_codes(items, carver, codes); });
  return {kept, kept + carved_bytes([&](Carver& carver) { Scratch().carve(items.rows, carver); })};
}

void check_items(const MatrixView& items, Job& job) {
  cuda::Workspace work(items.device.index, job);
  measure(items, {}, {}, work);
}

std::shared_ptr<void> encode_items(const MatrixView& items, Metric metric,
                                   const std::vector<double>& centre, Job& job, Codes& codes) {
  std::shared_ptr<void> storage =
      cuda::allocate(items.device.index, code_size(items).kept, job.resources().stream);
  cuda::Workspace work(items.device.index, job);
  Carver stored(storage.get());
  double* device_centre = carve_codes(items, stored, codes);
  work.upload(device_centre, centre.data(), std::ssize(centre));
  codes.frame = make_frame(metric, centre);
  codes.frame.centre = device_centre;

  Scratch scratch;
  work.carve([&](Carver& carver) { scratch.carve(items.rows, carver); });
  cuda::check(cudaMemsetAsync(scratch.radius_bits, 0, 8, work.stream()), "clearing memory");
  measure(items, codes.frame, scratch.measures(), work);
  codes.frame.unit = unit_for(same_bits<double>(work.download(scratch.radius_bits, 1)[0]));
  if (codes.frame.unit == infinity) return nullptr;
  scratch.sort(items.rows, work.stream());

  // The sort's spare buffers carry the groups' keys to the host and their order back.
  const int64_t groups = ceil_div(items.rows, group_rows);
  work.launch(gather_first_keys, static_cast<unsigned>(ceil_div(groups, 256)), 256, 0,
              scratch.keys.Current(), groups, scratch.keys.Alternate());
  const std::vector<int64_t> order = order_groups(work.download(scratch.keys.Alternate(), groups));
  work.upload(scratch.ids.Alternate(), order.data(), groups);

  const RotationShape shape(codes.width);
  const int64_t step = (int64_t{1} << 25) / codes.width;  // tens of milliseconds
  for (int64_t first = 0; first < groups; first += step) {
    const int64_t count = std::min(step, groups - first);
    work.launch(encode_groups, static_cast<unsigned>(count), shape.warps * warp_size,
                shape.shared_bytes, Rows(items), scratch.measures(), scratch.ids.Alternate(), first,
                codes);
    work.wait();
    job.advance(static_cast<double>(count * group_rows));
  }
  return storage;
}

}  // namespace ilk::knn
