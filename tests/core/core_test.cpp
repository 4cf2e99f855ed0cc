// Sizes and devices as text, cgroup limits, parallel loops and the top-k collector.
#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>

#include "core/job.hpp"
#include "core/machine.hpp"
#include "core/sort.hpp"
#include "core/top_k.hpp"
#include "ilk/error.hpp"

namespace ilk {
namespace {

namespace fs = std::filesystem;

TEST(Sizes, ReadInTheUsualSpellings) {
  for (const char* text :
       {"1.5G", "1.5g", "1.5 GB", "1.5GiB", "1536M", "1610612736", "1610612736B"}) {
    EXPECT_EQ(parse_bytes(text), size_t{3} << 29) << text;
  }
  for (const char* text : {"", "G", "-1", "0", "4X", "4GG", "4iB", "nan", "inf", "1e30"}) {
    EXPECT_THROW(parse_bytes(text), InputError) << text;
  }
}

TEST(Sizes, AreWrittenRoundedUp) {
  EXPECT_EQ(format_bytes(size_t{3} << 29), "1.5G");
  for (size_t bytes = 1; bytes < size_t{1} << 52; bytes = (bytes * 3) + 1) {
    EXPECT_GE(parse_bytes(format_bytes(bytes)), bytes);
    EXPECT_LE(parse_bytes(format_bytes(bytes)), bytes + (bytes / 9));
  }
}

TEST(Devices, ReadBackAsWritten) {
  for (const char* text : {"auto", "cpu", "cuda", "cuda:0", "cuda:12"}) {
    EXPECT_EQ(to_string(parse_device(text)), text);
  }
  EXPECT_EQ(parse_device("CUDA:1"), Device::cuda(1));
  for (const char* text : {"", "gpu", "cuda:", "cuda:-1", "cuda:1x"}) {
    EXPECT_THROW(parse_device(text), InputError) << text;
  }
}

class Cgroups : public ::testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(root_.data()), nullptr); }
  void TearDown() override { fs::remove_all(root_); }

  void write(const fs::path& name, const char* text) const {
    fs::create_directories((root_ / name).parent_path());
    std::ofstream(root_ / name) << text << '\n';
  }
  [[nodiscard]] CgroupLimits read() const { return read_cgroup_limits(root_ + "/self", root_); }

 private:
  std::string root_ = ::testing::TempDir() + "ilk-cgroups-XXXXXX";
};

TEST_F(Cgroups, TheTightestAncestorWinsInVersion2) {
  write("self", "0::/jobs/mine");
  write("jobs/memory.max", "1000");
  write("jobs/cpu.max", "max 100000");
  write("jobs/mine/memory.max", "max");
  write("jobs/mine/cpu.max", "150000 100000");
  EXPECT_EQ(read().memory, 1000);
  EXPECT_EQ(read().cores, 1.5);
}

TEST_F(Cgroups, AContainerSeesItsVersion1GroupAtTheRoot) {
  write("self", "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc");
  write("memory/memory.limit_in_bytes", "2000");
  write("cpu,cpuacct/cpu.cfs_quota_us", "-1");
  write("cpu,cpuacct/cpu.cfs_period_us", "100000");
  EXPECT_EQ(read().memory, 2000);
  EXPECT_EQ(read().cores, std::nullopt);
  write("cpu,cpuacct/cpu.cfs_quota_us", "300000");
  EXPECT_EQ(read().cores, 3);
}

TEST(Jobs, RunEachTaskOnceAndPassOnExceptions) {
  const Resources resources;
  Job job(resources);
  std::vector<int> runs(1000);
  job.for_each(1000, job.threads(), [&](int64_t task, int worker) {
    EXPECT_LT(worker, job.threads());
    ++runs[task];
  });
  EXPECT_THAT(runs, ::testing::Each(1));
  const auto fail_once = [](int64_t task, int /*worker*/) {
    if (task == 500) throw InputError("task 500");
  };
  EXPECT_THROW(job.for_each(1000, job.threads(), fail_once), InputError);
}

TEST(Jobs, CancellationStopsTasksThatOtherThreadsAreIn) {
  const Resources resources{.progress = [](const Progress&) { throw InputError("stop"); }};
  Job job(resources);
  const auto endless = [&](int64_t /*task*/, int /*worker*/) {
    while (true) job.advance();
  };
  EXPECT_THROW(job.for_each(8, job.threads(), endless), InputError);
}

TEST(Jobs, SortAsOneThreadWould) {
  const Resources resources;
  Job job(resources);
  std::mt19937 random(1);
  for (const int count : {0, 1, 2, 3, 1001}) {
    std::vector<unsigned> values(count);
    std::ranges::generate(values, [&] { return random() % 50; });
    std::vector<unsigned> wanted = values;
    std::ranges::sort(wanted);
    sort(std::span(values), std::less(), job.threads(), job);
    EXPECT_EQ(values, wanted);
  }
}

TEST(TopK, MergedHalvesEqualAFullSort) {
  const Resources resources;
  Job job(resources);
  std::mt19937 random(1);
  for (const int64_t k : {1, 2, 7, 100, 400}) {
    std::vector<Scored> pairs(300);
    for (int64_t id = 0; id < 300; ++id) pairs[id] = {static_cast<double>(random() % 20), id};
    std::ranges::shuffle(pairs, random);
    TopK halves[] = {TopK(k), TopK(k)};
    for (const Scored& pair : pairs) halves[random() % 2].offer(pair);
    halves[0].merge(halves[1]);
    std::ranges::sort(pairs, {}, [](const Scored& pair) { return std::pair(-pair.key, pair.id); });
    pairs.resize(std::min<int64_t>(k, 300));
    EXPECT_TRUE(std::ranges::equal(halves[0].sorted(job), pairs, {}, &Scored::id, &Scored::id))
        << k;
  }
}

}  // namespace
}  // namespace ilk
