// Sparse products against the reference, for every layout on every SIMD target.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <thread>

#include "ilk/sparse.hpp"
#include "reference/sparse.hpp"
#include "search/back_ends.hpp"
#include "search/samples.hpp"

namespace ilk::testing {
namespace {

using reference::Entry;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

struct Pattern {
  std::string_view name;
  int64_t rows;
  int64_t columns;
  int entries;  ///< of a row, before those of one column are added up
  /// Negative for none. `draw` is uniform between 0 and 1.
  double (*column)(double row, double entry, double draw);
};

constexpr Pattern patterns[] = {
    {"half full", 70, 300, 200, [](double, double, double draw) { return 300 * draw; }},
    {"pruned", 301, 400, 40, [](double, double, double draw) { return 400 * draw; }},
    {"heavily pruned", 500, 512, 10, [](double, double, double draw) { return 512 * draw; }},
    {"banded", 700, 690, 9, [](double row, double entry, double) { return row + entry - 4; }},
    {"blocks", 200, 200, 18,
     [](double row, double entry, double) {
       return std::fmod((std::floor(row / 3) * 30) + entry, 200);
     }},
    {"shuffled band", 2100, 2200, 8,
     [](double row, double entry, double) { return std::fmod(row * 977, 2100) + entry; }},
    {"power law", 600, 900, 300,
     [](double row, double entry, double draw) {
       return entry * (1 + std::fmod(row * 37, 600)) < 900 ? 900 * std::pow(draw, 4) : -1;
     }},
    {"mostly empty rows", 333, 90, 30,
     [](double row, double, double draw) { return std::fmod(row, 5) == 1 ? 90 * draw : -1; }},
    {"few far columns", 130, 200'000, 60,
     [](double, double, double draw) { return 997 * std::floor(200 * draw); }},
    {"wide", 90, 140'000, 40, [](double, double, double draw) { return 140'000 * draw; }},
    {"one row", 1, 500, 400, [](double, double, double draw) { return 500 * draw; }},
    {"three columns", 99, 3, 2, [](double, double, double draw) { return 3 * draw; }},
    {"no entries", 20, 30, 0, nullptr},
    {"no rows", 0, 5, 0, nullptr},
    {"no columns", 5, 0, 0, nullptr},
};

/// Unsorted rows with repeated columns. Their values are eighths, so that those add up exactly.
struct Sample {
  Sample(const Pattern& pattern, unsigned seed) : rows(pattern.rows), columns(pattern.columns) {
    std::mt19937 random(seed);
    for (int64_t row = 0; row < rows; ++row, offsets.push_back(std::ssize(indices))) {
      for (int entry = 0; entry < pattern.entries; ++entry) {
        const double column = pattern.column(static_cast<double>(row), entry,
                                             static_cast<double>(random()) * 0x1p-32);
        if (column < 0 || column >= static_cast<double>(columns)) continue;
        indices.push_back(static_cast<std::int32_t>(column));
        wide.push_back(static_cast<double>(1 + (random() % 40)) / 8 *
                       ((row + indices.back()) % 2 == 0 ? 1 : -1));
        narrow.push_back(static_cast<float>(wide.back()));
        entries.push_back({row, indices.back(), wide.back()});
      }
    }
  }

  [[nodiscard]] MatrixView view(bool float64) const {
    return float64 ? MatrixView::csr(rows, columns, offsets.data(), indices.data(), wide.data())
                   : MatrixView::csr(rows, columns, offsets.data(), indices.data(), narrow.data());
  }

  [[nodiscard]] std::vector<Entry> transposed() const {
    std::vector<Entry> turned = entries;
    for (Entry& entry : turned) std::swap(entry.row, entry.column);
    return turned;
  }

  int64_t rows;
  int64_t columns;
  std::vector<int64_t> offsets{0};
  std::vector<std::int32_t> indices;
  std::vector<double> wide;
  std::vector<float> narrow;
  std::vector<Entry> entries;
};

Matrix operand(int64_t rows, int64_t columns, bool float64) {
  Matrix made(rows, columns, float64 ? ElementType::float64 : ElementType::float32);
  for (int64_t at = 0; at < rows * columns; ++at) {
    const double value = static_cast<double>((at * 7919 % 1009) - 504) / 77;
    if (float64) {
      made.values<double>()[at] = value;
    } else {
      made.values()[at] = static_cast<float>(value);
    }
  }
  return made;
}

::testing::AssertionResult is_product(const Matrix& found, const std::vector<Entry>& entries,
                                      const MatrixView& dense) {
  const auto wanted = reference::multiply(entries, found.rows(), dense);
  const std::vector<double> values = reference::values(found);
  const double unit = found.type() == ElementType::float64 ? 0x1p-53 : 0x1p-24;
  for (size_t at = 0; at < wanted.size(); ++at) {
    const reference::Sum& sum = wanted[at];
    const bool near = std::abs(values[at] - sum.value) <= (sum.terms + 1) * unit * sum.size;
    const bool same = values[at] == sum.value || (std::isnan(values[at]) && std::isnan(sum.value));
    if (std::isfinite(sum.value) ? near : same) continue;
    return ::testing::AssertionFailure()
           << "row " << at / dense.columns << ", column " << at % dense.columns << " is "
           << values[at] << ", not " << sum.value;
  }
  return ::testing::AssertionSuccess();
}

class Products : public OnBackEnd {};
INSTANTIATE_TEST_SUITE_P(, Products, ::testing::ValuesIn(instruction_sets()), name_of);

TEST_P(Products, AgreeWithTheReferenceForEveryPatternAndWidth) {
  unsigned seed = 0;
  for (const Pattern& pattern : patterns) {
    for (int variant = 0; variant < 4; ++variant, ++seed) {
      const Sample sample(pattern, seed);
      const bool float64 = variant == 1 || (variant > 1 && seed / 4 % 2 == 0);
      const SparseMatrix matrix(sample.view(float64),
                                {.format = variant == 3 ? SparseFormat::csr : SparseFormat::hybrid,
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
    const SparseMatrix matrix(sample.view(false));
    for (int64_t width = 0; width < 150; ++width) {
      const Matrix dense = operand(sample.columns, width, width % 3 == 0);
      ASSERT_TRUE(is_product(matrix.multiply(dense), sample.entries, dense)) << width;
    }
  }
}

TEST_P(Products, AnInfinityReachesOnlyTheRowsThatHaveItsColumn) {
  for (const Pattern& pattern : std::span(patterns).first(8)) {
    const Sample sample(pattern, 2);
    const SparseMatrix matrix(sample.view(false));
    for (const int64_t width : {1, 40}) {
      const Matrix dense = operand(sample.columns, width, false);
      for (const int64_t row : {int64_t{0}, sample.columns / 2, sample.columns - 1})
        dense.values()[(row * width) + (width / 2)] = INFINITY;
      ASSERT_TRUE(is_product(matrix.multiply(dense), sample.entries, dense)) << pattern.name;
    }
  }
}

TEST(Product, TakesOperandsOfAnyTypeAndStrideUnderAnyLimit) {
  const Sample sample(patterns[1], 3);
  for (const size_t limit : {size_t{0}, size_t{150'000}}) {
    const SparseMatrix matrix(sample.view(false), {.resources = {.memory_limit = limit}});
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

TEST(Product, IsTheSameFromAnyNumberOfThreadsAtOnce) {
  const Sample sample({"", 80'000, 70'000, 3,
                       [](double row, double entry, double draw) {
                         return row < 9000 ? row + entry : 70'000 * draw;
                       }},
                      4);
  for (const int64_t width : {1, 32}) {
    const Matrix dense = operand(sample.columns, width, false);
    const Matrix alone =
        SparseMatrix(sample.view(false), {.resources = {.threads = 1}}).multiply(dense);
    EXPECT_TRUE(is_product(alone, sample.entries, dense));
    const SparseMatrix shared(sample.view(false));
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
  EXPECT_THROW(SparseMatrix(matrix({{1}}), {.resources = {.device = Device::cuda()}}), DeviceError);
  const Sample sample(patterns[1], 6);
  const SparseMatrix cramped(sample.view(false), {.resources = {.memory_limit = 9000}});
  EXPECT_THAT([&] { cramped.transposed().prepare(1, ElementType::float32); },
              ThrowsMessage<MemoryError>(HasSubstr("the transpose needs")));
}

}  // namespace
}  // namespace ilk::testing
