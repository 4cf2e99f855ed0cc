// The plug-in's copies. `CudaPlugin` describes them.
#pragma once

#include "core/plugin.hpp"

namespace ilk::cuda {

void copy(int gpu, void* to, const void* from, size_t bytes, void* stream);
std::shared_ptr<Channel> channel(int gpu, size_t bytes);
bool is_pinned(const void* memory);
void gather(void* to, const RowSet& from, Job& job);

}  // namespace ilk::cuda
