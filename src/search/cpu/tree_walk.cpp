// Walks the tree, nearer child first. Sums in any order prune, with a margin; the reference's own
// sum decides. docs/exactness.md says why a box bounds it.
#include <algorithm>

#include "search/cpu/tree.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "search/cpu/tree_walk.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ilk::knn::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

class Walker {
 public:
  Walker(const Tree& tree, const TreeWalk& walk) : tree_(tree), walk_(walk) {
    set_last(walk.best.last());
  }

  /// `squares` is `box_squares` of the node.
  void visit(int64_t node, double squares) {
    if (squares > most_squares_ || (squares >= tying_squares_ && loses_ties(node))) return;
    if (node >= tree_.leaves) return read_leaf(node - tree_.leaves);
    const double children[] = {box_squares(2 * node), box_squares((2 * node) + 1)};
    const int nearer = children[1] < children[0] ? 1 : 0;
    visit((2 * node) + nearer, children[nearer]);
    visit((2 * node) + 1 - nearer, children[1 - nearer]);
  }

  [[nodiscard]] int64_t leaves_read() const { return leaves_read_; }

 private:
  /// The key of differences `difference(j)`, added up as the reference does.
  template <class Difference>
  [[nodiscard]] double exact_key(Difference difference) const {
    // The lanes beyond the row hold zeros, which change no sum.
    const auto lane = [&](int64_t j) {
      return j < tree_.dimensions ? difference(j) * difference(j) : 0;
    };
    const auto eighth = [&](int64_t j) {
      return tree_.dimensions > 8 ? lane(j) + lane(j + 8) : lane(j);
    };
    const auto quarter = [&](int64_t j) {
      return tree_.dimensions > 4 ? eighth(j) + eighth(j + 4) : lane(j);
    };
    static_assert(Tree::most_dimensions == 16);
    return -std::sqrt((quarter(0) + quarter(2)) + (quarter(1) + quarter(3)));
  }

  [[nodiscard]] double gap(const double* box, int64_t j) const {
    return walk_.query[j] - std::min(std::max(walk_.query[j], box[j]), box[tree_.dimensions + j]);
  }

  [[nodiscard]] double box_squares(int64_t node) const {
    const double* box = tree_.box(node);
    double sum = 0;
    for (int64_t j = 0; j < tree_.dimensions; ++j) sum += gap(box, j) * gap(box, j);
    return sum;
  }

  [[nodiscard]] bool loses_ties(int64_t node) const {
    const double key = exact_key([&](int64_t j) { return gap(tree_.box(node), j); });
    return !ranks_before({key, tree_.least_rows[node]}, last_);
  }

  void set_last(Scored last) {
    last_ = last;
    most_squares_ = (last.key * last.key * (1 + 0x1p-45)) + 0x1p-1000;
    tying_squares_ = last.key * last.key * (1 - 0x1p-45);
  }

  void offer(Scored pair) {
    if (!ranks_before(pair, last_) || (walk_.veto != nullptr && walk_.veto->forbids(pair.id)))
      return;
    walk_.best.offer(pair);
    set_last(walk_.best.last());
  }

  void read_leaf(int64_t leaf) {
    ++leaves_read_;
    const hn::ScalableTag<double> tag;
    constexpr int lanes = hn::MaxLanes(decltype(tag)());
    const double* values = tree_.values(leaf);
    HWY_ALIGN double sums[Tree::leaf_rows];
    for (int i = 0; i < Tree::leaf_rows; i += lanes) {
      auto sum = hn::Zero(tag);
      for (int64_t j = 0; j < tree_.dimensions; ++j) {
        const auto difference = hn::Sub(hn::Set(tag, walk_.query[j]),
                                        hn::Load(tag, values + (j * Tree::leaf_rows) + i));
        sum = hn::MulAdd(difference, difference, sum);
      }
      if (hn::AllFalse(tag, hn::Le(sum, hn::Set(tag, most_squares_)))) continue;
      hn::Store(sum, tag, sums + i);
      for (int at = i; at < i + lanes; ++at) {
        if (!(sums[at] <= most_squares_)) continue;
        const auto difference = [&](int64_t j) {
          return walk_.query[j] - values[(j * Tree::leaf_rows) + at];
        };
        offer({exact_key(difference), tree_.rows[(leaf * Tree::leaf_rows) + at]});
      }
    }
  }

  const Tree& tree_;
  const TreeWalk& walk_;
  Scored last_{};  ///< what a pair must rank before
  double most_squares_ = 0;
  double tying_squares_ = 0;
  int64_t leaves_read_ = 0;
};

int64_t walk_tree(const Tree& tree, const TreeWalk& walk) {
  Walker walker(tree, walk);
  walker.visit(1, 0);
  return walker.leaves_read();
}

}  // namespace
}  // namespace ilk::knn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ilk::knn {

HWY_EXPORT(walk_tree);

int64_t walk_tree(const Tree& tree, const TreeWalk& walk) {
  return HWY_DYNAMIC_DISPATCH(walk_tree)(tree, walk);
}

}  // namespace ilk::knn
#endif
