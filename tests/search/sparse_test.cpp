// Sparse search gives the bits that the reference gives for the same rows with their zeros.
#include <fmt/format.h>

#include <map>

#include "core/csr.hpp"
#include "core/transfer.hpp"
#include "io/scratch.hpp"
#include "search/back_ends.hpp"
#include "search/requests.hpp"
#include "search/samples.hpp"

namespace ilk::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::ThrowsMessage;
using Ids = std::vector<int64_t>;

const Resources plain;

/// `spread` moves the columns apart, and keeps their order and their lanes, and so every score.
Matrix sparse(const MatrixView& dense, int spread = 0) {
  Job job(plain);
  const Matrix rows = to_csr(dense, job);
  MatrixView view = rows;
  const int factor = 1 + (32 * spread);
  for (std::int32_t& column : std::span(const_cast<std::int32_t*>(view.indices), view.entries()))
    column *= factor;
  view.columns *= factor;
  return {std::make_shared<Matrix>(rows), view};
}

/// Keeps about `entries` of each row. The first columns are frequent, and runs of rows share one.
Matrix thinned(Matrix rows, double entries, unsigned seed) {
  std::mt19937 random(seed);
  const auto columns = static_cast<double>(rows.columns());
  for (int64_t at = 0; at < rows.view().entries(); ++at) {
    const int64_t column = at % rows.columns();
    const bool shared = seed % 4 == 0 && column == at / rows.columns() / 50 % rows.columns();
    const double chance = entries / std::log(columns + 1) / static_cast<double>(column + 1.5);
    if (!shared && static_cast<double>(random()) > chance * 0x1p32) rows.values()[at] = 0;
  }
  return rows;
}

auto says(const char* text) { return ThrowsMessage<InputError>(HasSubstr(text)); }

class SparseSearch : public OnBackEnd {};
INSTANTIATE_TEST_SUITE_P(, SparseSearch, ::testing::ValuesIn(instruction_sets()), name_of);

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

TEST(SparseItems, ManyBlocksThreadsAndTilesGiveOneAnswer) {
  for (const double entries : {0.3, 4.0}) {
    const Matrix items = thinned(gaussian(100'000, 40, 1), entries, 4);
    const Matrix queries = thinned(gaussian(12, 40, 2), entries + 1, 5);
    const Matrix stored = sparse(items);
    const Matrix asked = sparse(queries);
    for (const Metric metric : metrics) {
      const SearchResult wanted = reference::search(items, queries, 20, metric);
      for (const size_t limit : {size_t{0}, size_t{4} << 20, size_t{300} << 10}) {
        const Resources resources{.memory_limit = limit};
        EXPECT_TRUE(same_result(search(stored, asked, 20, {metric, resources}), wanted)) << limit;
        const Index built(stored, {.metric = metric, .resources = resources});
        EXPECT_TRUE(same_result(built.search(asked, 20), wanted)) << limit;
        EXPECT_LE(built.code_bytes(), limit > 0 ? limit : SIZE_MAX);
        EXPECT_EQ(built.search(asked.view().slice(0, 1), 20).ids,
                  Ids(wanted.ids.begin(), wanted.ids.begin() + 20));
      }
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

TEST(SparseItems, AColumnThatDrownsTheOthersChangesNoAnswer) {
  for (unsigned seed = 0; seed < 18; ++seed) {
    const Matrix rows = thinned(gaussian(2500, 70, seed), 5, seed);
    const float giant = std::array{30.0F, 1e4F, 1e9F}[seed / 3 % 3];
    for (int64_t row = 0; row < rows.rows(); ++row)
      rows.values()[(row * 70) + 33] =
          row % 500 == 0 ? 0 : giant + static_cast<float>(row * (seed / 9) % 3);
    const Metric metric = metrics[seed % 3];
    const int spread = seed % 2 == 0 ? 0 : 1000;
    const Matrix stored = sparse(rows, spread);
    const Index built(stored, {.metric = metric});
    EXPECT_TRUE(same_result(built.search(stored.view().slice(0, 60), 7),
                            reference::search(rows, rows.view().slice(0, 60), 7, metric)))
        << seed;
    const RandomRequest random(rows, {}, rows.view().slice(0, 20), metric, seed);
    EXPECT_TRUE(random.is_answered_by([&](SearchRequest request, const ResultSink& sink) {
      request.queries = stored.view().slice(0, 20);
      built.search(request, sink, {});
    })) << random.description;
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

TEST(SparseItems, RowsThatShareNoColumnScoreZeroAndRankAboveNegativeOnes) {
  const Index built(sparse(matrix({{-1, 0}, {0, 5}, {2, 0}, {0, 0}})));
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
  const Matrix bad = sparse(matrix({{0, 0}, {0, INFINITY}}));
  const Matrix good = sparse(matrix({{1, 0}}));
  EXPECT_THAT([&] { search(bad, good, 1); }, says("items: row 1, column 1 is infinite"));
  EXPECT_THAT([&] { static_cast<void>(Index(bad)); }, says("items: row 1, column 1 is infinite"));
  EXPECT_THAT([&] { search(good, bad, 1); }, says("queries: row 1, column 1 is infinite"));
  EXPECT_THROW(search(good, good, 1, {.resources = {.device = Device::cuda()}}), DeviceError);
}

TEST(SparseItems, WidthsMustAgreeUnlessTheyAreOpen) {
  const Matrix narrow = matrix({{3, 0}});
  const Matrix wide = matrix({{0, 0, 4}});
  const Matrix owners[] = {sparse(narrow), sparse(wide)};
  MatrixView open_narrow = owners[0];
  MatrixView open_wide = owners[1];
  EXPECT_THAT([&] { search(open_narrow, open_wide, 1); },
              says("3 dimensions but the items have 2"));
  open_narrow.open_width = open_wide.open_width = true;
  const SearchOptions l2{.metric = Metric::l2};
  for (const auto& [items, queries] : {std::pair<MatrixView, MatrixView>{owners[0], open_wide},
                                       {open_wide, open_narrow},
                                       {open_narrow, wide},
                                       {wide, open_narrow}}) {
    EXPECT_THAT(search(items, queries, 1, l2).scores, ElementsAre(5));
  }
  EXPECT_THAT([&] { search(narrow, open_wide, 1); }, says("3 dimensions but the items have 2"));
}

class SparseIndex : public Scratch {};

TEST_F(SparseIndex, UpdatesAndSavingKeepEveryAnswer) {
  const Matrix pool = thinned(gaussian(3000, 50, 1), 4, 1);
  std::mt19937 random(1);
  std::map<int64_t, int64_t> row_of;
  Index built(sparse(pool.view().slice(0, 0)), {.metric = Metric::cosine});
  Job job(plain);
  for (int step = 0; step < 40; ++step) {
    Ids ids;
    for (int64_t left = step % 8 == 0 ? 200 : 1 + (step % 5); left > 0; --left)
      ids.push_back(static_cast<int64_t>(1000 * (random() % 1000)) + (step * 10'000'000LL) + left);
    const auto first = static_cast<int64_t>(random() % 2500);
    const MatrixView rows = pool.view().slice(first, std::ssize(ids));
    built.add(step % 3 == 0 ? rows : sparse(rows).view(), ids);
    for (int64_t i = 0; i < rows.rows; ++i) row_of[ids[i]] = first + i;
    for (const int64_t id : built.ids()) {
      if (random() % (step % 10 == 9 ? 3 : 400) > 1) continue;
      built.remove(Ids{id});
      row_of.erase(id);
    }
    if (step % 7 == 6) {
      built.save(folder / "a.ilk");
      built = Index::load(folder / "a.ilk");
    }
    Ids picked;
    for (const auto& [id, row] : row_of) picked.push_back(row);
    const Matrix items = copy_to(Device::cpu(), RowSet(pool).pick(picked), job);
    ASSERT_EQ(rows_of(to_dense(built.vectors(built.ids()), 50, job)), rows_of(items));
    const RandomRequest asked(items, built.ids(), pool.view().slice(0, 9), Metric::cosine, step);
    ASSERT_TRUE(asked.is_answered_by([&](const SearchRequest& request, const ResultSink& sink) {
      built.search(request, sink, {});
    })) << asked.description;
  }
  EXPECT_TRUE(built.is_sparse());
}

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
