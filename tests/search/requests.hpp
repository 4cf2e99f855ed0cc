// Seeded searches of every kind, with the reference's answer to each.
#pragma once

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <bit>
#include <numeric>
#include <random>
#include <set>

#include "reference/search.hpp"

namespace ilk::testing {

/// One list of ids for all queries, or one for each: in no order, with repeats and unknown ids.
struct RandomLists {
  RandomLists(const std::vector<int64_t>& known, int64_t queries, std::mt19937& random) {
    const bool shared = random() % 2 == 0;
    const double share = std::array{0.002, 0.05, 0.5, 3.0}[random() % 4];
    const auto longest = static_cast<size_t>(share * static_cast<double>(known.size()));
    for (int64_t list = 0; list < (shared ? 1 : queries); ++list) {
      const size_t first = ids.size();
      offsets.push_back(std::ssize(ids));
      for (size_t left = random() % (2 + (shared ? longest : longest / 4)); left > 0; --left) {
        ids.push_back(left % 50 == 0 ? no_id
                                     : known[random() % known.size()] + (left % 50 == 1 ? 1 : 0));
      }
      sets.emplace_back(ids.begin() + static_cast<int64_t>(first), ids.end());
    }
    offsets.push_back(std::ssize(ids));
    if (shared) offsets.clear();
  }

  [[nodiscard]] bool has(int64_t query, int64_t id) const {
    return sets[offsets.empty() ? 0 : query].contains(id);
  }

  std::vector<int64_t> ids;
  std::vector<int64_t> offsets;
  std::vector<std::set<int64_t>> sets;
};

class RandomRequest {
 public:
  /// `ids` rise, or are empty for row numbers. A self-join is only chosen among few items.
  RandomRequest(const MatrixView& items, std::vector<int64_t> ids, MatrixView queries,
                Metric metric, unsigned seed) {
    std::mt19937 random(seed);
    if (ids.empty()) {
      ids.resize(items.rows);
      std::iota(ids.begin(), ids.end(), 0);
    }
    const bool joined = items.rows <= 600 && random() % 2 == 0;
    if (joined) queries = items;
    if (!joined) request.queries = queries;
    if (random() % 3 == 0) request.filter.allow = lists(allow_.emplace(ids, queries.rows, random));
    if (random() % 2 == 0)
      request.filter.exclude = lists(exclude_.emplace(ids, queries.rows, random));
    const unsigned goal = random() % 4;
    if (goal != 0) request.k = std::array{1, 10, 10, 70, 1'000'000}[random() % 5];
    if (goal < 2) {
      // A score that occurs, so that being inclusive matters.
      const int64_t rank = std::array{1, 20, 200, 2000}[random() % 4];
      request.threshold = reference::search(items, queries.slice(0, 1), rank, metric).scores.back();
    }

    const auto allows = [&](int64_t query, int64_t id) {
      return !(joined && id == ids[query]) && (!allow_ || allow_->has(query, id)) &&
             !(exclude_ && exclude_->has(query, id));
    };
    k_ = std::min(request.k.value_or(items.rows), items.rows - (joined ? 1 : 0));
    const SearchResult table = reference::search(
        items, queries, k_, metric, {.ids = ids, .allows = allows, .threshold = request.threshold});
    collect_into(wanted_)({.queries = queries.rows,
                           .k = k_,
                           .scores = table.scores,
                           .ids = table.ids,
                           .own_ids = joined ? std::span(ids) : std::span<int64_t>()});
    queries_ = queries.rows;
    description = fmt::format(
        "seed {}, {}, {} x {} items, {} {}, k = {}, threshold {}, {} allowed in {}, {} excluded in "
        "{}",
        seed, to_string(metric), items.rows, items.columns, queries.rows,
        joined ? "joined" : "queries", request.k.value_or(0), request.threshold.value_or(NAN),
        allow_ ? std::ssize(allow_->ids) : -1, allow_ ? allow_->sets.size() : 0,
        exclude_ ? std::ssize(exclude_->ids) : -1, exclude_ ? exclude_->sets.size() : 0);
  }

  /// `search(request, sink)` must hand over the reference's bits, in order and in the right shape.
  template <class Search>
  [[nodiscard]] ::testing::AssertionResult is_answered_by(Search search) const {
    RangeResult found;
    int64_t next = 0;
    bool shaped = true;
    search(request, [&](const ResultBatch& batch) {
      shaped = shaped && batch.first_query == next && batch.k == (request.k ? k_ : -1);
      next += batch.queries;
      collect_into(found)(batch);
    });
    if (!shaped || next != queries_) return ::testing::AssertionFailure() << "the shape is wrong";
    const auto line = [](const RangeResult& of, size_t i) {
      if (i >= of.ids.size()) return std::string("nothing");
      return fmt::format("query {}, id {}, score {}", of.queries[i], of.ids[i], of.scores[i]);
    };
    for (size_t i = 0; i < std::max(found.ids.size(), wanted_.ids.size()); ++i) {
      if (i < std::min(found.ids.size(), wanted_.ids.size()) &&
          found.queries[i] == wanted_.queries[i] && found.ids[i] == wanted_.ids[i] &&
          std::bit_cast<int64_t>(found.scores[i]) == std::bit_cast<int64_t>(wanted_.scores[i])) {
        continue;
      }
      return ::testing::AssertionFailure()
             << "result " << i << " is " << line(found, i) << ", not " << line(wanted_, i);
    }
    return ::testing::AssertionSuccess();
  }

  SearchRequest request;
  std::string description;

 private:
  static IdLists lists(const RandomLists& of) { return {.ids = of.ids, .offsets = of.offsets}; }

  std::optional<RandomLists> allow_;
  std::optional<RandomLists> exclude_;
  RangeResult wanted_;
  int64_t queries_ = 0;
  int64_t k_ = 0;
};

}  // namespace ilk::testing
