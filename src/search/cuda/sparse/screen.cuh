// A block adds up one query's levels in shared memory, a window of bands at a time. A band that the
// query touches often gets a cell for each row. Other windows span as many bands as leave their
// touched rows room in a hash table, so that their cost does not depend on the other rows.
#pragma once

#include "search/cuda/sparse/best.cuh"
#include "search/cuda/sparse/terms.cuh"

namespace ilk::knn {

class SparseScreen {
 public:
  /// In shared memory are `cells` for a band, and `terms` for each thread.
  __device__ SparseScreen(const SparseSearch& search, Best& best, int* cells, Term* terms)
      : search_(search), best_(best), cells_(cells), terms_(search, best.query(), terms) {
    if (threadIdx.x < warp_size) peaks()[threadIdx.x] = no_level;
  }

  /// Lists the rows of bands [band, end) that have a chance. Returns whether it has passed over
  /// any that share no column with the query.
  __device__ bool run(int band, int end) {
    bool skipped = false;
    for (int span = end - band; band < end;) {
      const Window window{band, min(band + span, end)};
      const int bands = window.end - window.first;
      const int first_row = band * band_rows;
      const auto rows = static_cast<int>(min(int64_t{band_rows}, search_.items.count - first_row));
      const int work = terms_.count(window, bands > 1 ? 1 << 28 : (rows + 7) / 8);
      // The next window aims at three quarters of what the table takes.
      span = static_cast<int>(fmaxf(bands * fminf(0.75F * most_hashed / (work + 1), 8), 1));
      if (bands > 1 && work > most_hashed) continue;
      band = window.end;
      const bool hashed = bands > 1 || 8 * work < rows;
      skipped = skipped || hashed;
      if (work == 0 && hashed) continue;
      if (hashed) {
        screen_hashed(window, work);
      } else {
        screen_band(window, first_row, rows);
        if (terms_.is_long()) span = 1;  // its work was not counted to the end
      }
    }
    return skipped;
  }

 private:
  /// A table has half as many slots as a band has rows, and takes this many postings.
  static constexpr int most_hashed = band_rows * 3 / 10;
  static_assert(band_rows <= 32 * search_threads, "a thread has a bit for each of its cells");

  /// Cells are read in runs of this many for each thread.
  static constexpr int run_length = 8;
  static __device__ int padded(int cells) {
    constexpr int run = run_length * search_threads;
    return (cells + run - 1) & -run;
  }

  __device__ void screen_band(Window window, int first_row, int rows) {
    const bool l2 = search_.metric == Metric::l2;
    const int zeros = l2 ? 0 : rows & -4;
    fill(zeros, 0);
#pragma unroll 4
    for (int cell = zeros + threadIdx.x; cell < padded(rows); cell += search_threads)
      cells_[cell] = cell >= rows ? no_level : l2 ? bias(first_row + cell) : 0;
    terms_.add_window(window, [&](const Products& some) {
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        if (some.real[i]) atomicAdd(cells_ + (some.rows[i] & (band_rows - 1)), some.levels[i]);
      }
    });
    harvest(padded(rows), [&](int cell) { return first_row + cell; });
  }

  /// Empty slots have `no_level` for both row and level. The first to take one cancels that.
  __device__ void screen_hashed(Window window, int work) {
    const int slots = 16 * work < band_rows ? band_rows / 4 : band_rows / 2;
    int* rows = cells_ + slots;
    fill(2 * slots, no_level);
    terms_.add_window(window, [&](const Products& some) {
      unsigned slot[in_flight];
      int found[in_flight];
      bool open[in_flight];
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        slot[i] = __umulhi(some.rows[i] * 0x9e3779b1U, slots);
        found[i] = some.rows[i];
        open[i] = some.real[i];
      }
      // The probes go in step, so that the warp stays together and their waits overlap.
      bool more = true;
      for (unsigned step = 1; __any_sync(all_lanes, more); ++step) {
        more = false;
#pragma unroll
        for (int i = 0; i < in_flight; ++i) {
          if (open[i]) found[i] = atomicCAS(rows + slot[i], no_level, some.rows[i]);
        }
#pragma unroll
        for (int i = 0; i < in_flight; ++i) {
          open[i] = found[i] != no_level && found[i] != some.rows[i];
          if (open[i]) slot[i] = (slot[i] + step) & (slots - 1);
          more |= open[i];
        }
      }
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        unsigned level = some.levels[i] + (found[i] & no_level);
        if (search_.metric == Metric::l2 && found[i] == no_level) level += bias(some.rows[i]);
        if (some.real[i]) atomicAdd(cells_ + slot[i], level);
      }
    });
    harvest(slots, [&](int cell) { return rows[cell]; });
  }

  /// The best level that the threads of each lane have met.
  static __device__ int* peaks() {
    __shared__ alignas(16) int levels[warp_size];
    return levels;
  }

  __device__ int bias(int row) const {
    return level_of(best_.scale().bias_weight, __ldg(search_.postings.shares + row));
  }

  __device__ void fill(int count, int value) {
    for (int four = threadIdx.x; 4 * four < count; four += search_threads)
      reinterpret_cast<int4*>(cells_)[four] = {value, value, value, value};
  }

  /// Calls `visit(i, level)` for this thread's i-th cell of `count`.
  template <class Visit>
  __device__ void for_own_cells(int count, Visit visit) const {
#pragma unroll 1
    for (int first = 0; first * search_threads < count; first += run_length) {
#pragma unroll
      for (int i = 0; i < run_length; ++i) visit(first + i, cells_[own_cell(first + i)]);
    }
  }
  static __device__ int own_cell(int i) { return (i * search_threads) + threadIdx.x; }

  /// A bit for each of them that reaches `bar`.
  __device__ unsigned reaching(int count, int bar) const {
    unsigned bits = 0;
    for_own_cells(count, [&](int i, int level) { bits |= (level >= bar ? 1U : 0U) << i; });
    return bits;
  }

  /// A level that `rank` of the threads' peaks reach, which all belong to different rows.
  __device__ int level_at(int rank) {
    if (rank > search_threads) return no_level;
    if (rank > 24) {
      const unsigned key = static_cast<unsigned>(peak_) ^ 0x80000000U;
      return static_cast<int>(cuda::kth_largest(search_threads, rank, [&](int) { return key; }) ^
                              0x80000000U);
    }
    const int own = peaks()[lane_index()];
    int reaching = 0;
#pragma unroll
    for (int lane = 0; lane < warp_size; ++lane) reaching += peaks()[lane] >= own ? 1 : 0;
    return __reduce_max_sync(all_lanes, reaching >= rank ? own : no_level);
  }

  /// Raises the bar by the best levels, and lists the rows that then reach it.
  template <class RowOf>
  __device__ void harvest(int count, RowOf row_of) {
    const Batch& batch = search_.batch;
    int top = no_level;
    for_own_cells(count, [&](int, int level) { top = max(top, level); });
    // Where a query's own id is all that is forbidden, one rank more saves asking.
    const bool asks = batch.hidden.words != nullptr || batch.excluded.given();
    if (top > peak_ && top >= best_.bar()) {
      unsigned left = asks ? reaching(count, max(peak_, best_.bar())) : 0;
      for (; left != 0; left &= left - 1) {
        const int cell = own_cell(__ffs(left) - 1);
        if (cells_[cell] > peak_ && best_.allows(row_of(cell))) peak_ = cells_[cell];
      }
      if (!asks) peak_ = top;
      atomicMax(&peaks()[lane_index()], peak_);
    }
    if (__syncthreads_or(top >= best_.bar()) == 0) return;
    best_.note_kth_level(level_at(search_.k + (!asks && batch.own_ids != nullptr ? 1 : 0)));
    for (unsigned left = top >= best_.bar() ? reaching(count, best_.bar()) : 0;;
         best_.settle(false)) {
      for (; left != 0; left &= left - 1) {
        const int cell = own_cell(__ffs(left) - 1);
        if (!best_.list({row_of(cell), cells_[cell]})) break;
      }
      if (__syncthreads_or(left != 0) == 0) return;
    }
  }

  const SparseSearch& search_;
  Best& best_;
  int* cells_;
  Terms terms_;
  int peak_ = no_level;  ///< the best level that this thread has met
};

}  // namespace ilk::knn
