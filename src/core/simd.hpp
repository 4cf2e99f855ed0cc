// The choice of instruction set.
#pragma once

#include <string>

namespace ilk {

/// Applies the environment's `ILK_SIMD`, once. Call it before dispatching through Highway.
void choose_instruction_set();
/// Highway's name for the target that kernels run on.
std::string instruction_set();

}  // namespace ilk
