// The readers of npy, fvecs, fbin and safetensors.
#include <algorithm>
#include <numeric>

#include "io/scratch.hpp"

namespace ilk {
namespace {

using Npy = Scratch;
using Fvecs = Scratch;
using Fbin = Scratch;
using Safetensors = Scratch;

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

TEST_F(Npy, ElementsKeepTheirTypeOrWidenExactly) {
  using enum ElementType;
  const auto expect = [&]<class T>(const std::string& code, std::vector<T> values, ElementType type,
                                   const Rows& rows) {
    std::string swapped = bytes_in<T>({values[0], values[2], values[1], values[3]});
    for (auto word = swapped.begin(); word != swapped.end(); word += sizeof(T)) {
      std::reverse(word, word + sizeof(T));
    }
    for (const std::string& file : {npy("(2, 2)", bytes_in(values), "'<" + code + "'"),
                                    npy("(2, 2)", swapped, "'>" + code + "'", true)}) {
      EXPECT_EQ(load(write("a.npy", file)).type(), type) << code;
      EXPECT_EQ(read("a.npy", file), rows) << code;
      EXPECT_EQ(read("a.npy.zst", zstd(file)), rows) << code;
    }
  };
  const Rows mixed{{1, -2}, {3, 4}};
  expect("f8", std::vector<double>{1, -2, 3, 4}, float64, mixed);
  expect("f2", std::vector<uint16_t>{0x3c00, 0xc000, 0x4200, 0x4400}, float16, mixed);
  expect("i1", std::vector<int8_t>{1, -2, 3, 4}, int8, mixed);
  expect("i2", std::vector<int16_t>{1, -2, 3, 4}, float32, mixed);
  expect("i4", std::vector<int32_t>{1, -2, 3, 4}, int32, mixed);
  expect("i8", std::vector<int64_t>{1, -2, 3, int64_t{1} << 60}, float64, {{1, -2}, {3, 0x1p60}});
  expect("u1", std::vector<uint8_t>{1, 255, 3, 4}, uint8, {{1, 255}, {3, 4}});
  expect("u2", std::vector<uint16_t>{1, 65535, 3, 4}, float32, {{1, 65535}, {3, 4}});
  expect("u4", std::vector<uint32_t>{1, 1U << 31, 3, 4}, float64, {{1, 0x1p31}, {3, 4}});
  expect("b1", std::vector<uint8_t>{1, 0, 1, 1}, uint8, {{1, 0}, {1, 1}});
}

TEST_F(Npy, OtherTypesAreNamedWithTheRemedy) {
  EXPECT_THAT(refusal("a.npy", npy("(1, 2)", bytes_in<int64_t>({0, (1LL << 53) + 1}), "'<i8'")),
              HasSubstr("row 0, column 1 is 9007199254740993, which float64 cannot hold"));
  EXPECT_THAT(refusal("a.npy", npy("(1,)", bytes_in<uint64_t>({~0ULL}), "'<u8'")),
              HasSubstr("is 18446744073709551615"));
  EXPECT_THAT(refusal("a.npy", npy("(1, 3)", six, "'<c8'")), HasSubstr("holds 'c8'"));
  EXPECT_THAT(refusal("a.npy", npy("(1, 3)", six, "'<U2'")), HasSubstr("holds 'U2'"));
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
    EXPECT_THAT(refusal("a.npy", whole.substr(0, size)), HasSubstr(size < 6 ? "npy" : "truncated"));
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
  EXPECT_THAT(refusal("a.fvecs", "1,2,3\n"), HasSubstr("this is text, not fvecs"));
  EXPECT_THAT(refusal("a.npy", "1,2,3\n"), HasSubstr("this is text, not npy"));
  EXPECT_THAT(refusal("a.fbin", npy("(2, 3)", six)), HasSubstr("this is npy, not fbin"));
  EXPECT_THAT(refusal("a.csv", npy("(2, 3)", six)), HasSubstr("this is npy, not csv"));
  EXPECT_THAT(refusal("a.fvecs", bytes_in<int>({-1, 0})), HasSubstr("claims -1 values"));
  EXPECT_THAT(refusal("a.bvecs", fvecs(two_by_three)), HasSubstr("would fit fvecs or ivecs"));
}

TEST_F(Fvecs, IntegersAndFloatsAreToldApartUnlessTheFormatIsStated) {
  std::vector<int> integers(21);
  std::iota(integers.begin(), integers.end(), 20);
  EXPECT_THAT(refusal("a.fvecs", bytes_in(integers)), HasSubstr("look like int32, not float32"));
  EXPECT_EQ(read("a.fvecs", bytes_in(integers), {.format = "fvecs"})[0][0], 21 * 0x1p-149F);
  EXPECT_EQ(read("a.ivecs", bytes_in(integers))[0][19], 40);
  const std::string floats = fvecs({std::vector<float>(integers.begin(), integers.end())});
  EXPECT_THAT(refusal("a.ivecs", floats), HasSubstr("look like float32, not int32"));
}

TEST_F(Fvecs, BytesAreUnsignedAndRowsUnaligned) {
  const std::string length = bytes_in<int>({3});
  const std::string file = length + "\1\2\xff" + length + "\4\5\6";
  EXPECT_EQ(load(write("a.bvecs", file)).type(), ElementType::uint8);
  EXPECT_EQ(read("a.bvecs", file), (Rows{{1, 2, 255}, {4, 5, 6}}));
}

TEST_F(Fvecs, ARaggedRowIsFoundWhereTheSizeHidesIt) {
  EXPECT_EQ(refusal("a.fvecs", fvecs({{1, 2}, {3, 4}, {5}, {6, 7, 8}})),
            "a.fvecs: row 2 has 1 values, but row 0 has 2");
}

TEST_F(Fvecs, ALengthThatSpellsTheGzipMagicIsStillALength) {
  const Rows rows{std::vector<float>(0x088b1f, 2.5F)};
  EXPECT_EQ(read("a.fvecs", fvecs(rows)), rows);
}

TEST_F(Fbin, ReadsBothHeadersAndEveryType) {
  for (const std::string& header : {bytes_in<uint32_t>({2, 3}), bytes_in<uint64_t>({2, 3})}) {
    EXPECT_EQ(read("a.fbin", header + six), two_by_three);
    EXPECT_EQ(read("a.fbin.zst", zstd(header + six)), two_by_three);
    EXPECT_EQ(read("a.u8bin", header + "\1\2\3\4\5\xff")[1][2], 255);
    EXPECT_EQ(read("a.i8bin", header + "\1\2\3\4\5\xff")[1][2], -1);
    EXPECT_EQ(read("a.f16bin", header + bytes_in<uint16_t>({0, 0, 0, 0, 0, 0xc000}))[1][2], -2);
  }
  EXPECT_EQ(load(write("a.fbin", bytes_in<uint32_t>({0, 3}))).columns(), 3);
}

TEST_F(Fbin, GroundTruthGivesItsIds) {
  const std::string ids = bytes_in<int>({2, 3, 1, 2, 3, 4, 5, 6});
  EXPECT_EQ(read("a.ibin", ids), two_by_three);
  EXPECT_EQ(read("a.ibin", ids + six), two_by_three);
  EXPECT_EQ(read("a.gt.zst", zstd(ids + six)), two_by_three);
  EXPECT_THAT(refusal("a.ibin", ids + "x"), HasSubstr("more bytes follow"));
}

TEST_F(Fbin, TheSizeMustMatchTheType) {
  const std::string header = bytes_in<uint32_t>({2, 3});
  EXPECT_EQ(refusal("a.fbin", header + "abcdef"),
            "a.fbin: the file is truncated: 2 x 3 values take 24 bytes, found 6; it would fit "
            "u8bin or i8bin: rename it, or name its format");
  EXPECT_THAT(refusal("a.u8bin", header + six), HasSubstr("would fit fbin or ibin"));
  EXPECT_THAT(refusal("a.bin", header + six), HasSubstr("would fit fbin or ibin"));
  EXPECT_THAT(refusal("a.fbin", header.substr(0, 7)), HasSubstr("the header is truncated"));
}

std::string safetensors(const std::string& json, const std::string& data) {
  return bytes_in<uint64_t>({json.size()}) + json + data;
}

const std::string model = safetensors(
    R"({"__metadata__":{"format":"pt"},"flag":{"dtype":"U8","shape":[1],"data_offsets":[0,1]},)"
    R"("w\u00e9":{"dtype":"F32","shape":[2,3],"data_offsets":[1,25]},)"
    R"("bias":{"dtype":"BF16","shape":[2],"data_offsets":[25,29]}} )",
    "\7" + six + bytes_in<uint16_t>({0x3f80, 0xc000}));

TEST_F(Safetensors, TakesTheOnlyMatrixOrTheNamedTensor) {
  EXPECT_EQ(read("a.safetensors", model), two_by_three);
  EXPECT_EQ(read("a", zstd(model), {.tensor = "w\u00e9"}), two_by_three);
  const Matrix bias = load(write("a.safetensors", model), {.tensor = "bias"});
  EXPECT_EQ(bias.type(), ElementType::bfloat16);
  EXPECT_EQ(rows_of(bias), (Rows{{1, -2}}));
}

TEST_F(Safetensors, AnOpenChoiceListsTheTensors) {
  const std::string two =
      safetensors(R"({"a":{"dtype":"I8","shape":[1,1],"data_offsets":[0,1]},)"
                  R"("b":{"dtype":"F8_E4M3","shape":[2,1],"data_offsets":[1,3]}})",
                  "xyz");
  EXPECT_THAT(refusal("a.safetensors", two), HasSubstr(R"("a" (I8 1 x 1), "b" (F8_E4M3 2 x 1))"));
  EXPECT_THAT(refusal("a.safetensors", two, {.tensor = "c"}), HasSubstr("no tensor 'c'"));
  EXPECT_THAT(refusal("a.safetensors", two, {.tensor = "b"}), HasSubstr("holds 'F8_E4M3'"));
}

TEST_F(Safetensors, DamageIsRefused) {
  for (size_t size = 9; size < model.size(); ++size) {
    EXPECT_THAT(refusal("a.safetensors", model.substr(0, size)), HasSubstr("truncated"));
    EXPECT_THAT(refusal("a.safetensors.zst", zstd(model.substr(0, size))), HasSubstr("truncated"));
  }
  for (const auto& [entry, problem] :
       {std::pair{R"("shape":[2,3],"data_offsets":[0,20])", "takes 24 bytes"},
        {R"("shape":[2,3],"data_offsets":[-4,20])", "offsets of the tensor 'a' are damaged"},
        {R"("shape":[-2,3],"data_offsets":[0,24])", "claims -2 rows"},
        {R"("shape":[2,3])", "header is damaged"}}) {
    const std::string json = std::string(R"({"a":{"dtype":"F32",)") + entry + "}}";
    EXPECT_THAT(refusal("a.safetensors", safetensors(json, six)), HasSubstr(problem));
  }
}

}  // namespace
}  // namespace ilk
