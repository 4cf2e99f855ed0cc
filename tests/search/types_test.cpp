// Every element type and every layout gives the reference's bits.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include "core/elements.hpp"
#include "core/transfer.hpp"
#include "reference/search.hpp"
#include "search/back_ends.hpp"
#include "search/samples.hpp"

namespace ilk::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class Types : public OnBackEnd {
 protected:
  /// Through codes, through the float32 screen, and pair by pair.
  static void expect_exact(const MatrixView& items, const MatrixView& queries, Metric metric) {
    const Index borrowing(items,
                          {.metric = metric, .copy = false, .resources = {.device = device()}});
    const SearchResult wanted = reference::search(items, queries, 7, metric);
    ASSERT_TRUE(same_result(borrowing.search(queries, 7), wanted));
    ASSERT_TRUE(same_result(search(items, queries, 7, options(metric)), wanted));
    const MatrixView one = queries.slice(0, 1);
    ASSERT_TRUE(same_result(search(items, one, 7, options(metric)),
                            reference::search(items, one, 7, metric)));
  }
};
INSTANTIATE_TEST_SUITE_P(, Types, ::testing::ValuesIn(back_ends()), name_of);

TEST_P(Types, EveryPairOfTypesIsExact) {
  unsigned trial = 0;
  for (const ElementType stored : element_types) {
    for (const ElementType asked : element_types) {
      const Metric metric = metrics[++trial % 3];
      SCOPED_TRACE(
          fmt::format("{} for {}, {}", to_string(stored), to_string(asked), to_string(metric)));
      const int64_t columns = 17 + (trial * 7 % 60);
      expect_exact(random_of(stored, 700, columns, trial), random_of(asked, 9, columns, 99),
                   metric);
    }
  }
}

TEST_P(Types, LongRowsThatManyQueriesShareAreExact) {
  for (const ElementType type : {ElementType::float16, ElementType::float64}) {
    expect_exact(random_of(type, 200, 300, 1), random_of(ElementType::int8, 140, 300, 2),
                 Metric::cosine);
  }
}

TEST_P(Types, Float64OfAnyMagnitudeIsExact) {
  const double scales[] = {1e-320, 1e-170, 1e-160, 1e-140, 1e-120, 1e-45, 1e-20, 1, 1e39, 1e148};
  unsigned trial = 0;
  for (const double stored : scales) {
    for (const double asked : scales) {
      const int64_t columns = ++trial % 3 == 0 ? 3 : 20;
      const Matrix items = random_of(ElementType::float64, 300, columns, trial);
      const Matrix queries = random_of(ElementType::float64, 6, columns, 0);
      // Every fourth trial keeps some items at their usual size.
      for (double& value : items.values<double>().subspan(trial % 4 == 0 ? 100 * columns : 0))
        value *= stored;
      for (double& value : queries.values<double>()) value *= asked;
      for (const Metric metric : metrics) {
        SCOPED_TRACE(fmt::format("{} for {}, {}", stored, asked, to_string(metric)));
        ASSERT_NO_FATAL_FAILURE(expect_exact(items, queries, metric));
      }
    }
  }
}

TEST_P(Types, DifferencesThatFloat32CannotSeeStillRank) {
  const Matrix items = random_of(ElementType::float64, 900, 24, 1);
  const Matrix queries = random_of(ElementType::float64, 8, 24, 2);
  for (const double spread : {1e-7, 1e-12}) {
    for (const Matrix& rows : {items, queries}) {
      for (double& value : rows.values<double>()) value = 1.1 + (std::sin(value * 1e9) * spread);
    }
    for (const Metric metric : metrics) expect_exact(items, queries, metric);
  }
}

TEST_P(Types, AnyStridesAreExactOnTheHostAndOnTheDevice) {
  const Resources resources;
  Job job(resources);
  for (const ElementType type :
       {ElementType::float32, ElementType::float16, ElementType::float64}) {
    const Matrix block = random_of(type, 40, 1000, 1);
    const Matrix moved = copy_to(device(), block, job);
    const auto layouts = [](const Matrix& of) {
      MatrixView fortran = of;
      std::swap(fortran.rows, fortran.columns);
      std::swap(fortran.row_stride, fortran.column_stride);
      MatrixView reversed = fortran.slice(999, 500, -2);
      reversed.data = static_cast<const char*>(reversed.data) + (39'000 * size_of(of.type()));
      reversed.column_stride = -1000;
      MatrixView constant = fortran;
      constant.column_stride = 0;
      return std::array{fortran, reversed, constant};
    };
    for (size_t i = 0; i < 3; ++i) {
      const MatrixView items = layouts(block)[i];
      expect_exact(items, items.slice(3, 5), metrics[i]);
      const MatrixView there = layouts(moved)[i];
      const SearchResult wanted = reference::search(items, items.slice(0, 130), 3, Metric::l2);
      EXPECT_TRUE(same_result(search(there, there.slice(0, 130), 3, options(Metric::l2)), wanted));
      EXPECT_TRUE(same_result(index(there, Metric::l2).search(there.slice(0, 130), 3), wanted));
    }
  }
}

TEST_P(Types, ScoresAreNotRoundedToTheElementType) {
  const Float16 three_hundred[] = {{0x5cb0}, {0x5cb0}};
  const MatrixView row(three_hundred, 1, 2);
  EXPECT_THAT(search(row, row, 1, options(Metric::ip)).scores, ElementsAre(180'000));
  const std::int8_t items[] = {0, 1};
  const double query = 0.6;
  EXPECT_THAT(search({items, 2, 1}, {&query, 1, 1}, 2, options(Metric::l2)).scores,
              ElementsAre(1 - 0.6, 0.6));
}

TEST_P(Types, AnOverflowIsAnErrorThatNamesTheRow) {
  const Matrix good = random_of(ElementType::float64, 400, 5, 1);
  const Matrix bad = random_of(ElementType::float64, 400, 5, 2);
  for (const double value : {2e150, 1e200, 1.7e308}) {
    bad.values<double>()[(123 * 5) + 1] = value;
    for (const Metric metric : metrics) {
      const auto names = [](const std::string& role) {
        return ThrowsMessage<InputError>(HasSubstr(role + ": row 123 has a norm above 1e150"));
      };
      EXPECT_THAT([&] { index(bad, metric); }, names("items"));
      for (const int64_t others : {1, 10, 400}) {
        const MatrixView some = good.view().slice(0, others);
        EXPECT_THAT([&] { search(bad, some, 1, options(metric)); }, names("items"));
        EXPECT_THAT([&] { search(some, bad, 1, options(metric)); }, names("queries"));
      }
    }
  }
}

TEST_P(Types, InfinityInSixteenBitsIsAnError) {
  const Matrix halves = random_of(ElementType::float16, 200, 40, 1);
  halves.values<Float16>()[(7 * 40) + 3] = {0xfc00};
  const auto names_it = ThrowsMessage<InputError>(HasSubstr("items: row 7, column 3 is infinite"));
  EXPECT_THAT([&] { index(halves, Metric::ip); }, names_it);
  EXPECT_THAT([&] { search(halves, gaussian(1, 40, 1), 1, options(Metric::l2)); }, names_it);
}

TEST(Elements, EverySixteenBitPatternHasItsValue) {
  const auto same = [](double a, double b) { return std::isnan(b) ? std::isnan(a) : a == b; };
  for (unsigned bits = 0; bits < 1U << 16; ++bits) {
    const auto pattern = static_cast<std::uint16_t>(bits);
    ASSERT_TRUE(same(value_of(Float16{pattern}), reference::decode(bits, 10))) << bits;
    ASSERT_TRUE(same(value_of(BFloat16{pattern}), reference::decode(bits, 7))) << bits;
  }
}

}  // namespace
}  // namespace ilk::testing
