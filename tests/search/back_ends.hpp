// A fixture that runs a test on each SIMD target and on each GPU path.
#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <bit>
#include <cstdlib>
#include <string>
#include <vector>

#include "core/plugin.hpp"
#include "ilk/search.hpp"

namespace ilk::testing {

struct BackEnd {
  std::string name;
  std::int64_t target;  ///< Highway's, or 0 for the GPU
};

inline void PrintTo(const BackEnd& back_end, std::ostream* out) { *out << back_end.name; }

inline std::vector<BackEnd> simd_targets() {
  std::vector<BackEnd> found;
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    found.push_back({hwy::TargetName(target), target});
  }
  return found;
}

/// `cuda` is the GPU's best path, which on Hopper is wgmma.
inline std::vector<BackEnd> back_ends() {
  std::vector<BackEnd> found = simd_targets();
  found.push_back({"cuda", 0});
  found.push_back({"cuda_mma", 0});
  return found;
}

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread reads the environment between tests
class OnBackEnd : public ::testing::TestWithParam<BackEnd> {
 protected:
  void SetUp() override {
    hwy::SetSupportedTargetsForTest(GetParam().target);
    hwy::GetChosenTarget().DeInit();
    if (!on_gpu()) return;
    setenv("ILK_CUDA_KERNEL", GetParam().name == "cuda_mma" ? "mma" : "", 1);
    const std::string problem = gpu_problem(0);
    if (problem.empty()) return;
    const char* required = std::getenv("ILK_REQUIRE_GPU");
    if (required != nullptr && std::string(required) == "1") FAIL() << problem;
    GTEST_SKIP() << problem;
  }

  void TearDown() override {
    hwy::SetSupportedTargetsForTest(0);
    hwy::GetChosenTarget().DeInit();
    unsetenv("ILK_CUDA_KERNEL");
  }

  static bool on_gpu() { return GetParam().target == 0; }
  static Device device() { return on_gpu() ? Device::cuda(0) : Device::cpu(); }
  static SearchOptions options(Metric metric) {
    return {.metric = metric, .resources = {.device = device()}};
  }
  static Index index(const MatrixView& items, Metric metric) {
    return Index(items, {.metric = metric, .resources = {.device = device()}});
  }
};
// NOLINTEND(concurrency-mt-unsafe)

inline ::testing::AssertionResult same_result(const SearchResult& found,
                                              const SearchResult& wanted) {
  if (found.queries != wanted.queries || found.k != wanted.k ||
      found.ids.size() != wanted.ids.size() || found.scores.size() != wanted.scores.size()) {
    return ::testing::AssertionFailure() << "the shape is " << found.queries << " x " << found.k
                                         << ", not " << wanted.queries << " x " << wanted.k;
  }
  for (size_t i = 0; i < wanted.ids.size(); ++i) {
    if (found.ids[i] != wanted.ids[i] || std::bit_cast<std::uint64_t>(found.scores[i]) !=
                                             std::bit_cast<std::uint64_t>(wanted.scores[i])) {
      return ::testing::AssertionFailure()
             << "query " << i / wanted.k << ", rank " << i % wanted.k << " is item " << found.ids[i]
             << " at " << found.scores[i] << ", not " << wanted.ids[i] << " at "
             << wanted.scores[i];
    }
  }
  return ::testing::AssertionSuccess();
}

inline constexpr Metric metrics[] = {Metric::ip, Metric::cosine, Metric::l2};

}  // namespace ilk::testing
