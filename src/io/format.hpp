// The formats of matrix files, and how a name selects one.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "ilk/matrix.hpp"

namespace ilk::io {

/// Those from word2vec on may be text.
enum class Family : std::uint8_t {
  npy,
  vecs,
  bin,
  safetensors,
  npz,
  word2vec,
  glove,
  mtx,
  libsvm,
  csv
};

struct Format {
  std::string_view name;
  Family family;
  ElementType type = ElementType::float32;  ///< for vecs and bin, whose files do not say
};

std::span<const Format> all_formats();
/// Reads the value of `LoadOptions::format`, in any letter case.
Format parse_format(std::string_view name);
/// The format that the suffix settles, if any. `.txt`, `.vec` and `.bin` each stand for several.
std::optional<Format> format_by_suffix(std::string_view suffix);
/// Whether the suffix names a format that ilk has no reader for.
bool is_foreign(std::string_view suffix);

/// Throws unless text can be read as this type.
void check_text_type(ElementType type);
/// Throws unless `LoadOptions::columns` can be this.
void check_columns(std::int64_t columns);

/// The last suffix in lower case, without its dot.
std::string suffix_of(const std::filesystem::path& path);
/// The same, looking through `.gz` and `.zst`.
std::string unpacked_suffix_of(const std::filesystem::path& path);
/// Whether the suffix promises something other than a plain text table.
bool names_other_than_text(std::string_view suffix);

}  // namespace ilk::io
