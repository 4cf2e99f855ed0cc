// Items, queries and results that do not fit the limits give the same answers.
#include <gmock/gmock.h>

#include <cstring>
#include <thread>
#include <utility>

#include "core/rows.hpp"
#include "ilk/info.hpp"
#include "search/back_ends.hpp"
#include "search/requests.hpp"
#include "search/samples.hpp"

namespace ilk::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

/// Serves packed rows as a pipe would or, if `seekable`, as a file would.
class Served : public RowSource {
 public:
  Served(const MatrixView& rows, bool seekable) : rows_(rows), seekable_(seekable) {}

  [[nodiscard]] ElementType type() const override { return rows_.type; }
  [[nodiscard]] int64_t columns() const override { return rows_.columns; }
  [[nodiscard]] std::optional<int64_t> rows() const override {
    return seekable_ ? std::optional(rows_.rows) : std::nullopt;
  }
  int64_t read(void* to, int64_t count) override {
    count = std::min(count, rows_.rows - next_);
    read_at(to, std::exchange(next_, next_ + count), count);
    return count;
  }
  void read_at(void* to, int64_t first, int64_t count) const override {
    if (first + count > fails_at) throw InputError("the source broke");
    if (count > 0) std::memcpy(to, rows_.row(first), bytes_of(rows_.slice(first, count)));
  }
  [[nodiscard]] std::string locate(int64_t row) const override {
    return fmt::format("served:{}", row + 1);
  }

  int64_t fails_at = INT64_MAX;

 private:
  MatrixView rows_;
  bool seekable_;
  int64_t next_ = 0;
};

class Streams : public OnBackEnd {
 protected:
  static SearchOptions within(size_t bytes, Metric metric = Metric::l2) {
    return {
        .metric = metric,
        .resources = {.device = device(), .memory_limit = bytes, .gpu_memory_limit = 4 * bytes}};
  }
};
INSTANTIATE_TEST_SUITE_P(, Streams, ::testing::ValuesIn(back_ends()), name_of);

TEST_P(Streams, RandomRequestsGiveTheReferencesAnswerUnderATightLimit) {
  for (unsigned seed = 0; seed < 48; ++seed) {
    const Kind& kind = kinds[seed % std::size(kinds)];
    const int64_t columns = seed % 3 == 0 ? 400 : 40;
    const Matrix items = sample(kind, 200'000 / columns, columns, seed);
    const Matrix queries = sample(kind, std::array{1, 9, 9, 150}[seed / 2 % 4], columns, seed + 1);
    const Metric metric = metrics[seed / 4 % 3];
    const RandomRequest random(items, {}, queries, metric, seed);
    Served item_source(items, seed % 2 == 0);
    Served query_source(queries, seed % 5 == 0);
    const bool all = random.request.k.value_or(INT64_MAX) > 100;
    ASSERT_TRUE(random.is_answered_by([&](SearchRequest request, const ResultSink& sink) {
      if (request.queries) request.queries = query_source;
      search(item_source, request, sink, within(all ? 1'200'000 : 900'000, metric));
    })) << kind.name
        << ": " << random.description;
  }
}

TEST_P(Streams, TilesThatAreEncodedMergeAcrossTies) {
  const Matrix items = sample(kind_named("small integers"), 200'000, 20, 1);
  const Matrix queries = sample(kind_named("small integers"), 130, 20, 2);
  static const SearchResult wanted = reference::search(items, queries, 10, Metric::ip);
  EXPECT_TRUE(same_result(search(items, queries, 10, within(2 << 20, Metric::ip)), wanted));
  for (const bool seekable : {false, true}) {
    Served source(items, seekable);
    SearchResult found;
    search(source, {.queries = queries, .k = 10}, collect_into(found), within(4 << 20, Metric::ip));
    EXPECT_TRUE(same_result(found, wanted));
  }
}

// On a GPU, 60M holds all; 16M only the codes; 5M some of the codes.
TEST_P(Streams, AnIndexKeepsWhatFitsAndGivesTheSameAnswers) {
  const Matrix items = gaussian(40'000, 128, 1);
  const Matrix queries = gaussian(5, 128, 2);
  for (const size_t megabytes : {60, 16, 5}) {
    const Resources limited = within(megabytes << (on_gpu() ? 18 : 20)).resources;
    for (unsigned seed = 0; seed < 6; ++seed) {
      const Index kept(items,
                       {.metric = metrics[seed % 3], .copy = seed % 2 == 0, .resources = limited});
      EXPECT_GT(kept.code_bytes(), megabytes > 5 ? 40'000U * 128 : 0);
      EXPECT_LT(kept.code_bytes(), megabytes << 20);
      const RandomRequest random(items, {}, queries, kept.metric(), seed + megabytes);
      Resources searching = limited;
      searching.memory_limit = megabytes << 21;
      searching.gpu_memory_limit += 4 << 20;
      EXPECT_TRUE(random.is_answered_by([&](const SearchRequest& request, const ResultSink& sink) {
        kept.search(request, sink, searching);
      })) << megabytes
          << "M: " << random.description;
    }
  }
}

TEST_P(Streams, CodesAloneOnTheDeviceStillSettleTies) {
  const Matrix items = sample(kind_named("duplicates"), 150'000, 64, 1);
  const Matrix queries = gaussian(3, 64, 2);
  const Index kept(items, {.metric = Metric::l2,
                           .resources = {.device = device(), .gpu_memory_limit = 40 << 20}});
  EXPECT_TRUE(
      same_result(kept.search(queries, 4), reference::search(items, queries, 4, Metric::l2)));
}

TEST_P(Streams, ResultsLeaveInBatchesThatFitTheLimit) {
  const Matrix items = gaussian(1500, 4, 1);
  for (const SearchRequest& request : {SearchRequest{.k = 500}, SearchRequest{.threshold = 1e9}}) {
    size_t results = 0;
    const auto count = [&](const ResultBatch& batch) {
      EXPECT_LE(batch.ids.size_bytes() + batch.scores.size_bytes(), 4U << 20);
      results += batch.ids.size();
    };
    search(items, request, count, within(8 << 20));
    EXPECT_EQ(results, 1500U * request.k.value_or(1499));
  }
}

TEST_P(Streams, OneQuerysRangeMayExceedTheLimit) {
  const Matrix items = gaussian(120'000, 2, 1);
  const MatrixView queries = items.view().slice(0, 2);
  const Index prepared = index(items, Metric::ip);
  static const SearchResult wanted = reference::search(items, queries, items.rows(), Metric::ip);
  RangeResult found;
  prepared.search({.queries = queries, .threshold = -1e9}, collect_into(found),
                  within(1 << 20).resources);
  EXPECT_EQ(found.ids, wanted.ids);
}

TEST_P(Streams, ABadRowIsNamedAsItsSourceNamesIt) {
  const Matrix good = gaussian(3, 50, 1);
  const Matrix bad = gaussian(9000, 50, 2);
  bad.values()[(8000 * 50) + 4] = std::nanf("");
  const auto names_it = ThrowsMessage<InputError>(HasSubstr("served:8001, column 4 is NaN"));
  const auto ignore = [](const ResultBatch&) {};
  for (const bool seekable : {false, true}) {
    EXPECT_THAT(
        [&] {
          Served items(bad, seekable);
          search(items, {.queries = good, .k = 1}, ignore, within(1 << 20));
        },
        names_it);
    EXPECT_THAT(
        [&] {
          Served queries(bad, seekable);
          search(good, {.queries = queries, .k = 1}, ignore, within(1 << 20));
        },
        names_it);
  }
}

TEST_P(Streams, ASourceThatBreaksLateGivesNoResults) {
  const Matrix items = gaussian(9000, 50, 1);
  for (const bool seekable : {false, true}) {
    Served source(items, seekable);
    source.fails_at = 8500;
    const SearchRequest request{.queries = items.view().slice(0, 2), .k = 1};
    EXPECT_THAT(
        [&] {
          search(source, request, [](const ResultBatch&) { ADD_FAILURE(); }, within(1 << 20));
        },
        ThrowsMessage<InputError>(HasSubstr("the source broke")));
  }
}

TEST(Stream, EmptySourcesGiveOneBatchOfTheRightShape) {
  const Matrix rows = gaussian(4, 3, 1);
  const auto shape = [](const MatrixView& items, const MatrixView& queries) {
    Served item_source(items, false);
    Served query_source(queries, false);
    std::vector<std::pair<int64_t, int64_t>> shapes;
    search(item_source, {.queries = query_source, .k = 9},
           [&](const ResultBatch& batch) { shapes.emplace_back(batch.queries, batch.k); });
    return shapes;
  };
  EXPECT_THAT(shape(rows, {}), ::testing::ElementsAre(std::pair(0, 4)));
  EXPECT_THAT(shape({}, rows), ::testing::ElementsAre(std::pair(4, 0)));
  EXPECT_THAT(shape({}, {}), ::testing::ElementsAre(std::pair(0, 0)));
}

TEST(Stream, AFolderThatCannotTakeTheSpillIsNamed) {
  const Matrix items = gaussian(9000, 50, 1);
  Served source(items, false);
  const SearchOptions options{
      .resources = {.memory_limit = 1 << 20, .temp_dir = "/no/such/folder"}};
  EXPECT_THAT([&] { search(source, {.k = 1}, [](const ResultBatch&) {}, options); },
              ThrowsMessage<FileError>(HasSubstr("a temporary file in /no/such/folder")));
}

TEST(Stream, CancellingReachesASourceThatWaits) {
  class Stalling final : public Served {
   public:
    using Served::Served;
    int64_t read(void* to, int64_t count) override {
      while (std::this_thread::get_id() != caller_) {
        if (cancelled_) throw Cancelled();
        std::this_thread::yield();
      }
      return Served::read(to, count);
    }
    void cancel() override { cancelled_ = true; }

   private:
    std::thread::id caller_ = std::this_thread::get_id();
    std::atomic<bool> cancelled_ = false;
  };
  if (system_info().threads < 2) GTEST_SKIP() << "one thread does its own reading";
  const Matrix items = gaussian(9000, 50, 1);
  Stalling source(items, false);
  const SearchOptions options{
      .resources = {.memory_limit = 1 << 20,
                    .progress = [](const Progress&) { throw Cancelled(); }}};
  const SearchRequest request{.queries = items.view().slice(0, 1), .k = 1};
  EXPECT_THROW(search(source, request, [](const ResultBatch&) {}, options), Cancelled);
}

}  // namespace
}  // namespace ilk::testing
