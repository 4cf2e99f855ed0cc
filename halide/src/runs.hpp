// Rewrites a sum over all columns as a sum over the runs of a packed matrix.
#pragma once

#include "ilk/halide.hpp"
#include "structure.hpp"
#include "sums.hpp"

namespace ilk::halide {

/// A packed matrix as a pipeline sees it.
struct Storage {
  Halide::ImageParam structure;
  Halide::ImageParam values;
  Layout layout;  ///< checked

  [[nodiscard]] Expr field(Field which) const {
    return structure.dim(static_cast<int>(which)).min();
  }
  [[nodiscard]] Expr has_panels() const { return field(Field::bands) > 0; }
};

/// Rewrites the update where it stands, so that it keeps its variables and its schedule.
void sum_in_place(const Sum& sum, const Storage& storage);

/// Why the rows of this sum cannot be reordered, or nothing.
std::string obstacle_to_reordering(const Sum& sum);
/// Multiplies panels in a new stage, which it returns, and adds its rows to the sum's initial value
/// in their own order. The update is left with compressed rows, for matrices that have no panels.
Halide::Func sum_reordered(const Sum& sum, const Storage& storage);

}  // namespace ilk::halide
