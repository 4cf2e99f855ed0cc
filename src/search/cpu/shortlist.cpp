// Raises a shortlist's threshold, and drops what falls below it.
#include "search/cpu/shortlist.hpp"

#include <algorithm>

namespace ilk::knn {
namespace {

size_t most_lowers(size_t k) { return k + (k / 2) + 8; }

size_t count_reaching(std::span<const float> values, float bar) {
  unsigned count = 0;
  for (const float value : values) count += value >= bar ? 1 : 0;
  return count;
}

}  // namespace

Shortlist::Shortlist(int64_t k, int64_t capacity, float threshold)
    : threshold_(threshold), lowers_(most_lowers(k)), k_(k), capacity_(capacity) {
  // A threshold that is known in advance usually leaves far fewer than k.
  move_to_own_room((threshold == -infinity ? 2 * k : std::min<int64_t>(k, 64)) + 64);
}

void Shortlist::move_to_own_room(size_t size) {
  std::vector<Candidate> room(size);
  std::ranges::copy(candidates(), room.begin());
  own_room_ = std::move(room);
  candidates_ = own_room_;
}

size_t Shortlist::most_bytes(int64_t k, int64_t capacity) {
  // While the vector grows, its old and new storage are both alive.
  return (sizeof(float) * most_lowers(k)) + (sizeof(Candidate) * 2 * most_candidates(capacity));
}

void Shortlist::tighten() {
  if (lower_count_ < k_) return;
  const std::span lowers(lowers_.data(), lower_count_);
  float least = lowers[0];
  float most = lowers[0];
  for (const float lower : lowers) {
    least = std::min(least, lower);
    most = std::max(most, lower);
  }
  // Counting is vectorised and has no branch to mispredict, so bisection beats a heap or a
  // quickselect. k or more values reach `low`, and fewer reach `high`.
  std::uint32_t low = ordered_bits(least);
  std::uint32_t high = ordered_bits(most) + 1;
  const size_t enough = k_ + (k_ / 16);
  size_t reaching = lowers.size();
  while (reaching > enough && high - low > 1) {
    const std::uint32_t middle = low + ((high - low) / 2);
    const size_t count = count_reaching(lowers, from_ordered_bits(middle));
    const bool holds = count >= k_;
    low = holds ? middle : low;
    high = holds ? high : middle;
    reaching = holds ? count : reaching;
  }
  // Ties could fill the buffer. Being equal to the new threshold, they cannot raise it anyway.
  const float bar = from_ordered_bits(low);
  const bool keep_ties = reaching <= enough;
  float kth = most;
  size_t kept = 0;
  for (const float lower : lowers) {
    kth = std::min(kth, lower >= bar ? lower : most);
    lowers[kept] = lower;
    kept += (keep_ties ? lower >= bar : lower > bar) ? 1 : 0;
  }
  lower_count_ = kept;
  raise(kth);
}

void Shortlist::drop_beaten() {
  const float threshold = threshold_;
  size_t kept = 0;
  for (const Candidate& candidate : candidates()) {
    const bool stays = candidate.level.upper >= threshold;
    candidates_[kept] = candidate;
    kept += stays ? 1 : 0;
  }
  dropped_ += count_ - kept;
  count_ = kept;
}

void Shortlist::close() {
  tighten();
  drop_beaten();
}

void Shortlist::make_room() {
  if (lower_count_ == lowers_.size()) tighten();
  if (count_ < candidates_.size()) return;
  drop_beaten();
  const size_t kept = count_;
  // A list that keeps turning over is as slow as one that stays full.
  if (kept > capacity_ || dropped_ > 8 * capacity_) {
    threshold_ = infinity;
    count_ = 0;
    move_to_own_room(1);
  } else if (3 * kept > 2 * candidates_.size()) {
    const size_t size =
        std::min<size_t>(3 * kept, most_candidates(static_cast<int64_t>(capacity_)));
    if (size > candidates_.size()) move_to_own_room(size);
  }
}

void Shortlist::aim_at(int64_t k, std::span<Candidate> room) {
  k_ = k;
  lowers_.resize(most_lowers(k));
  if (candidates_.size() >= room.size()) return;
  std::ranges::copy(candidates(), room.begin());
  candidates_ = room;
  own_room_ = std::vector<Candidate>();
}

void Shortlist::merge(const Shortlist& other) {
  raise(other.threshold_);
  capacity_ += other.capacity_;
  for (const Candidate& candidate : other.candidates()) offer(candidate.position, candidate.level);
}

}  // namespace ilk::knn
