// A fixture that runs a test on each SIMD target and on each GPU path.
#pragma once

#include <gtest/gtest.h>

#include <bit>
#include <cstdlib>
#include <string>
#include <vector>

#include "core/plugin.hpp"
#include "core/simd.hpp"
#include "ilk/search.hpp"

namespace ilk::testing {

/// `cuda` is the GPU's best path, which on Hopper is wgmma.
inline std::vector<std::string> back_ends() {
  std::vector<std::string> found = instruction_sets();
  found.insert(found.end(), {"cuda", "cuda_mma"});
  return found;
}

inline std::string name_of(const ::testing::TestParamInfo<std::string>& info) { return info.param; }

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread reads the environment between tests
class OnBackEnd : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (!on_gpu()) {
      use_instruction_set(GetParam());
      return;
    }
    setenv("ILK_CUDA_KERNEL", GetParam() == "cuda_mma" ? "mma" : "", 1);
    const std::string problem = gpu_problem(0);
    if (problem.empty()) return;
    const char* required = std::getenv("ILK_REQUIRE_GPU");
    if (required != nullptr && std::string(required) == "1") FAIL() << problem;
    GTEST_SKIP() << problem;
  }

  void TearDown() override {
    use_instruction_set(instruction_sets().front());
    unsetenv("ILK_CUDA_KERNEL");
  }

  static bool on_gpu() { return GetParam().starts_with("cuda"); }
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
