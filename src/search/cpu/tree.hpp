// A k-d tree, which takes the place of the codes under l2 where rows are short and it prunes well.
#pragma once

#include <optional>
#include <string_view>

#include "core/buffer.hpp"
#include "core/top_k.hpp"
#include "search/cpu/vetoes.hpp"

namespace ilk::knn {

/// Node 1 is the root, the children of node i are 2i and 2i + 1, and all leaves are equally deep.
struct Tree {
  static constexpr int most_dimensions = 16;
  static constexpr int leaf_rows = 32;  ///< at most, and at least half of that

  /// Building costs about what the screen takes for this many queries.
  static constexpr int64_t queries_that_repay = 2048;

  static bool suits(const RowSet& items, Metric metric);
  static CodeSize size_for(const RowSet& items);
  /// Nothing unless trial searches for some of the items beat the 8-bit screen.
  static std::optional<Tree> build(const RowSet& items, Job& job);
  /// Borrows a `block`, unless that is something else or was made by another version.
  static std::optional<Tree> adopt(const RowSet& items, std::string_view block);

  /// The least values in each dimension, and then the largest.
  [[nodiscard]] double* box(int64_t node) const { return &boxes[node * 2 * dimensions]; }
  /// Dimension 0 of `leaf_rows` rows, then their dimension 1, and so on. Spare places are NaN.
  [[nodiscard]] double* values(int64_t leaf) const {
    return &points[leaf * leaf_rows * dimensions];
  }

  int64_t dimensions = 0;
  int64_t leaves = 0;
  std::shared_ptr<void> storage;  ///< of a block that is not borrowed
  std::string_view block;         ///< all the arrays, which a saved index keeps as they are
  double* boxes = nullptr;
  int64_t* least_rows = nullptr;  ///< by node
  double* points = nullptr;
  int64_t* rows = nullptr;  ///< `leaf_rows` for each leaf
};

/// One query's walk through a tree.
struct TreeWalk {
  const double* query;
  const QuickVeto* veto;  ///< or null
  TopK& best;
};

/// Returns how many leaves it read.
int64_t walk_tree(const Tree& tree, const TreeWalk& walk);

}  // namespace ilk::knn
