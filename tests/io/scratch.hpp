// A fixture with a folder of its own, in which tests write files and load them.
#pragma once

#include <gmock/gmock.h>
#include <zstd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "core/csr.hpp"
#include "ilk/io.hpp"

namespace ilk {

namespace fs = std::filesystem;
using testing::HasSubstr;
using Rows = std::vector<std::vector<float>>;

using Words = std::vector<std::string>;

inline Rows rows_of(const Matrix& matrix) {
  if (matrix.is_sparse()) {
    const Resources resources;
    Job job(resources);
    return rows_of(to_dense(RowSet(matrix), matrix.columns(), job));
  }
  Rows rows(matrix.rows(), std::vector<float>(matrix.columns()));
  for (std::int64_t row = 0; row < matrix.rows(); ++row) {
    convert(rows[row].data(), ElementType::float32, matrix.view().row(row), matrix.type(),
            matrix.columns());
  }
  return rows;
}

inline Words names_of(const RowSource& source) {
  Words words;
  for (std::int64_t row = 0; source.names() != nullptr && row < source.names()->size(); ++row) {
    words.emplace_back((*source.names())[row]);
  }
  return words;
}

template <class T>
std::string bytes_in(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

inline std::string npy(const std::string& shape, const std::string& data,
                       const std::string& descr = "'<f4'", bool fortran = false, char version = 1) {
  const std::string dict = "{'descr': " + descr +
                           ", 'fortran_order': " + (fortran ? "True" : "False") +
                           ", 'shape': " + shape + ", }\n";
  return std::string("\x93NUMPY") + version + '\0' +
         bytes_in<size_t>({dict.size()}).substr(0, version == 1 ? 2 : 4) + dict + data;
}

inline std::string fvecs(const Rows& rows) {
  std::string bytes;
  for (const auto& row : rows)
    bytes += bytes_in<int>({static_cast<int>(row.size())}) + bytes_in(row);
  return bytes;
}

class Scratch : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = testing::TempDir() + "ilk-XXXXXX";
    ASSERT_NE(mkdtemp(pattern.data()), nullptr);
    folder = pattern;
  }
  void TearDown() override { fs::remove_all(folder); }

  fs::path write(const std::string& name, const std::string& bytes) {
    std::ofstream(folder / name, std::ios::binary) << bytes;
    return folder / name;
  }

  std::string content(const std::string& name) {
    std::ostringstream bytes;
    bytes << std::ifstream(folder / name, std::ios::binary).rdbuf();
    return bytes.str();
  }

  Rows read(const std::string& name, const std::string& bytes, const LoadOptions& options = {}) {
    return rows_of(load(write(name, bytes), options));
  }

  Words names(const std::string& name, const std::string& bytes, const LoadOptions& options = {}) {
    const auto source = open_rows(std::vector{write(name, bytes)}, options);
    load(*source);
    return names_of(*source);
  }

  static std::string zstd(const std::string& bytes) {
    std::string packed(ZSTD_compressBound(bytes.size()), '\0');
    packed.resize(ZSTD_compress(packed.data(), packed.size(), bytes.data(), bytes.size(), 1));
    return packed;
  }

  /// The message of the `InputError`, without the folder.
  std::string refusal(const std::string& name, const std::string& bytes,
                      const LoadOptions& options = {}) {
    try {
      return "read " + testing::PrintToString(read(name, bytes, options));
    } catch (const InputError& error) {
      const std::string message = error.what();
      return message.starts_with(folder.string()) ? message.substr(folder.string().size() + 1)
                                                  : message;
    }
  }

  fs::path folder;
};

}  // namespace ilk
