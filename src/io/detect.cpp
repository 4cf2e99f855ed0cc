// Chooses a file's reader, and says what a file is where its name says something else.
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "io/cells.hpp"
#include "io/container.hpp"
#include "io/format.hpp"
#include "io/reader.hpp"

namespace ilk::io {
namespace {

/// Binary headers hold small integers, and so control characters.
bool looks_like_text(Source& source) {
  const std::string_view start = source.peek(256).substr(0, 256);
  return start.size() >= 4 && std::ranges::none_of(start, is_control);
}

/// For the formats without a magic, whose first bytes may spell gzip's.
bool fits_as_it_is(Source& source, const Format& format) {
  if (format.family == Family::vecs) return is_plain_vecs(source, format.type);
  if (format.family == Family::bin) return is_plain_bin(source, format.type);
  return format.family == Family::safetensors && is_safetensors(source);
}

/// A hint to end a message with, or nothing.
std::string formats_that_fit(Source& source) {
  std::string names;
  for (const Format& format : all_formats()) {
    if (!fits_as_it_is(source, format)) continue;
    names += fmt::format("{}{}", names.empty() ? "" : " or ", format.name);
  }
  return names.empty() ? ""
                       : fmt::format("; it would fit {}: rename it, or name its format", names);
}

void refuse_foreign(Source& source, const std::filesystem::path& path, std::string_view suffix) {
  const std::string_view start = source.peek(8);
  const bool hdf5 = start.starts_with("\x89HDF\r\n") || suffix == "h5" || suffix == "hdf5";
  if (hdf5 || start.starts_with("PAR1\x15") || suffix == "parquet") {
    source.refuse(
        fmt::format("{0} is read by the Python package alone: call ilk.search(\"{1}\", queries) or "
                    "ilk.load(\"{1}\") there, or make an index for the command line with "
                    "ilk.write_index(\"{1}\", \"items.ilk\")",
                    hdf5 ? "HDF5" : "Parquet", source.name()));
  }
  if (start.starts_with("\xba\x16\x4f\x2f")) {
    source.refuse("this is a fastText model, not its vectors: give the .vec file");
  }
  if (Container::recognises(path)) {
    source.refuse(
        "this is a saved index, not a file of vectors: give it alone as the items of a search "
        "(ilk.Index.load in Python)");
  }
  if (Container::starts_one(start)) {
    source.refuse("this is a saved index, which is mapped: give it as a plain, unpacked file");
  }
  if (is_foreign(suffix)) {
    source.refuse(fmt::format(
        "ilk does not read .{} files: convert it to npy or csv, or name its format if the suffix "
        "is wrong",
        suffix));
  }
}

std::optional<Format> format_by_magic(Source& source) {
  if (source.peek(npy_magic.size()).starts_with(npy_magic)) return parse_format("npy");
  if (is_safetensors(source)) return parse_format("safetensors");
  if (is_zip(source)) return parse_format("npz");
  return {};
}

Format format_by_content(Source& source, std::string_view suffix, const LoadOptions& options) {
  if (const auto format = format_by_magic(source)) return *format;
  if (is_matrix_market(source)) return parse_format("mtx");
  if (suffix == "vec" || suffix == "bin" ? has_word2vec_header(source) : is_word2vec(source)) {
    return parse_format("word2vec");
  }
  // Without a magic, rows of integers would read as well as rows of floats.
  if (suffix != "txt" && source.peek(8).substr(0, 8).find('\0') != std::string_view::npos) {
    const std::string fits = formats_that_fit(source);
    source.refuse("this is neither UTF-8 text nor a format that names itself" +
                  (fits.empty() ? ": if it is fvecs, fbin or the like, name its format" : fits));
  }
  const bool table = options.header.value_or(false) || !options.id_column.empty();
  if (!table && is_libsvm(source)) return parse_format("libsvm");
  return parse_format(!table && is_glove(source) ? "glove" : "csv");
}

void check_label(Source& source, const Format& format) {
  if (fits_as_it_is(source, format)) return;
  const auto actual = format_by_magic(source);
  const bool text = format.family >= Family::word2vec;
  if (actual ? actual->family != format.family : !text && looks_like_text(source)) {
    source.refuse(fmt::format("this is {}, not {}: rename it, or name its format",
                              actual ? actual->name : "text", format.name));
  }
}

/// int32 and float32 have one size, but each read as the other gives values that data never has.
void check_kind(Source& source, const Format& format) {
  const bool has_type = format.family == Family::vecs || format.family == Family::bin;
  if (!has_type || size_of(format.type) != 4) return;
  const std::string_view start = source.peek(4096).substr(0, 4096);
  if (start.size() < 8) return;
  std::vector<std::uint32_t> words(start.size() / 4);
  std::memcpy(words.data(), start.data(), 4 * words.size());
  // What is left without the header, the row lengths, zeros and the -1 of a missing id.
  std::erase_if(words, [first = words[0], second = words[1]](std::uint32_t word) {
    return word == first || word == second || word == 0 || word == ~0U;
  });
  const bool floats = format.type == ElementType::float32;
  const auto is_odd = [&](std::uint32_t word) {
    const std::uint32_t exponent = (word >> 23) & 0xffU;
    return floats ? word < 1U << 23 : exponent > 127 - 24 && exponent < 127 + 16;
  };
  if (words.size() < 16 || !std::ranges::all_of(words, is_odd)) return;
  source.refuse(fmt::format(
      "the values look like {}, not {}: rename it to .{}{}, or name its format as {} to read it so",
      floats ? "int32" : "float32", to_string(format.type), floats ? 'i' : 'f',
      format.name.substr(1), format.name));
}

std::unique_ptr<RowSource> open_as(const Format& format, Source& source, const LoadOptions& options,
                                   Names& names) {
  switch (format.family) {
    case Family::npy:
      return open_npy(source);
    case Family::vecs:
      return open_vecs(source, format.type);
    case Family::bin:
      return open_bin(source, format.type);
    case Family::safetensors:
      return open_safetensors(source, options.tensor);
    case Family::npz:
      return open_npz(source);
    case Family::mtx:
      return open_matrix_market(source, options.text_type.value_or(ElementType::float64));
    case Family::libsvm:
      return open_libsvm(source, options.text_type.value_or(ElementType::float64), options.columns,
                         names);
    case Family::word2vec:
      return open_word2vec(source, options.text_type.value_or(ElementType::float32), names);
    case Family::glove:
      return open_glove(source, options.text_type.value_or(ElementType::float32), names);
    default:
      return open_csv(source, options, names);
  }
}

}  // namespace

std::unique_ptr<RowSource> open_reader(Source& source, const std::filesystem::path& path,
                                       const LoadOptions& options, Names& names) {
  const bool stated = !options.format.empty();
  const std::string suffix = stated ? "" : unpacked_suffix_of(path);
  const auto named = stated ? parse_format(options.format) : format_by_suffix(suffix);
  if (!named || !fits_as_it_is(source, *named)) {
    source.unpack();
    refuse_foreign(source, path, suffix);
  }
  if (!named) return open_as(format_by_content(source, suffix, options), source, options, names);
  check_label(source, *named);
  const bool fits = fits_as_it_is(source, *named);
  if (!stated && (fits || !source.bytes_left())) check_kind(source, *named);
  const std::string others = fits ? "" : formats_that_fit(source);
  try {
    return open_as(*named, source, options, names);
  } catch (const InputError& error) {
    throw InputError(error.what() + others);
  }
}

}  // namespace ilk::io
