// The readers of single files. Each borrows its source, and appends to the names that it is given.
#pragma once

#include <bit>
#include <memory>

#include "ilk/io.hpp"
#include "io/source.hpp"

namespace ilk::io {

static_assert(std::endian::native == std::endian::little, "binary formats are copied as they lie");

/// Chooses the reader by the options, the suffix or the first bytes.
std::unique_ptr<RowSource> open_reader(Source& source, const std::filesystem::path& path,
                                       const LoadOptions& options, Names& names);

std::unique_ptr<RowSource> open_npy(Source& source);
std::unique_ptr<RowSource> open_vecs(Source& source, ElementType type);
std::unique_ptr<RowSource> open_bin(Source& source, ElementType type);
std::unique_ptr<RowSource> open_safetensors(Source& source, std::string_view tensor);
std::unique_ptr<RowSource> open_word2vec(Source& source, ElementType text_type, Names& names);
std::unique_ptr<RowSource> open_glove(Source& source, ElementType text_type, Names& names);
std::unique_ptr<RowSource> open_csv(Source& source, const LoadOptions& options, Names& names);
// The readers of sparse rows read the whole file at once.
std::unique_ptr<RowSource> open_matrix_market(Source& source, ElementType text_type);
std::unique_ptr<RowSource> open_libsvm(Source& source, ElementType text_type, int64_t columns,
                                       Names& names);
std::unique_ptr<RowSource> open_npz(Source& source);

// These only peek. Formats without a magic are recognised by the size of a plain file.
inline constexpr std::string_view npy_magic = "\x93NUMPY";
bool is_plain_vecs(Source& source, ElementType type);
bool is_plain_bin(Source& source, ElementType type);
bool is_safetensors(Source& source);
bool has_word2vec_header(Source& source);
bool is_word2vec(Source& source);
bool is_glove(Source& source);
bool is_matrix_market(Source& source);
bool is_libsvm(Source& source);
bool is_zip(Source& source);

}  // namespace ilk::io
