// The screens' bounds hold as properties, and the screens do filter.
#include <fmt/format.h>

#include "core/transfer.hpp"
#include "reference/search.hpp"
#include "search/back_ends.hpp"
#include "search/cpu/screen.hpp"
#include "search/layout.hpp"
#include "search/samples.hpp"
#include "search/score.hpp"
#include "search/searcher.hpp"

namespace ilk::testing {
namespace {

using namespace knn;  // NOLINT(google-build-using-namespace)

double exact_key(Metric metric, const float* query, const float* item, int64_t dimensions) {
  return score_of(metric, reference::score(metric, query, item, dimensions));
}

/// What the screen lets through under a threshold that never rises.
std::vector<Candidate> screen_all(const ItemCodes& codes, const EncodedQuery& query,
                                  const std::int32_t* code, float threshold) {
  Shortlist shortlist(codes.count + 1, 4 * codes.count, threshold);
  QueryBlock block;
  block.codes = code;
  block.add(query, &shortlist);
  for (int64_t group = 0; group * group_rows < codes.count && !block.finished; ++group) {
    screen_group(codes, group, group, 1, block);
  }
  return {shortlist.candidates().begin(), shortlist.candidates().end()};
}

void expect_bounds_hold(const MatrixView& items, const MatrixView& queries, Metric metric) {
  const Resources resources;
  Job job(resources);
  const ItemCodes codes =
      ItemCodes::encode(items, metric, find_centre(items, metric, job), job).value_or(ItemCodes());
  const CodeFormat format = codes.encoder.format;
  std::vector<float> scratch(5 * format.scratch_stride());
  std::vector<std::int32_t> code(format.query_words());
  for (int64_t q = 0; q < queries.rows; ++q) {
    const auto* query = queries.row<float>(q);
    const QueryPlacement placed =
        place_query(codes.encoder.frame, codes.sums_of(queries, query), items.columns);
    const EncodedQuery bound =
        codes.encode_query(queries.slice(q, 1), placed, scratch.data(), code.data());
    const std::vector<Candidate> all = screen_all(codes, bound, code.data(), -infinity);
    ASSERT_EQ(std::ssize(all), items.rows);
    std::vector<double> levels(items.rows);
    for (const auto& [position, estimated] : all) {
      const auto* item = items.row<float>(codes.rows[position]);
      levels[position] = placed.levels.of(metric, exact_key(metric, query, item, items.columns));
      ASSERT_LE(levels[position], estimated.upper);
      ASSERT_GE(levels[position], estimated.lower);
    }
    // The integer test and the early stop keep an item even when it is exactly at the threshold.
    for (const int64_t position : {std::ranges::max_element(levels) - levels.begin(), q * 97}) {
      const auto kept = screen_all(codes, bound, code.data(), threshold_below(levels[position]));
      ASSERT_EQ(std::ranges::count(kept, position, &Candidate::position), 1);
    }
  }
}

class Bound : public OnBackEnd {};
INSTANTIATE_TEST_SUITE_P(, Bound, ::testing::ValuesIn(instruction_sets()), name_of);

TEST_P(Bound, EnclosesEveryExactScoreForEveryPairOfKinds) {
  constexpr int64_t dimensions[] = {1, 2, 3, 7, 31, 64, 130};
  unsigned trial = 0;
  for (const Kind& stored : kinds) {
    for (const Kind& asked : kinds) {
      const int64_t columns = dimensions[++trial % std::size(dimensions)];
      const Matrix items = sample(stored, 300, columns, trial);
      for (const Metric metric : metrics) {
        SCOPED_TRACE(fmt::format("{} for {}, d = {}, {}", stored.name, asked.name, columns,
                                 to_string(metric)));
        ASSERT_NO_FATAL_FAILURE(
            expect_bounds_hold(items, sample(asked, 2, columns, trial + 1), metric));
      }
    }
  }
}

// An item's product with itself, or its negative, is the largest that a 16-bit sum has to hold.
TEST_P(Bound, HoldsWhereTheCodesAreParallel) {
  for (const int64_t columns : {32, 64, 256, 1000}) {
    const Matrix items = gaussian(256, columns, 1);
    for (int64_t i = 0; i < std::ssize(items.values()); ++i) {
      // One-hot rows rotate into codes whose values are all as large as they can be.
      const int64_t row = i / columns;
      items.values()[i] =
          i % columns == (row / 2) % columns ? 1.0F - (2.0F * static_cast<float>(row % 2)) : 0;
    }
    for (const Metric metric : metrics) expect_bounds_hold(items, items.view().slice(0, 3), metric);
  }
}

TEST(FloatBound, KeepsEveryItemAtItsOwnScore) {
  for (const Kind& kind : kinds) {
    const Matrix rows = sample(kind, 60, 300, 1);
    for (int64_t pair = 0; pair < rows.rows() * 3; ++pair) {
      const auto* a = rows.view().row<float>(pair % rows.rows());
      const auto* b = rows.view().row<float>(pair * 7 % rows.rows());
      const Metric metric = metrics[pair / rows.rows()];
      float sum = 0;
      for (int64_t j = 0; j < 300; ++j) {
        sum += metric == Metric::l2 ? (a[j] - b[j]) * (a[j] - b[j]) : a[j] * b[j];
      }
      ASSERT_TRUE(float_sum_may_reach(
          metric, false, sum, std::sqrt(reference::inner_product(a, a, 300)),
          std::sqrt(reference::inner_product(b, b, 300)), 300, exact_key(metric, a, b, 300)))
          << kind.name << ", " << to_string(metric);
    }
  }
}

class Stages : public OnBackEnd {
 protected:
  /// Checks the answer, and says how it was reached.
  static StageCounts run(const MatrixView& items, const MatrixView& queries, int64_t k,
                         Metric metric) {
    const Resources resources;
    Job job(resources);
    const Matrix moved = copy_to(device(), items, job);
    Searcher searcher(moved, {}, metric, job);
    EXPECT_TRUE(searcher.encode(k, queries.rows, job));
    const SearchResult wanted = reference::search(items, queries, k, metric);
    SearchResult found = wanted;
    std::ranges::fill(found.ids, -1);
    const StageCounts counts = searcher.search(
        {.queries = queries, .k = k, .output = {found.scores.data(), found.ids.data()}}, job);
    EXPECT_TRUE(same_result(found, wanted));
    return counts;
  }
};
INSTANTIATE_TEST_SUITE_P(, Stages, ::testing::ValuesIn(back_ends()), name_of);

TEST_P(Stages, TheFirstAnswersDataShapedLikeEmbeddings) {
  for (const char* name : {"gaussian", "skewed norms", "common direction", "outlier columns",
                           "decaying spectrum", "far from the origin", "huge", "tiny"}) {
    const Matrix items = sample(kind_named(name), 12'000, 96, 1);
    const Matrix queries = sample(kind_named(name), 4, 96, 2);
    for (const Metric metric : metrics) {
      // These leave the screen less than one part in a million to tell the items apart by.
      if (name == std::string("far from the origin") && metric == Metric::ip) continue;
      EXPECT_EQ(run(items, queries, 10, metric).direct, 0) << name << ", " << to_string(metric);
    }
  }
}

TEST_P(Stages, TiesThatOutnumberEveryListGoToTheLast) {
  const Matrix row = gaussian(1, 2, 1);
  const Matrix items(600'000, 2);
  for (int64_t i = 0; i < std::ssize(items.values()); ++i) items.values()[i] = row.values()[i % 2];
  for (const int64_t queries : {1, 6}) {
    EXPECT_EQ(run(items, gaussian(queries, 2, 2), 3, metrics[queries % 2]).direct, queries);
  }
}

// The guess assumes that rounding errors are independent. Here they all have one sign.
TEST_P(Stages, AWrongGuessIsNoticedAndSearchedAgain) {
  constexpr int64_t columns = 1024;
  const Matrix items = gaussian(256, columns, 1);
  // Opposite pairs put the centre at zero. A row of two values rotates into two magnitudes, and all
  // the copies of each round the same way.
  std::ranges::fill(items.values(), 0);
  for (int64_t row = 0; row < 256; ++row) {
    const float sign = row % 2 == 0 ? 1 : -1;
    items.values()[(row * columns) + (row / 2)] = sign;
    items.values()[(row * columns) + (row / 2) + 128] =
        sign * static_cast<float>(row - (row % 2)) / 256;
  }
  EXPECT_GT(run(items, items, 1, Metric::ip).bound, 0);
}

}  // namespace
}  // namespace ilk::testing
