// Sorting on a job's threads, which the job can cancel.
#pragma once

#include <algorithm>
#include <span>

#include "core/job.hpp"

namespace ilk {

/// `before`, made to let the job report once in a million comparisons. `calls` counts them.
template <class Before>
auto interruptible(Before before, Job& job, std::uint32_t& calls) {
  return [before, &job, &calls](const auto& a, const auto& b) {
    if (++calls % (1U << 20) == 0) job.advance();
    return before(a, b);
  };
}

/// Halves the values at their median until each thread has a part, then sorts the parts.
template <class T, class Before>
void sort(std::span<T> values, Before before, int workers, Job& job) {
  const auto edge = [&](int64_t part, int64_t parts) {
    return values.begin() + (std::ssize(values) * part / parts);
  };
  int64_t parts = 1;
  for (; parts < workers; parts *= 2) {
    job.for_each(parts, workers, [&](int64_t part, int /*worker*/) {
      std::uint32_t calls = 0;
      std::nth_element(edge(part, parts), edge((2 * part) + 1, 2 * parts), edge(part + 1, parts),
                       interruptible(before, job, calls));
    });
  }
  job.for_each(parts, workers, [&](int64_t part, int /*worker*/) {
    std::uint32_t calls = 0;
    std::sort(edge(part, parts), edge(part + 1, parts), interruptible(before, job, calls));
  });
}

}  // namespace ilk
