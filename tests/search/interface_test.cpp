// Empty and bad input, limits, cancellation, ownership and concurrent use.
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <future>
#include <thread>

#include "core/transfer.hpp"
#include "reference/search.hpp"
#include "search/back_ends.hpp"
#include "search/samples.hpp"

namespace ilk::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class Interface : public OnBackEnd {
 protected:
  static SearchOptions limited(size_t bytes) {
    SearchOptions within = options(Metric::l2);
    (on_gpu() ? within.resources.gpu_memory_limit : within.resources.memory_limit) = bytes;
    return within;
  }
};

INSTANTIATE_TEST_SUITE_P(, Interface, ::testing::ValuesIn(back_ends()), name_of);

TEST_P(Interface, NoItemsGiveNoColumnsAndNoQueriesGiveNoRows) {
  const Matrix rows = gaussian(300, 3, 1);
  for (const Matrix& none : {Matrix(0, 3), Matrix()}) {
    const SearchResult no_columns{.queries = 300, .k = 0, .scores = {}, .ids = {}};
    EXPECT_TRUE(same_result(search(none, rows, 5, options(Metric::ip)), no_columns));
    EXPECT_TRUE(same_result(index(none, Metric::ip).search(rows, 5), no_columns));
    const SearchResult no_rows{.queries = 0, .k = 5, .scores = {}, .ids = {}};
    EXPECT_TRUE(same_result(search(rows, none, 5, options(Metric::ip)), no_rows));
    EXPECT_TRUE(same_result(index(rows, Metric::ip).search(none, 5), no_rows));
  }
}

TEST_P(Interface, NanOrInfinityIsAnErrorThatNamesTheFirstSuchRow) {
  constexpr float inf = std::numeric_limits<float>::infinity();
  const float values[] = {std::nanf(""), inf, -inf};
  for (int trial = 0; trial < 9; ++trial) {
    const Metric metric = metrics[trial % 3];
    for (const int64_t rows : {5, 700}) {
      const Matrix good = sample(kind_named("sparse"), 700, 9, 1);
      const Matrix bad = gaussian(rows, 9, 2);
      bad.values()[((rows - 2) * 9) + 8] = bad.values()[(rows - 1) * 9] = values[trial / 3];
      const std::string place =
          ": row " + std::to_string(rows - 2) + ", column 8 is " + (trial < 3 ? "NaN" : "infinite");
      const auto names_item = ThrowsMessage<InputError>(HasSubstr("items" + place));
      const auto names_query = ThrowsMessage<InputError>(HasSubstr("queries" + place));
      EXPECT_THAT([&] { index(bad, metric); }, names_item);
      EXPECT_THAT([&] { return index(good, metric).search(bad, 1); }, names_query);
      for (const int64_t others : {0, 1, 10, 700}) {
        const MatrixView some = good.view().slice(0, others);
        EXPECT_THAT([&] { search(bad, some, 1, options(metric)); }, names_item);
        EXPECT_THAT([&] { search(some, bad, 1, options(metric)); }, names_query);
      }
    }
  }
}

TEST_P(Interface, BadShapesAreErrorsThatNameTheNumbers) {
  const Matrix items = gaussian(10, 4, 1);
  const auto names_both = ThrowsMessage<InputError>(HasSubstr("3 dimensions but the items have 4"));
  EXPECT_THAT([&] { search(items, gaussian(2, 3, 1), 1, options(Metric::ip)); }, names_both);
  EXPECT_THAT([&] { return index(items, Metric::ip).search(Matrix(0, 3), 1); }, names_both);
  EXPECT_THAT([&] { search(items, items, 0, options(Metric::ip)); },
              ThrowsMessage<InputError>(HasSubstr("k is 0")));
  EXPECT_THAT([&] { index(Matrix(3, 0), Metric::ip); },
              ThrowsMessage<InputError>(HasSubstr("3 rows of 0 dimensions")));
}

TEST_P(Interface, ResultsDoNotDependOnThreadsOrTheMemoryLimit) {
  const Matrix items = sample(kind_named("small integers"), 6000, 16, 1);
  const Matrix queries = sample(kind_named("zero rows"), 200, 16, 2);
  const SearchResult wanted = reference::search(items, queries, 10, Metric::l2);
  for (const size_t megabytes : {1, 2, 4, 64}) {
    SearchOptions within = limited(megabytes << 20);
    within.resources.threads = megabytes == 2 ? 1 : 2;
    EXPECT_TRUE(same_result(search(items, queries, 10, within), wanted)) << megabytes << " MB";
  }
}

TEST_P(Interface, ARefusalForMemoryNamesALimitThatWorks) {
  const Matrix items = gaussian(2000, 16, 1);
  const Matrix queries = gaussian(100, 16, 2);
  size_t limit = 100;
  int refusals = 0;
  for (; refusals < 3; ++refusals) {
    try {
      EXPECT_TRUE(same_result(search(items, queries, 10, limited(limit)),
                              reference::search(items, queries, 10, Metric::l2)));
      break;
    } catch (const MemoryError& error) {
      const std::string message = error.what();
      const size_t start = message.find("needs ") + 6;
      limit = parse_bytes(message.substr(start, message.find(' ', start) - start));
    }
  }
  EXPECT_EQ(refusals, 1);
}

TEST_P(Interface, AnIndexKeepsItsOwnCopy) {
  const Matrix items = gaussian(500, 8, 1);
  const Matrix queries = gaussian(5, 8, 2);
  const SearchResult wanted = reference::search(items, queries, 3, Metric::ip);
  const Index copied = index(items, Metric::ip);
  std::ranges::fill(items.values(), 0);
  EXPECT_TRUE(same_result(copied.search(queries, 3), wanted));
  EXPECT_EQ(copied.device(), device());
}

TEST_P(Interface, AnIndexAddsAboutAByteADimension) {
  for (const Metric metric : metrics) {
    const size_t bytes = index(gaussian(4096, 96, 1), metric).code_bytes();
    EXPECT_GT(bytes, 4096U * 96);
    EXPECT_LT(bytes, 4096U * (96 + 32));
  }
}

TEST_P(Interface, InputAndOutputMayLiveOnTheDevice) {
  const Matrix items = gaussian(3000, 20, 1);
  const Matrix queries = gaussian(70, 20, 2);
  const SearchResult wanted = reference::search(items, queries, 6, Metric::ip);
  const Resources resources;
  Job job(resources);
  const Matrix moved_items = copy_to(device(), items, job);
  const Matrix moved_queries = copy_to(device(), queries, job);
  EXPECT_EQ(Index(moved_items).device(), device());
  for (const Device runner : {Device{}, Device::cpu()}) {
    EXPECT_TRUE(same_result(
        search(moved_items, moved_queries, 6, {.resources = {.device = runner}}), wanted));
  }
}

TEST_P(Interface, ThreadsMayShareAnIndex) {
  const Matrix items = gaussian(5000, 24, 1);
  const Index shared = index(items, Metric::cosine);
  std::vector<std::future<::testing::AssertionResult>> searches;
  searches.reserve(6);
  for (unsigned seed = 0; seed < 6; ++seed) {
    searches.push_back(std::async(std::launch::async, [&, seed] {
      const Matrix queries = gaussian(1 + (20 * seed), 24, seed);
      return same_result(shared.search(queries, 5),
                         reference::search(items, queries, 5, Metric::cosine));
    }));
  }
  for (auto& outcome : searches) EXPECT_TRUE(outcome.get());
}

TEST_P(Interface, AProgressCallbackCancelsByThrowing) {
  // All ties, and far more of them than could be scored before the first report.
  const Matrix row = gaussian(1, 64, 1);
  const Resources copying;
  Job job(copying);
  const Matrix items = copy_to(Device::cpu(), row.view().slice(0, 400'000, 0), job);
  SearchOptions watched = options(Metric::l2);
  watched.resources.progress = [caller = std::this_thread::get_id()](const Progress& progress) {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    if (progress.step == "searching") throw Cancelled();
  };
  EXPECT_THROW(search(items, items, 1, watched), Cancelled);
}

TEST_P(Interface, NeighborsLeaveEachRowItselfOut) {
  const Matrix items = matrix({{1}, {1}, {1}, {4}});
  EXPECT_THAT(neighbors(items, 1, options(Metric::l2)).ids, ElementsAre(1, 0, 0, 0));
  const SearchResult all = neighbors(items, 9, options(Metric::ip));
  EXPECT_THAT(all.ids, ElementsAre(3, 1, 2, 3, 0, 2, 3, 0, 1, 0, 1, 2));
  EXPECT_THAT(all.scores, ElementsAre(4, 1, 1, 4, 1, 1, 4, 1, 1, 4, 4, 4));
  EXPECT_EQ(neighbors(matrix({{1}}), 1, options(Metric::ip)).k, 0);
}

TEST(Search, AnAbsentGpuIsAnErrorThatSaysWhy) {
  const Matrix rows = gaussian(3, 2, 1);
  EXPECT_THAT([&] { search(rows, rows, 1, {.resources = {.device = Device::cuda(99)}}); },
              ThrowsMessage<DeviceError>(HasSubstr("cannot use cuda:99: " + gpu_problem(99))));
}

TEST(Search, ALimitThatSuitsOneThreadSuitsAny) {
  const Matrix items = gaussian(300, 1536, 1);
  const MatrixView query = items.view().slice(7, 1);
  for (const int threads : {1, 64}) {
    const Resources tight{.device = Device::cpu(), .threads = threads, .memory_limit = 600 << 10};
    EXPECT_THAT(search(items, query, 1, {.resources = tight}).ids, ElementsAre(7));
  }
}

TEST(Search, WorksInAChildForkedDuringASearch) {
  const Matrix items = gaussian(20'000, 32, 1);
  const Matrix queries = gaussian(100, 32, 2);
  const Index index(items, {.resources = {.device = Device::cpu()}});
  const SearchResult wanted = index.search(queries, 5);
  const std::jthread busy([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) static_cast<void>(index.search(queries, 5));
  });
  for (int trial = 0; trial < 10; ++trial) {
    const pid_t child = fork();
    ASSERT_GE(child, 0);
    if (child == 0) {
      alarm(60);
      _exit(same_result(index.search(queries, 5), wanted) ? 0 : 1);
    }
    int status = -1;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    ASSERT_EQ(status, 0);
  }
}

}  // namespace
}  // namespace ilk::testing
