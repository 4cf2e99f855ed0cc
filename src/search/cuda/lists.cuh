// Each query's candidates and state during a pass, and the kernels that work on them.
#pragma once

#include "search/cuda/codes.cuh"
#include "search/cuda/vetoes.cuh"

namespace ilk::knn {

/// A candidate. The screen writes a position and a product, refining turns the product into an
/// estimate, and rescoring turns the two into a row and a key.
struct alignas(16) Entry {
  int64_t id;
  union {
    int dot;
    Estimate level;
    double key;
  };
};

enum class Outcome : int { proven, unproven, unscorable };

struct alignas(16) QueryState {
  QueryBound bound;
  float threshold;  ///< infinity once the query takes no more candidates
  int end_group;    ///< from here on, no group can reach the threshold
  unsigned count;   ///< of candidates offered, which may be more than the list holds
  int kept;         ///< the candidates before this are refined or, in the direct stage, rescored
  Outcome outcome;
  float known_level;  ///< for an unproven query, see `Pending::threshold`
  int64_t query;      ///< its row in the batch
  Levels levels;
  double norm;
  double least_key;  ///< what a key must exceed: the floor, which the direct stage raises
};

struct Lists {
  Metric metric;
  Rows items;
  Batch batch;
  Rows queries;  ///< the whole batch
  int count;     ///< of queries in this pass
  int k;
  int capacity;
  QueryState* states;
  Entry* entries;
  int64_t* slots;  ///< of the sets of exclusions of the whole batch
  int* flag;       ///< raised unless every outcome is `proven`

  __device__ Entry* of(int query) const { return entries + (int64_t{query} * capacity); }
  /// For a row of the batch.
  __device__ Veto veto(int64_t query) const { return veto_of(batch, slots, query); }
};

/// The queries' codes. They and their states are padded to whole blocks of the screen kernel.
struct QueryCodes {
  std::int8_t* bytes;
  int padded_count;
};

/// Sets up the states and, if `codes` is given, encodes the queries. `chosen` may be null.
void start_queries(cuda::Workspace& work, const Lists& lists, const Pending* chosen,
                   const Codes* codes, QueryCodes query_codes);

/// Raises the thresholds after a round of the 8-bit screen, and drops what falls below them.
/// After the last round it also rescores, proves and writes the answers.
void refine_lists(cuda::Workspace& work, const Lists& lists, const Codes& codes, float caution,
                  bool last);

/// Instead of that last round: turns the positions of the refined lists into rows.
void name_rows(cuda::Workspace& work, const Lists& lists, const Codes& codes);

/// Lists the items of the round that may beat each query's k-th best. They must all fit. Where the
/// batch lists its rows, a round is a range of places in those lists.
void screen_directly(cuda::Workspace& work, const Lists& lists, Round round);
/// Rescores those and keeps the best k. After the last round it writes the answers.
void merge_lists(cuda::Workspace& work, const Lists& lists, bool last);

}  // namespace ilk::knn
