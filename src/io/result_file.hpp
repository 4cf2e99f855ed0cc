// One output of results, and the encodings that it can have.
#pragma once

#include "io/output_file.hpp"
#include "io/result_writer.hpp"

namespace ilk::io {

enum class ResultFormat : std::uint8_t {
  tsv,
  csv,
  jsonl,
  npy_ids,
  ivecs,
  big_ann,
  npy_scores,
  fvecs,
  fbin,
};

struct ResultTarget {
  const std::filesystem::path& path;
  ResultFormat format;
  std::span<const std::filesystem::path> inputs;
  Job& job;
};

class ResultFile {
 public:
  explicit ResultFile(const ResultTarget& target) : file(target.path, target.inputs, target.job) {}
  ResultFile(const ResultFile&) = delete;
  ResultFile& operator=(const ResultFile&) = delete;
  virtual ~ResultFile() = default;

  virtual void write(const ResultBatch& batch, const ResultLabels& labels) = 0;
  /// Writes what had to wait for the last batch.
  virtual void finish() {}

  OutputFile file;
};

/// A line for each result.
std::unique_ptr<ResultFile> open_result_text(const ResultTarget& target);
/// A row for each query.
std::unique_ptr<ResultFile> open_result_array(const ResultTarget& target);

}  // namespace ilk::io
