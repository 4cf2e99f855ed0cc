// The npy and fvecs readers.
#include <algorithm>
#include <numeric>

#include "io/scratch.hpp"

namespace ilk {
namespace {

using Npy = Scratch;
using Fvecs = Scratch;

const Rows two_by_three{{1, 2, 3}, {4, 5, 6}};
const std::string six = bytes_in<float>({1, 2, 3, 4, 5, 6});

TEST_F(Npy, ReadsEveryVersion) {
  for (const char version : {1, 2, 3}) {
    EXPECT_EQ(read("a.npy", npy("(2, 3)", six, "'<f4'", false, version)), two_by_three);
  }
  EXPECT_THAT(refusal("a.npy", npy("(2, 3)", six, "'<f4'", false, 4)), HasSubstr("version 4"));
  EXPECT_EQ(read("a.npy", npy("(2L, 3L)", six)), two_by_three);
}

TEST_F(Npy, SwapsBigEndianValues) {
  std::string swapped = six;
  for (auto word = swapped.begin(); word != swapped.end(); word += 4) std::reverse(word, word + 4);
  EXPECT_EQ(read("a.npy", npy("(2, 3)", swapped, "'>f4'")), two_by_three);
  EXPECT_EQ(read("a.npy", npy("(3, 2)", swapped, "'>f4'", true)), (Rows{{1, 4}, {2, 5}, {3, 6}}));
}

TEST_F(Npy, KeepsBothOrdersAcrossBatches) {
  constexpr int rows = 70'000;
  constexpr int columns = 35;
  std::vector<float> values(rows * columns);
  std::iota(values.begin(), values.end(), 0.0F);
  const Matrix c = load(write("c.npy", npy("(70000, 35)", bytes_in(values))));
  EXPECT_TRUE(std::ranges::equal(c.values(), values));
  const Matrix fortran = load(write("f.npy", npy("(70000, 35)", bytes_in(values), "'<f4'", true)));
  for (int at = 0; at < rows * columns; ++at) {
    const int stored_at = (at % columns * rows) + (at / columns);
    ASSERT_EQ(fortran.values()[at], stored_at);
  }
}

TEST_F(Npy, OneAxisIsOneRow) {
  EXPECT_EQ(read("a.npy", npy("(6,)", six)), (Rows{{1, 2, 3, 4, 5, 6}}));
}

TEST_F(Npy, NoRowsKeepTheirColumns) {
  const Matrix empty = load(write("a.npy", npy("(0, 7)", "")));
  EXPECT_EQ(empty.rows(), 0);
  EXPECT_EQ(empty.columns(), 7);
  EXPECT_EQ(read("a.npy", npy("(0,)", "")), Rows{});
}

TEST_F(Npy, OtherTypesAreNamedWithTheRemedy) {
  EXPECT_EQ(refusal("a.npy", npy("(1, 3)", six, "'<f8'")),
            "a.npy: the array holds float64, not float32: save array.astype('float32')");
  EXPECT_THAT(refusal("a.npy", npy("(2, 3)", six, "'<i4'")), HasSubstr("holds int32"));
  EXPECT_THAT(refusal("a.npy", npy("(2, 3)", six, "'|O'")), HasSubstr("object array"));
  EXPECT_THAT(refusal("a.npy", npy("(6,)", six, "[('x', '<f4')]")), HasSubstr("named fields"));
}

TEST_F(Npy, ImpossibleShapesAreRefused) {
  EXPECT_THAT(refusal("a.npy", npy("(1, 2, 3)", six)), HasSubstr("has 3 axes"));
  EXPECT_THAT(refusal("a.npy", npy("()", six)), HasSubstr("has 0 axes"));
  EXPECT_THAT(refusal("a.npy", npy("(-2, 3)", six)), HasSubstr("holds '-2'"));
  EXPECT_THAT(refusal("a.npy", npy("(2, 0)", "")), HasSubstr("have 0 values"));
  EXPECT_THAT(refusal("a.npy", npy("(1, 1048577)", six)), HasSubstr("1 to 1048576"));
  EXPECT_THAT(refusal("a.npy", npy("(4611686018427387904, 4)", "")), HasSubstr("no file can hold"));
}

TEST_F(Npy, TheSizeMustMatchTheHeader) {
  EXPECT_EQ(
      refusal("a.npy", npy("(1000000000000, 3)", six)),
      "a.npy: the file is truncated: 1000000000000 x 3 values take 12000000000000 bytes, found 24");
  EXPECT_THAT(refusal("a.npy", npy("(1, 3)", six)), HasSubstr("more bytes follow the 1 x 3 array"));
}

TEST_F(Npy, EveryPrefixOfAFileIsRefused) {
  const std::string whole = npy("(2, 3)", six);
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THAT(refusal("a.npy", whole.substr(0, size)),
                HasSubstr(size < 6 ? "not an npy file" : "truncated"));
  }
}

TEST_F(Fvecs, ReadsRows) { EXPECT_EQ(read("a.fvecs", fvecs(two_by_three)), two_by_three); }

TEST_F(Fvecs, AnEmptyFileHasNoRowsAndNoColumns) {
  const Matrix empty = load(write("a.fvecs", ""));
  EXPECT_EQ(empty.rows(), 0);
  EXPECT_EQ(empty.columns(), 0);
}

TEST_F(Fvecs, RaggedAndTruncatedRowsAreNamed) {
  EXPECT_EQ(refusal("a.fvecs", fvecs({{1, 2}, {3, 4}, {5}})),
            "a.fvecs: row 2 has 1 values, but row 0 has 2");
  EXPECT_EQ(refusal("a.fvecs", fvecs(two_by_three).substr(0, 30)),
            "a.fvecs: row 1 is truncated: expected 16 bytes, found 14");
  EXPECT_THAT(refusal("a.fvecs", "ab"), HasSubstr("row 0 is truncated"));
}

TEST_F(Fvecs, AMislabelledFileIsRefused) {
  EXPECT_THAT(refusal("a.fvecs", "1,2,3\n"), HasSubstr("is this fvecs?"));
  EXPECT_THAT(refusal("a.fvecs", bytes_in<int>({-1, 0})), HasSubstr("claims -1 values"));
  EXPECT_THAT(refusal("a.ivecs", fvecs(two_by_three)), HasSubstr("does not read .ivecs"));
}

TEST_F(Fvecs, ALengthThatSpellsTheGzipMagicIsStillALength) {
  const Rows rows{std::vector<float>(0x8b1f, 2.5F)};
  EXPECT_EQ(read("a.fvecs", fvecs(rows)), rows);
}

}  // namespace
}  // namespace ilk
