// Estimates from the recent rate, since a search speeds up as its thresholds tighten.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "ilk/progress.hpp"

namespace ilk {
namespace {

using namespace std::chrono_literals;
using Seconds = std::chrono::duration<double>;

std::string clock_time(double seconds) {
  const auto whole = static_cast<int>(std::min(seconds, 1e9));
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace

std::optional<double> ProgressBar::seconds_left(const Mark& present) const {
  const Mark& past = marks_.front();
  if (present.time - past.time < 500ms || present.share <= past.share) return {};
  return Seconds(present.time - past.time).count() * (1 - present.share) /
         (present.share - past.share);
}

std::string ProgressBar::line(const Progress& progress, int width, Clock::time_point now) {
  const bool known = progress.total > 0;
  const Mark present{.time = now,
                     .share = known ? std::clamp(progress.done / progress.total, 0.0, 1.0) : 0};
  if (marks_.empty() || progress.step != step_ || present.share < marks_.back().share) {
    step_ = progress.step;
    start_ = now;
    marks_ = {present};
  }
  if (now - marks_.back().time >= 1s && present.share > marks_.back().share) {
    marks_.push_back(present);
    if (marks_.size() > 30) marks_.pop_front();
  }

  std::string text;
  if (known) {
    text = fmt::format("{} {:3.0f}%", step_, std::floor(100 * present.share));
    // The bar keeps its length while the estimate comes and goes.
    constexpr int after_bar = sizeof " [] 10:00:00 left" - 1;
    const int cells = std::min(width - static_cast<int>(text.size()) - after_bar, 40);
    if (cells >= 5) {
      const auto filled = static_cast<std::size_t>(present.share * cells);
      text += fmt::format(" [{:.<{}}]", std::string(filled, '#'), cells);
    }
    if (const auto left = seconds_left(present)) {
      text += fmt::format(" {} left", clock_time(std::ceil(*left)));
    }
  } else {
    text = step_ + "...";
    if (now - start_ >= 1s) text += fmt::format(" {}", clock_time(Seconds(now - start_).count()));
  }
  return text.substr(0, std::max(width, 0));
}

}  // namespace ilk
