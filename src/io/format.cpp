// The table of suffixes.
#include "io/format.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/text.hpp"
#include "ilk/error.hpp"

namespace ilk::io {
namespace {

std::optional<Format> format_named(std::string_view name) {
  if (name == "npy") return Format::npy;
  if (name == "fvecs") return Format::fvecs;
  if (name == "csv" || name == "tsv" || name == "txt") return Format::csv;
  return {};
}

bool is_compression(std::string_view suffix) { return suffix == "gz" || suffix == "zst"; }

// Formats that ilk neither reads nor writes. Some would pass for one that it does: ivecs for fvecs.
bool is_foreign(std::string_view suffix) {
  constexpr auto suffixes = std::to_array<std::string_view>(
      {"arrow", "bin",   "bvecs",       "bz2",   "fbin",  "feather", "h5",     "hdf5", "i8bin",
       "ibin",  "ivecs", "json",        "jsonl", "mat",   "mtx",     "ndjson", "npz",  "parquet",
       "pkl",   "pt",    "safetensors", "tar",   "u8bin", "xls",     "xlsx",   "xz",   "zip"});
  return std::ranges::find(suffixes, suffix) != suffixes.end();
}

}  // namespace

Format parse_format(std::string_view name) {
  if (const auto format = format_named(ascii_lower(name))) return *format;
  throw InputError(fmt::format("unknown format '{}': use npy, fvecs or csv", name));
}

std::optional<Format> format_by_suffix(const std::filesystem::path& path) {
  const std::string suffix = suffix_of(is_compression(suffix_of(path)) ? path.stem() : path);
  if (is_foreign(suffix)) {
    throw InputError(fmt::format(
        "{}: ilk does not read .{} files: convert it to npy, fvecs or csv, or name its format if "
        "it is one of those",
        path.string(), suffix));
  }
  return format_named(suffix);
}

std::string suffix_of(const std::filesystem::path& path) {
  return ascii_lower(path.extension().string()).erase(0, 1);
}

bool names_other_than_text(std::string_view suffix) {
  return is_compression(suffix) || is_foreign(suffix) ||
         format_named(suffix).value_or(Format::csv) != Format::csv;
}

}  // namespace ilk::io
