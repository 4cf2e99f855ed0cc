// The progress line, on a clock that the test sets.
#include "ilk/progress.hpp"

#include <gmock/gmock.h>

namespace ilk {
namespace {

using testing::EndsWith;

std::string line_at(ProgressBar& bar, int second, const Progress& progress, int width = 41) {
  return bar.line(progress, width, ProgressBar::Clock::time_point(std::chrono::seconds(second)));
}

TEST(ProgressBar, ShowsTheShareAndThenTheTimeLeft) {
  ProgressBar bar;
  EXPECT_EQ(line_at(bar, 0, {"searching", 0, 8}), "searching   0% [..........]");
  EXPECT_EQ(line_at(bar, 65, {"searching", 4, 8}), "searching  50% [#####.....] 1:05 left");
  EXPECT_THAT(line_at(bar, 7200, {"searching", 4, 8}), EndsWith(" 2:00:00 left"));
}

TEST(ProgressBar, FollowsTheRecentRate) {
  ProgressBar bar;
  for (int second = 0; second < 100; ++second) line_at(bar, second, {"a", 1.0 * second, 1024});
  for (int second = 0; second < 49; ++second) {
    line_at(bar, 100 + second, {"a", 120.0 + (8 * second), 1024});
  }
  EXPECT_THAT(line_at(bar, 149, {"a", 512, 1024}), EndsWith(" 1:04 left"));
}

TEST(ProgressBar, ANewStepStartsAfresh) {
  ProgressBar bar;
  line_at(bar, 0, {"reading", 0, 0});
  EXPECT_EQ(line_at(bar, 3, {"reading", 5, 0}), "reading... 0:03");
  EXPECT_THAT(line_at(bar, 4, {"searching", 1, 2}), EndsWith("]"));
}

TEST(ProgressBar, ANarrowLineDropsTheBarFirst) {
  ProgressBar bar;
  line_at(bar, 0, {"searching", 0, 2});
  EXPECT_EQ(line_at(bar, 5, {"searching", 1, 2}, 30), "searching  50% 0:05 left");
  EXPECT_EQ(line_at(bar, 5, {"searching", 1, 2}, 6), "search");
}

}  // namespace
}  // namespace ilk
