// Turning a filter's ids into the rows of one part of the items.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/buffer.hpp"
#include "search/kernels.hpp"

namespace ilk::knn {

class Searcher;

/// Some of the items, in the order of their ids.
struct Part {
  RowSet items;
  Labels labels{};
  Mask hidden{};
  const Searcher* prepared = nullptr;  ///< for exactly these rows

  [[nodiscard]] Part slice(int64_t first, int64_t count) const {
    return {.items = items.slice(first, count),
            .labels = labels.from(first),
            .hidden = hidden.from(first)};
  }
};

/// The row that has this id, among `rows` rows; -1 if none has.
int64_t row_with(int64_t id, Labels labels, int64_t rows);

/// A `Filter` that has been checked, with all but the queries' own exclusions in host memory.
class HostFilter {
 public:
  HostFilter(const Filter& filter, Job& job);
  HostFilter(const HostFilter&) = delete;
  HostFilter& operator=(const HostFilter&) = delete;
  ~HostFilter() = default;

  /// Throws unless lists for each query are at least `queries` in number or, if `all`, exactly so.
  void check_count(int64_t queries, bool all) const;

  std::optional<std::span<const int64_t>> shared_allow;
  std::span<const int64_t> shared_exclude;
  QueryLists allow;
  QueryLists exclude;

 private:
  const Filter& given_;
  std::vector<int64_t> allow_copy_;
  std::vector<int64_t> exclude_copy_;
};

/// The rows of a part that are neither hidden already nor ruled out by the shared lists.
class Selection {
 public:
  Selection(const Part& part, const HostFilter& filter, Job& job);

  [[nodiscard]] Mask hidden() const { return {hidden_.get(), 0}; }
  [[nodiscard]] int64_t count() const { return starts_.back(); }
  /// Those rows alone. They live as long as this.
  Part pick(Job& job);

 private:
  static constexpr int64_t run_rows = 1 << 16;

  const Part& part_;
  std::shared_ptr<std::uint64_t[]> hidden_;
  std::vector<int64_t> starts_;  ///< how many are selected before each run of rows, and in all
  std::shared_ptr<int64_t[]> picked_;  ///< their rows, then their ids
};

/// The rows that are not hidden, of which there are `count`.
std::vector<int64_t> visible_rows(Mask hidden, int64_t rows, int64_t count);

/// For each of `queries` queries, `words` words that hide all but the rows of `part` that it
/// allows.
Buffer<std::uint64_t> allowing_masks(const Part& part, const QueryLists& allow, int64_t queries,
                                     int64_t words, Job& job);

/// For each query of `batch`, the rows of `part` that it allows and that no veto forbids.
OwnedLists allowed_rows(const Part& part, const Batch& batch, const QueryLists& allow, Job& job);

}  // namespace ilk::knn
