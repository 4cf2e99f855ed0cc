// Sparse files: Matrix Market, LIBSVM, their joining and their memory. tests/cli has SciPy's npz.
#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <map>
#include <random>

#include "core/csr.hpp"
#include "scratch.hpp"

namespace ilk {
namespace {

using testing::StartsWith;
using Entries = std::map<std::pair<int64_t, int64_t>, double>;

/// Also checks that the rows are tidy.
Entries entries_of(const MatrixView& matrix) {
  const Resources resources;
  Job job(resources);
  EXPECT_TRUE(check_csr(matrix, "rows", job));
  std::vector<double> values(matrix.entries());
  convert(values.data(), ElementType::float64, matrix.data, matrix.type, matrix.entries());
  Entries entries;
  for (int64_t row = 0; row < matrix.rows; ++row) {
    for (int64_t at = matrix.offsets[row]; at < matrix.offsets[row + 1]; ++at)
      entries[{row, matrix.indices[at]}] = values[at];
  }
  return entries;
}

std::string market(const std::string& kind, const std::string& body) {
  return "%%MatrixMarket matrix " + kind + "\n" + body;
}

std::string general(const std::string& body) { return market("coordinate real general", body); }

std::string repeated(const std::string& text, int count) {
  std::string all;
  while (count-- > 0) all += text;
  return all;
}

class Sparse : public Scratch {
 protected:
  std::unique_ptr<RowSource> open(const std::map<std::string, std::string>& files,
                                  const LoadOptions& options = {}) {
    std::vector<fs::path> paths;
    paths.reserve(files.size());
    for (const auto& [name, bytes] : files) paths.push_back(write(name, bytes));
    return open_rows(paths, options);
  }

  void expect_refusals(const std::string& name, const std::map<std::string, std::string>& cases) {
    for (const auto& [text, message] : cases)
      EXPECT_THAT(refusal(name, text), StartsWith(name + message)) << text;
  }
};

TEST_F(Sparse, EveryKindOfMatrixMarketIsRead) {
  const std::vector<std::tuple<std::string, std::string, Rows>> cases{
      {"coordinate real skew-symmetric", "2 2 1\n2 1 3\n", {{0, -3}, {3, 0}}},
      {"coordinate integer skew-symmetric", "2 2 2\n1 2 3\n2 2 0\n", {{0, 3}, {-3, 0}}},
      {"coordinate pattern general", "2 3 2\n1 3\n2 1", {{0, 0, 1}, {1, 0, 0}}},
      {"coordinate pattern symmetric", "2 2 2\n1 1\n2 1\n", {{1, 1}, {1, 0}}},
      {"Coordinate DOUBLE Hermitian", "2 2 2\n2 1 .5\n2 2 4\n", {{0, .5}, {.5, 4}}},
      {"coordinate real symmetric", "3 3 2\n2 1 5\n2 3 7\n", {{0, 5, 0}, {5, 0, 7}, {0, 7, 0}}},
      {"coordinate real general", "3 2 4\n3 2 1\n1 2 2\n3 1 3\n3 2 4\n", {{0, 2}, {0, 0}, {3, 5}}},
      {"coordinate real general", "2 1 0\n", {{0}, {0}}},
      {"coordinate real general", "2 0 0\n", {{}, {}}},
      {"coordinate real general", "0 0 0\n", {}},
      {"array real general", "2 3\n1\n2\n3\n4\n5\n6\n", {{1, 3, 5}, {2, 4, 6}}},
      {"array integer symmetric", "3 3\n1\n2\n3\n4\n5\n6\n", {{1, 2, 3}, {2, 4, 5}, {3, 5, 6}}},
      {"array real skew-symmetric", "3 3\n1\n2\n3\n", {{0, -1, -2}, {1, 0, -3}, {2, 3, 0}}},
      {"array real general", "0 2\n", {}}};
  for (const auto& [kind, body, rows] : cases) {
    for (const char* name : {"a.mtx", "a.MM", "a.txt", "a"}) {
      const Matrix matrix = load(write(name, market(kind, body)));
      EXPECT_EQ(rows_of(matrix), rows) << kind << body;
      EXPECT_EQ(matrix.is_sparse(), !kind.starts_with("array"));
      EXPECT_EQ(matrix.type(), ElementType::float64);
    }
    EXPECT_EQ(read("a.mtx.zst", zstd(market(kind, body)), {.text_type = ElementType::float32}),
              rows);
  }
}

TEST_F(Sparse, NumbersAreReadAsCAndFortranWriteThem) {
  const std::map<std::string, double> cases{
      {"1.5D-02", 0.015}, {"1.5d+2", 150},   {"-15D-3", -0.015},    {"1.5Q2", 150},
      {".15E 03", 150},   {"0.15D 01", 1.5}, {"1.5-102", 1.5e-102}, {"1.5+102", 1.5e102},
      {"+2.", 2},         {"-.5", -0.5},     {"1e-306", 1e-306},    {"5e-324", 5e-324},
      {"1e-400", 0},      {"0", 0}};
  for (const auto& [text, value] : cases) {
    EXPECT_EQ(entries_of(load(write("a.mtx", general("1 1 1\n1 1 " + text)))),
              (Entries{{{0, 0}, value}}));
    EXPECT_EQ(entries_of(load(write("a.svm", "1 0:" + text))), (Entries{{{0, 0}, value}}));
  }
  for (const char* text : {"1-2", "1.5D", "D2", "1.5x", "0x10", "1,5", "nan", "-inf", "1D400", "-"})
    EXPECT_THAT(refusal("a.mtx", general(fmt::format("1 1 1\n1 1 {}\n", text))),
                testing::AllOf(StartsWith("a.mtx:3: "), HasSubstr(text)));
  EXPECT_THAT(refusal("a.svm", "1 1:1e39", {.text_type = ElementType::float32}),
              HasSubstr("beyond the range of float32"));
}

TEST_F(Sparse, UntidyTextReadsAsCleanTextDoes) {
  for (const char* text :
       {"\xef\xbb\xbf%%MatrixMarket matrix coordinate real general\r\n2 2 2\r\n1 2 3\r\n2 1 4\r\n",
        "%%matrixmarket\tMATRIX  coordinate real general \r%\r\r 2\t2\t2 \r1\t2\t3\t\r\r2 1 4",
        "Title\n\n% MatrixMarket file\n%MatrixMarket matrix coordinate real general\n# note\n"
        "2 2 2 % sizes\n% between\n1 2 3% note\n2.0e+00 1.0e+00 4\n%end"})
    EXPECT_EQ(read("a.txt", text), (Rows{{0, 3}, {4, 0}})) << text;
  for (const char* text : {"\xef\xbb\xbf+1 1:3\r\n-1 0:4\r\n", "#x\r\r +1\t1:3\t\r \r-1  0: 4#y:1",
                           "+1 QID:7 1:1 1:2 # a 5:5\n# 9:9\n-1 qid:7 0:4 \n\n"}) {
    EXPECT_EQ(read("a.txt", text), (Rows{{0, 3}, {4, 0}})) << text;
    EXPECT_EQ(names("a.txt", text), (Words{"+1", "-1"}));
  }
}

TEST_F(Sparse, AFaultInMatrixMarketNamesItsLine) {
  expect_refusals(
      "a.mtx",
      {{"", ":1: the banner"},
       {"2 2 1\n1 1 1\n", ":1: the banner"},
       {market("coordinate Complex general", "1 1 1\n1 1 1 0\n"), ":1: the matrix is complex"},
       {market("coordinate real", "1 1 0\n"), ":1: expected 'general', 'symmetric'"},
       {market("array pattern general", "1 1\n"), ":1: an array has values"},
       {general("% only\n"), ":2: the file ends before"},
       {general("2 2\n"), ":2: expected the number of entries, found nothing"},
       {general("2 -2 1\n"), ":2: expected the number of columns, found '-2'"},
       {general("2147483648 1 1\n"), ":2: the matrix has 2147483648 rows, but"},
       {general("1 2147483648 1\n"), ":2: the matrix has 2147483648 columns, but"},
       {market("array real general", "1 1048577\n"), ":2: the matrix has 1048577 columns"},
       {market("coordinate real symmetric", "2 3 0\n"), ":2: a 2 x 3 matrix has no symmetry"},
       {general("2 3 1\n3 1 1\n"), ":3: there is no row 3: the matrix has 2 rows"},
       {general("2 3 1\n\n1 4 1\n"), ":4: there is no column 4: the matrix has 3 columns"},
       {general("2 3 1\n0 1 1\n"), ":3: there is no row 0: count rows from 1"},
       {general("2 3 1\n1 -1 1\n"), ":3: expected the number of a column, found '-1'"},
       {general("2 3 1\n1.5 1 1\n"), ":3: expected the number of a row"},
       {general("2 3 1\n18446744073709551617 1 1\n"), ":3: expected the number of a row"},
       {general("2 3 1\n1 1\n"), ":3: expected a number, found nothing"},
       {general("2 3 1\n1 1 1 0\n"), ":3: expected the end of the line"},
       {general("2 3 1\n1 1 1\n2 2 2\n"), ":4: more follows the 1 entries that line 2"},
       {general("2 3 2\n1 1 1\n"), ":3: the file is truncated: line 2 promises 2 entries, found 1"},
       {general("2000000000 9 100000000000000\n1 1 1"), ":3: the file is truncated"},
       {market("array real general", "2000000000 1000000\n1\n"), ":3: the file is truncated"},
       {market("array real general", "2 2\n1 2\n3 4\n"), ":3: expected one value on each line"},
       {market("coordinate pattern general", "1 1 1\n1 1 5\n"), ":3: expected no value"},
       {market("coordinate real skew-symmetric", "1 1 1\n1 1 5\n"), ":3: a skew-symmetric"},
       {market("coordinate real symmetric", "2 2 2\n1 2 5\n2 1 5\n"),
        ": entries '2 1' and '1 2' are both listed"}});
}

TEST_F(Sparse, TheFirstFaultIsNamedHoweverTheTextIsCut) {
  for (const std::string ending : {"\n", "\r\n", "\r"}) {
    const std::string many = repeated("1 1 1" + ending, 100'000);
    for (const Resources& resources :
         {Resources{.threads = 1}, Resources{}, Resources{.memory_limit = 200'000}}) {
      EXPECT_THAT(refusal("a.mtx", general(fmt::format("1 1 99990\n{0}x\n{0}", many)),
                          {.resources = resources}),
                  StartsWith("a.mtx:99993: more follows"));
      EXPECT_THAT(refusal("a.mtx", general(fmt::format("1 1 999999\n{0}x\n{0}y", many)),
                          {.resources = resources}),
                  StartsWith("a.mtx:100003: expected"));
      const std::string long_row = repeated("1:1 ", 300'000) + ending;
      EXPECT_THAT(refusal("a.svm", repeated(long_row, 2) + "1 x", {.resources = resources}),
                  StartsWith("a.svm:3: expected"));
    }
  }
}

TEST_F(Sparse, ALibsvmFeatureIsAlwaysItsOwnColumn) {
  EXPECT_EQ(read("a.svm", "1 2:5\n"), (Rows{{0, 0, 5}}));
  EXPECT_EQ(read("a.LibSVM", "1 2:5 0:1 2:1\n0\n"), (Rows{{1, 0, 6}, {0, 0, 0}}));
  EXPECT_EQ(read("a.svmlight", ""), Rows{});
  EXPECT_TRUE(load(write("a9a", "1 2:5\n")).view().open_width);
  EXPECT_EQ(load(write("a.svm", "1 2147483646:1\n")).columns(), max_sparse_columns);
  const Matrix fixed = load(write("a.svm", "1 2:5\n"), {.columns = 4});
  EXPECT_EQ(rows_of(fixed), (Rows{{0, 0, 5, 0}}));
  EXPECT_FALSE(fixed.view().open_width);
  EXPECT_THAT(refusal("a.svm", "1 1:1\n1 2:5\n", {.columns = 2}),
              StartsWith("a.svm:2: feature 2 does not fit in 2 columns"));
  EXPECT_THAT(refusal("a.svm", "1 1:1\n", {.columns = -1}), StartsWith("columns is -1"));
}

TEST_F(Sparse, LibsvmLabelsNameTheRows) {
  EXPECT_EQ(names("a", "1,5 1:1\n2, 3 1:1\n 1:1\n7,8\n"), (Words{"1,5", "2, 3", "", "7,8"}));
  EXPECT_EQ(names("a", "doc1 1:1\ndoc2\ndoc3 2:1\n"), (Words{"doc1", "doc2", "doc3"}));
  EXPECT_EQ(open({{"a", "1:1 2:1\n0:1\n"}})->names(), nullptr);
}

TEST_F(Sparse, AFaultInLibsvmNamesItsLine) {
  expect_refusals("a.svm", {{"Title\n1 1:1\n", ":1: expected a label and features"},
                            {"1 1:1\nEnd\n", ":2: expected a label and features"},
                            {"2 5 3\n1 1:1\n", ":1: expected a feature's number"},
                            {"1 1:1\n1 -1:1\n", ":2: expected a feature's number"},
                            {"1 a:1\n", ":1: expected a feature's number"},
                            {"1 1:\n", ":1: expected a number, found nothing"},
                            {"1 1: 2:3\n", ":1: expected a number, found '2:3'"},
                            {"1 2147483647:1\n", ":1: feature 2147483647 is beyond"},
                            {"1,2\n3,4\n", ": no line has a feature"}});
}

TEST_F(Sparse, Utf16IsRefusedAsInATable) {
  const std::map<std::string, std::string> files{
      {"a.csv", "1,2\n"}, {"a.svm", "1 1:0.5\n"}, {"a.mtx", general("1 1 1\n1 1 2\n")}};
  for (const auto& [name, text] : files) {
    std::string little;
    std::string big;
    for (const char letter : text) {
      little += {letter, '\0'};
      big += {'\0', letter};
    }
    for (const std::string& wide : {little, big, "\xff\xfe" + little, "\xfe\xff" + big})
      expect_refusals(name, {{wide, ":1: found a NUL byte, so this is not UTF-8 text: save it"}});
  }
}

TEST_F(Sparse, TimesOfDayDoNotMakeATableSparse) {
  for (const char* text : {"Run 12:30\n1\n", "x\tid\n1\t12:30\n2\t12:31\n",
                           "12:30 0.5 1.5\nthe 0.5 2.5\n", "x,name\n1,Mon 12:30\n2,Tue 12:30\n"})
    EXPECT_FALSE(load(write("a.txt", text)).is_sparse()) << text;
}

TEST_F(Sparse, SeveralFilesJoin) {
  const auto source = open({{"a.svm", "1 1:1\n"}, {"b.csv", ""}, {"c.svm", "2 2:2\n3 0:3\n"}});
  EXPECT_EQ(rows_of(load(*source)), (Rows{{0, 1, 0}, {0, 0, 2}, {3, 0, 0}}));
  EXPECT_TRUE(source->sparse_rows()->view().open_width);
  EXPECT_EQ(names_of(*source), (Words{"1", "2", "3"}));
  EXPECT_THAT(source->locate(2), testing::EndsWith("c.svm: row 1"));
  EXPECT_FALSE(source->rows());

  const std::string wide = general("1 3 1\n1 3 4\n");
  const Matrix closed = load(*open({{"a.svm", "1:1\n"}, {"b.mtx", wide}}));
  EXPECT_EQ(rows_of(closed), (Rows{{0, 1, 0}, {0, 0, 4}}));
  EXPECT_FALSE(closed.view().open_width);
  for (const auto& [name, text, message] :
       {std::tuple{"a.svm", std::string("3:1\n"), "its rows have 4 columns, but"},
        {"c.mtx", general("1 2 0\n"), "its rows have 2 columns, but"},
        {"a.svm", "1 1:1\n", "give names in every file or in none"},
        {"a.csv", "1,2,3\n", "b.mtx: its rows are sparse, but"}}) {
    const std::map<std::string, std::string> files{{name, text}, {"b.mtx", wide}};
    EXPECT_THAT([&] { open(files); }, testing::ThrowsMessage<InputError>(HasSubstr(message)));
  }
}

TEST_F(Sparse, RandomMatricesComeBackWithAnyThreadsAndMemory) {
  for (int seed = 0; seed < 36; ++seed) {
    std::mt19937_64 random(seed);
    const int64_t size = 1 + (random() % (seed % 2 == 0 ? 20 : 3000));
    const int mirror = (seed % 3) - 1;
    const int count = seed < 6 ? 60'000 : static_cast<int>(random() % 500);
    std::string body = fmt::format("{0} {0} {1}\n", size + 1, count);
    std::vector<std::string> lines(size + 1, "1");
    Entries listed;
    Entries whole;
    for (int at = 0; at < count; ++at) {
      const int64_t row = 1 + (seed % 4 == 0 ? at * size / count : random() % size);
      const int64_t column = random() % (mirror == 0 ? size + 1 : row);
      const double value = std::ldexp(std::normal_distribution<>()(random), (random() % 200) - 100);
      body += fmt::format("{} {} {}\n", row + 1, column + 1, value);
      lines[row] += fmt::format(" {}:{}", column, value);
      whole[{row, column}] = listed[{row, column}] += value;
      if (mirror != 0) whole[{column, row}] += mirror * value;
    }
    const std::string kind = std::array{"skew-symmetric", "general", "symmetric"}.at(mirror + 1);
    const fs::path mtx = write("a.mtx", market("coordinate real " + kind, body));
    const fs::path svm = write("a.svm", fmt::to_string(fmt::join(lines, "\n")));
    for (const Resources& resources :
         {Resources{.threads = 1}, Resources{}, Resources{.memory_limit = 4096, .temp_dir = folder},
          Resources{.memory_limit = 1 << 20, .temp_dir = folder}}) {
      ASSERT_EQ(entries_of(load(mtx, {.resources = resources})), whole) << seed;
      ASSERT_EQ(entries_of(load(svm, {.resources = resources})), listed) << seed;
      const Matrix twice = load(*open_rows(std::vector{mtx, mtx}, {.resources = resources}));
      ASSERT_EQ(twice.view().entries(), 2 * std::ssize(whole));
    }
  }
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 2);
}

TEST_F(Sparse, ATemporaryFileIsUsedOnlyPastTheLimitAndMayFail) {
  const fs::path path = write("a.svm", repeated("1 1:1 2:2\n", 100'000));
  const auto load_with = [&](size_t limit, const fs::path& temp_dir) {
    return load(path, {.resources = {.memory_limit = limit, .temp_dir = temp_dir}}).rows();
  };
  EXPECT_EQ(load_with(8 << 20, folder / "none"), 100'000);
  EXPECT_THROW(load_with(2 << 20, folder / "none"), FileError);

  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  const rlimit small{.rlim_cur = 1 << 20, .rlim_max = usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &small), 0);
  EXPECT_THAT([&] { load_with(1 << 20, folder); },
              testing::ThrowsMessage<FileError>(HasSubstr("cannot grow to")));
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &usual), 0);
  static_cast<void>(std::signal(SIGXFSZ, handler));
}

TEST_F(Sparse, TheProgressCallbackCancelsTheReading) {
  for (const std::string& start : {general("9 9 999999\n") + repeated("1 1 1\n", 20'000),
                                   repeated("1 1:1\n", 20'000), std::string("PK\3\4 and so on")}) {
    // The pipe stays open, so only the callback can end the wait for the rest.
    std::array<int, 2> ends{};
    ASSERT_EQ(pipe(ends.data()), 0);
    ASSERT_GE(fcntl(ends[1], F_SETPIPE_SZ, 1 << 18), std::ssize(start));
    ASSERT_EQ(::write(ends[1], start.data(), start.size()), std::ssize(start));
    const auto progress = [&](const Progress& now) {
      if (now.step == "reading" && now.done == static_cast<double>(start.size())) throw Cancelled();
    };
    EXPECT_THROW(load(fmt::format("/dev/fd/{}", ends[0]), {.resources = {.progress = progress}}),
                 Cancelled);
    for (const int end : ends) close(end);
  }
}

TEST_F(Sparse, RealFilesAreRead) {
  const char* data = std::getenv("ILK_TEST_DATA");
  const fs::path real = data != nullptr ? data : "../shared/data";
  if (!fs::exists(real / "sparse"))
    GTEST_SKIP() << "no real data in " << real << ": set ILK_TEST_DATA";
  for (const auto& [name, rows, columns, entries] :
       {std::tuple{"sparse/suitesparse/bcspwr10.mtx.gz", 5300, 5300, 21842},
        {"sparse/suitesparse/zenios.mtx.gz", 2873, 2873, 27191},  // most are explicit zeros
        {"sparse/suitesparse/lp_e226.mtx.gz", 223, 472, 2768},
        {"sparse/libsvm/heart_scale.svm.gz", 270, 14, 3378},
        {"records/a9a.gz", 32561, 124, 451592}}) {
    const Matrix matrix = load(real / name);
    EXPECT_EQ(matrix.rows(), rows);
    EXPECT_EQ(matrix.columns(), columns);
    EXPECT_EQ(std::ssize(entries_of(matrix)), entries);
  }
}

}  // namespace
}  // namespace ilk
