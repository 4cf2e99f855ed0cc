// Writes a search's results as they arrive, in the format that the file's name asks for.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/job.hpp"
#include "ilk/search.hpp"

namespace ilk::io {

struct ResultOptions {
  std::filesystem::path path = "-";
  /// tsv, csv, jsonl, npy, ivecs or big-ann. Empty goes by the suffix.
  std::string format{};
  /// Also a table of the scores: .npy, .fvecs or .fbin.
  std::optional<std::filesystem::path> scores{};
  /// Whether queries differ in their number of results, which no table of arrays can hold.
  bool ragged = false;

  /// Throws what `ResultWriter` would, without touching a file.
  void check() const;
};

/// What the numbers in a batch mean.
struct ResultLabels {
  Metric metric = Metric::ip;
  /// Null where there are none, and so in every batch. A number beyond them stands for itself.
  const Names* queries = nullptr;
  const Names* items = nullptr;
};

class ResultFile;

class ResultWriter {
 public:
  /// Opens the outputs at once, so that a bad path is reported before the search and not after it.
  ResultWriter(const ResultOptions& options, std::span<const std::filesystem::path> inputs,
               Job& job);
  ~ResultWriter();

  /// Takes at least one batch before `commit`.
  void write(const ResultBatch& batch, const ResultLabels& labels = {});
  /// No file appears until all of them are safely on the disk.
  void commit();
  [[nodiscard]] bool is_regular() const;

 private:
  std::vector<std::unique_ptr<ResultFile>> files_;
};

}  // namespace ilk::io
