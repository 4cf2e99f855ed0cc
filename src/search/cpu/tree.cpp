// Builds the tree: each level halves its nodes at the median of their widest dimension.
#include "search/cpu/tree.hpp"

#include <algorithm>
#include <bit>

#include "core/carver.hpp"
#include "core/transfer.hpp"
#include "search/cpu/sums.hpp"

namespace ilk::knn {
namespace {

struct Point {
  double value;  ///< in the dimension that is being split
  int64_t row;
};

int64_t leaves_for(int64_t rows) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<size_t>(ceil_div(rows, Tree::leaf_rows))));
}

/// The points of node number `part`, on a level of `parts` nodes.
std::span<Point> share_of(std::span<Point> all, int64_t part, int64_t parts) {
  // Both terms are exact, and neither overflows.
  const auto edge = [&](int64_t at) {
    return (std::ssize(all) / parts * at) + (std::ssize(all) % parts * at / parts);
  };
  return all.subspan(edge(part), edge(part + 1) - edge(part));
}

int64_t widest_dimension(const MatrixView& values, std::span<const Point> points) {
  double least[Tree::most_dimensions];
  double most[Tree::most_dimensions];
  std::copy_n(values.row<double>(points[0].row), values.columns, least);
  std::copy_n(least, values.columns, most);
  for (size_t i = 0; i < points.size(); i += (points.size() / 32) + 1) {
    const auto* row = values.row<double>(points[i].row);
    for (int64_t j = 0; j < values.columns; ++j) {
      least[j] = std::min(least[j], row[j]);
      most[j] = std::max(most[j], row[j]);
    }
  }
  int64_t widest = 0;
  for (int64_t j = 1; j < values.columns; ++j) {
    if (most[j] - least[j] > most[widest] - least[widest]) widest = j;
  }
  return widest;
}

/// Equal values are split by row, so that ties can be pruned by `Tree::least_rows`.
void split(const MatrixView& values, std::span<Point> points, size_t lower_half) {
  const int64_t dimension = widest_dimension(values, points);
  for (Point& point : points) point.value = values.row<double>(point.row)[dimension];
  std::ranges::nth_element(points, points.begin() + static_cast<int64_t>(lower_half),
                           [](const Point& a, const Point& b) {
                             return a.value != b.value ? a.value < b.value : a.row < b.row;
                           });
}

void fill_leaf(const Tree& tree, int64_t leaf, const MatrixView& values,
               std::span<const Point> points) {
  const int64_t node = tree.leaves + leaf;
  for (int64_t j = 0; j < tree.dimensions; ++j) {
    double* column = tree.values(leaf) + (j * Tree::leaf_rows);
    std::fill_n(column, Tree::leaf_rows, std::numeric_limits<double>::quiet_NaN());
    for (size_t i = 0; i < points.size(); ++i) column[i] = values.row<double>(points[i].row)[j];
    tree.box(node)[j] = std::ranges::min(std::span(column, points.size()));
    tree.box(node)[tree.dimensions + j] = std::ranges::max(std::span(column, points.size()));
  }
  std::ranges::transform(points, &tree.rows[leaf * Tree::leaf_rows], &Point::row);
  tree.least_rows[node] = std::ranges::min(points, {}, &Point::row).row;
}

/// Opens a block, and tells it from one of codes. Raise it with any change to the layout.
constexpr std::uint64_t tree_version = 0x74726565'00000001;

/// Points the arrays of `tree` into the block at `start`, and returns the size of that.
size_t carve(Tree& tree, const RowSet& items, void* start) {
  tree.dimensions = items.columns;
  tree.leaves = leaves_for(items.rows);
  Carver carver(start);
  carver.take<std::uint64_t>(1);
  tree.boxes = carver.take<double>(4 * tree.leaves * tree.dimensions);
  tree.least_rows = carver.take<int64_t>(2 * tree.leaves);
  tree.points = carver.take<double>(tree.leaves * Tree::leaf_rows * tree.dimensions);
  tree.rows = carver.take<int64_t>(tree.leaves * Tree::leaf_rows);
  tree.block = {static_cast<const char*>(start), start != nullptr ? carver.bytes() : 0};
  return carver.bytes();
}

Tree grow(const RowSet& items, Job& job) {
  Tree tree;
  tree.storage = allocate_zeroed(carve(tree, items, nullptr));
  carve(tree, items, tree.storage.get());
  *static_cast<std::uint64_t*>(tree.storage.get()) = tree_version;
  const Matrix values = copy_as(ElementType::float64, items, job);
  const Buffer<Point> order(items.rows);
  const std::span all(order.data(), items.rows);
  for (int64_t row = 0; row < items.rows; ++row) all[row].row = row;
  const int workers = job.workers_for(15.0 * static_cast<double>(items.rows));
  const auto for_each_node = [&](int64_t nodes, auto visit) {
    const int64_t run = ceil_div(nodes, 256);
    job.for_each(nodes / run, workers, [&](int64_t task, int /*worker*/) {
      for (int64_t node = task * run; node < (task + 1) * run; ++node) visit(node);
    });
  };
  for (int64_t nodes = 1; nodes < tree.leaves; nodes *= 2) {
    for_each_node(nodes, [&](int64_t node) {
      split(values, share_of(all, node, nodes), share_of(all, 2 * node, 2 * nodes).size());
    });
  }
  for_each_node(tree.leaves, [&](int64_t leaf) {
    fill_leaf(tree, leaf, values, share_of(all, leaf, tree.leaves));
  });
  for (int64_t node = tree.leaves - 1; node > 0; --node) {
    tree.least_rows[node] = std::min(tree.least_rows[2 * node], tree.least_rows[(2 * node) + 1]);
    for (int64_t j = 0; j < 2 * tree.dimensions; ++j) {
      const auto [least, most] = std::minmax(tree.box(2 * node)[j], tree.box((2 * node) + 1)[j]);
      tree.box(node)[j] = j < tree.dimensions ? least : most;
    }
  }
  return tree;
}

/// Whether trial searches in a tree of `some` of the items beat the screen of all of them.
bool prunes_well(const Tree& tree, const RowSet& some, int64_t all) {
  constexpr int64_t trials = 16;
  int64_t read = 0;
  for (int64_t trial = 0; trial < trials; ++trial) {
    double query[sum_lanes];
    widen(some.stored, some.row(trial * (some.rows / trials)), query);
    TopK best(10);
    read += walk_tree(tree, {.query = query, .veto = nullptr, .best = best});
  }
  // In nanoseconds, as measured.
  return read * (50 + (18 * tree.dimensions)) / trials <
         2000 + (all * (tree.dimensions + 16) / 160);
}

}  // namespace

bool Tree::suits(const RowSet& items, Metric metric) {
  return metric == Metric::l2 && items.columns <= most_dimensions && items.rows > group_rows;
}

CodeSize Tree::size_for(const RowSet& items) {
  Tree unplaced;
  const size_t kept = carve(unplaced, items, nullptr);
  return {.kept = kept, .peak = kept + bytes_of<double>(items.rows * (items.columns + 2))};
}

std::optional<Tree> Tree::build(const RowSet& items, Job& job) {
  // A search reads no fewer leaves of a larger tree, so a sample can rule it out.
  constexpr int64_t step = 16;
  if (items.columns > 6 && items.rows > 1024 * step) {
    std::vector<int64_t> chosen(items.rows / step);
    for (int64_t i = 0; i < std::ssize(chosen); ++i) chosen[i] = i * step;
    const RowSet sample = items.pick(chosen);
    if (!prunes_well(grow(sample, job), sample, items.rows)) return {};
  }
  Tree tree = grow(items, job);
  if (!prunes_well(tree, items, items.rows)) return {};
  return tree;
}

std::optional<Tree> Tree::adopt(const RowSet& items, std::string_view block) {
  Tree tree;
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): only `grow` writes
  void* start = const_cast<char*>(block.data());
  const auto is_row = [&](int64_t row) { return row >= 0 && row < items.rows; };
  if (carve(tree, items, start) != block.size() ||
      *static_cast<std::uint64_t*>(start) != tree_version ||
      !std::all_of(tree.rows, tree.rows + (tree.leaves * leaf_rows), is_row)) {
    return {};
  }
  return tree;
}

}  // namespace ilk::knn
