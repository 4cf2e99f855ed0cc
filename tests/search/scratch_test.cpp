// The working memory that searches hand on to each other.
#include "core/scratch.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <vector>

namespace ilk::testing {
namespace {

int64_t mapped_megabytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  return (pages * sysconf(_SC_PAGESIZE)) >> 20;
}

TEST(Scratch, ThreadsNeverShareABlock) {
  const Resources ample{.memory_limit = size_t{8} << 30};
  Job job(ample);
  job.for_each(2000, job.threads(), [&](int64_t task, int /*worker*/) {
    const int64_t count = 5000 + (task * 7919 % 30'000);
    const std::shared_ptr<int64_t[]> blocks[] = {make_scratch<int64_t>(count, job),
                                                 make_scratch<int64_t>(count, job)};
    for (const int64_t i : {0, 1}) std::fill_n(blocks[i].get(), count, (2 * task) + i);
    for (const int64_t i : {0, 1})
      EXPECT_EQ(std::count(blocks[i].get(), blocks[i].get() + count, (2 * task) + i), count);
  });
}

TEST(Scratch, OnlyABoundedAmountIsKeptAndOnlyUnderAnAmpleLimit) {
  for (const auto& [limit, most] : {std::pair{size_t{1} << 30, 0}, {size_t{8} << 30, 256}}) {
    const Resources resources{.memory_limit = limit};
    const Job job(resources);
    const int64_t before = mapped_megabytes();
    std::vector<std::shared_ptr<void>> blocks(100);
    for (size_t i = 0; i < blocks.size(); ++i)
      blocks[i] = allocate_scratch((1 + (i % 40)) << 20, job);
    blocks.clear();
    EXPECT_LE(mapped_megabytes() - before, most + 4);
  }
}

}  // namespace
}  // namespace ilk::testing
