// Selects and sorts scored pairs.
#include "core/top_k.hpp"

#include <cmath>
#include <numeric>

#include "core/sort.hpp"

namespace ilk {
namespace {

constexpr auto before = [](const Scored& a, const Scored& b) { return ranks_before(a, b); };
constexpr size_t few = 24;

void insertion_sort(std::span<Scored> pairs) {
  for (size_t i = 1; i < pairs.size(); ++i) {
    const Scored pair = pairs[i];
    size_t place = i;
    for (; place > 0 && before(pair, pairs[place - 1]); --place) pairs[place] = pairs[place - 1];
    pairs[place] = pair;
  }
}

// Comparisons of random keys are mispredicted half the time. Dealing the pairs into buckets by
// their keys' place in the range has no branch, and leaves few of them to compare.
void sort_scored(std::span<Scored> pairs, Job& job) {
  if (pairs.size() <= few) return insertion_sort(pairs);
  double least = pairs[0].key;
  double most = least;
  for (const Scored& pair : pairs) {
    least = std::min(least, pair.key);
    most = std::max(most, pair.key);
  }
  const size_t buckets = std::min<size_t>(3 * pairs.size(), 1 << 16);
  const double scale = static_cast<double>(buckets - 1) / (most - least);
  std::uint32_t calls = 0;
  if (!std::isnormal(scale) || pairs.size() > 1 << 20) {
    std::ranges::sort(pairs, interruptible(before, job, calls));
    return;
  }
  const auto bucket = [&](const Scored& pair) {
    return static_cast<int>((most - pair.key) * scale);
  };
  std::vector<std::uint32_t> starts(buckets + 1);
  std::uint32_t fullest = 0;
  for (const Scored& pair : pairs) fullest = std::max(fullest, ++starts[bucket(pair)]);
  std::inclusive_scan(starts.begin(), starts.end(), starts.begin());
  const std::vector<Scored> dealt(pairs.rbegin(), pairs.rend());
  for (const Scored& pair : dealt) pairs[--starts[bucket(pair)]] = pair;
  for (size_t i = 0; i < buckets && fullest > few; ++i) {
    const auto crowd = pairs.subspan(starts[i], starts[i + 1] - starts[i]);
    if (crowd.size() > few) std::ranges::sort(crowd, interruptible(before, job, calls));
  }
  insertion_sort(pairs);
}

}  // namespace

std::span<Scored> best_of(std::span<Scored> pairs, int64_t k, Job& job) {
  if (std::ssize(pairs) > (2 * k) + 64) {
    std::ranges::nth_element(pairs, pairs.begin() + k, before);
    pairs = pairs.first(k);
  }
  sort_scored(pairs, job);
  return pairs.first(std::min(k, std::ssize(pairs)));
}

}  // namespace ilk
