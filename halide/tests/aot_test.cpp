// Layers compiled ahead of time, and the packer, in a program that has no libHalide.
#include <dlfcn.h>
#include <gmock/gmock.h>

#include "layer.hpp"
#include "samples.hpp"

namespace ilk::halide {

extern "C" CompiledLayer csr_4_4_rows, hybrid_4_4_rows, reordered_4_4_strips;

namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr int width = 70;

struct Variant {
  const char* format;
  CompiledLayer* run;
};

class CompiledLayerTest : public testing::TestWithParam<Variant> {
 protected:
  static Layout layout() { return layer_layout(GetParam().format, 4); }

  /// `weights` were packed from `matrix`.
  static testing::AssertionResult computes(Packed<float> weights, const Array<>& matrix,
                                           Array<> input, Array<> output) {
    Array<> bias = sample(output.dim(1).max() + 1, 1).sliced(1, 0);
    output.fill(NAN);
    if (GetParam().run(input, bias, weights.structure, weights.values, output) != 0)
      return testing::AssertionFailure() << "the layer failed";
    return holds(output, [&](int x, int y) {
      return std::max(bias(y) + product_at(matrix, input, x, y), 0.F);
    });
  }

  static testing::AssertionResult computes(const Array<>& matrix, int rows) {
    return computes(pack<float>(view_of(matrix), layout()), matrix, sample(width, matrix.width()),
                    Array<>(width, rows));
  }

  static std::string error_of(Packed<float> weights, int input_rows) {
    static std::string message;
    message.clear();
    const auto before = halide_set_error_handler([](void*, const char* text) { message = text; });
    Array<> input = sample(width, input_rows);
    Array<> bias = sample(8, 1).sliced(1, 0);
    Array<> output(width, 8);
    EXPECT_NE(GetParam().run(input, bias, weights.structure, weights.values, output), 0);
    halide_set_error_handler(before);
    return message;
  }
};

INSTANTIATE_TEST_SUITE_P(Formats, CompiledLayerTest,
                         testing::Values(Variant{"csr", csr_4_4_rows},
                                         Variant{"hybrid", hybrid_4_4_rows},
                                         Variant{"reordered", reordered_4_4_strips}),
                         [](const auto& test) { return test.param.format; });

TEST_P(CompiledLayerTest, ServesMatricesOfAnyShapeAndDensity) {
  for (const int rows : {4, 7, 38}) {
    for (const int columns : {1, 9, 300}) {
      for (const double density : {0.0, 0.02, 0.3, 0.7, 1.0})
        EXPECT_TRUE(computes(sample(columns, rows, density), rows))
            << rows << " x " << columns << " at " << density;
    }
  }
  EXPECT_TRUE(computes(pruned(130, 1029), 1029));  // three windows
}

TEST_P(CompiledLayerTest, KeepsPanelsOnlyWhereTheyPay) {
  EXPECT_EQ(pack<float>(view_of(pruned(300, 38)), layout()).has_panels(),
            layout().format == SparseFormat::hybrid);
  EXPECT_FALSE(pack<float>(view_of(sample(300, 38, 0.02)), layout()).has_panels());
}

TEST_P(CompiledLayerTest, TreatsRowsThatTheMatrixLacksAsEmpty) {
  EXPECT_TRUE(computes(sample(5, 0), 6));
  EXPECT_TRUE(computes(sample(0, 6), 6));
  EXPECT_TRUE(computes(sample(0, 0), 6));
  EXPECT_TRUE(computes(pruned(300, 10), 530));
}

TEST_P(CompiledLayerTest, ComputesCroppedOutputs) {
  const Array<> matrix = pruned(300, 38);
  const Packed<float> weights = pack<float>(view_of(matrix), layout());
  for (int first = 0; first < 5; ++first) {
    Array<> output(width - 3, 21);
    output.set_min(3, first);
    EXPECT_TRUE(computes(weights, matrix, sample(width, 300), output)) << "from row " << first;
  }
}

TEST_P(CompiledLayerTest, KeepsAnInfinityToTheRowsThatHaveItsColumn) {
  const Array<> matrix = pruned(300, 38);
  for (const int column : {0, 123, 299}) {
    Array<> input = sample(width, 300);
    input.sliced(1, column).fill(INFINITY);
    EXPECT_TRUE(
        computes(pack<float>(view_of(matrix), layout()), matrix, input, Array<>(width, 38)));
  }
}

TEST_P(CompiledLayerTest, SumsUnsortedAndRepeatedEntriesOfAnotherType) {
  const std::int64_t offsets[] = {1, 4, 4, 5, 6};
  const std::int32_t columns[] = {9, 2, 0, 2, 1, 0};
  const double values[] = {9, 1, 2, 3, 4, 5};
  Array<> matrix = sample(3, 4, 0);
  matrix(0, 0) = 2, matrix(2, 0) = 4, matrix(1, 2) = 4, matrix(0, 3) = 5;
  EXPECT_TRUE(computes(pack<float>(MatrixView::csr(4, 3, offsets, columns, values), layout()),
                       matrix, sample(width, 3), Array<>(width, 4)));
}

TEST_P(CompiledLayerTest, TakesCompressedRowsWhateverItsLayout) {
  const Array<> matrix = pruned(300, 38);
  EXPECT_TRUE(computes(pack<float>(view_of(matrix), {.format = SparseFormat::csr}), matrix,
                       sample(width, 300), Array<>(width, 38)));
}

TEST_P(CompiledLayerTest, RefusesAMatrixThatDoesNotFit) {
  const Array<> matrix = pruned(300, 8);
  EXPECT_THAT(error_of(pack<float>(view_of(matrix), {.height = 3}), 300),
              HasSubstr("weights was packed for another layout; use pack with"));
  EXPECT_THAT(error_of(pack_transposed<float>(view_of(matrix), layout()), 8),
              HasSubstr("another layout"));
  for (const int input_rows : {299, 301}) {
    EXPECT_THAT(error_of(pack<float>(view_of(matrix), layout()), input_rows),
                HasSubstr("but must sum over all 300"));
  }
}

TEST(Pack, RefusesBadLayoutsAndBadRows) {
  const Array<> matrix = pruned(9, 8);
  EXPECT_THAT([&] { pack<float>(view_of(matrix), {.height = 7}); },
              ThrowsMessage<InputError>(HasSubstr("from 2 to 6, not 7")));
  EXPECT_THAT([&] { pack<float>(view_of(matrix), {.window = 10}); },
              ThrowsMessage<InputError>(HasSubstr("multiple of its height")));
  const std::int64_t offsets[] = {0, 1};
  const std::int32_t column = 3;
  const float value = 1;
  EXPECT_THROW(pack<float>(MatrixView::csr(1, 3, offsets, &column, &value)), InputError);
}

TEST(Pack, NeedsNoHalideLibrary) {
  EXPECT_EQ(dlsym(RTLD_DEFAULT, "_ZN6Halide15get_host_targetEv"), nullptr);
}

}  // namespace
}  // namespace ilk::halide
