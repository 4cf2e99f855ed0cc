// The 8-bit screen on Hopper. One thread streams slabs of items into a ring in shared memory; up to
// four warpgroups each multiply them by 64 queries, so one's tests overlap the others' products.
#include "search/cuda/screen.cuh"

namespace ilk::knn {
namespace {

constexpr int warpgroup = 4 * warp_size;
constexpr int most_warpgroups = 4;
constexpr int slab = 4 * step_bytes;  // the dimensions in one stage of the ring
constexpr int most_stages = 8;

/// How a block uses shared memory: resident queries if any, the ring, and the sieves.
struct Layout {
  int warpgroups;
  bool resident;  ///< otherwise a stage has a slab of each tile of queries after that of the items
  int query_bytes;
  int stage_bytes;
  int stages;

  Layout(int width, int warpgroup_count, bool keep_queries, int gpu)
      : warpgroups(warpgroup_count),
        resident(keep_queries),
        query_bytes(resident ? warpgroups * tile_queries * width : 0),
        stage_bytes((group_rows + (resident ? 0 : warpgroups * tile_queries)) * slab),
        stages(0) {
    constexpr int barrier_bytes = 256;
    const int left = cuda::facts_of(gpu).shared_bytes - barrier_bytes - bytes();
    stages = std::min(left / stage_bytes, most_stages);
  }

  [[nodiscard]] int bytes() const {
    return query_bytes + (stages * stage_bytes) +
           (4 * warpgroups * static_cast<int>(Sieve::shared_bytes));
  }
};

/// Resident queries cut the traffic from L2 to a third, so they are worth fewer warpgroups.
Layout choose_layout(int width, int64_t queries, int gpu) {
  const int wanted =
      static_cast<int>(std::min<int64_t>(ceil_div(queries, tile_queries), most_warpgroups));
  for (int warpgroups = wanted; warpgroups >= std::min(wanted, 2); --warpgroups) {
    const Layout layout(width, warpgroups, true, gpu);
    if (layout.stages >= 4) return layout;
  }
  return {width, wanted, false, gpu};
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

class Barrier {
 public:
  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals));
  }
  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }
  /// Arrives, and holds the phase open until `bytes` have been fetched.
  __device__ void expect(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                 "r"(bytes)
                 : "memory");
  }
  __device__ void fetch(unsigned to, const std::int8_t* from, int bytes) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(to),
        "l"(from), "r"(bytes), "r"(address())
        : "memory");
  }
  __device__ void wait(unsigned parity) {
    asm volatile(
        "{ .reg .pred done; again:\n"
        "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }" ::"r"(
            address()),
        "r"(parity)
        : "memory");
  }

 private:
  [[nodiscard]] __device__ unsigned address() const { return shared_address(&state_); }
  std::uint64_t state_;
};

struct Barriers {
  Barrier queries;
  Barrier full[most_stages];
  Barrier empty[most_stages];
};

struct RingPlace {
  int stage = 0;
  unsigned parity = 0;

  __device__ void advance(int stages) {
    if (++stage < stages) return;
    stage = 0;
    parity ^= 1;
  }
};

/// Describes an unswizzled operand in units of 16 bytes: its address, the distance to the next 16
/// dimensions, and that to the next 8 rows.
__device__ std::uint64_t descriptor(unsigned address, int tile_rows) {
  return (std::uint64_t{8} << 32) | ((tile_rows << 16) + (address / 16));
}

#define ILK_4(at) "+r"(sums[at]), "+r"(sums[(at) + 1]), "+r"(sums[(at) + 2]), "+r"(sums[(at) + 3])
#define ILK_16(at) ILK_4(at), ILK_4((at) + 4), ILK_4((at) + 8), ILK_4((at) + 12)
#define ILK_SUMS ILK_16(0), ILK_16(16), ILK_16(32), ILK_16(48)

__device__ __forceinline__ void multiply(Products& sums, std::uint64_t queries, std::uint64_t items,
                                         int add) {
  asm volatile(
      "{ .reg .pred add; setp.ne.b32 add, %66, 0;\n"
      "wgmma.mma_async.sync.aligned.m64n128k32.s32.s8.s8 {"
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
      "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
      "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
      "}, %64, %65, add; }"
      : ILK_SUMS
      : "l"(queries), "l"(items), "r"(add));
}

/// Queues `Steps` steps from `first` as one batch. A branch inside a batch would make ptxas wait
/// for each instruction. With `add` at 0, the first step overwrites the sums.
template <int Steps>
__device__ __forceinline__ void multiply_steps(Products& sums, std::uint64_t queries,
                                               std::uint64_t items, int first, int add) {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int i = 0; i < Steps; ++i) {
    multiply(sums, queries + ((first + i) * tile_queries * (step_bytes / 16)),
             items + ((first + i) * group_rows * (step_bytes / 16)), i > 0 ? 1 : add);
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Naming the sums keeps the compiler from reading them any earlier.
__device__ __forceinline__ void wait_for(Products& sums) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" : ILK_SUMS::"memory");
}

__device__ void produce(const Screen& screen, const Layout& layout, int end, unsigned memory,
                        Barriers& barriers) {
  const int width = screen.codes.width;
  const int tile_bytes = tile_queries * width;
  const std::int8_t* queries =
      screen.query_codes + (int64_t{blockIdx.x} * layout.warpgroups * tile_bytes);
  if (layout.resident) {
    barriers.queries.expect(layout.query_bytes);
    barriers.queries.fetch(memory, queries, layout.query_bytes);
  }
  const int streamed_tiles = layout.resident ? 0 : layout.warpgroups;
  RingPlace place;
  for (int group = screen.first_group + blockIdx.y; group < end; group += gridDim.y) {
    const std::int8_t* items = screen.codes.bytes + (int64_t{group} * group_rows * width);
    for (int first = 0; first < width; first += slab, place.advance(layout.stages)) {
      const int depth = min(slab, width - first);
      const unsigned stage = memory + layout.query_bytes + (place.stage * layout.stage_bytes);
      Barrier& full = barriers.full[place.stage];
      barriers.empty[place.stage].wait(place.parity ^ 1);
      full.expect((group_rows + (streamed_tiles * tile_queries)) * depth);
      full.fetch(stage, items + (first * group_rows), group_rows * depth);
      for (int tile = 0; tile < streamed_tiles; ++tile) {
        full.fetch(stage + ((group_rows + (tile * tile_queries)) * slab),
                   queries + (tile * tile_bytes) + (first * tile_queries), tile_queries * depth);
      }
    }
  }
}

/// `OneSlab` is for a width of exactly one slab, where a group takes so few cycles that loops show.
template <bool OneSlab>
__device__ __forceinline__ void consume(const Screen& screen, const Layout& layout, int end,
                                        unsigned memory, Barriers& barriers, Catch* queues) {
  const int width = OneSlab ? slab : screen.codes.width;
  const int warp =
      __shfl_sync(all_lanes, warp_index(), 0);  // tells the compiler that it is uniform
  const int tile = warp / 4;
  const QueryPair pair(screen.lists, (blockIdx.x * layout.warpgroups * tile_queries) + (16 * warp));
  Sieve sieve(screen.lists, queues + (warp * warp_size));
  if (layout.resident) barriers.queries.wait(0);

  Products sums = {};
  RingPlace place;
  // Loaded a group ahead: ptxas moves its use in among the products, which must not wait for it.
  GroupBound bound = screen.codes.groups[screen.first_group + blockIdx.y];
  for (int group = screen.first_group + blockIdx.y; group < end; group += gridDim.y) {
    int reading = 0;
    for (int first = 0; first < width; first += slab, place.advance(layout.stages)) {
      const unsigned items = memory + layout.query_bytes + (place.stage * layout.stage_bytes);
      const unsigned queries = OneSlab || layout.resident
                                   ? memory + (((tile * width) + first) * tile_queries)
                                   : items + ((group_rows + (tile * tile_queries)) * slab);
      barriers.full[place.stage].wait(place.parity);
      const std::uint64_t left = descriptor(queries, tile_queries);
      const std::uint64_t right = descriptor(items, group_rows);
      if (first + slab <= width) {
        multiply_steps<slab / step_bytes>(sums, left, right, 0, first);
      } else {
#pragma unroll 1
        for (int step = 0; first + (step * step_bytes) < width; ++step) {
          multiply_steps<1>(sums, left, right, step, first + step);
        }
      }
      if (first > 0) {
        asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
        if (lane_index() == 0) barriers.empty[reading].arrive();
      }
      reading = place.stage;
    }
    const int2 least = pair.least_dots(bound);
    bound = screen.codes.groups[min(group + gridDim.y, end - 1)];
    wait_for(sums);
    if (lane_index() == 0) barriers.empty[reading].arrive();
    sieve.sift(sums, pair.first, least, group);
  }
  sieve.flush();
}

#endif

template <bool OneSlab>
__global__ void __launch_bounds__((most_warpgroups + 1) * warpgroup, 1)
    screen_kernel(const __grid_constant__ Screen screen, const __grid_constant__ Layout layout) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(128) std::byte memory[];
  __shared__ Barriers barriers;
  if (threadIdx.x == 0) {
    barriers.queries.init(1);
    for (int stage = 0; stage < layout.stages; ++stage) {
      barriers.full[stage].init(1);
      barriers.empty[stage].init(4 * layout.warpgroups);
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }
  cuda::take_turn();
  const int end = end_for_block(screen, layout.warpgroups * tile_queries);
  if (screen.first_group + blockIdx.y >= end) return;
  // Five warpgroups start with 96 registers a thread. The producer's go to the consumers.
  if (threadIdx.x < layout.warpgroups * warpgroup) {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 112;");
    std::byte* queues = memory + layout.query_bytes + (layout.stages * layout.stage_bytes);
    consume<OneSlab>(screen, layout, end, shared_address(memory), barriers,
                     reinterpret_cast<Catch*>(queues));
  } else {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 32;");
    if (threadIdx.x % warpgroup == 0)
      produce(screen, layout, end, shared_address(memory), barriers);
  }
#endif
}

}  // namespace

ScreenShape wgmma_shape(int width, int64_t queries, int gpu) {
  return {choose_layout(width, queries, gpu).warpgroups * tile_queries, 1, 768};
}

void screen_with_wgmma(cuda::Workspace& work, dim3 grid, const Screen& screen) {
  const Layout layout = choose_layout(screen.codes.width, screen.lists.count, work.gpu());
  work.launch_early(screen.codes.width == slab ? screen_kernel<true> : screen_kernel<false>, grid,
                    (layout.warpgroups + 1) * warpgroup, layout.bytes(), screen, layout);
}

}  // namespace ilk::knn
