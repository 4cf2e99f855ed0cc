// Rows that Python code delivers in batches, as a source for the library.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <string>

#include "binding.hpp"

namespace ilk::python {

class BatchSource : public RowSource {
 public:
  /// `batches` yields (rows, names or None, origin), at least once. All rows are contiguous, and
  /// like those of the first batch. `origin` is None, or names the file that this batch is the
  /// first of. `expected_rows` is for showing progress, and 0 where unknown.
  BatchSource(nb::iterator batches, std::int64_t expected_rows, bool of_files);

  [[nodiscard]] ElementType type() const override { return type_; }
  [[nodiscard]] std::int64_t columns() const override { return columns_; }
  std::int64_t read(void* to, std::int64_t count) override;
  [[nodiscard]] std::optional<double> share_read() const override;
  /// The caller's own iterator may be tied to its thread, or wait where only a signal reaches it.
  [[nodiscard]] bool allows_other_threads() const override { return of_files_; }
  void cancel() override { cancelled_ = true; }
  [[nodiscard]] const Names* names() const override { return named_ ? &names_ : nullptr; }
  [[nodiscard]] std::string locate(std::int64_t row) const override;

 private:
  /// Needs the GIL.
  void fetch();

  nb::iterator batches_;
  std::int64_t expected_rows_;
  bool of_files_;
  ElementType type_ = ElementType::float32;
  std::int64_t columns_ = 0;
  InputArray batch_;
  MatrixView unread_;  ///< the rest of `batch_`
  std::int64_t rows_read_ = 0;
  bool ended_ = false;
  std::atomic<bool> cancelled_ = false;
  bool named_ = false;
  Names names_;
  mutable std::mutex origins_mutex_;
  std::map<std::int64_t, std::string> origins_;  ///< by first row
};

}  // namespace ilk::python
