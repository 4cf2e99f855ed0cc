// Sparse search on each device at sizes that take many blocks, windows, slices and tiles.
#include <fmt/format.h>

#include <map>

#include "core/transfer.hpp"
#include "io/scratch.hpp"
#include "search/requests.hpp"
#include "search/sparse_samples.hpp"

namespace ilk::testing {
namespace {

using Ids = std::vector<int64_t>;

class SparseDevice : public OnBackEnd {
 protected:
  static Resources limited(size_t limit) {
    if (on_gpu()) return {.device = device(), .gpu_memory_limit = limit};
    return {.device = device(), .memory_limit = limit};
  }
};
INSTANTIATE_TEST_SUITE_P(, SparseDevice, ::testing::ValuesIn(with_cuda({instruction_sets()[0]})),
                         name_of);

TEST_P(SparseDevice, ManyBlocksThreadsAndTilesGiveOneAnswer) {
  for (const double entries : {0.3, 4.0}) {
    const Matrix items = thinned(gaussian(100'000, 40, 1), entries, 4);
    const Matrix queries = thinned(gaussian(12, 40, 2), entries + 1, 5);
    const Matrix stored = sparse(items);
    const Matrix asked = sparse(queries);
    for (const Metric metric : metrics) {
      const SearchResult wanted = reference::search(items, queries, 20, metric);
      for (const size_t limit : {size_t{0}, size_t{4} << 20, size_t{300} << 10}) {
        const Resources resources = limited(limit);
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

// Columns range from a few entries to most rows, and some are crowded in one stretch of the rows.
// The queries repeat until there are more of them than a GPU runs at once.
TEST_P(SparseDevice, RareCommonAndCrowdedColumnsAreExactForAnyK) {
  const Matrix items = gaussian(40'000, 24, 1);
  std::mt19937 random(1);
  for (int64_t at = 0; at < items.view().entries(); ++at) {
    const int64_t column = at % 24;
    const bool crowded = column % 4 == 3 && at / 24 / 3000 == column / 2;
    if (random() % (crowded ? 2 : 2 + (column * column * column)) != 0) items.values()[at] = 0;
  }
  const Matrix queries = gaussian(16, 24, 2);
  for (int64_t at = 0; at < queries.view().entries(); ++at) {
    if (at % 24 < at / 24 * 3 / 2 || random() % 2 == 0) queries.values()[at] = 0;
  }
  Job job(plain);
  for (const Metric metric : metrics) {
    const int spread = metric == Metric::cosine ? 2'000'000 : 0;
    const Index built = index(sparse(items, spread), metric);
    for (const int64_t k : {1, 10, 100, 700, 40'000}) {
      const SearchResult once = reference::search(items, queries, k, metric);
      SearchResult wanted;
      const std::vector<RowSet> copies(k < 1000 ? 70 : 1, queries);
      for (size_t i = 0; i < copies.size(); ++i)
        collect_into(wanted)({.queries = 16, .k = k, .scores = once.scores, .ids = once.ids});
      const Matrix all = join_rows(ElementType::float64, copies, job);
      EXPECT_TRUE(same_result(built.search(sparse(all, spread), k), wanted)) << k;
      EXPECT_TRUE(same_result(built.search(sparse(queries, spread), k), once)) << k;
    }
    for (unsigned seed = 0; seed < 6; ++seed) {
      const RandomRequest asked(items, {}, queries, metric, seed + (6 * static_cast<int>(metric)));
      const Matrix rows = sparse(queries, spread);
      EXPECT_TRUE(asked.is_answered_by([&](SearchRequest request, const ResultSink& sink) {
        request.queries = rows;
        built.search(request, sink, limited(seed % 2 == 0 ? 0 : 8 << 20));
      })) << asked.description;
    }
  }
}

TEST_P(SparseDevice, LongQueriesAmongShortRowsAreExact) {
  const Matrix items(17'000, 700);
  std::ranges::fill(items.values(), 0);
  std::mt19937 random(1);
  for (int64_t row = 0; row < items.rows(); row += row < 8000 ? 20 : 1)
    items.values()[(row * 700) + (random() % 700)] = static_cast<float>(random() % 1000) - 900;
  const Matrix queries = gaussian(2, 700, 2);
  for (const Metric metric : metrics) {
    const SearchResult wanted = reference::search(items, queries, 30, metric);
    EXPECT_TRUE(same_result(index(sparse(items), metric).search(queries, 30), wanted));
    EXPECT_TRUE(same_result(search(sparse(items), queries, 30, options(metric)), wanted));
  }
}

TEST_P(SparseDevice, ASelfJoinOfThousandsOfEqualRowsGoesToTheLowestIds) {
  const Matrix rows(2400, 5);
  for (int64_t at = 0; at < rows.view().entries(); ++at)
    rows.values()[at] = at / 5 % 3 * 2 == at % 5 + 1 || at % 15 == 13 ? 0.3F : 0;
  const Matrix stored = sparse(rows);
  for (const Metric metric : metrics) {
    const SearchResult wanted = reference::search(
        rows, rows, 5, metric, {.allows = [](int64_t query, int64_t id) { return query != id; }});
    EXPECT_TRUE(same_result(neighbors(stored, 5, options(metric)), wanted));
    EXPECT_TRUE(same_result(index(stored, metric).neighbors(5), wanted));
    EXPECT_TRUE(same_result(neighbors(stored, 5, {metric, limited(400 << 10)}), wanted));
  }
}

TEST_P(SparseDevice, AColumnThatDrownsTheOthersChangesNoAnswer) {
  for (unsigned seed = 0; seed < 18; ++seed) {
    const Matrix rows = thinned(gaussian(2500, 70, seed), 5, seed);
    const float giant = std::array{30.0F, 1e4F, 1e9F}[seed / 3 % 3];
    for (int64_t row = 0; row < rows.rows(); ++row)
      rows.values()[(row * 70) + 33] =
          row % 500 == 0 ? 0 : giant + static_cast<float>(row * (seed / 9) % 3);
    const Metric metric = metrics[seed % 3];
    const int spread = seed % 2 == 0 ? 0 : 1000;
    const Matrix stored = sparse(rows, spread);
    const Index built = index(stored, metric);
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

TEST_P(SparseDevice, UpdatesAndSerialisingKeepEveryAnswer) {
  const Matrix pool = thinned(gaussian(3000, 50, 1), 4, 1);
  std::mt19937 random(1);
  std::map<int64_t, int64_t> row_of;
  Index built = index(sparse(pool.view().slice(0, 0)), Metric::cosine);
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
      std::string saved;
      built.serialise([&](std::string_view bytes) { saved += bytes; });
      built = Index::deserialise(saved, {.device = device()});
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

}  // namespace
}  // namespace ilk::testing
