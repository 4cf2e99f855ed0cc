// Search results as a text table: query, rank, id, score.
#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "ilk/search.hpp"
#include "io/output_file.hpp"

namespace ilk::io {

/// The separator that the suffix of `path` asks for. Throws if it asks for another format.
char result_separator(const std::filesystem::path& path);

class ResultWriter {
 public:
  /// Opens the output at once, so that a bad path is reported before the search and not after it.
  ResultWriter(const std::filesystem::path& path, std::span<const std::filesystem::path> inputs,
               Job& job);

  /// Queries are numbered on from the previous batch.
  void write(const SearchResult& batch);
  void commit();
  [[nodiscard]] bool is_regular() const { return file_.is_regular(); }

 private:
  void flush();

  Job& job_;
  char separator_;
  OutputFile file_;
  std::string buffer_;
  size_t filled_ = 0;
  int64_t query_ = 0;
};

}  // namespace ilk::io
