// Rows set aside in a temporary file, for a job that needs a stream more than once.
#pragma once

#include "ilk/source.hpp"
#include "io/descriptor.hpp"

namespace ilk::io {

/// The file has no name, so it goes with this object, or with the process however that ends.
class Spill final : public RowSource {
 public:
  Spill(ElementType type, int64_t columns, const Resources& resources);

  /// Takes packed rows.
  void append(const MatrixView& rows);

  [[nodiscard]] ElementType type() const override { return type_; }
  [[nodiscard]] int64_t columns() const override { return columns_; }
  [[nodiscard]] std::optional<int64_t> rows() const override { return rows_; }
  int64_t read(void* to, int64_t count) override;
  void read_at(void* to, int64_t first, int64_t count) const override;

 private:
  ElementType type_;
  int64_t columns_;
  int64_t rows_ = 0;
  int64_t next_ = 0;
  Resources silent_;
  Job job_{silent_};
  mutable Descriptor file_;
};

}  // namespace ilk::io
