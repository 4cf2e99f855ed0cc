// Reading matrices from files.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "ilk/error.hpp"
#include "ilk/matrix.hpp"
#include "ilk/resources.hpp"
#include "ilk/source.hpp"

namespace ilk {

struct LoadOptions {
  /// A name from docs/formats.md. Empty goes by the suffix, or else by the first bytes.
  std::string format{};
  /// CSV: whether the first row holds column names. Unset decides, or stops if that is ambiguous.
  std::optional<bool> header{};
  Resources resources{};
  /// CSV: the column that names the rows, by its name or its number from 0. Empty decides.
  std::string id_column{};
  /// safetensors: which tensor. Empty takes the only matrix.
  std::string tensor{};
  /// What numbers written as text are rounded to: float32 or float64. Unset is float64 for Matrix
  /// Market and LIBSVM, and float32 for the other formats.
  std::optional<ElementType> text_type{};
  /// LIBSVM: the width of the rows, beyond which a feature is an error. 0 takes it from the files.
  std::int64_t columns = 0;
};

/// The rows of the files, one after the other. `-` is standard input; gzip and zstd are unpacked.
std::unique_ptr<RowSource> open_rows(std::span<const std::filesystem::path> paths,
                                     const LoadOptions& options = {});

/// Reads a whole file into host memory, in its own element type.
Matrix load(const std::filesystem::path& path, const LoadOptions& options = {});
/// Reads all that a source has.
Matrix load(RowSource& source, const Resources& resources = {});

}  // namespace ilk
