// A pass over sparse items as its kernels see it.
#pragma once

#include "core/top_k.hpp"
#include "search/cuda/sparse/levels.cuh"

namespace ilk::knn {

/// What the threads of a block share about their query.
struct alignas(16) SparseQuery {
  Scale scale;
  Entries entries;
  double norm;
  int64_t own_id;
  Scored last;  ///< what a pair must rank before
  int bar;      ///< the level that this takes
  int waiting;
  int kept;

  __device__ void set_last(Metric metric, Scored pair) {
    last = pair;
    bar = scale.slack > 0 ? scale.level_for(metric, pair.key) : no_level + 1;
  }
};

/// What a launch reports.
struct Launch {
  int taken;  ///< tasks, beyond each block's first
  int unscorable;
};

/// A task is one query in one slice of the items, and takes one block.
struct SparseSearch {
  Metric metric;
  SparseRows items;
  GpuPostings postings;  ///< with no bands where all rows are scored
  Batch batch;
  SparseRows queries;
  int k;
  int slices = 1;
  int64_t slice_rows = 0;  ///< whole bands, if there are any
  SparseQuery* starts = nullptr;
  int64_t* slots = nullptr;   ///< of the sets of exclusions
  Scored* lists = nullptr;    ///< one for each block, where they are too long for shared memory
  Scored* partial = nullptr;  ///< the best k of each task, where there are several slices
  Launch* launch = nullptr;
  int* flag = nullptr;  ///< raised unless a launch has done all the tasks

  [[nodiscard]] ILK_SHARED int tasks() const { return static_cast<int>(queries.count) * slices; }
};

/// A query spends much of its time in steps that few threads share, so many small blocks beat a few
/// large ones.
inline constexpr int search_threads = 128;
inline constexpr int search_warps = search_threads / warp_size;

/// A block keeps up to 2k pairs, and then scores a row for each of its threads.
ILK_SHARED int64_t list_length(int64_t k) { return (2 * k) + search_threads; }
ILK_SHARED bool list_is_shared(int64_t k) { return k <= 256; }

/// How many blocks the GPU runs at once.
int resident_blocks(const cuda::Workspace& work, int k);

/// Fills `starts` and the sets of exclusions.
void start_queries(cuda::Workspace& work, const SparseSearch& search);

/// Starts `blocks` blocks on the tasks from `first`. They take further ones for some tens of
/// milliseconds, so that the job can be cancelled.
void take_tasks(cuda::Workspace& work, const SparseSearch& search, int first, int blocks);

/// Writes the answers from the slices' best.
void merge_slices(cuda::Workspace& work, const SparseSearch& search);

}  // namespace ilk::knn
