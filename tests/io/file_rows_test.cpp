// Sources over one or many files: reading in order and at random.
#include <fmt/format.h>
#include <sys/stat.h>

#include <numeric>
#include <random>
#include <thread>

#include "io/scratch.hpp"

namespace ilk {
namespace {

using testing::ThrowsMessage;

class FileRows : public Scratch {
 protected:
  /// Parts of 0 to 4 rows in three plain formats, whose values count up from 0.
  std::vector<fs::path> write_parts(int count) {
    std::vector<fs::path> paths;
    float next = 0;
    for (int part = 0; part < count; ++part) {
      const int rows = part % 5;
      Rows values;
      std::string bytes;
      for (int row = 0; row < rows; ++row, next += 2) {
        bytes += bytes_in(values.emplace_back(std::vector{next, next + 1}));
      }
      const std::array files{std::pair{"npy", npy(fmt::format("({}, 2)", rows), bytes)},
                             std::pair{"fvecs", fvecs(values)},
                             std::pair{"fbin", bytes_in<int>({rows, 2}) + bytes}};
      const auto& [suffix, file] = files.at(part % 3);
      paths.push_back(write(fmt::format("{}.{}", part, suffix), file));
    }
    return paths;
  }

  static std::vector<float> counting(int64_t first_row, int64_t rows) {
    std::vector<float> values(2 * rows);
    std::iota(values.begin(), values.end(), static_cast<float>(2 * first_row));
    return values;
  }
};

TEST_F(FileRows, ThreadsReadAnyRangeOfManyFilesWithFewDescriptors) {
  const auto source = open_rows(write_parts(300));
  ASSERT_EQ(source->rows(), 600);
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int seed = 0; seed < 4; ++seed) {
    threads.emplace_back([&, seed] {
      std::mt19937 random(seed);
      for (int trial = 0; trial < 50; ++trial) {
        const auto first = static_cast<int64_t>(random() % 580);
        std::vector<float> values(2 * (random() % 21));
        source->read_at(values.data(), first, std::ssize(values) / 2);
        EXPECT_EQ(values, counting(first, std::ssize(values) / 2));
      }
    });
  }
  threads.clear();
  EXPECT_LT(std::distance(fs::directory_iterator("/proc/self/fd"), {}), 100);
  EXPECT_THAT(source->locate(5), testing::EndsWith("/3.npy: row 2"));
  EXPECT_THROW(source->read_at(nullptr, 599, 2), InputError);
}

TEST_F(FileRows, OneStreamAmongThemMakesAllStream) {
  auto paths = write_parts(50);
  paths.push_back(write("last.csv", "200,201\n202,203\n"));
  const auto source = open_rows(paths);
  EXPECT_EQ(source->rows(), std::nullopt);
  std::vector<float> values(2 * 60);
  ASSERT_EQ(source->read(values.data(), 60), 60);
  EXPECT_EQ(values, counting(0, 60));
  EXPECT_NEAR(source->share_read().value_or(0), 0.6, 0.1);
  ASSERT_EQ(source->read(values.data(), 60), 42);
  values.resize(2 * 42);
  EXPECT_EQ(values, counting(60, 42));
  EXPECT_EQ(source->share_read(), 1);
  EXPECT_THAT(source->locate(101), testing::EndsWith("/last.csv: row 1"));
}

TEST_F(FileRows, MixedTypesWidenToOneThatHoldsThemAll) {
  std::vector paths{write("a.u8bin", bytes_in<int>({20'000, 1}) + std::string(20'000, '\xff')),
                    write("b.ivecs", bytes_in<int>({1, 16'777'217}))};
  for (int streams = 0; streams < 2; ++streams, paths.push_back(write("c.csv", ""))) {
    std::vector<double> expected(20'000, 255);
    expected.push_back(16'777'217);
    EXPECT_TRUE(std::ranges::equal(load(*open_rows(paths)).values<double>(), expected));
  }
}

TEST_F(FileRows, NamesRunOnAcrossFiles) {
  const auto source =
      open_rows(std::vector{write("a.csv", "id,x\na,1\n"), write("b.txt", "b 2\n")});
  EXPECT_EQ(rows_of(load(*source)), (Rows{{1}, {2}}));
  EXPECT_EQ(names_of(*source), (Words{"a", "b"}));
}

TEST_F(FileRows, FilesMustAgreeInWidthAndInHavingNames) {
  const fs::path plain = write("plain.csv", "1,5\n");
  EXPECT_THAT([&] { open_rows(std::vector({plain, write("wide.csv", "1,5,3\n")})); },
              ThrowsMessage<InputError>(HasSubstr("wide.csv: its rows have 3 values, but those")));
  EXPECT_THAT([&] { open_rows(std::vector({plain, write("named.csv", "a,1,5\n")})); },
              ThrowsMessage<InputError>(HasSubstr("named.csv: its rows have names, but those")));
}

TEST_F(FileRows, AFileThatChangesIsRefused) {
  const auto paths = write_parts(50);
  const auto source = open_rows(paths);
  std::vector<float> row(2);
  fs::resize_file(paths[1], 4);
  EXPECT_THAT([&] { source->read_at(row.data(), 0, 1); },
              ThrowsMessage<InputError>(HasSubstr("1.fvecs: the file shrank")));
  write("49.fvecs", fvecs({{1, 2}}));
  EXPECT_THAT([&] { source->read_at(row.data(), 99, 1); },
              ThrowsMessage<InputError>(HasSubstr("49.fvecs: the file changed")));
}

TEST_F(FileRows, AnotherThreadCanEndARead) {
  ASSERT_EQ(mkfifo((folder / "pipe.fvecs").c_str(), 0600), 0);
  std::fstream pipe(folder / "pipe.fvecs", std::ios::in | std::ios::out | std::ios::binary);
  pipe << fvecs(Rows(600, {1, 2})) << std::flush;
  const auto source = open_rows(std::vector{folder / "pipe.fvecs"});
  std::vector<float> values(2 * 601);
  const std::jthread reader([&] { EXPECT_THROW(source->read(values.data(), 601), Cancelled); });
  source->cancel();
}

}  // namespace
}  // namespace ilk
