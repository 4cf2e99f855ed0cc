// Reading matrices from files.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "ilk/error.hpp"
#include "ilk/matrix.hpp"
#include "ilk/resources.hpp"

namespace ilk {

struct LoadOptions {
  /// "npy", "fvecs" or "csv". Empty goes by the suffix, or else by the first bytes.
  std::string format{};
  /// CSV: whether the first row holds column names. Unset decides, or stops if that is ambiguous.
  std::optional<bool> header{};
  Resources resources{};
};

/// Reads a whole file into host memory. `-` is standard input; gzip and zstd are unpacked.
Matrix load(const std::filesystem::path& path, const LoadOptions& options = {});

}  // namespace ilk
