// Finds the instruction sets, and holds Highway to an older one on request.
#include "core/simd.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <hwy/targets.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include <algorithm>
#include <cstdlib>

#include "core/text.hpp"
#include "ilk/error.hpp"

namespace ilk {
namespace {

constexpr std::string_view amx = "AMX";

// The lists are never destroyed: other threads may still search while the process exits.
const std::vector<std::int64_t>& targets() {
  static const auto& found = *new std::vector(hwy::SupportedAndGeneratedTargets());
  return found;
}

bool start_amx() {
#ifdef __x86_64__
  constexpr unsigned tiles_and_int8 = 3U << 24;
  unsigned unused = 0;
  unsigned features = 0;
  __get_cpuid_count(7, 0, &unused, &unused, &unused, &features);
  // Linux makes a process ask first, as tiles enlarge its signal frames.
  constexpr int request_permission = 0x1023;
  constexpr int tile_data = 18;
  return targets().front() <= HWY_AVX3_DL && (features & tiles_and_int8) == tiles_and_int8 &&
         syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
#else
  return false;
#endif
}

std::string_view apply(std::string_view name) {
  const std::vector<std::string>& names = instruction_sets();
  const auto found = std::ranges::find(names, ascii_lower(name), ascii_lower);
  if (found == names.end()) {
    throw InputError(
        fmt::format("ILK_SIMD is '{}', but this CPU runs {}", name, fmt::join(names, ", ")));
  }
  const auto target = std::ranges::find(targets(), *found, hwy::TargetName);
  hwy::DisableTargets(target == targets().end() ? 0 : *target - 1);  // better ones have lower bits
  return *found;
}

std::string_view& chosen() {
  static std::string_view name = []() -> std::string_view {
    const char* wanted = std::getenv("ILK_SIMD");  // NOLINT(concurrency-mt-unsafe)
    if (wanted == nullptr || *wanted == '\0') return instruction_sets().front();
    return apply(wanted);
  }();
  return name;
}

}  // namespace

const std::vector<std::string>& instruction_sets() {
  static const auto& names = *[] {
    auto* found = new std::vector<std::string>;
    if (start_amx()) found->emplace_back(amx);
    for (const std::int64_t target : targets()) found->emplace_back(hwy::TargetName(target));
    return found;
  }();
  return names;
}

void choose_instruction_set() { chosen(); }
void use_instruction_set(std::string_view name) {
  std::string_view& current = chosen();
  current = apply(name);
}
std::string instruction_set() { return std::string(chosen()); }
bool uses_amx() { return chosen() == amx; }

}  // namespace ilk
