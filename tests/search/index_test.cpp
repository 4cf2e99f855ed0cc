// An index answers as a plain list of its items would, whatever has been done to it.
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <map>
#include <thread>

#include "search/back_ends.hpp"
#include "search/requests.hpp"
#include "search/samples.hpp"

namespace ilk::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using Ids = std::vector<int64_t>;

/// What an index should hold.
struct Model {
  void set(const Ids& ids, const MatrixView& given) {
    for (int64_t i = 0; i < given.rows; ++i) rows[ids[i]] = reference::values(given.slice(i, 1));
  }
  [[nodiscard]] Ids ids() const {
    Ids all;
    all.reserve(rows.size());
    for (const auto& [id, row] : rows) all.push_back(id);
    return all;
  }
  [[nodiscard]] std::vector<double> values() const {
    std::vector<double> all;
    for (const auto& [id, row] : rows) all.insert(all.end(), row.begin(), row.end());
    return all;
  }

  std::map<int64_t, std::vector<double>> rows;
};

/// Adds, replaces or removes some rows, or takes the index through its saved form.
void change(Index& index, Model& model, Device device, std::mt19937& random) {
  const int64_t count = std::array{1, 1, 30, 400}[random() % 4];
  const Matrix rows =
      random() % 8 == 0
          ? random_of(element_types[random() % 7], count, index.dimensions(), random())
          : sample(kind_named("small integers"), count, index.dimensions(), random());
  Ids ids = model.ids();
  std::ranges::shuffle(ids, random);
  ids.resize(std::min<int64_t>(count, std::ssize(ids) - 2));
  switch (random() % 5) {
    case 0:
      model.set(index.add(rows), rows);
      break;
    case 1:
      for (ids.clear(); std::ssize(ids) < count;) {
        const int64_t id = (static_cast<int64_t>(random() % 20'000) - 10'000) * (int64_t{1} << 33);
        if (model.rows.try_emplace(id).second) ids.push_back(id);
      }
      model.set(index.add(rows, ids), rows);
      break;
    case 2:
      index.replace(ids, rows.view().slice(0, std::ssize(ids)));
      model.set(ids, rows.view().slice(0, std::ssize(ids)));
      break;
    case 3:
      index.remove(ids);
      for (const int64_t id : ids) model.rows.erase(id);
      break;
    default:
      std::string bytes;
      index.serialise([&](std::string_view more) { bytes += more; });
      index = Index::deserialise(bytes, {.device = device});
  }
}

class Lifetime : public OnBackEnd {};
INSTANTIATE_TEST_SUITE_P(, Lifetime, ::testing::ValuesIn(back_ends()), name_of);

TEST_P(Lifetime, RandomUpdatesAndSearchesMatchAPlainList) {
  for (unsigned seed = 0; seed < 3; ++seed) {
    std::mt19937 random(seed);
    const int64_t columns = seed == 2 ? 4 : 20;
    const Matrix first =
        sample(kind_named("small integers"), 300 + (600 * (seed % 2)), columns, seed);
    Ids ids(first.rows());
    std::iota(ids.begin(), ids.end(), 5);
    for (int64_t& id : ids) id *= 1 + seed;
    std::ranges::shuffle(ids, random);
    Index changing(first, {.metric = metrics[seed],
                           .copy = seed == 0,
                           .resources = {.device = device()},
                           .ids = ids});
    Model model;
    model.set(ids, first);
    for (unsigned step = 0; step < 30; ++step) {
      const std::vector<double> values = model.values();
      ASSERT_EQ(changing.ids(), model.ids());
      ASSERT_EQ(reference::values(changing.vectors(model.ids())), values);
      const Matrix queries =
          sample(kind_named("small integers"), 1 + (step % 3 * 5), columns, step);
      const RandomRequest request({values.data(), changing.size(), columns}, model.ids(), queries,
                                  metrics[seed], random());
      ASSERT_TRUE(request.is_answered_by([&](const SearchRequest& asked, const ResultSink& sink) {
        changing.search(asked, sink, {});
      })) << "step "
          << step << ": " << request.description;
      change(changing, model, device(), random);
    }
  }
}

TEST_P(Lifetime, IdsStayStableAndAreNotReused) {
  Index changing = index(matrix({{1}, {2}, {3}}), Metric::ip);
  changing.remove(Ids{0, 2, 2});
  EXPECT_THAT(changing.add(matrix({{9}})), ElementsAre(3));
  EXPECT_THAT(changing.search(matrix({{1}}), 5).ids, ElementsAre(3, 1));
  changing.remove(Ids{1, 3});
  EXPECT_EQ(changing.search(matrix({{1}}), 5).k, 0);
  EXPECT_THAT(changing.add(matrix({{9}})), ElementsAre(4));
}

TEST_P(Lifetime, AnUpdateThatFailsChangesNothing) {
  const Matrix items = matrix({{1, 0}, {2, 0}});
  Index changing = index(items, Metric::ip);
  const auto says = [](const char* text) { return ThrowsMessage<InputError>(HasSubstr(text)); };
  EXPECT_THAT([&] { changing.remove(Ids{0, 7}); }, says("no item with the id 7"));
  EXPECT_THAT([&] { changing.add(items, Ids{5, 1}); }, says("the id 1 already"));
  EXPECT_THAT([&] { changing.add(items, Ids{5, 5}); }, says("5 is given twice"));
  EXPECT_THAT([&] { changing.add(items, Ids{5, -1}); }, says("the id -1"));
  EXPECT_THAT([&] { changing.add(items, Ids{5}); }, says("1 ids for 2 rows"));
  EXPECT_THAT([&] { changing.add(matrix({{1}})); }, says("1 dimensions but the items have 2"));
  EXPECT_THAT([&] { changing.replace(Ids{1, 0}, matrix({{1, 1}, {1, NAN}})); },
              says("row 1, column 1 is NaN"));
  EXPECT_EQ(reference::values(changing.vectors(changing.ids())), reference::values(items));
}

TEST_P(Lifetime, TheWholeRangeOfIdsWorks) {
  const Ids ids{INT64_MAX, INT64_MIN, 0};
  Index extreme(matrix({{1}, {1}, {1}}), {.resources = {.device = device()}, .ids = ids});
  EXPECT_THAT(extreme.search(matrix({{1}}), 3).ids, ElementsAre(INT64_MIN, 0, INT64_MAX));
  EXPECT_THAT(extreme.neighbors(1).ids, ElementsAre(0, INT64_MIN, INT64_MIN));
  EXPECT_THAT([&] { extreme.add(matrix({{1}})); },
              ThrowsMessage<InputError>(HasSubstr("no id is left")));
}

TEST_P(Lifetime, AnEmptyIndexTakesItsDimensionsFromItsFirstRows) {
  Index growing = index({}, Metric::l2);
  for (int row = 0; row < 300; ++row) growing.add(matrix({{static_cast<float>(row), 0}}));
  EXPECT_EQ(growing.dimensions(), 2);
  EXPECT_THAT(growing.search(matrix({{200.2F, 0}}), 3).ids, ElementsAre(200, 201, 199));
}

// Each writer keeps replacing its own two items by two equal ones.
TEST_P(Lifetime, ASearchSeesEachUpdateWholeOrNotAtAll) {
  const Matrix items = gaussian(2000, 2, 1);
  std::ranges::fill(items.values().first(8), 100);
  Index shared = index(items, Metric::ip);
  const auto write = [&](int64_t first) {
    for (int step = 1; step <= 100; ++step) {
      const auto value = static_cast<float>(100 + step);
      shared.replace(Ids{first, first + 1}, matrix({{value, value}, {value, value}}));
      shared.add(gaussian(3, 2, step));
    }
  };
  {
    const std::jthread one(write, 0);
    const std::jthread two(write, 2);
    for (int step = 0; step < 300; ++step) {
      const SearchResult found = shared.search(matrix({{1, 1}}), 4);
      EXPECT_THAT(found.ids, ::testing::AnyOf(ElementsAre(0, 1, 2, 3), ElementsAre(2, 3, 0, 1)));
      EXPECT_TRUE(found.scores[0] == found.scores[1] && found.scores[2] == found.scores[3]);
    }
  }
  EXPECT_EQ(shared.size(), 2600);
}

TEST(Index, CanBeUpdatedInAChildForkedDuringAnUpdate) {
  const Matrix rows = gaussian(3000, 16, 1);
  Index shared(rows, {.metric = Metric::l2, .resources = {.device = Device::cpu()}});
  const Ids all = shared.ids();
  const std::jthread busy([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) shared.replace(all, rows);
  });
  for (int trial = 0; trial < 10; ++trial) {
    const pid_t child = fork();
    ASSERT_GE(child, 0);
    if (child == 0) {
      alarm(60);
      const Matrix row = gaussian(1, 16, 2);
      const Ids added = shared.add(row);
      _exit(shared.search(row, 1).ids == added ? 0 : 1);
    }
    int status = -1;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    ASSERT_EQ(status, 0);
  }
}

}  // namespace
}  // namespace ilk::testing
