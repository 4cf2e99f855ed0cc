// The choice of instruction set.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ilk {

/// What this CPU and this build can run, best first: "AMX", then Highway's names for its targets.
const std::vector<std::string>& instruction_sets();

/// Applies the environment's `ILK_SIMD`, once. Call it before dispatching through Highway.
void choose_instruction_set();
/// For tests. No job may be running, and no index may be kept across the change.
void use_instruction_set(std::string_view name);

std::string instruction_set();
/// Whether kernels for AVX3_DL may use the matrix unit too.
bool uses_amx();

}  // namespace ilk
