// Lets `ILK_SIMD` hold Highway to an older instruction set than the CPU has.
#include "core/simd.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <hwy/targets.h>

#include <cstdlib>
#include <vector>

#include "core/text.hpp"
#include "ilk/error.hpp"

namespace ilk {

void choose_instruction_set() {
  [[maybe_unused]] static const bool chosen = [] {
    const char* wanted = std::getenv("ILK_SIMD");  // NOLINT(concurrency-mt-unsafe)
    if (wanted == nullptr || *wanted == '\0') return false;
    std::vector<std::string> names;
    for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
      names.emplace_back(hwy::TargetName(target));
      if (ascii_lower(names.back()) != ascii_lower(wanted)) continue;
      hwy::DisableTargets(target - 1);  // better targets have lower bits
      return true;
    }
    throw InputError(
        fmt::format("ILK_SIMD is '{}', but this CPU runs {}", wanted, fmt::join(names, ", ")));
  }();
}

std::string instruction_set() {
  choose_instruction_set();
  return hwy::TargetName(hwy::SupportedAndGeneratedTargets().front());
}

}  // namespace ilk
