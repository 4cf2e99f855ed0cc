// The definition of a sparse product: each stored entry adds its multiple of one dense row.
#pragma once

#include "reference/search.hpp"

namespace ilk::reference {

struct Entry {
  std::int64_t row;
  std::int64_t column;
  double value;
};

struct Sum {
  long double value = 0;
  long double size = 0;  ///< of the terms together, which bounds the rounding error
  int terms = 0;
};

inline std::vector<Sum> multiply(const std::vector<Entry>& entries, std::int64_t rows,
                                 const MatrixView& dense) {
  std::vector<Sum> sums(rows * dense.columns);
  const std::vector<double> operand = values(dense);
  for (const Entry& entry : entries) {
    for (std::int64_t j = 0; j < dense.columns; ++j) {
      const long double term =
          static_cast<long double>(entry.value) * operand[(entry.column * dense.columns) + j];
      Sum& sum = sums[(entry.row * dense.columns) + j];
      sum = {sum.value + term, sum.size + std::abs(term), sum.terms + 1};
    }
  }
  return sums;
}

}  // namespace ilk::reference
