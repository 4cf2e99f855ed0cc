// Results as TSV, CSV or JSON Lines, with the shortest digits that read back as the same float64.
#include <fmt/compile.h>
#include <fmt/format.h>

#include <array>
#include <utility>

#include "io/quoting.hpp"
#include "io/result_file.hpp"

namespace ilk::io {
namespace {

constexpr size_t flush_bytes = size_t{128} << 10;

class ResultText final : public ResultFile {
 public:
  explicit ResultText(const ResultTarget& target)
      : ResultFile(target),
        format_(target.format),
        json_(format_ == ResultFormat::jsonl),
        separator_(format_ == ResultFormat::tsv ? '\t' : ',') {}

  void write(const ResultBatch& batch, const ResultLabels& labels) override {
    if (!std::exchange(started_, true) && !json_) add_header(labels);
    for (int64_t i = 0; i < batch.queries; ++i) {
      query_name_.clear();
      add_name(query_name_, "query_name", labels.queries, batch.query(i));
      const int64_t first = batch.start(i);
      for (int64_t at = first; at < batch.start(i + 1); ++at) {
        if (batch.ids[at] == no_id) continue;
        add_numbers(batch.query(i), at - first, batch.ids[at], batch.scores[at]);
        if (labels.queries != nullptr) buffer_ += query_name_;
        add_name(buffer_, "name", labels.items, batch.ids[at]);
        if (json_) buffer_ += '}';
        buffer_ += '\n';
        if (buffer_.size() >= flush_bytes) flush();
      }
    }
    flush();
  }

 private:
  void add_header(const ResultLabels& labels) {
    buffer_ = fmt::format("query{0}rank{0}id{0}score", separator_);
    if (labels.queries != nullptr) buffer_ += fmt::format("{}query_name", separator_);
    if (labels.items != nullptr) buffer_ += fmt::format("{}name", separator_);
    buffer_ += '\n';
  }

  void add_numbers(int64_t query, int64_t rank, int64_t id, double score) {
    std::array<char, 128> line;  // three integers of 20 characters, a score of 24, and the keys
    const char* end =
        json_ ? fmt::format_to(line.data(),
                               FMT_COMPILE("{{\"query\":{},\"rank\":{},\"id\":{},\"score\":{}"),
                               query, rank, id, score)
              : fmt::format_to(line.data(), FMT_COMPILE("{}{}{}{}{}{}{}"), query, separator_, rank,
                               separator_, id, separator_, score);
    buffer_.append(line.data(), end - line.data());
  }

  void add_name(std::string& to, std::string_view key, const Names* names, int64_t row) const {
    if (names == nullptr) return;
    const bool named = row >= 0 && row < names->size();
    const std::string number = named ? "" : fmt::to_string(row);
    const std::string_view name = named ? (*names)[row] : number;
    to += separator_;
    if (json_) {
      to.append("\"").append(key).append("\":");
      append_json_string(to, name);
    } else if (format_ == ResultFormat::csv) {
      append_csv_cell(to, name);
    } else {
      append_tsv_cell(to, name);
    }
  }

  void flush() {
    file.write(buffer_);
    buffer_.clear();
  }

  ResultFormat format_;
  bool json_;
  char separator_;
  bool started_ = false;
  std::string buffer_;
  std::string query_name_;
};

}  // namespace

std::unique_ptr<ResultFile> open_result_text(const ResultTarget& target) {
  return std::make_unique<ResultText>(target);
}

}  // namespace ilk::io
