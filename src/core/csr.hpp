// Compressed sparse rows. Tidy ones, which all algorithms take, hold float32 or float64 values by
// rising column, with no column twice in a row.
#pragma once

#include <span>
#include <string_view>

#include "core/elements.hpp"
#include "core/job.hpp"
#include "core/rows.hpp"

namespace ilk {

/// The type in which tidy rows hold values of `type`.
constexpr ElementType real_type(ElementType type) {
  return is_wide(type) ? ElementType::float64 : ElementType::float32;
}

/// Returns `use(float{})` or `use(double{})`.
template <class Use>
auto with_real(ElementType type, Use use) {
  return type == ElementType::float64 ? use(double{}) : use(float{});
}

constexpr size_t csr_bytes(int64_t rows, int64_t entries, ElementType type) {
  return bytes_of<int64_t>(rows + 1) + (entries * (sizeof(std::int32_t) + size_of(type)));
}

/// The arrays of a sparse matrix while it is being made.
struct CsrArrays {
  /// In one uninitialised block, but for the first offset.
  static CsrArrays allocate(int64_t rows, int64_t columns, int64_t entries, ElementType type);

  [[nodiscard]] Matrix matrix() const;

  std::shared_ptr<void> owner;
  int64_t rows = 0;
  int64_t columns = 0;
  ElementType type = ElementType::float32;
  int64_t* offsets = nullptr;  ///< from 0
  std::int32_t* indices = nullptr;
  void* values = nullptr;
  bool open_width = false;
};

/// Makes rows tidy in place. Entries of one column are added in the order in which they lie.
void sort_and_sum(const CsrArrays& arrays, Job& job);

/// Throws unless the offsets rise and the indices are columns. Returns whether the rows are tidy.
bool check_csr(const MatrixView& rows, std::string_view name, Job& job);
/// Checked sparse rows: borrowed if they are tidy, and otherwise a tidy copy. One that lasts only
/// `for_job` counts against its limit from then on.
Matrix tidy_csr(const MatrixView& rows, std::string_view name, Job& job, bool for_job = false);

/// The sparse rows of all the parts in turn, as wide as the widest. `type` is a `real_type`.
Matrix join_csr(std::span<const RowSet> parts, ElementType type, Job& job);
/// The non-zeros of dense rows from any device, as tidy rows.
Matrix to_csr(const RowSet& dense, Job& job);
/// Tidy rows as dense ones of `columns` columns, which is at least their own number.
Matrix to_dense(const RowSet& sparse, int64_t columns, Job& job);
/// Of tidy rows, of which there are at most `max_sparse_columns`.
Matrix transpose_csr(const MatrixView& rows, Job& job);

/// Calls `body(first, end, worker)` for runs of the rows that have about as many entries each.
/// `nanoseconds` is what an entry takes.
void for_each_run(const MatrixView& rows, double nanoseconds, Job& job,
                  const std::function<void(int64_t, int64_t, int)>& body);

}  // namespace ilk
