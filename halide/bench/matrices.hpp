// The benchmark's matrices: real ones from files, and generated ones that exceed the cache.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "ilk/matrix.hpp"

namespace ilk::halide {

struct Case {
  std::string group;
  std::string name;
  std::function<Matrix()> make;  ///< tidy float32 rows, with values from -1 to 1
};

/// Those in `dlmc`, `suitesparse` and `snap` under `folder`, if any, and then the generated ones.
std::vector<Case> list_cases(const std::filesystem::path& folder);

}  // namespace ilk::halide
