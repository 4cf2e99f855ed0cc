// The files that a folder or a pattern stands for.
#pragma once

#include <filesystem>
#include <span>
#include <vector>

namespace ilk::io {

/// Replaces each folder and each pattern such as `part-*.npy` by its files, with 9 before 10.
/// Other paths stay, in their order.
std::vector<std::filesystem::path> expand_paths(std::span<const std::filesystem::path> paths);

}  // namespace ilk::io
