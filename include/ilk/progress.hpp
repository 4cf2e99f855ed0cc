// A job's progress as a line of text, with an estimate of the time that remains.
#pragma once

#include <chrono>
#include <deque>
#include <optional>
#include <string>

#include "ilk/resources.hpp"

namespace ilk {

/// Give it every report of one job, in order. It prints nothing itself.
class ProgressBar {
 public:
  using Clock = std::chrono::steady_clock;

  /// `searching  42% [########............] 1:05 left`, in ASCII and at most `width` characters.
  /// A step of unknown length shows the time that it has taken instead.
  std::string line(const Progress& progress, int width, Clock::time_point now = Clock::now());

 private:
  struct Mark {
    Clock::time_point time;
    double share;
  };

  [[nodiscard]] std::optional<double> seconds_left(const Mark& present) const;

  std::string step_;
  Clock::time_point start_{};
  std::deque<Mark> marks_;  ///< about one a second, over the last half minute
};

}  // namespace ilk
