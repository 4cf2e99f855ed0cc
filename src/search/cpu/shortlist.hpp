// The items that one query has not yet ruled out, and the threshold that they imply.
#pragma once

#include <algorithm>
#include <vector>

#include "search/bound.hpp"

namespace ilk::knn {

struct Candidate {
  int64_t position;
  Estimate level;
};

class Shortlist {
 public:
  /// With more than `capacity` candidates in reach, the list gives up and sets its threshold to
  /// infinity. `capacity` is at least 2k.
  Shortlist(int64_t k, int64_t capacity, float threshold)
      : threshold_(threshold),
        prune_at_((2 * k) + group_rows),
        capacity_(capacity),
        lowers_(k + 2, -infinity) {
    lowers_.back() = infinity;
    candidates_.reserve(prune_at_ + group_rows);
  }

  static size_t most_bytes(int64_t k, int64_t capacity) {
    // While the vector grows, its old and new storage are both alive.
    return bytes_of<float>(k + 2) + bytes_of<Candidate>(2 * (fullest(capacity) + group_rows));
  }

  [[nodiscard]] float threshold() const { return threshold_; }
  [[nodiscard]] const std::vector<Candidate>& candidates() const { return candidates_; }

  void offer(int64_t position, Estimate level) {
    if (level.upper < threshold_) return;
    candidates_.push_back({position, level});
    if (level.lower > lowers_[1]) replace_least(level.lower);
  }

  /// Call this at least once in `group_rows` offers.
  void make_room() {
    if (std::ssize(candidates_) < prune_at_) return;
    int64_t kept = 0;
    for (const Candidate& candidate : candidates_) {
      candidates_[kept] = candidate;
      kept += candidate.level.upper >= threshold_ ? 1 : 0;
    }
    dropped_ += std::ssize(candidates_) - kept;
    candidates_.resize(kept);
    // A list that keeps turning over is as slow as one that stays full.
    if (kept > capacity_ || dropped_ > 8 * capacity_) {
      threshold_ = infinity;
      candidates_ = std::vector<Candidate>();
      return;
    }
    prune_at_ = std::clamp(2 * kept, prune_at_, fullest(capacity_));
    candidates_.reserve(prune_at_ + group_rows);
  }

 private:
  static int64_t fullest(int64_t capacity) { return (2 * group_rows) + capacity + (capacity / 4); }

  void replace_least(float lower) {
    const size_t k = lowers_.size() - 2;
    size_t at = 1;
    for (size_t child = 2; child <= k; child = 2 * at) {
      child += lowers_[child + 1] < lowers_[child] ? 1 : 0;
      if (lowers_[child] >= lower) break;
      lowers_[at] = lowers_[child];
      at = child;
    }
    lowers_[at] = lower;
    threshold_ = std::max(threshold_, lowers_[1]);
  }

  float threshold_;
  int64_t prune_at_;
  int64_t capacity_;
  int64_t dropped_ = 0;
  /// The k highest lower estimates, as a heap with its least at [1] and a sentinel at the end.
  std::vector<float> lowers_;
  std::vector<Candidate> candidates_;
};

}  // namespace ilk::knn
