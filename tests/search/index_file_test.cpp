// Saved indexes come back whole, and damaged ones are refused.
#include <fmt/format.h>
#include <sys/resource.h>

#include <csignal>

#include "io/scratch.hpp"
#include "reference/search.hpp"
#include "search/back_ends.hpp"
#include "search/samples.hpp"

namespace ilk::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::ThrowsMessage;
using Ids = std::vector<int64_t>;

const Resources on_cpu{.device = Device::cpu()};

class IndexFile : public Scratch {};

/// The items of the fixture, by a formula that does not depend on any library.
Matrix fixture_rows(int64_t first, int64_t count) {
  Matrix rows(count, 20, ElementType::int8);
  for (int64_t i = 0; i < count * 20; ++i) {
    const int64_t at = (first * 20) + i;
    rows.values<std::int8_t>()[i] = static_cast<std::int8_t>((((at * at * 31) + at) % 251) - 125);
  }
  return rows;
}

// The fixtures are never rewritten. Each has 300 named rows under cosine, less the ids 5 and 299,
// and then row 300 with the id 1000 in a segment of its own. They differ in their kind of codes.
void expect_whole(const fs::path& path, Device device) {
  Index saved = Index::load(path, {.device = device});
  saved.verify();
  const Matrix all = fixture_rows(0, 301);
  reference::Rules rules{.allows = [](int64_t, int64_t id) { return id != 5 && id != 299; }};
  for (int64_t row = 0; row <= 300; ++row) rules.ids.push_back(row < 300 ? row : 1000);
  EXPECT_EQ(saved.size(), 299);
  EXPECT_EQ(saved.type(), ElementType::int8);
  EXPECT_TRUE(
      same_result(saved.search(all, 4), reference::search(all, all, 4, Metric::cosine, rules)));
  ASSERT_EQ(saved.names()->size(), 300);
  EXPECT_EQ((*saved.names())[298], "row 298");
  EXPECT_THAT(saved.add(all.view().slice(0, 1)), ElementsAre(1001));
}

class Fixture : public OnBackEnd {};
INSTANTIATE_TEST_SUITE_P(, Fixture, ::testing::ValuesIn(back_ends()), name_of);

TEST_P(Fixture, OfFormatVersionOneOpensWhole) {
  expect_whole("tests/search/fixtures/version-1-narrow.ilk", device());
  expect_whole("tests/search/fixtures/version-1-wide.ilk", device());
}

TEST_P(Fixture, SavedOnOneBackEndOpensOnAnother) {
  const fs::path path = fs::path(::testing::TempDir()) / fmt::format("ilk-{}.ilk", getpid());
  const Matrix items = gaussian(3000, 30, 1);
  const Matrix queries = gaussian(20, 30, 2);
  index(items, Metric::l2).save(path);
  for (const std::string& other : instruction_sets()) {
    use_instruction_set(other);
    const Index loaded = Index::load(path, on_cpu);
    EXPECT_TRUE(
        same_result(loaded.search(queries, 5), reference::search(items, queries, 5, Metric::l2)));
    EXPECT_GT(loaded.code_bytes(), 0U);
  }
  fs::remove(path);
}

TEST_F(IndexFile, WritingInTilesGivesTheAnswersOfBuildingInMemory) {
  const Matrix items = random_of(ElementType::float16, 30'000, 24, 1);
  Ids ids(items.rows());
  for (int64_t row = 0; row < items.rows(); ++row) ids[row] = (row * 7919 % 30'011) + 1;
  const IndexOptions options{.resources = {.memory_limit = 1 << 20}, .ids = ids};
  EXPECT_EQ(write_index(items, folder / "a.ilk", options), items.rows());
  EXPECT_TRUE(is_index_file(folder / "a.ilk"));
  const MatrixView queries = items.view().slice(0, 9);
  EXPECT_TRUE(same_result(Index::load(folder / "a.ilk").search(queries, 5),
                          reference::search(items, queries, 5, Metric::ip, {.ids = ids})));
}

TEST_F(IndexFile, ALoadedIndexCanBeChangedAndSavedOverItsOwnFile) {
  Index(matrix({{1}, {2}, {3}})).save(folder / "a.ilk");
  Index loaded = Index::load(folder / "a.ilk");
  loaded.remove(Ids{2});
  loaded.save(folder / "a.ilk");
  EXPECT_THAT(loaded.search(matrix({{1}}), 9).ids, ElementsAre(1, 0));
  Index again = Index::load(folder / "a.ilk");
  EXPECT_THAT(again.add(matrix({{0}})), ElementsAre(3));
  EXPECT_THAT(again.ids(), ElementsAre(0, 1, 3));
}

TEST_F(IndexFile, UpdatesLeaveMappedRowsInTheFile) {
  const Matrix items = gaussian(42'000, 32, 1);
  write_index(items, folder / "a.ilk", {.resources = {.memory_limit = 8 << 20}});
  Index loaded = Index::load(folder / "a.ilk", on_cpu);
  loaded.remove(Ids{3});
  loaded.add(items.view().slice(0, 100));
  // Rows that had been copied would have been encoded at once.
  EXPECT_LT(loaded.code_bytes(), 8000U * 32);
}

TEST_F(IndexFile, ATreeIsSavedInPlaceOfCodes) {
  const Matrix items = gaussian(5000, 3, 1);
  const MatrixView queries = items.view().slice(0, 50);
  const Index built(items, {.metric = Metric::l2, .resources = on_cpu});
  built.save(folder / "a.ilk");
  EXPECT_GT(fs::file_size(folder / "a.ilk"), built.code_bytes());
  EXPECT_TRUE(same_result(Index::load(folder / "a.ilk", on_cpu).search(queries, 5),
                          reference::search(items, queries, 5, Metric::l2)));
}

TEST_F(IndexFile, AnEmptyIndexKeepsItsShape) {
  Index(Matrix(0, 7, ElementType::uint8), {.metric = Metric::l2}).save(folder / "a.ilk");
  const Index loaded = Index::load(folder / "a.ilk");
  EXPECT_EQ(std::tuple(loaded.size(), loaded.dimensions(), loaded.type(), loaded.metric()),
            std::tuple(0, 7, ElementType::uint8, Metric::l2));
}

TEST_F(IndexFile, DamageAnywhereIsAnErrorAndNeverAWrongAnswer) {
  const Matrix items = gaussian(2000, 40, 1);
  const MatrixView queries = items.view().slice(0, 3);
  Ids ids(items.rows());
  for (int64_t row = 0; row < items.rows(); ++row) ids[row] = 3 * row;
  const Index built(items, {.resources = on_cpu, .ids = ids});
  built.save(folder / "good.ilk");
  const std::string good = content("good.ilk");
  const SearchResult wanted = built.search(queries, 2);
  for (size_t at = 0; at < good.size();
       at +=
       at < 32 || at + 300 > good.size() ? 1 : std::min<size_t>(4099, good.size() - 299 - at)) {
    std::string bad = good;
    bad[at] = static_cast<char>(bad[at] ^ 0x10);
    const fs::path path = write("bad.ilk", bad);
    ASSERT_THAT([&] { Index::load(path).verify(); },
                ThrowsMessage<InputError>(HasSubstr("bad.ilk: ")))
        << at;
    try {
      ASSERT_TRUE(same_result(Index::load(path, on_cpu).search(queries, 2), wanted)) << at;
    } catch (const InputError& error) {
      ASSERT_THAT(error.what(), HasSubstr("bad.ilk: "));
    }
  }
}

TEST_F(IndexFile, OtherFilesAreRefusedByName) {
  Index(gaussian(200, 8, 1)).save(folder / "good.ilk");
  const std::string good = content("good.ilk");
  const auto loading = [&](const std::string& bytes) {
    return [path = write("bad.ilk", bytes)] { Index::load(path); };
  };
  const auto says = [](const char* text) { return ThrowsMessage<InputError>(HasSubstr(text)); };
  for (const size_t size : {size_t{8}, size_t{100}, good.size() / 2, good.size() - 1}) {
    EXPECT_THAT(loading(good.substr(0, size)), says("the index is damaged: it is truncated"));
  }
  EXPECT_THAT(loading(good + good), says("its size is not what it says"));
  EXPECT_THAT(loading(""), says("this is not an ilk index"));
  EXPECT_THAT(loading(std::string(good).replace(12, 1, "\x03")), says("format version 3"));
  EXPECT_THROW(Index::load(folder / "absent.ilk"), FileError);
}

TEST_F(IndexFile, AFullDiskLeavesTheOldFileAndNothingElse) {
  write("a.ilk", "old");
  const Index large(gaussian(20'000, 16, 1));
  rlimit before{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &before), 0);
  const rlimit small{.rlim_cur = 100'000, .rlim_max = before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &small), 0);
  EXPECT_THAT([&] { large.save(folder / "a.ilk"); },
              ThrowsMessage<FileError>(HasSubstr("a.ilk: cannot write")));
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &before), 0);
  static_cast<void>(std::signal(SIGXFSZ, handler));
  EXPECT_EQ(content("a.ilk"), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
}

}  // namespace
}  // namespace ilk::testing
