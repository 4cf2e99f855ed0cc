// Sparse search gives the bits that the reference gives for the same rows with their zeros.
#include <fmt/format.h>

#include "io/scratch.hpp"
#include "search/requests.hpp"
#include "search/sparse_samples.hpp"

namespace ilk::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::ThrowsMessage;
using Ids = std::vector<int64_t>;

auto says(const char* text) { return ThrowsMessage<InputError>(HasSubstr(text)); }

class SparseSearch : public OnBackEnd {};
INSTANTIATE_TEST_SUITE_P(, SparseSearch, ::testing::ValuesIn(with_cuda(instruction_sets())),
                         name_of);

TEST_P(SparseSearch, RandomRequestsGiveTheReferencesAnswer) {
  // Each target takes other seeds.
  const auto target =
      std::ranges::find(instruction_sets(), GetParam()) - instruction_sets().begin();
  for (unsigned seed = 50 * target; seed < 50 * (target + 1); ++seed) {
    const Kind& kind = kinds[seed % std::size(kinds)];
    const double entries = std::array{0.1, 1.0, 5.0, 30.0, 5.0, 2.0, 0.5}[seed % 7];
    const int64_t count = std::array{1, 7, 40}[seed % 3];
    const Matrix items = thinned(sample(kind, seed % 5 == 0 ? 300 : 2500, 70, seed), entries, seed);
    const Matrix queries = thinned(sample(kind, count, 70, seed + 1), entries, seed + 1);
    const Metric metric = metrics[seed / 3 % 3];
    const RandomRequest random(items, {}, queries, metric, seed);
    SCOPED_TRACE(fmt::format("{}: {}", kind.name, random.description));
    const auto is_answered = [&](const Matrix& stored, const Matrix& asked, bool indexed) {
      return random.is_answered_by([&](SearchRequest request, const ResultSink& sink) {
        if (request.queries) request.queries = asked;
        if (indexed) return index(stored, metric).search(request, sink, {});
        search(stored, request, sink, options(metric));
      });
    };
    const int spread = seed % 2 == 0 ? 0 : 900'000;
    ASSERT_TRUE(is_answered(sparse(items, spread), sparse(queries, spread), false));
    ASSERT_TRUE(is_answered(sparse(items, spread), sparse(queries, spread), true));
    ASSERT_TRUE(is_answered(sparse(items), queries, seed % 4 == 0));
    ASSERT_TRUE(is_answered(items, sparse(queries), seed % 4 == 0));
  }
}

TEST_P(SparseSearch, Float64OfAnyMagnitudeIsExact) {
  std::mt19937 random(1);
  std::normal_distribution<double> normal;
  for (const auto& [least, decades] : {std::pair{0, 1}, {-170, 20}, {-110, 20}, {-320, 465}}) {
    const Matrix rows(400, 40, ElementType::float64);
    for (int64_t row = 0; row < rows.rows(); ++row) {
      const double scale = std::pow(10.0, least + static_cast<int>(random() % decades));
      for (double& value : rows.values<double>().subspan(row * 40, 40))
        value = random() % 8 == 0 ? scale * normal(random) : 0;
    }
    for (const Metric metric : metrics) {
      EXPECT_TRUE(same_result(index(sparse(rows), metric).search(sparse(rows), 6),
                              reference::search(rows, rows, 6, metric)))
          << least << " " << to_string(metric);
    }
  }
}

TEST_P(SparseSearch, LongRowsWhoseRoundingPointsOneWayAreExact) {
  for (const int64_t columns : {3000, 40'000}) {
    const Matrix rows(24, columns);
    for (int64_t at = 0; at < rows.view().entries(); ++at)
      rows.values()[at] = 1 + (1e-3F * static_cast<float>(((at / columns * 7) % 24) + (at % 2)));
    for (const Metric metric : metrics) {
      EXPECT_TRUE(same_result(index(sparse(rows), metric).search(sparse(rows), 2),
                              reference::search(rows, rows, 2, metric)));
    }
  }
}

TEST_P(SparseSearch, DistancesThatTieAmongIntegersOrUnitRowsAreExact) {
  for (const float value : {1.0F, 4097.0F, 16'777'216.0F, 0.57735F}) {
    const Matrix rows(1500, 300);
    std::ranges::fill(rows.values(), 0);
    std::mt19937 random(1);
    for (int64_t entry = 3; entry < 3 * rows.rows(); ++entry)
      rows.values()[(entry / 3 * 300) + (random() % 300)] = value;
    std::ranges::fill(rows.values().subspan(300, 300), value);
    const MatrixView queries = rows.view().slice(0, 8);
    const SearchResult wanted = reference::search(rows, queries, 90, Metric::l2);
    EXPECT_TRUE(same_result(index(sparse(rows), Metric::l2).search(queries, 90), wanted)) << value;
    EXPECT_EQ(search(sparse(rows), queries.slice(0, 2), 90, options(Metric::l2)).scores,
              std::vector(wanted.scores.begin(), wanted.scores.begin() + 180));
  }
}

TEST(SparseItems, LongRowsKeepToTheLimit) {
  const Matrix items(3000, 6000);
  for (int64_t at = 0; at < items.view().entries(); ++at)
    items.values()[at] = at < 60 * 6000 || at % 6001 == 0 ? static_cast<float>(1 + (at % 7)) : 0;
  const Matrix stored = sparse(items);
  const Resources tight{.memory_limit = 300 << 10};
  EXPECT_THAT([&] { search(stored, stored.view().slice(0, 1), 1, {.resources = tight}); },
              ThrowsMessage<MemoryError>(HasSubstr("the longest query needs")));

  Index built(stored);
  built.remove(Ids{2999});
  const Ids allowed{1, 2};
  Ids batches;
  built.search({.k = 1, .filter = {.allow = IdLists{allowed}}},
               [&](const ResultBatch& batch) { batches.push_back(batch.queries); },
               {.memory_limit = 4 << 20});
  EXPECT_LT(batches[0] * 6000 * 8, 2 << 20);
  EXPECT_EQ(std::reduce(batches.begin(), batches.end()), 2999);
}

TEST_P(SparseSearch, RowsThatShareNoColumnScoreZeroAndRankAboveNegativeOnes) {
  const Index built = index(sparse(matrix({{-1, 0}, {0, 5}, {2, 0}, {0, 0}})), Metric::ip);
  const SearchResult found = built.search(sparse(matrix({{1, 0}})), 4);
  EXPECT_THAT(found.ids, ElementsAre(2, 1, 3, 0));
  EXPECT_THAT(found.scores, ElementsAre(2, 0, 0, -1));
}

TEST(SparseItems, EntriesMayComeInAnyOrderAndTypeAndAddUp) {
  const Ids offsets{1, 4, 4, 6};
  const std::vector<std::int32_t> indices{9, 2, 0, 2, 1, 1};
  const std::vector<std::int8_t> values{9, 100, 1, 100, 3, -3};
  const MatrixView rows = MatrixView::csr(3, 3, offsets.data(), indices.data(), values.data());
  const Matrix dense = matrix({{1, 0, 200}, {0, 0, 0}, {0, 0, 0}});
  const SearchResult wanted = reference::search(dense, dense, 3, Metric::l2);
  EXPECT_TRUE(same_result(search(rows, rows, 3, {.metric = Metric::l2}), wanted));
  EXPECT_TRUE(
      same_result(Index(rows, {.metric = Metric::l2, .copy = false}).search(rows, 3), wanted));
  EXPECT_THAT([&] { neighbors(rows, 1, {.resources = {.memory_limit = 50}}); },
              ThrowsMessage<MemoryError>(HasSubstr("a sorted copy of the items needs")));
}

TEST(SparseItems, BadRowsAreNamed) {
  const std::vector<std::int32_t> indices{0, 7};
  const std::vector<double> values{1, NAN};
  const auto searching = [&](const Ids& offsets, int64_t columns) {
    return [&, offsets, columns] {
      neighbors(MatrixView::csr(2, columns, offsets.data(), indices.data(), values.data()), 1);
    };
  };
  EXPECT_THAT(searching({0, 1, 2}, 7), says("items: row 1 has an entry in column 7, but there"));
  EXPECT_THAT(searching({0, 2, 1}, 8), says("items: row 1 ends before it starts"));
  EXPECT_THAT(searching({0, 1, 2}, 8), says("items: row 1, column 7 is NaN"));
}

TEST(SparseItems, RowsAreCheckedBeforeMemoryIsTakenForTheirResults) {
  Index built(sparse(matrix({{1, 0}})));
  const MatrixView missing(nullptr, int64_t{1} << 50, 2);
  EXPECT_THAT([&] { static_cast<void>(built.search(missing, 1)); }, says("a null pointer"));
  EXPECT_THAT([&] { built.add(missing); }, says("a null pointer"));
}

TEST(SparseItems, ASearchThatFailsAddsNothingToTheResultThatItCollectsInto) {
  const Matrix good = sparse(matrix({{1, 0}, {2, 0}}));
  const Matrix bad = sparse(matrix({{NAN, 0}}));
  SearchResult result = neighbors(good, 1);
  EXPECT_THROW(search(good, {.queries = bad, .k = 1}, collect_into(result)), InputError);
  search(good, {.queries = good, .k = 1}, collect_into(result));
  EXPECT_EQ(result.queries, 4);
  EXPECT_THAT(result.ids, ElementsAre(1, 0, 1, 1));
}

TEST_P(SparseSearch, BadValuesAreNamed) {
  const Matrix bad = sparse(matrix({{0, 0}, {0, INFINITY}}));
  const Matrix good = sparse(thinned(gaussian(9, 2, 1), 1, 1));
  for (const int64_t count : {1, 9}) {
    const MatrixView some = good.view().slice(0, count);
    EXPECT_THAT([&] { search(bad, some, 1, options(Metric::ip)); },
                says("items: row 1, column 1 is infinite"));
    EXPECT_THAT([&] { search(some, bad, 1, options(Metric::l2)); },
                says("queries: row 1, column 1 is infinite"));
  }
  EXPECT_THAT([&] { index(bad, Metric::ip); }, says("items: row 1, column 1 is infinite"));
  EXPECT_THAT([&] { static_cast<void>(index(good, Metric::cosine).search(bad, 1)); },
              says("queries: row 1, column 1 is infinite"));
}

TEST_P(SparseSearch, WidthsMustAgreeUnlessTheyAreOpen) {
  const Matrix narrow = matrix({{3, 0}});
  const Matrix wide = matrix({{0, 0, 4}});
  const Matrix owners[] = {sparse(narrow), sparse(wide)};
  MatrixView open_narrow = owners[0];
  MatrixView open_wide = owners[1];
  EXPECT_THAT([&] { search(open_narrow, open_wide, 1); },
              says("3 dimensions but the items have 2"));
  open_narrow.open_width = open_wide.open_width = true;
  const SearchOptions l2 = options(Metric::l2);
  for (const auto& [items, queries] : {std::pair<MatrixView, MatrixView>{owners[0], open_wide},
                                       {open_wide, open_narrow},
                                       {open_narrow, wide},
                                       {wide, open_narrow}}) {
    EXPECT_THAT(search(items, queries, 1, l2).scores, ElementsAre(5));
  }
  EXPECT_THAT(index(owners[0], Metric::l2).search(open_wide, 1).scores, ElementsAre(5));
  EXPECT_THAT([&] { search(narrow, open_wide, 1); }, says("3 dimensions but the items have 2"));
}

class SparseIndex : public Scratch {};

TEST_F(SparseIndex, WritingInTilesGivesTheAnswersOfBuildingInMemory) {
  const Matrix items = thinned(gaussian(20'000, 40, 1), 6, 1);
  const MatrixView queries = items.view().slice(0, 9);
  EXPECT_EQ(write_index(sparse(items), folder / "a.ilk", {.resources = {.memory_limit = 1 << 20}}),
            items.rows());
  EXPECT_TRUE(same_result(Index::load(folder / "a.ilk").search(queries, 5),
                          reference::search(items, queries, 5, Metric::ip)));
}

TEST_F(SparseIndex, DamageAnywhereIsAnError) {
  const Matrix items = sparse(thinned(gaussian(9000, 40, 1), 4, 1));
  Index(items).save(folder / "good.ilk");
  const std::string good = content("good.ilk");
  for (size_t at = 0; at < good.size(); at += 9973) {
    std::string bad = good;
    bad[at] = static_cast<char>(bad[at] ^ 0x10);
    const fs::path path = write("bad.ilk", bad);
    EXPECT_THAT([&] { static_cast<void>(Index::load(path).neighbors(1)); }, says("bad.ilk: "));
    EXPECT_THAT([&] { static_cast<void>(Index::load(path).vectors(Ids{0})); }, says("bad.ilk: "));
  }
}

// The fixture is never rewritten. It has 200 float32 rows under l2, less the id 5, and then row 200
// as float64 with the id 1000.
TEST_F(SparseIndex, OfFormatVersionTwoOpensWhole) {
  const Matrix all(201, 20);
  for (int64_t at = 0; at < all.view().entries(); ++at)
    all.values()[at] = at * at % 7 == 1 ? static_cast<float>((at * 31 % 251) - 125) : 0;
  const Index saved = Index::load("tests/search/fixtures/version-2-sparse.ilk");
  reference::Rules rules{.allows = [](int64_t, int64_t id) { return id != 5; }};
  for (int64_t row = 0; row <= 200; ++row) rules.ids.push_back(row < 200 ? row : 1000);
  EXPECT_EQ(std::tuple(saved.size(), saved.type(), saved.is_sparse()),
            std::tuple(200, ElementType::float64, true));
  EXPECT_TRUE(same_result(saved.search(all, 4), reference::search(all, all, 4, Metric::l2, rules)));
}

}  // namespace
}  // namespace ilk::testing
