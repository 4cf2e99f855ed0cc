// The words of `Packed::structure`, which the packer writes and the rewritten pipeline reads.
//
// First come the columns of all runs, and from `Field::table` an empty cell, which is read in place
// of any row or panel that the matrix lacks. What follows depends on `Field::bands`:
//
// - 0, compressed rows: where each row starts, among both columns and values, and where the last
//   one ends.
// - Otherwise panels. With a window, the places of each cell's rows in it come first. Then come the
//   cells, by window, band and panel. A cell has two words for each pattern, in falling order:
//   where its run starts among the columns, and among the values. A run ends where the next starts.
#pragma once

#include "ilk/halide_pack.hpp"
#include "sparse/panels.hpp"

namespace ilk::halide {

/// Halide infers and checks bounds before it may read memory. So these numbers travel in the shape
/// of the buffer, each as the origin of a dimension of extent 1. Dimension 0 has the words.
enum class Field : int {
  rows = 1,  ///< of the matrix that multiplies, so after any transposition
  columns,
  longest_run,
  table,
  bands,
  layout,  ///< its `layout_code`
};

inline constexpr int field_count = static_cast<int>(Field::layout);

constexpr int patterns(int height) { return (1 << height) - 1; }
constexpr int cell_words(int height) { return 2 * patterns(height); }
/// Enough for any height, with the words that end the last run.
inline constexpr int empty_cell_words = cell_words(sparse::max_panel_height) + 2;

/// The vectors of each row that a reordered cell sums at a time, where there are 32 registers.
constexpr int window_vectors(int height) { return height <= 3 ? 8 : 4; }

/// Compressed rows have this layout whichever was asked for, and any pipeline takes them.
inline constexpr Layout rows_layout{.format = SparseFormat::csr, .height = 1};

/// Throws unless the layout is valid. Returns it, or `rows_layout` for CSR.
Layout checked(const Layout& layout);

/// Of a checked layout.
constexpr int layout_code(const Layout& layout, bool transposed) {
  return (layout.window * 16) + (layout.height * 2) + (transposed ? 1 : 0);
}

}  // namespace ilk::halide
