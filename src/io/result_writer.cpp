// Chooses the outputs' formats, and commits the outputs together.
#include "io/result_writer.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/text.hpp"
#include "io/cells.hpp"
#include "io/format.hpp"
#include "io/result_file.hpp"

namespace ilk::io {
namespace {

namespace fs = std::filesystem;

bool is_text(ResultFormat format) { return format <= ResultFormat::jsonl; }

std::optional<ResultFormat> format_named(std::string_view name) {
  if (name == "tsv") return ResultFormat::tsv;
  if (name == "csv") return ResultFormat::csv;
  if (is_one_of(name, {"jsonl", "ndjson"})) return ResultFormat::jsonl;
  if (name == "npy") return ResultFormat::npy_ids;
  if (name == "ivecs") return ResultFormat::ivecs;
  if (is_one_of(name, {"big-ann", "ibin", "bin", "gt"})) return ResultFormat::big_ann;
  return {};
}

ResultFormat format_of(const ResultOptions& options) {
  const std::string suffix = suffix_of(options.path);
  if (const auto format =
          format_named(options.format.empty() ? suffix : ascii_lower(options.format))) {
    return *format;
  }
  if (!options.format.empty()) {
    throw InputError(fmt::format(
        "unknown output format '{}': use tsv, csv, jsonl, npy, ivecs or big-ann", options.format));
  }
  if (!names_other_than_text(suffix)) return ResultFormat::tsv;
  throw InputError(fmt::format(
      "{}: ilk does not write results as .{}: use .tsv, .csv, .jsonl, .npy, .ivecs or .ibin",
      options.path.string(), suffix));
}

ResultFormat format_of_scores(const fs::path& path) {
  const std::string suffix = suffix_of(path);
  if (suffix == "npy") return ResultFormat::npy_scores;
  if (suffix == "fvecs") return ResultFormat::fvecs;
  if (suffix == "fbin") return ResultFormat::fbin;
  throw InputError(
      fmt::format("{}: a table of scores must end in .npy, .fvecs or .fbin", path.string()));
}

}  // namespace

void ResultOptions::check() const {
  const bool text = is_text(format_of(*this));
  if (scores) format_of_scores(*scores);
  if (ragged && (!text || scores)) {
    throw InputError(
        "a range search finds a different number of items for each query, which an array cannot "
        "hold: write .tsv, .csv or .jsonl, or give -k as well");
  }
}

ResultWriter::ResultWriter(const ResultOptions& options, std::span<const fs::path> inputs,
                           Job& job) {
  options.check();
  const auto open = [&](const fs::path& path, ResultFormat format) {
    const ResultTarget target{.path = path, .format = format, .inputs = inputs, .job = job};
    files_.push_back(is_text(format) ? open_result_text(target) : open_result_array(target));
  };
  open(options.path, format_of(options));
  if (!options.scores) return;
  open(*options.scores, format_of_scores(*options.scores));
  if (files_[0]->file.has_same_target(files_[1]->file)) {
    throw InputError(fmt::format("{}: the results go there too: choose another file for the scores",
                                 options.scores->string()));
  }
}

ResultWriter::~ResultWriter() = default;

void ResultWriter::write(const ResultBatch& batch, const ResultLabels& labels) {
  for (const auto& output : files_) output->write(batch, labels);
}

void ResultWriter::commit() {
  for (const auto& output : files_) output->finish();
  for (const auto& output : files_) output->file.sync();
  for (const auto& output : files_) output->file.commit();
}

bool ResultWriter::is_regular() const {
  return std::ranges::all_of(files_, [](const auto& output) { return output->file.is_regular(); });
}

}  // namespace ilk::io
