// Seeded matrices of small integers, whose products are exact in any order, and the plain product.
#pragma once

#include <HalideBuffer.h>
#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "ilk/matrix.hpp"

namespace ilk::halide {

template <class T = float>
using Array = Halide::Runtime::Buffer<T>;

/// `width` columns and `height` rows, of which about `density` are non-zero.
template <class T = float>
Array<T> sample(int width, int height, double density = 1, unsigned seed = 1) {
  std::mt19937 random(seed);
  Array<T> values(width, height);
  // Halide takes a buffer without memory as a query of bounds, even an empty one.
  if (values.data() == nullptr) values.allocate();
  values.for_each_element([&](int x, int y) {
    const int value = static_cast<int>(random() % 8) - 4;
    const bool kept = random() % 1000 < static_cast<unsigned>(density * 1000);
    values(x, y) = static_cast<T>(kept ? value + (value >= 0 ? 1 : 0) : 0);
  });
  return values;
}

/// Dense enough for panels, with every pattern, some empty rows, and two bands if it is wide
/// enough.
template <class T = float>
Array<T> pruned(int width, int height, unsigned seed = 2) {
  Array<T> values = sample<T>(width, height, 0.6, seed);
  for (int y = 5; y < height; y += 13) values.sliced(1, y).fill(0);
  return values;
}

template <class T>
MatrixView view_of(const Array<T>& values) {
  MatrixView view(values.data(), values.height(), values.width());
  view.column_stride = values.dim(0).stride();
  view.row_stride = values.dim(1).stride();
  return view;
}

/// Column x of row y of the product, which skips zeros. Rows that the matrix lacks are empty.
template <class T>
T product_at(const Array<T>& matrix, const Array<T>& dense, int x, int y) {
  T sum = 0;
  for (int k = 0; y >= 0 && y < matrix.height() && k < matrix.width(); ++k) {
    if (matrix(k, y) != 0) sum += matrix(k, y) * dense(x, k);
  }
  return sum;
}

/// Whether each element of a result of two dimensions is `expected(x, y)`.
testing::AssertionResult holds(const auto& result, auto expected) {
  for (int y = result.dim(1).min(); y <= result.dim(1).max(); ++y) {
    for (int x = result.dim(0).min(); x <= result.dim(0).max(); ++x) {
      if (result(x, y) == expected(x, y)) continue;
      return testing::AssertionFailure()
             << "at (" << x << ", " << y << ") is " << result(x, y) << ", not " << expected(x, y);
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace ilk::halide
