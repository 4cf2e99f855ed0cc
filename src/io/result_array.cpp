// Results as arrays with a row for each query: npy, the vecs family, and big-ann's ground truth.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "io/reader.hpp"
#include "io/result_file.hpp"
#include "io/spill.hpp"

namespace ilk::io {
namespace {

template <class T>
std::string_view bytes_in(std::span<T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

/// Always 128 bytes, so that it can take the place of the one that was written first.
std::string npy_header(std::string_view code, int64_t rows, int64_t columns) {
  const std::string dict = fmt::format(
      "{{'descr': '{}', 'fortran_order': False, 'shape': ({}, {}), }}", code, rows, columns);
  constexpr char length = 118;
  return fmt::format("{}\1{}{}{}{:{}}\n", npy_magic, '\0', length, '\0', dict, length - 1);
}

/// Here a spill holds bytes, as rows of one.
void set_aside(Spill& spill, std::string_view bytes) {
  spill.append({bytes.data(), ElementType::uint8, std::ssize(bytes), 1});
}

class ResultArray final : public ResultFile {
 public:
  explicit ResultArray(const ResultTarget& target)
      : ResultFile(target), format_(target.format), name_(target.path.string()) {
    // A header counts the queries, which only the last batch tells.
    if (file.can_rewrite()) {
      file.write(header());
    } else if (!header().empty()) {
      body_.emplace(ElementType::uint8, 1, target.job.resources());
    }
    if (format_ == ResultFormat::big_ann)
      distances_.emplace(ElementType::uint8, 1, target.job.resources());
  }

  void write(const ResultBatch& batch, const ResultLabels& labels) override {
    using enum ResultFormat;
    k_ = batch.k;
    rows_ += batch.queries;
    const int64_t piece = std::max<int64_t>((int64_t{32} << 10) / std::max<int64_t>(k_, 1), 1);
    for (int64_t first = 0; first < batch.queries; first += piece) {
      const int64_t rows = std::min(piece, batch.queries - first);
      const auto ids = batch.ids.subspan(first * k_, rows * k_);
      const auto scores = batch.scores.subspan(first * k_, rows * k_);
      if (format_ == npy_ids || format_ == npy_scores) {
        add(format_ == npy_ids ? bytes_in(ids) : bytes_in(scores));
      } else if (format_ == fvecs || format_ == fbin) {
        add(packed(rows, [&](int64_t at) { return narrow(scores[at]); }));
      } else {
        add(packed(rows, [&](int64_t at) { return narrow(ids[at]); }));
      }
      if (!distances_) continue;
      // DiskANN and Faiss, which made the published files, leave Euclidean distances squared.
      const bool squared = labels.metric == Metric::l2;
      set_aside(*distances_, packed(rows, [&](int64_t at) {
        return narrow(squared ? scores[at] * scores[at] : scores[at]);
      }));
    }
  }

  void finish() override {
    if (file.can_rewrite()) file.rewrite_start(header());
    if (body_) {
      file.write(header());
      append(*body_);
    }
    if (distances_) append(*distances_);
  }

 private:
  [[nodiscard]] bool is_vecs() const {
    return format_ == ResultFormat::ivecs || format_ == ResultFormat::fvecs;
  }

  [[nodiscard]] std::string header() const {
    if (is_vecs()) return {};
    if (format_ == ResultFormat::npy_ids) return npy_header("<i8", rows_, k_);
    if (format_ == ResultFormat::npy_scores) return npy_header("<f8", rows_, k_);
    std::array shape{narrow(rows_), narrow(k_)};
    return std::string(bytes_in<std::int32_t>(shape));
  }

  /// Rows of 4-byte values, each after its length if the format has that.
  template <class Value>
  std::string_view packed(int64_t rows, Value value) {
    words_.resize(rows * (k_ + (is_vecs() ? 1 : 0)));
    std::int32_t* word = words_.data();
    for (int64_t row = 0; row < rows; ++row) {
      if (is_vecs()) *word++ = narrow(k_);
      for (int64_t at = row * k_; at < (row + 1) * k_; ++at) {
        *word++ = same_bits<std::int32_t>(value(at));
      }
    }
    return bytes_in<std::int32_t>(words_);
  }

  [[nodiscard]] std::int32_t narrow(int64_t value) const {
    if (value != static_cast<std::int32_t>(value)) refuse(fmt::to_string(value), "int32");
    return static_cast<std::int32_t>(value);
  }

  [[nodiscard]] float narrow(double value) const {
    if (std::abs(value) > std::numeric_limits<float>::max())
      refuse(fmt::to_string(value), "float32");
    return static_cast<float>(value);
  }

  [[noreturn]] void refuse(std::string_view value, std::string_view type) const {
    throw InputError(fmt::format("{}: {} does not fit this format's {}: write .npy or text instead",
                                 name_ == "-" ? "standard output" : name_, value, type));
  }

  void add(std::string_view bytes) { body_ ? set_aside(*body_, bytes) : file.write(bytes); }

  void append(Spill& spill) {
    std::string bytes(size_t{1} << 20, '\0');
    while (const size_t count = spill.read(bytes.data(), std::ssize(bytes))) {
      file.write({bytes.data(), count});
    }
  }

  ResultFormat format_;
  std::string name_;
  int64_t rows_ = 0;
  int64_t k_ = 0;
  std::optional<Spill> body_;
  std::optional<Spill> distances_;
  std::vector<std::int32_t> words_;
};

}  // namespace

std::unique_ptr<ResultFile> open_result_array(const ResultTarget& target) {
  return std::make_unique<ResultArray>(target);
}

}  // namespace ilk::io
