// Sparse products against the reference, for every layout on every SIMD target and on the GPU.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <thread>

#include "ilk/sparse.hpp"
#include "search/back_ends.hpp"
#include "search/samples.hpp"
#include "sparse/samples.hpp"

namespace ilk::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class Products : public OnBackEnd {
 protected:
  static SparseMatrix prepared(const MatrixView& rows, SparseOptions options = {}) {
    options.resources.device = device();
    return SparseMatrix(rows, options);
  }
};
INSTANTIATE_TEST_SUITE_P(, Products, ::testing::ValuesIn(instruction_sets()), name_of);
INSTANTIATE_TEST_SUITE_P(Gpu, Products, ::testing::Values("cuda"), name_of);

TEST_P(Products, AgreeWithTheReferenceForEveryPatternAndWidth) {
  unsigned seed = 0;
  for (const Pattern& pattern : patterns) {
    for (int variant = 0; variant < 4; ++variant, ++seed) {
      const Sample sample(pattern, seed);
      const bool float64 = variant == 1 || (variant > 1 && seed / 4 % 2 == 0);
      const SparseMatrix matrix = prepared(
          sample.view(float64), {.format = variant == 3 ? SparseFormat::csr : SparseFormat::hybrid,
                                 .reorder = variant != 2});
      const int64_t broad = pattern.columns > 10'000 ? 33 : 32 + (seed * 37 % 120);
      for (const int64_t width : {int64_t{1}, int64_t{2 + (seed % 19)}, broad}) {
        SCOPED_TRACE(fmt::format("{}, variant {}, {} columns", pattern.name, variant, width));
        if (pattern.columns > 10'000 && width > 1 && variant > 0) continue;
        const Matrix right = operand(sample.columns, width, float64);
        ASSERT_TRUE(is_product(matrix.multiply(right), sample.entries, right));
        if (pattern.columns > 10'000 && width > 1) continue;
        const Matrix left = operand(sample.rows, width, float64);
        ASSERT_TRUE(is_product(matrix.transposed().multiply(left), sample.transposed(), left));
      }
    }
  }
}

TEST_P(Products, EveryWidthReachesItsLastColumn) {
  for (const Pattern& pattern :
       {Pattern{"", 20, 120, 90, [](double, double, double draw) { return 120 * draw; }},
        Pattern{"", 40, 200, 16, [](double, double, double draw) { return 200 * draw; }}}) {
    const Sample sample(pattern, 1);
    const SparseMatrix matrix = prepared(sample.view(false));
    for (int64_t width = 0; width < 150; ++width) {
      const Matrix dense = operand(sample.columns, width, width % 3 == 0);
      ASSERT_TRUE(is_product(matrix.multiply(dense), sample.entries, dense)) << width;
    }
  }
}

TEST_P(Products, AnInfinityReachesOnlyTheRowsThatHaveItsColumn) {
  for (const Pattern& pattern : std::span(patterns).first(8)) {
    const Sample sample(pattern, 2);
    const SparseMatrix matrix = prepared(sample.view(false));
    for (const int64_t width : {1, 40}) {
      const Matrix dense = operand(sample.columns, width, false);
      for (const int64_t row : {int64_t{0}, sample.columns / 2, sample.columns - 1})
        dense.values()[(row * width) + (width / 2)] = INFINITY;
      ASSERT_TRUE(is_product(matrix.multiply(dense), sample.entries, dense)) << pattern.name;
    }
  }
}

TEST_P(Products, TakesOperandsOfAnyTypeAndStrideUnderAnyLimit) {
  const Sample sample(patterns[1], 3);
  for (const size_t limit : {size_t{0}, size_t{150'000}}) {
    const SparseMatrix matrix = prepared(
        sample.view(false), {.resources = {.memory_limit = limit, .gpu_memory_limit = 2 * limit}});
    for (const ElementType type : {ElementType::float32, ElementType::float16, ElementType::int8}) {
      const Matrix stored = random_of(type, 1, (400 * 301) + 1, 1);
      for (const auto& [width, down, across] :
           {std::tuple{150, 301, 2}, {150, 1, 400}, {150, 151, 1}, {1, 3, 1}, {40, 0, 1}}) {
        MatrixView dense(stored.view().row<char>(0) + size_of(type), type, 400, width);
        dense.row_stride = down;
        dense.column_stride = across;
        ASSERT_TRUE(is_product(matrix.multiply(dense), sample.entries, dense));
        const MatrixView backwards = dense.slice(399, 400, -1);
        ASSERT_TRUE(is_product(matrix.multiply(backwards), sample.entries, backwards));
      }
    }
  }
}

TEST_P(Products, IsTheSameFromAnyNumberOfThreadsAtOnce) {
  const Sample sample({"", 80'000, 70'000, 3,
                       [](double row, double entry, double draw) {
                         return row < 9000 ? row + entry : 70'000 * draw;
                       }},
                      4);
  for (const int64_t width : {1, 32}) {
    const Matrix dense = operand(sample.columns, width, false);
    const Matrix alone =
        prepared(sample.view(false), {.resources = {.threads = 1}}).multiply(dense);
    EXPECT_TRUE(is_product(alone, sample.entries, dense));
    const SparseMatrix shared = prepared(sample.view(false));
    std::vector<std::jthread> threads;
    threads.reserve(3);
    for (int i = 0; i < 3; ++i) {
      threads.emplace_back([&] {
        EXPECT_TRUE(std::ranges::equal(shared.multiply(dense).values(), alone.values()));
      });
    }
  }
}

TEST(Product, PacksOnlyWhatItIsAskedFor) {
  const Sample sample(patterns[1], 5);
  const SparseMatrix hybrid(sample.view(false));
  const SparseMatrix plain(sample.view(false), {.format = SparseFormat::csr});
  const size_t rows = hybrid.bytes();
  hybrid.prepare(128, ElementType::float32);
  plain.prepare(128, ElementType::float32);
  EXPECT_GT(hybrid.bytes(), rows * 3 / 2);
  EXPECT_LT(plain.bytes(), rows * 21 / 20);
}

TEST(Product, KeepsTheNonZerosOfDenseRows) {
  const SparseMatrix kept(matrix({{0, 2, 0}, {3, 0, 4}}));
  EXPECT_EQ(std::tuple(kept.rows(), kept.columns(), kept.entries()), std::tuple(2, 3, 3));
  const Matrix turned = kept.transposed().csr();
  EXPECT_THAT(std::vector(turned.view().offsets, turned.view().offsets + 4),
              ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(std::vector(turned.view().indices, turned.view().indices + 3), ElementsAre(1, 0, 1));
  EXPECT_TRUE(std::ranges::equal(turned.values(), std::array{3, 2, 4}));
}

TEST(Product, NamesWhatIsWrong) {
  const SparseMatrix two_by_three(matrix({{0, 2, 0}, {3, 0, 4}}));
  EXPECT_THAT([&] { static_cast<void>(two_by_three.multiply(matrix({{1}, {2}}))); },
              ThrowsMessage<InputError>(HasSubstr("2 x 3 by 2 x 1: the operand needs 3 rows")));
  EXPECT_THROW(static_cast<void>(two_by_three.multiply(two_by_three.transposed().csr())),
               InputError);
  EXPECT_THROW(SparseMatrix(matrix({{1}}), {.resources = {.device = Device::cuda(99)}}),
               DeviceError);
  const Sample sample(patterns[1], 6);
  const SparseMatrix cramped(sample.view(false), {.resources = {.memory_limit = 9000}});
  EXPECT_THAT([&] { cramped.transposed().prepare(1, ElementType::float32); },
              ThrowsMessage<MemoryError>(HasSubstr("the transpose needs")));
}

}  // namespace
}  // namespace ilk::testing
