// Sparse matrices of many patterns, operands for them, and the test of a product.
#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "reference/sparse.hpp"

namespace ilk::testing {

using reference::Entry;

struct Pattern {
  std::string_view name;
  int64_t rows;
  int64_t columns;
  int entries;  ///< of a row, before those of one column are added up
  /// Negative for none. `draw` is uniform between 0 and 1.
  double (*column)(double row, double entry, double draw);
};

inline constexpr Pattern patterns[] = {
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
    {"long rows", 5, 100'000, 30'000,
     [](double row, double entry, double draw) {
       return entry * (1 + row * row) < 30'000 ? 100'000 * draw : -1;
     }},
    {"columns that collide in a table", 100, 140'000, 60,
     [](double, double entry, double draw) {
       return std::floor(30 * draw) + (65'536 * std::fmod(entry, 3));
     }},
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

inline Matrix operand(int64_t rows, int64_t columns, bool float64) {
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

inline ::testing::AssertionResult is_product(const Matrix& found, const std::vector<Entry>& entries,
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

}  // namespace ilk::testing
