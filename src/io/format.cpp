// The table of formats and suffixes.
#include "io/format.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/text.hpp"
#include "ilk/error.hpp"
#include "io/cells.hpp"

namespace ilk::io {
namespace {

constexpr auto formats = std::to_array<Format>({{"npy", Family::npy},
                                                {"fvecs", Family::vecs},
                                                {"ivecs", Family::vecs, ElementType::int32},
                                                {"bvecs", Family::vecs, ElementType::uint8},
                                                {"fbin", Family::bin},
                                                {"f16bin", Family::bin, ElementType::float16},
                                                {"u8bin", Family::bin, ElementType::uint8},
                                                {"i8bin", Family::bin, ElementType::int8},
                                                {"ibin", Family::bin, ElementType::int32},
                                                {"safetensors", Family::safetensors},
                                                {"npz", Family::npz},
                                                {"mtx", Family::mtx},
                                                {"libsvm", Family::libsvm},
                                                {"word2vec", Family::word2vec},
                                                {"glove", Family::glove},
                                                {"csv", Family::csv}});

bool is_compression(std::string_view suffix) { return suffix == "gz" || suffix == "zst"; }

}  // namespace

std::span<const Format> all_formats() { return formats; }

Format parse_format(std::string_view name) {
  std::string_view usual = name;
  if (name.starts_with('.')) usual.remove_prefix(1);
  if (is_one_of(usual, {"vec", "fasttext"})) usual = "word2vec";
  if (is_one_of(usual, {"txt"})) usual = "csv";
  if (const auto format = format_by_suffix(ascii_lower(usual))) return *format;
  std::string known;
  for (const Format& format : std::span(formats).first(formats.size() - 1)) {
    known += fmt::format("{}{}", known.empty() ? "" : ", ", format.name);
  }
  throw InputError(
      fmt::format("unknown format '{}': use {} or {}", name, known, formats.back().name));
}

std::optional<Format> format_by_suffix(std::string_view suffix) {
  if (suffix == "tsv") suffix = "csv";
  if (suffix == "mm") suffix = "mtx";
  if (suffix == "svm" || suffix == "svmlight") suffix = "libsvm";
  if (suffix == "gt") suffix = "ibin";
  const auto* found = std::ranges::find(formats, suffix, &Format::name);
  return found != formats.end() ? std::optional(*found) : std::nullopt;
}

bool is_foreign(std::string_view suffix) {
  return is_one_of(suffix, {"arrow", "bz2", "feather", "h5", "hdf5", "json", "jsonl", "mat",
                            "ndjson", "parquet", "pkl", "pt", "tar", "xls", "xlsx", "xz", "zip"});
}

void check_text_type(ElementType type) {
  if (type == ElementType::float32 || type == ElementType::float64) return;
  throw InputError(
      fmt::format("text cannot be read as {}: use float32 or float64", to_string(type)));
}

void check_columns(std::int64_t columns) {
  if (columns >= 0 && columns <= max_sparse_columns) return;
  throw InputError(fmt::format("columns is {}: give 1 to {}, or 0 for as many as the files have",
                               columns, max_sparse_columns));
}

std::string suffix_of(const std::filesystem::path& path) {
  return ascii_lower(path.extension().string()).erase(0, 1);
}

std::string unpacked_suffix_of(const std::filesystem::path& path) {
  return suffix_of(is_compression(suffix_of(path)) ? path.stem() : path);
}

bool names_other_than_text(std::string_view suffix) {
  const auto format = format_by_suffix(suffix);
  return is_compression(suffix) || is_foreign(suffix) || suffix == "bin" || suffix == "ilk" ||
         (format && format->family != Family::csv);
}

}  // namespace ilk::io
