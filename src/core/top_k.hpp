// The k best of a stream of (key, id) pairs.
#pragma once

#include <algorithm>
#include <limits>
#include <span>
#include <vector>

#include "core/job.hpp"

namespace ilk {

/// A key is a score turned so that larger is better.
struct Scored {
  double key;
  int64_t id;
};

/// The one tie rule: equal keys go to the lower id.
ILK_SHARED bool ranks_before(const Scored& a, const Scored& b) {
  return a.key != b.key ? a.key > b.key : a.id < b.id;
}

/// The best k, or all if there are fewer, best first. It reorders `pairs`.
std::span<Scored> best_of(std::span<Scored> pairs, int64_t k, Job& job);

/// For a small k, a sorted list. Otherwise a reservoir of 2k pairs, halved when full, so that an
/// offer costs constant time.
class TopK {
 public:
  /// Only keys above `floor` are taken.
  explicit TopK(int64_t k, double floor = -std::numeric_limits<double>::infinity())
      : k_(static_cast<size_t>(k)), last_{.key = floor, .id = INT64_MIN} {
    kept_.reserve(2 * k_);
  }
  static size_t bytes(int64_t k) { return sizeof(TopK) + bytes_of<Scored>(2 * k); }

  /// k of the pairs offered so far have at least this key, or it is the floor.
  [[nodiscard]] double threshold() const { return last_.key; }

  void offer(Scored pair) {
    if (!ranks_before(pair, last_)) return;
    if (k_ > most_sorted) {
      kept_.push_back(pair);
      if (kept_.size() == 2 * k_) tighten();
      return;
    }
    if (kept_.size() < k_) kept_.emplace_back();
    size_t place = kept_.size() - 1;
    for (; place > 0 && ranks_before(pair, kept_[place - 1]); --place)
      kept_[place] = kept_[place - 1];
    kept_[place] = pair;
    if (kept_.size() == k_) last_ = kept_.back();
  }

  /// What a pair must rank before.
  [[nodiscard]] const Scored& last() const { return last_; }
  /// Starts again, in the same memory.
  void reset(double floor) {
    kept_.clear();
    last_ = {.key = floor, .id = INT64_MIN};
  }

  void merge(const TopK& other) {
    for (const Scored& pair : other.kept_) offer(pair);
  }

  /// `best_of` those offered.
  std::span<const Scored> sorted(Job& job) { return best_of(kept_, static_cast<int64_t>(k_), job); }

 private:
  static constexpr size_t most_sorted = 48;
  static constexpr auto before = [](const Scored& a, const Scored& b) {
    return ranks_before(a, b);
  };

  /// Raises the threshold to the k-th best key.
  void tighten() {
    std::nth_element(kept_.begin(), kept_.begin() + static_cast<int64_t>(k_) - 1, kept_.end(),
                     before);
    kept_.resize(k_);
    last_ = kept_.back();
  }

  size_t k_;
  std::vector<Scored> kept_;
  Scored last_;
};

}  // namespace ilk
