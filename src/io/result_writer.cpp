// Formats results into a buffer, with the shortest digits that read back as the same float64.
#include "io/result_writer.hpp"

#include <fmt/compile.h>
#include <fmt/format.h>

#include "io/format.hpp"

namespace ilk::io {
namespace {

constexpr size_t flush_bytes = size_t{128} << 10;
constexpr size_t longest_line = 128;  // three integers of 20 characters and a score of 24

}  // namespace

char result_separator(const std::filesystem::path& path) {
  const std::string suffix = suffix_of(path);
  if (names_other_than_text(suffix)) {
    throw InputError(fmt::format("{}: ilk does not write results as .{}: use .tsv or .csv",
                                 path.string(), suffix));
  }
  return suffix == "csv" ? ',' : '\t';
}

ResultWriter::ResultWriter(const std::filesystem::path& path,
                           std::span<const std::filesystem::path> inputs, Job& job)
    : job_(job),
      separator_(result_separator(path)),
      file_(path, inputs, job),
      buffer_(fmt::format("query{0}rank{0}id{0}score\n", separator_)),
      filled_(buffer_.size()) {
  buffer_.resize(flush_bytes + longest_line);
}

void ResultWriter::write(const SearchResult& batch) {
  job_.begin("writing", static_cast<double>(batch.queries));
  size_t cell = 0;
  for (int64_t row = 0; row < batch.queries; ++row, ++query_) {
    for (int64_t rank = 0; rank < batch.k; ++rank, ++cell) {
      const char* end =
          fmt::format_to(&buffer_[filled_], FMT_COMPILE("{}{}{}{}{}{}{}\n"), query_, separator_,
                         rank, separator_, batch.ids[cell], separator_, batch.scores[cell]);
      filled_ = static_cast<size_t>(end - buffer_.data());
      if (filled_ >= flush_bytes) flush();
    }
    job_.advance(1);
  }
  flush();
}

void ResultWriter::flush() {
  file_.write({buffer_.data(), filled_});
  filled_ = 0;
}

void ResultWriter::commit() {
  flush();
  file_.commit();
}

}  // namespace ilk::io
