// The items or the queries as the command line gives them: files, and how to read them.
#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "cli/command.hpp"
#include "ilk/io.hpp"
#include "io/spill.hpp"

namespace ilk::cli {

namespace fs = std::filesystem;

/// Adds `--format`, `--header` and the rest. With a role, they are `--ROLE-format` and so on, which
/// help does not list.
void add_reading_arguments(std::vector<Argument>& arguments, LoadOptions& options,
                           const std::string& role = "");
/// `own`, with what it leaves unset taken from `shared`.
LoadOptions with_defaults(LoadOptions own, const LoadOptions& shared);
/// What messages call these files.
std::string describe(std::span<const fs::path> paths);

/// The rows of some files, with what the program must know about them while a job reads them.
class Input final : public RowSource {
 public:
  Input(std::span<const fs::path> paths, const LoadOptions& options);

  [[nodiscard]] ElementType type() const override { return files_->type(); }
  [[nodiscard]] int64_t columns() const override { return files_->columns(); }
  [[nodiscard]] const Matrix* sparse_rows() const override { return files_->sparse_rows(); }
  int64_t read(void* to, int64_t count) override;
  [[nodiscard]] std::optional<double> share_read() const override { return files_->share_read(); }
  void cancel() override { files_->cancel(); }
  [[nodiscard]] std::optional<int64_t> rows() const override { return at_random().rows(); }
  void read_at(void* to, int64_t first, int64_t count) const override {
    at_random().read_at(to, first, count);
  }
  [[nodiscard]] const Names* names() const override { return files_->names(); }
  [[nodiscard]] std::string locate(int64_t row) const override { return files_->locate(row); }

  [[nodiscard]] bool is_sparse() const { return sparse_rows() != nullptr; }
  /// Learns the number of rows and all names now. Rows that stream then wait in a temporary file.
  void survey(Job& job);
  /// The number of rows, unless they stream.
  [[nodiscard]] std::optional<int64_t> known_rows() const {
    return is_sparse() ? sparse_rows()->rows() : rows();
  }
  /// The number of rows, once they have been read.
  [[nodiscard]] int64_t count() const { return known_rows().value_or(streamed_); }

  /// Call it before the reading starts, to use `names_so_far`.
  void follow_names() { following_ = names() != nullptr && !known_rows(); }
  /// Unlike `names`, safe while another thread reads on.
  const Names* names_so_far();

 private:
  [[nodiscard]] const RowSource& at_random() const {
    if (spill_) return *spill_;
    return *files_;
  }

  std::unique_ptr<RowSource> files_;
  int64_t streamed_ = 0;
  std::optional<io::Spill> spill_;

  bool following_ = false;
  std::mutex mutex_;
  Names arrived_;  ///< since `names_so_far` was last called
  Names followed_;
};

}  // namespace ilk::cli
