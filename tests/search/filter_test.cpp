// Filters, thresholds and the self-join, against the reference.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <numeric>
#include <random>
#include <set>

#include "core/transfer.hpp"
#include "search/back_ends.hpp"
#include "search/requests.hpp"
#include "search/samples.hpp"

namespace ilk::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class Filters : public OnBackEnd {};
INSTANTIATE_TEST_SUITE_P(, Filters, ::testing::ValuesIn(back_ends()), name_of);

TEST_P(Filters, RandomRequestsGiveTheReferencesAnswer) {
  for (unsigned seed = 0; seed < 120; ++seed) {
    const Kind& kind = kinds[seed % std::size(kinds)];
    const int64_t columns = seed % 5 == 0 ? 3 : 24;
    const Matrix items = sample(kind, seed % 4 == 0 ? 300 : 2500, columns, seed);
    const Matrix queries = sample(kind, std::array{1, 7, 140}[seed % 3], columns, seed + 1);
    const Metric metric = metrics[seed / 3 % 3];
    const RandomRequest random(items, {}, queries, metric, seed);
    SCOPED_TRACE(fmt::format("{}: {}", kind.name, random.description));
    ASSERT_TRUE(random.is_answered_by([&](const SearchRequest& request, const ResultSink& sink) {
      search(items, request, sink, options(metric));
    }));
    ASSERT_TRUE(random.is_answered_by([&](const SearchRequest& request, const ResultSink& sink) {
      index(items, metric).search(request, sink, {});
    }));
  }
}

// Long enough that threads share the picking, with rows whose bytes are and are not a multiple
// of 16.
TEST_P(Filters, AnAllowListAmongManyItemsLeavesOnlyItsOwn) {
  constexpr int64_t rows = 300'001;
  std::mt19937 random(1);
  std::vector<int64_t> allowed{rows - 1, rows, -1, 0, 65'535, 65'536, INT64_MAX, INT64_MIN};
  for (int i = 0; i < 3000; ++i) allowed.push_back(random() % 190'000);
  const std::set<int64_t> excluded(allowed.begin() + 100, allowed.begin() + 400);
  std::vector<int64_t> left;
  for (const int64_t id : std::set(allowed.begin(), allowed.end())) {
    if (id >= 0 && id < rows && !excluded.contains(id)) left.push_back(id);
  }
  const Filter filter{.allow = IdLists{allowed},
                      .exclude = IdLists{std::span(allowed).subspan(100, 300)}};
  for (const int64_t columns : {3, 8}) {
    const Matrix items = gaussian(rows, columns, 1);
    const Matrix queries = gaussian(130, columns, 2);
    const Matrix few(std::ssize(left), columns);
    for (int64_t i = 0; i < few.rows(); ++i) {
      std::ranges::copy(items.values().subspan(left[i] * columns, columns),
                        &few.values()[i * columns]);
    }
    const Index prepared = index(items, Metric::ip);
    for (const int64_t k : {int64_t{5}, few.rows()}) {
      SearchResult wanted = reference::search(few, queries, k, Metric::ip);
      for (int64_t& id : wanted.ids) id = left[id];
      EXPECT_TRUE(same_result(prepared.search(queries, k, filter), wanted));
    }
  }
}

TEST_P(Filters, ExcludingEachQuerysBestLeavesTheNextBest) {
  const Matrix items = sample(kind_named("skewed norms"), 20'000, 32, 1);
  const Matrix queries = gaussian(20, 32, 2);
  const Resources resources;
  Job job(resources);
  for (const int64_t seen : {1, 100, 5000}) {
    const SearchResult best = reference::search(items, queries, seen + 10, Metric::ip);
    SearchResult wanted{.queries = 20, .k = 10, .scores = {}, .ids = {}};
    std::vector<int64_t> excluded;
    std::vector<int64_t> offsets{0};
    for (int64_t at = 0; at < std::ssize(best.ids); ++at) {
      (at % best.k < seen ? excluded : wanted.ids).push_back(best.ids[at]);
      if (at % best.k >= seen) wanted.scores.push_back(best.scores[at]);
      if (at % best.k == seen) offsets.push_back(std::ssize(excluded));
    }
    const size_t bytes = bytes_of<int64_t>(std::ssize(excluded));
    const auto moved = allocate(device(), bytes, job);
    copy_bytes(moved.get(), device(), excluded.data(), Device::cpu(), bytes, job);
    const IdLists lists{{static_cast<int64_t*>(moved.get()), excluded.size()}, offsets, device()};
    EXPECT_TRUE(
        same_result(index(items, Metric::ip).search(queries, 10, {.exclude = lists}), wanted));
  }
}

TEST_P(Filters, AnExcludedItemIsNeverReturned) {
  const std::vector<int64_t> excluded{0, 1};
  const std::vector<int64_t> offsets{0, 2};
  for (const IdLists& lists : {IdLists{excluded}, IdLists{excluded, offsets}}) {
    const SearchResult found =
        search(matrix({{3}, {2}, {1}}), matrix({{1}}), 3, options(Metric::ip), {.exclude = lists});
    EXPECT_THAT(found.ids, ElementsAre(2, -1, -1));
    EXPECT_THAT(found.scores, ElementsAre(1, ::testing::IsNan(), ::testing::IsNan()));
  }
}

TEST_P(Filters, AnEmptyAllowListAllowsNothing) {
  const Matrix items = gaussian(500, 4, 1);
  const Filter nothing{.allow = IdLists{}};
  EXPECT_THAT(index(items, Metric::ip).search(items.view().slice(0, 1), 2, nothing).ids,
              ElementsAre(-1, -1));
}

TEST_P(Filters, AKOfThousandsComesInOrder) {
  const Matrix items(5000, 1);
  std::iota(items.values().begin(), items.values().end(), 0.0F);
  std::vector<int64_t> wanted(4096);
  std::iota(wanted.begin(), wanted.end(), 0);
  EXPECT_EQ(search(items, matrix({{0}}), 4096, options(Metric::l2)).ids, wanted);
  EXPECT_EQ(index(items, Metric::l2).search(matrix({{0}}), 4096).ids, wanted);
}

TEST_P(Filters, TheThresholdIsInclusiveAndMayBeInfinite) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const Matrix items = matrix({{3}, {0}, {-2}, {2}});
  const auto within = [&](double threshold, Metric metric) {
    return range_search(items, matrix({{1}}), threshold, options(metric)).ids;
  };
  EXPECT_THAT(within(2, Metric::ip), ElementsAre(0, 3));
  EXPECT_THAT(within(-0.0, Metric::ip), ElementsAre(0, 3, 1));
  EXPECT_THAT(within(-infinity, Metric::ip), ElementsAre(0, 3, 1, 2));
  EXPECT_THAT(within(infinity, Metric::ip), ElementsAre());
  EXPECT_THAT(within(1, Metric::l2), ElementsAre(1, 3));
  EXPECT_THAT(within(-1, Metric::l2), ElementsAre());
  EXPECT_THAT(within(infinity, Metric::l2), ElementsAre(1, 3, 0, 2));
  EXPECT_THAT([&] { within(std::nan(""), Metric::ip); },
              ThrowsMessage<InputError>(HasSubstr("NaN")));
}

TEST_P(Filters, ARangeMayHoldEveryItemOrNone) {
  const Matrix items = gaussian(20'000, 8, 1);
  const Index prepared = index(items, Metric::ip);
  const MatrixView queries = items.view().slice(0, 3);
  EXPECT_EQ(prepared.range_search(queries, -1e300).ids,
            reference::search(items, queries, items.rows(), Metric::ip).ids);
  EXPECT_THAT(prepared.range_search(queries, 1e300).ids, ElementsAre());
}

TEST(Filter, ListsThatDoNotFitTheQueriesAreErrors) {
  const Matrix rows = gaussian(3, 2, 1);
  const std::vector<int64_t> ids{0, 1};
  const auto run = [&](const std::vector<int64_t>& offsets) {
    return [&, offsets] { search(rows, rows, 1, {}, {.exclude = IdLists{ids, offsets}}); };
  };
  EXPECT_THAT(run({0, 1, 2}),
              ThrowsMessage<InputError>(HasSubstr("exclude: 2 lists for 3 queries")));
  EXPECT_THAT(run({0, 2, 1, 2}), ThrowsMessage<InputError>(HasSubstr("offsets must not fall")));
  EXPECT_THAT(run({0, 1, 2, 3}), ThrowsMessage<InputError>(HasSubstr("within the 2 ids")));
}

}  // namespace
}  // namespace ilk::testing
