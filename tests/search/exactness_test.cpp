// Search returns the reference's bits, whatever the data, the shape and the back end.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <filesystem>
#include <map>

#include "ilk/io.hpp"
#include "reference/search.hpp"
#include "search/back_ends.hpp"
#include "search/samples.hpp"

namespace ilk::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::ElementsAreArray;

class Exactness : public OnBackEnd {
 protected:
  /// Through an index, which screens in 8 bits, and with a few queries in one shot, which does not.
  /// The reference's answer is kept under `name` for the other back ends.
  static void expect_exact(const std::string& name, const MatrixView& items,
                           const MatrixView& queries, int64_t k, Metric metric) {
    const std::string label =
        fmt::format("{}: {} queries, {} x {} items, k = {}, {}", name, queries.rows, items.rows,
                    items.columns, k, to_string(metric));
    static std::map<std::string, SearchResult> answers;
    if (!answers.contains(label)) answers[label] = reference::search(items, queries, k, metric);
    SearchResult wanted = answers[label];
    ASSERT_TRUE(same_result(index(items, metric).search(queries, k), wanted)) << label;
    for (const int64_t few : {11, 2}) {
      wanted.queries = std::min(wanted.queries, few);
      wanted.scores.resize(wanted.queries * wanted.k);
      wanted.ids.resize(wanted.queries * wanted.k);
      ASSERT_TRUE(
          same_result(search(items, queries.slice(0, wanted.queries), k, options(metric)), wanted))
          << label << ", in one shot";
    }
  }

  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  static inline const char* const data_variable = std::getenv("ILK_TEST_DATA");

  static void expect_exact_on_files(const std::string& items, const std::string& queries,
                                    int64_t k) {
    const auto folder =
        std::filesystem::path(data_variable != nullptr ? data_variable : "../shared/data") /
        "dense";
    if (!std::filesystem::exists(folder / items)) GTEST_SKIP() << "no " << folder / items;
    for (const Metric metric : metrics) {
      expect_exact(items, load(folder / items), load(folder / queries), k, metric);
    }
  }
};

INSTANTIATE_TEST_SUITE_P(, Exactness, ::testing::ValuesIn(back_ends()), name_of);

TEST_P(Exactness, HoldsForEveryKindOfData) {
  for (const Kind& kind : kinds) {
    const Matrix items = sample(kind, 5000, 40, 1);
    const Matrix queries = sample(kind, 20, 40, 2);
    for (const Metric metric : metrics)
      expect_exact(std::string(kind.name), items, queries, 10, metric);
  }
}

TEST_P(Exactness, HoldsForRandomShapesAndUnlikeQueries) {
  std::mt19937 random(7);
  const auto up_to = [&](double most) {
    return static_cast<int64_t>(std::pow(most, std::uniform_real_distribution()(random)));
  };
  for (unsigned trial = 0; trial < 120; ++trial) {
    const Kind& stored = kinds[random() % std::size(kinds)];
    const Kind& asked = kinds[random() % std::size(kinds)];
    const int64_t dimensions = up_to(300);
    const int64_t count = 100 + up_to(4000);
    const int64_t queries = up_to(100);
    expect_exact(fmt::format("trial {}, {} for {}", trial, stored.name, asked.name),
                 sample(stored, count, dimensions, trial),
                 sample(asked, queries, dimensions, trial + 1000), up_to(60), metrics[trial % 3]);
  }
}

TEST_P(Exactness, HoldsAtEveryRemainderOfTheDimension) {
  for (int64_t dimensions = 1; dimensions <= 70; ++dimensions) {
    expect_exact("remainder", gaussian(300, dimensions, 1), gaussian(7, dimensions, 2), 3,
                 metrics[dimensions % 3]);
  }
}

TEST_P(Exactness, HoldsForLongRows) {
  for (const int64_t dimensions : {160, 500, 768, 784, 1100, 1536, 4100, 13000, 70000}) {
    const int64_t count = dimensions < 2000 ? 1000 : 140;
    expect_exact("long", gaussian(count, dimensions, 1),
                 gaussian(dimensions < 2000 ? 70 : 5, dimensions, 2), 5, metrics[dimensions % 3]);
  }
}

TEST_P(Exactness, HoldsForManyItemsAndManyQueries) {
  for (const Metric metric : metrics) {
    expect_exact("many items", gaussian(150'000, 12, 1), gaussian(12, 12, 2), 100, metric);
    expect_exact("many queries", gaussian(1500, 33, 1), gaussian(1300, 33, 2), 4, metric);
  }
}

// Hundreds of candidates for each answer, and enough queries that a GPU gives each few threads.
TEST_P(Exactness, HoldsWhereTheScreenBarelyFilters) {
  const Matrix items = sample(kind_named("tight clusters"), 2500, 8, 1);
  for (const Metric metric : metrics)
    expect_exact("crowds", items, gaussian(1100, 8, 2), 9, metric);
}

// These are rescored item by item, at first only down to where the k-th best is likely to be.
TEST_P(Exactness, HoldsWhereManyQueriesShareLongRows) {
  int64_t columns = 200;
  for (const Kind& kind : kinds) {
    columns += 3;
    expect_exact(std::string(kind.name), sample(kind, 400, columns, 1),
                 sample(kind, 150, columns, 2), 1 + (columns % 20), metrics[columns / 3 % 3]);
  }
  // Large values that no query sees widen the slack of some rows, and make that guess too high.
  const Matrix items = gaussian(384, 256, 1);
  const Matrix queries = gaussian(150, 256, 2);
  for (int at = 0; at < 256 * 256; at += 2) items.values()[at] *= 1000;
  for (int at = 0; at < 150 * 256; at += 2) queries.values()[at] = 0;
  expect_exact("misleading", items, queries, 3, Metric::ip);
}

// The first threshold comes from a sample of the groups, which these kinds make an unfair one.
TEST_P(Exactness, HoldsForALargeK) {
  for (const char* name :
       {"gaussian", "skewed norms", "common direction", "tight clusters", "rising"}) {
    const Matrix items = sample(kind_named(name), 20'000, 20, 1);
    const Matrix queries = sample(kind_named(name), 70, 20, 2);
    for (const Metric metric : metrics) expect_exact(name, items, queries, 700, metric);
  }
}

TEST_P(Exactness, HoldsInFewDimensions) {
  int64_t columns = 0;
  for (const Kind& kind : kinds) {
    columns = (columns % 16) + 1;
    for (const int64_t k : {1, 25, 90}) {
      expect_exact(std::string(kind.name), sample(kind, 3001, columns, 1),
                   sample(kind, 40, columns, 2), k, Metric::l2);
    }
  }
}

TEST_P(Exactness, HoldsForAnyK) {
  const Matrix items = sample(kind_named("small integers"), 20'000, 6, 1);
  for (const int64_t k : {1, 129, 1000, 2500, 4096, 19'999, 20'000, 20'001}) {
    expect_exact("any k", items, gaussian(5, 6, 2), k, metrics[k % 3]);
  }
}

TEST_P(Exactness, HoldsForRowsWithAnyStride) {
  const Matrix wide = gaussian(900, 21, 1);
  MatrixView narrowed = wide.view();
  narrowed.columns = 13;
  for (const MatrixView& items :
       {narrowed.slice(1, 400, 2), narrowed.slice(899, 900, -1), narrowed.slice(5, 200, 0)}) {
    expect_exact(fmt::format("stride {}", items.row_stride), items, narrowed.slice(800, 20, -3), 5,
                 Metric::l2);
  }
}

TEST_P(Exactness, HoldsOnSift) {
  expect_exact_on_files("siftsmall/siftsmall_base.fvecs.gz", "siftsmall/siftsmall_query.fvecs",
                        100);
}

TEST_P(Exactness, HoldsOnLempFactors) {
  expect_exact_on_files("lemp-gnmf/h-gnmf-sample.csv.gz", "lemp-gnmf/w-gnmf-sample.csv.gz", 10);
}

TEST_P(Exactness, HoldsOnAda002) {
  expect_exact_on_files("ada002/products_ada002.npy", "ada002/products_ada002.npy", 10);
}

TEST_P(Exactness, DistancesFarFromTheOriginKeepTheirOrderInAnyBatch) {
  const Matrix items = matrix({{10100, 10100}, {10004, 10006}, {10001, 10002}, {10000, 10000}});
  for (const int64_t batch : {1, 2, 3, 19, 20, 21, 64, 1000}) {
    const Matrix queries(batch, 2);
    std::ranges::fill(queries.values(), 10000);
    for (const SearchResult& found : {search(items, queries, 4, options(Metric::l2)),
                                      index(items, Metric::l2).search(queries, 4)}) {
      for (int64_t query = 0; query < batch; ++query) {
        ASSERT_THAT(std::span(found.ids).subspan(4 * query, 4), ElementsAre(3, 2, 1, 0));
        ASSERT_THAT(std::span(found.scores).subspan(4 * query, 4),
                    ElementsAre(0, std::sqrt(5.0), std::sqrt(52.0), std::sqrt(20000.0)));
      }
    }
  }
}

TEST_P(Exactness, EqualRowsComeInTheOrderOfTheirIds) {
  const Matrix row = matrix({{0.1F, -2, 3}});
  for (const int64_t count : {5, 1000}) {
    const MatrixView items = row.view().slice(0, count, 0);
    for (const Metric metric : metrics) {
      for (std::vector<int64_t> ids = {0}; ids.size() <= 5; ids.push_back(std::ssize(ids))) {
        EXPECT_THAT(search(items, row, std::ssize(ids), options(metric)).ids,
                    ElementsAreArray(ids));
        EXPECT_THAT(index(items, metric).search(row, std::ssize(ids)).ids, ElementsAreArray(ids));
      }
    }
  }
}

TEST_P(Exactness, TopTenIsAPrefixOfTopHundred) {
  const Kind& ties = kind_named("small integers");
  const Matrix queries = sample(ties, 30, 5, 2);
  for (const Metric metric : metrics) {
    const Index items = index(sample(ties, 4000, 5, 1), metric);
    const SearchResult ten = items.search(queries, 10);
    const SearchResult hundred = items.search(queries, 100);
    for (int64_t query = 0; query < queries.rows(); ++query) {
      ASSERT_THAT(std::span(ten.ids).subspan(10 * query, 10),
                  ElementsAreArray(&hundred.ids[100 * query], 10));
    }
  }
}

TEST_P(Exactness, ZeroVectorsHaveCosineZero) {
  const Matrix rows = matrix({{-1, 0}, {0, 0}, {2, 0}});
  const SearchResult found = search(rows, rows, 3, options(Metric::cosine));
  EXPECT_THAT(found.scores, ElementsAre(1, 0, -1, 0, 0, 0, 1, 0, -1));
  EXPECT_THAT(found.ids, ElementsAre(0, 1, 2, 0, 1, 2, 2, 1, 0));
}

TEST_P(Exactness, ScoresReachBeyondTheRangeOfFloat32) {
  const Matrix rows = matrix({{0x1p127F, 0x1p127F}, {0x1p-149F, 0}});
  EXPECT_THAT(search(rows, rows, 2, options(Metric::ip)).scores,
              ElementsAre(0x1p255, 0x1p-22, 0x1p-22, 0x1p-298));
}

}  // namespace
}  // namespace ilk::testing
