// Builds tidy sparse rows within the memory limit: in order, or from entries in any order.
#pragma once

#include <vector>

#include "core/csr.hpp"
#include "ilk/source.hpp"
#include "io/temporary.hpp"

namespace ilk::io {

/// The three arrays of compressed rows while they grow.
struct SparseArrays {
  /// With no rows yet. `type` is a `real_type`.
  SparseArrays(ElementType value_type, Job& owner);

  /// Adds tidy rows, and widens the values to float64 if theirs are.
  void append(const MatrixView& rows);
  /// Hands over the first `rows` rows, made tidy.
  Matrix finish(int64_t rows, int64_t columns, bool open_width = false);

  Job& job;
  ElementType type;
  Store offsets{job};
  Store indices{job};
  std::unique_ptr<Store> values = std::make_unique<Store>(job);
};

/// The source that has these rows, and their names unless there are none.
std::unique_ptr<RowSource> sparse_source(Matrix rows, const Names* names = nullptr);

/// Calls `body(i)` for each i below `count`, and lets the job be cancelled on the way.
template <class Body>
void count_up(int64_t count, Job& job, const Body& body) {
  constexpr int64_t step = 1 << 16;
  for (int64_t first = 0; first < count; first += step, job.advance()) {
    for (int64_t at = first, end = std::min(first + step, count); at < end; ++at) body(at);
  }
}

/// Cuts the rows, which start at `starts`, into bands that are placed in one pass each. Returns the
/// first row of each band, and then the number of rows.
std::vector<int64_t> plan_bands(std::span<const int64_t> starts, bool in_file, Job& job);

/// Makes rows of the entries for which `walk(visit)` calls `visit(row, column, value)`. It is
/// called several times, by several threads, and must call `job.advance` as it goes.
template <class T, class Walk>
Matrix gather_rows(int64_t rows, int64_t columns, Job& job, const Walk& walk) {
  SparseArrays arrays(type_of(static_cast<T*>(nullptr)), job);
  // A row's next place lies one behind its offset, so that it ends as the offset of the next row.
  int64_t* const places = arrays.offsets.extend<int64_t>(rows + 1);
  walk([=](int64_t row, int64_t /*column*/, T /*value*/) { ++places[row + 1]; });
  count_up(rows, job, [=](int64_t row) { places[row + 1] += places[row]; });
  auto* const indices = arrays.indices.extend<std::int32_t>(places[rows]);
  T* const values = arrays.values->extend<T>(places[rows]);
  const bool in_file = arrays.indices.is_in_file() || arrays.values->is_in_file();
  const auto bands = plan_bands(std::span(places, rows + 1), in_file, job);
  job.for_each(std::ssize(bands) - 1, in_file ? 1 : job.threads(), [&](int64_t band, int) {
    walk([=, first = bands[band], count = bands[band + 1] - bands[band]](int64_t row,
                                                                         int64_t column, T value) {
      if (static_cast<size_t>(row - first) >= static_cast<size_t>(count)) return;
      const int64_t place = places[row]++;
      indices[place] = static_cast<std::int32_t>(column);
      values[place] = value;
    });
  });
  return arrays.finish(rows, columns);
}

}  // namespace ilk::io
