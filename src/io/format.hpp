// The formats of matrix files, and how a name selects one.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace ilk::io {

enum class Format : std::uint8_t { npy, fvecs, csv };

/// Reads the value of `LoadOptions::format`, in any letter case.
Format parse_format(std::string_view name);
/// The format that the suffix names, looking through `.gz` and `.zst`. Throws for a foreign one.
std::optional<Format> format_by_suffix(const std::filesystem::path& path);

/// The last suffix in lower case, without its dot.
std::string suffix_of(const std::filesystem::path& path);
/// Whether the suffix promises something other than a plain text table.
bool names_other_than_text(std::string_view suffix);

}  // namespace ilk::io
