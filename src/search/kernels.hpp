// What search asks of a device.
#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "core/job.hpp"
#include "core/rows.hpp"
#include "ilk/search.hpp"
#include "search/bound.hpp"
#include "search/filter.hpp"

namespace ilk::knn {

/// The ways to answer a query, cheapest first. A query moves on until one of them proves its
/// answer.
enum class Stage : std::uint8_t {
  guess,   ///< 8-bit screen under thresholds that are very likely safe, and checked afterwards
  bound,   ///< 8-bit screen under thresholds that are certainly safe
  direct,  ///< float32 screen, or none, on the stored rows; it needs no codes and always succeeds
};

constexpr Stage after(Stage stage) { return stage == Stage::guess ? Stage::bound : Stage::direct; }

/// A query that a stage could not answer.
struct Pending {
  int64_t query;
  float threshold;  ///< a level that every item of the answer is known to reach
  Stage next;
};

/// Queries, what they may find, and the place for their results. An engine gets all of it in its
/// own memory; before that, only what names a device may be off the host.
struct Batch {
  MatrixView queries{};
  int64_t k = 0;  ///< from 1 to the number of rows
  SearchOutput output{};
  const double* floors = nullptr;    ///< for each query, a key that its results must exceed
  const int64_t* own_ids = nullptr;  ///< for each query, an id that it leaves out
  Labels labels{};
  Mask hidden{};
  int64_t mask_step = 0;  ///< a multiple of 64 bits, where each query has a mask of its own
  QueryLists excluded{};  ///< ids
  /// Rows, rising. Where given, the direct stage scores these and no others, and asks no veto.
  QueryLists listed{};

  [[nodiscard]] ILK_SHARED double floor(int64_t query) const {
    return floors != nullptr ? floors[query] : -double{infinity};
  }
  [[nodiscard]] ILK_SHARED bool has_vetoes() const {
    return hidden.words != nullptr || own_ids != nullptr || excluded.given();
  }
  /// `slots` is the room for the query's set of exclusions, which the caller fills.
  [[nodiscard]] ILK_SHARED Veto veto(int64_t query, int64_t* slots) const {
    return {hidden.from(query * mask_step),
            labels,
            own_ids != nullptr ? own_ids[query] : no_id,
            {slots, excluded.size(query) * IdSet::slots_per_id}};
  }

  /// Writes one place of the results. A `row` of -1 leaves it empty.
  ILK_SHARED void write(int64_t query, int64_t rank, int64_t row, double score) const {
    output.ids[(query * k) + rank] = row >= 0 ? labels.of(row) : no_id;
    output.scores[(query * k) + rank] = row >= 0 ? score : std::numeric_limits<double>::quiet_NaN();
  }

  [[nodiscard]] Batch slice(int64_t first, int64_t count) const {
    Batch part = *this;
    part.queries = queries.slice(first, count);
    if (output.ids != nullptr) {
      part.output.scores += first * k;
      part.output.ids += first * k;
    }
    if (floors != nullptr) part.floors += first;
    if (own_ids != nullptr) part.own_ids += first;
    part.hidden = hidden.from(first * mask_step);
    part.excluded = excluded.from(first);
    part.listed = listed.from(first);
    return part;
  }
};

/// The memory that a pass may use: `bytes_each` for this many queries, at least its own number.
struct Room {
  int64_t queries = 0;
  size_t bytes_each = 0;
};

/// One stage's work on part of a batch.
struct Task {
  Stage stage = Stage::direct;
  float caution = 1;  ///< see `estimate`
  Batch batch{};
  std::span<const Pending> chosen{};  ///< empty for every query of the batch
  Room room{};

  [[nodiscard]] int64_t query(int64_t i) const { return chosen.empty() ? i : chosen[i].query; }
  [[nodiscard]] int64_t size() const {
    return chosen.empty() ? batch.queries.rows : std::ssize(chosen);
  }
};

/// What a stage costs on a device, besides the sets of exclusions.
struct Demand {
  size_t fixed_bytes = 0;
  size_t bytes_per_query = 0;
  int64_t most_queries = 0;    ///< in one pass; 0 if the stage does not suit these items and k
  int64_t most_copies = 1;     ///< of a query's memory that a pass can put to use
  size_t spare_per_query = 0;  ///< what hard data can use on top

  [[nodiscard]] size_t least_bytes() const { return fixed_bytes + bytes_per_query; }
};

/// How a pass wants its `rows` dealt: in rounds that grow from `first` rows to `most`.
struct Pace {
  int64_t rows;
  int64_t first;
  int64_t growth;
  int64_t most;
};

/// For a pass that does all its work at once.
inline constexpr Pace one_round{1, 1, 1, 1};

/// Rows [first, end) in the engine's order. `first` is a multiple of `group_rows`.
struct Round {
  int64_t first;
  int64_t end;
};

/// An engine throws this on meeting a row that `is_scorable` refuses. The driver then finds it.
struct Unscorable : std::exception {};

struct Candidate {
  int64_t position;
  Estimate level;
};

/// What the 8-bit screen leaves for one query.
struct Screened {
  Levels levels;
  double norm;
  float threshold;  ///< what was dropped lies below this, if the list is `whole`
  bool whole;
  Stage next;  ///< if the answer cannot be proven
  std::span<const Candidate> candidates;
};

/// One sweep of some queries over all items.
class Pass {
 public:
  virtual ~Pass() = default;
  [[nodiscard]] virtual Pace pace() const = 0;
  virtual void enqueue(Round round) = 0;
  /// Waits, writes the proven answers into the batch, and returns the other queries.
  virtual std::vector<Pending> finish() = 0;
  /// Takes the place of `finish` once the engine has let go of its items. The lists are in host
  /// memory, live as long as the pass, and hold rows for positions.
  virtual std::vector<Screened> hand_over() { return {}; }
};

struct CodeSize {
  size_t kept = 0;
  size_t peak = 0;  ///< while encoding
};

/// Borrowed items on one device. Once encoded, it serves any number of passes at the same time.
class Engine {
 public:
  virtual ~Engine() = default;

  [[nodiscard]] virtual CodeSize code_size(const Job& job) const = 0;
  /// Checks the items and builds their codes around `centre`. Returns the bytes that it keeps, or
  /// 0 where the items cannot be screened. `queries` is how many they are made for.
  virtual size_t encode(std::vector<double> centre, int64_t queries, Job& job) = 0;
  /// Only checks the items, as a direct pass also does.
  virtual void check_items(Job& job) const = 0;
  /// From here on a GPU only screens, and reads no item.
  virtual void let_go_of_items() {}

  /// The codes as a file may keep them; empty if they are not kept.
  [[nodiscard]] virtual std::string_view stored_codes() const { return {}; }
  /// Borrows such codes, and returns whether they suit this engine.
  virtual bool adopt(std::string_view /*codes*/) { return false; }

  [[nodiscard]] virtual Demand demand(Stage stage, int64_t k, const Job& job) const = 0;
  /// `task` and `job` outlive the pass.
  [[nodiscard]] virtual std::unique_ptr<Pass> begin(const Task& task, Job& job) const = 0;
};

std::unique_ptr<Engine> make_cpu_engine(const RowSet& items, Metric metric);
std::unique_ptr<Engine> make_sparse_engine(const RowSet& items, Metric metric);

/// Where the rows of an engine's positions are.
struct Places {
  const int64_t* rows = nullptr;  ///< null where positions are rows
  const double* norms = nullptr;  ///< null where they are not kept
};

/// Rescores on the CPU what is left of each query of `task`, writes the answers that this proves,
/// and returns the other queries.
std::vector<Pending> settle(const RowSet& items, Places places, Metric metric, const Task& task,
                            const std::function<Screened(int64_t)>& screened, Job& job);

}  // namespace ilk::knn
