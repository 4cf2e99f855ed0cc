// Sparse products with operands in a GPU's memory.
#include <gmock/gmock.h>

#include "core/transfer.hpp"
#include "ilk/sparse.hpp"
#include "search/back_ends.hpp"
#include "search/samples.hpp"
#include "sparse/samples.hpp"

namespace ilk::testing {
namespace {

class GpuProducts : public OnBackEnd {
 protected:
  static Matrix moved(Device to, const MatrixView& rows) {
    const Resources resources;
    Job job(resources);
    return copy_to(to, rows, job);
  }

  static Matrix product_there(const SparseMatrix& matrix, const MatrixView& dense) {
    const Matrix product = matrix.multiply(dense);
    EXPECT_EQ(product.view().device, device());
    return moved(Device::cpu(), product);
  }
};
INSTANTIATE_TEST_SUITE_P(, GpuProducts, ::testing::Values("cuda"), name_of);

TEST_P(GpuProducts, TakeOperandsOfAnyTypeAndStride) {
  const Sample sample(patterns[1], 3);
  const SparseMatrix matrix(sample.view(false));
  for (const ElementType type :
       {ElementType::float32, ElementType::float64, ElementType::bfloat16, ElementType::int8}) {
    const Matrix stored = random_of(type, 1, (400 * 304) + 4, 1);
    const Matrix there = moved(device(), stored);
    for (const auto& [skipped, width, down, across] : {std::tuple{0, 148, 304, 1},
                                                       {0, 150, 304, 1},
                                                       {1, 148, 304, 1},
                                                       {4, 150, 301, 2},
                                                       {0, 150, 1, 400},
                                                       {1, 1, 3, 1},
                                                       {0, 40, 0, 1},
                                                       {0, 3, 3, 1},
                                                       {0, 4, 4, 1}}) {
      for (const int step : {1, -1}) {
        const auto view_of = [&, skipped = skipped, width = width, down = down,
                              across = across](const MatrixView& all) {
          MatrixView dense(all.row<char>(0) + (skipped * size_of(type)), type, 400, width,
                           all.device);
          dense.row_stride = down;
          dense.column_stride = across;
          return dense.slice(step > 0 ? 0 : 399, 400, step);
        };
        ASSERT_TRUE(
            is_product(product_there(matrix, view_of(there)), sample.entries, view_of(stored)));
      }
    }
  }
}

TEST_P(GpuProducts, GiveTheSameBitsUnderAnyLimitThatHoldsTheMatrix) {
  for (const Pattern& pattern : {patterns[1], patterns[10]}) {
    const Sample sample(pattern, 4);
    const Matrix dense = operand(sample.columns, 70, false);
    const SparseMatrix roomy(sample.view(false));
    const Matrix wanted = product_there(roomy, moved(device(), dense));
    ASSERT_TRUE(is_product(wanted, sample.entries, dense));
    const size_t limit = roomy.gpu_bytes() + bytes_of<float>(24 * (sample.rows + sample.columns));
    const SparseMatrix cramped(sample.view(false),
                               {.resources = {.device = device(), .gpu_memory_limit = limit}});
    EXPECT_TRUE(std::ranges::equal(cramped.multiply(dense).values(), wanted.values()));
    EXPECT_TRUE(std::ranges::equal(product_there(cramped, moved(device(), dense)).values(),
                                   wanted.values()));
  }
}

TEST_P(GpuProducts, LargeMatricesAgreeWithTheReferenceAndRepeatTheirBits) {
  // The first is for stripes. In the second, one stripe would be mostly padding.
  for (const Pattern& pattern :
       {Pattern{"scattered", 4000, 200'000, 12'000,
                [](double row, double entry, double draw) {
                  return entry < (row < 400 ? 12'000 : 19 * std::fmod(row, 99)) ? 200'000 * draw
                                                                                : -1;
                }},
        Pattern{"partly scattered", 300'000, 6'000'000, 25,
                [](double row, double entry, double draw) {
                  return row < 290'000 ? 200'000 * draw : (entry < 1 ? 6e6 * draw : -1);
                }}}) {
    const Sample sample(pattern, 7);
    const SparseMatrix matrix(sample.view(false));
    for (const auto& [width, float64] : {std::pair{1, false}, {1, true}, {3, false}}) {
      const Matrix dense = operand(sample.columns, width, float64);
      if (!float64) dense.values()[0] = INFINITY;
      const Matrix there = moved(device(), dense);
      const Matrix product = product_there(matrix, there);
      EXPECT_TRUE(is_product(product, sample.entries, dense)) << pattern.name << ", " << width;
      EXPECT_EQ(std::memcmp(product_there(matrix, there).data(), product.data(), bytes_of(product)),
                0);
    }
  }
}

TEST_P(GpuProducts, RunOnTheCpuIfAskedOrIfTheMatrixDoesNotFit) {
  const Sample sample(patterns[1], 5);
  const Matrix dense = operand(sample.columns, 9, false);
  for (const Resources& resources :
       {Resources{.device = Device::cpu()}, Resources{.gpu_memory_limit = 999}}) {
    const SparseMatrix matrix(sample.view(false), {.resources = resources});
    EXPECT_TRUE(is_product(product_there(matrix, moved(device(), dense)), sample.entries, dense));
    EXPECT_EQ(matrix.gpu_bytes(), 0);
  }
  const SparseMatrix bound(sample.view(false),
                           {.resources = {.device = device(), .gpu_memory_limit = 999}});
  EXPECT_THAT(
      [&] { bound.prepare(1, ElementType::float32); },
      ::testing::ThrowsMessage<MemoryError>(::testing::HasSubstr("the sparse matrix needs")));
}

TEST_P(GpuProducts, EachQueuedProductSeesTheOneBefore) {
  // Each product moves every value up by one row, and the first to the last.
  constexpr int rows = 300'000;
  constexpr int products = 200;
  const Sample sample(
      {"", rows, rows, 1, [](double row, double, double) { return std::fmod(row + 1, rows); }}, 6);
  const std::vector<float> ones(rows, 1);
  const SparseMatrix shift(
      MatrixView::csr(rows, rows, sample.offsets.data(), sample.indices.data(), ones.data()));
  for (const int64_t width : {1, 3, 8}) {
    const Matrix start = operand(rows, width, false);
    const Matrix turns[] = {moved(device(), start), moved(device(), start)};
    for (int i = 0; i < products; ++i) shift.multiply(turns[i % 2], turns[(i + 1) % 2].data());
    std::ranges::rotate(start.values(), start.values().begin() + (products * width));
    EXPECT_TRUE(std::ranges::equal(moved(Device::cpu(), turns[0]).values(), start.values()));
  }
}

}  // namespace
}  // namespace ilk::testing
