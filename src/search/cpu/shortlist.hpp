// The items that one query has not yet ruled out, and the threshold that they imply.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "search/kernels.hpp"

namespace ilk::knn {

class Shortlist {
 public:
  Shortlist() = default;
  Shortlist(Shortlist&&) = default;
  Shortlist& operator=(Shortlist&&) = default;
  ~Shortlist() = default;
  /// With more than `capacity` candidates in reach, the list gives up: it empties itself and sets
  /// its threshold to infinity. `capacity` is at least 2k.
  Shortlist(int64_t k, int64_t capacity, float threshold);
  static int64_t most_candidates(int64_t capacity) { return capacity + (capacity / 4) + 256; }
  static size_t most_bytes(int64_t k, int64_t capacity);

  [[nodiscard]] int64_t k() const { return static_cast<int64_t>(k_); }
  [[nodiscard]] float threshold() const { return threshold_; }
  [[nodiscard]] std::span<const Candidate> candidates() const {
    return {candidates_.data(), count_};
  }

  /// Whether an item stays is a coin toss, so this only writes, and leaves choosing until a buffer
  /// is full.
  void offer(int64_t position, Estimate level) {
    candidates_[count_] = {.position = position, .level = level};
    count_ += level.upper >= threshold_ ? 1 : 0;
    lowers_[lower_count_] = level.lower;
    lower_count_ += level.lower > threshold_ ? 1 : 0;
    if (count_ == candidates_.size() || lower_count_ == lowers_.size()) [[unlikely]]
      make_room();
  }

  void raise(float threshold) { threshold_ = std::max(threshold_, threshold); }

  /// Changes the k of a closed list. The threshold stays, so after a smaller k it is only a guess.
  /// The candidates move to `room`, which outlives the list, if that is larger than their own.
  void aim_at(int64_t k, std::span<Candidate> room);

  /// Takes in the list of the same query for other items.
  void merge(const Shortlist& other);
  /// Raises the threshold a last time, and leaves only the candidates that reach it.
  void close();

 private:
  /// Raises the threshold to about the k-th highest lower estimate.
  void tighten();
  void drop_beaten();
  void move_to_own_room(size_t size);
  void make_room();

  float threshold_ = infinity;
  size_t count_ = 0;
  size_t lower_count_ = 0;
  std::span<Candidate> candidates_;
  std::vector<Candidate> own_room_;
  std::vector<float> lowers_;  ///< the lower estimates that can still raise the threshold
  size_t k_ = 0;
  size_t capacity_ = 0;
  size_t dropped_ = 0;
};

}  // namespace ilk::knn
