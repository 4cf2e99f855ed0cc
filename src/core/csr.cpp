// Checks, tidies, copies and converts compressed sparse rows.
#include "core/csr.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <numeric>
#include <ranges>
#include <utility>

#include "core/budget.hpp"
#include "core/buffer.hpp"
#include "core/carver.hpp"
#include "core/transfer.hpp"
#include "ilk/error.hpp"

namespace ilk {
namespace {

/// Sorts entries [first, end) and adds up those of one column. Returns how many are left.
template <class T>
int64_t sort_and_sum_row(const CsrArrays& arrays, int64_t first, int64_t end,
                         std::vector<std::pair<std::int32_t, T>>& scratch) {
  const std::span indices(arrays.indices + first, end - first);
  if (std::ranges::adjacent_find(indices, std::greater_equal()) == indices.end())
    return end - first;
  T* values = static_cast<T*>(arrays.values) + first;
  scratch.resize(indices.size());
  for (size_t i = 0; i < indices.size(); ++i) scratch[i] = {indices[i], values[i]};
  std::ranges::stable_sort(scratch, {}, &std::pair<std::int32_t, T>::first);
  int64_t kept = 0;
  for (const auto& [column, value] : scratch) {
    if (kept > 0 && indices[kept - 1] == column) {
      values[kept - 1] += value;
    } else {
      indices[kept] = column;
      values[kept++] = value;
    }
  }
  return kept;
}

/// Moves the entries up over those whose index is negative.
void close_gaps(const CsrArrays& arrays, Job& job) {
  const size_t size = size_of(arrays.type);
  auto* values = static_cast<char*>(arrays.values);
  for (int64_t row = 0, first = 0; row < arrays.rows; ++row) {
    if (row % 4096 == 0) job.advance();
    const int64_t end = arrays.offsets[row + 1];
    const int64_t kept =
        std::find(arrays.indices + first, arrays.indices + end, -1) - (arrays.indices + first);
    const int64_t to = arrays.offsets[row];
    std::memmove(arrays.indices + to, arrays.indices + first, bytes_of<std::int32_t>(kept));
    std::memmove(values + (to * size), values + (first * size), kept * size);
    arrays.offsets[row + 1] = to + kept;
    first = end;
  }
}

void check_shape(const MatrixView& rows, std::string_view name) {
  if (rows.rows < 0 || rows.columns < 0 || rows.columns > max_sparse_columns) {
    throw InputError(fmt::format("{}: {} rows of {} columns; sparse rows can have up to {}", name,
                                 rows.rows, rows.columns, max_sparse_columns));
  }
  if (rows.device.is_cuda()) {
    throw InputError(fmt::format("{}: sparse rows must be in host memory", name));
  }
  const std::span offsets(rows.offsets, rows.rows + 1);
  if (const auto fall = std::ranges::is_sorted_until(offsets); fall != offsets.end()) {
    throw InputError(fmt::format("{}: row {} ends before it starts: the offsets must not fall",
                                 name, fall - offsets.begin() - 1));
  }
  if (offsets[0] < 0) throw InputError(fmt::format("{}: the first offset is negative", name));
  if (rows.entries() > 0 && (rows.data == nullptr || rows.indices == nullptr)) {
    throw InputError(
        fmt::format("{}: {} entries, but a null pointer to them", name, rows.entries()));
  }
  if (reinterpret_cast<std::uintptr_t>(rows.data) % size_of(rows.type) != 0) {
    throw InputError(fmt::format("{}: the {} values are not aligned", name, to_string(rows.type)));
  }
}

[[noreturn]] void refuse_index(const MatrixView& rows, std::string_view name) {
  const std::int32_t* bad =
      std::find_if(rows.indices + rows.offsets[0], rows.indices + rows.offsets[rows.rows],
                   [&](int64_t column) { return column < 0 || column >= rows.columns; });
  const int64_t* after =
      std::upper_bound(rows.offsets, rows.offsets + rows.rows, bad - rows.indices);
  throw InputError(fmt::format("{}: row {} has an entry in column {}, but there are {} columns",
                               name, after - rows.offsets - 1, *bad, rows.columns));
}

void copy_entries(const CsrArrays& to, int64_t place, const MatrixView& from, int64_t first,
                  int64_t count) {
  if (count == 0) return;
  std::copy_n(from.indices + first, count, to.indices + place);
  convert(static_cast<char*>(to.values) + (place * size_of(to.type)), to.type,
          static_cast<const char*>(from.data) + (first * size_of(from.type)), from.type, count);
}

template <class T>
Matrix non_zeros(const Matrix& dense) {
  const std::span<const T> all = dense.values<T>();
  const CsrArrays arrays = CsrArrays::allocate(
      dense.rows(), dense.columns(), std::ssize(all) - std::ranges::count(all, 0), dense.type());
  int64_t at = 0;
  for (int64_t row = 0; row < dense.rows(); arrays.offsets[++row] = at) {
    for (std::int32_t column = 0; column < dense.columns(); ++column) {
      const T value = all[(row * dense.columns()) + column];
      if (value == 0) continue;
      arrays.indices[at] = column;
      static_cast<T*>(arrays.values)[at++] = value;
    }
  }
  return arrays.matrix();
}

/// The first row of the `part`-th of `parts` runs. A row weighs as much as two entries.
int64_t run_start(const MatrixView& rows, int64_t part, int64_t parts) {
  const double before = static_cast<double>(rows.entries() + (2 * rows.rows)) *
                        static_cast<double>(part) / static_cast<double>(parts);
  if (part == parts) return rows.rows;
  return *std::ranges::partition_point(std::views::iota(int64_t{0}, rows.rows), [&](int64_t row) {
    return static_cast<double>(rows.offsets[row] - rows.offsets[0] + (2 * row)) < before;
  });
}

}  // namespace

CsrArrays CsrArrays::allocate(int64_t rows, int64_t columns, int64_t entries, ElementType type) {
  CsrArrays arrays{.owner = {}, .rows = rows, .columns = columns, .type = type};
  const auto lay_out = [&](Carver& carver) {
    arrays.offsets = carver.take<int64_t>(rows + 1);
    arrays.indices = carver.take<std::int32_t>(entries);
    arrays.values = carver.take<char>(entries * static_cast<int64_t>(size_of(type)));
  };
  arrays.owner = allocate_result(carved_bytes(lay_out));
  Carver carver(arrays.owner.get());
  lay_out(carver);
  arrays.offsets[0] = 0;
  return arrays;
}

Matrix CsrArrays::matrix() const {
  MatrixView view = MatrixView::csr(rows, columns, offsets, indices, static_cast<float*>(values));
  view.type = type;
  view.open_width = open_width;
  return {owner, view};
}

void for_each_run(const MatrixView& rows, double nanoseconds, Job& job,
                  const std::function<void(int64_t, int64_t, int)>& body) {
  const double all = nanoseconds * static_cast<double>(rows.entries() + (2 * rows.rows));
  const int workers = job.workers_for(all);
  // Runs of a few milliseconds at most, so that the job can be cancelled.
  const int64_t parts = std::max<int64_t>(workers > 1 ? 4 * workers : 1, all / 4e6);
  job.for_each(parts, workers, [&](int64_t part, int worker) {
    body(run_start(rows, part, parts), run_start(rows, part + 1, parts), worker);
  });
}

void sort_and_sum(const CsrArrays& arrays, Job& job) {
  std::atomic<bool> has_gaps = false;
  for_each_run(arrays.matrix(), 5, job, [&](int64_t first, int64_t end, int /*worker*/) {
    with_real(arrays.type, [&]<class T>(T) {
      std::vector<std::pair<std::int32_t, T>> scratch;
      for (int64_t row = first; row < end; ++row) {
        const int64_t start = arrays.offsets[row];
        const int64_t gap =
            start + sort_and_sum_row(arrays, start, arrays.offsets[row + 1], scratch);
        if (gap == arrays.offsets[row + 1]) continue;
        arrays.indices[gap] = -1;
        has_gaps = true;
      }
    });
  });
  if (has_gaps) close_gaps(arrays, job);
}

bool check_csr(const MatrixView& rows, std::string_view name, Job& job) {
  check_shape(rows, name);
  std::atomic<bool> tidy = rows.type == real_type(rows.type);
  for_each_run(rows, 0.3, job, [&](int64_t first, int64_t end, int /*worker*/) {
    // The rows are tidy if the indices fail to rise only where a row starts.
    const std::int32_t* indices = rows.indices;
    const int64_t start = rows.offsets[first];
    const int64_t stop = rows.offsets[end];
    if (start == stop) return;
    // 32-bit sums and sign bits vectorise on any target.
    const auto outside = [last = static_cast<std::uint32_t>(rows.columns - 1)](
                             std::uint32_t column) { return column | (last - column); };
    std::uint32_t signs = outside(indices[start]);
    std::uint32_t falls = 0;
    for (int64_t at = start + 1; at < stop; ++at) {
      signs |= outside(indices[at]);
      falls += indices[at] <= indices[at - 1] ? 1 : 0;
    }
    if (signs > INT32_MAX) refuse_index(rows, name);
    for (int64_t row = first + 1; row < end; ++row) {
      const int64_t at = rows.offsets[row];
      if (at > start && at < rows.offsets[row + 1]) falls -= indices[at] <= indices[at - 1] ? 1 : 0;
    }
    if (falls > 0 || stop - start > UINT32_MAX) tidy = false;
  });
  return tidy;
}

Matrix tidy_csr(const MatrixView& rows, std::string_view name, Job& job, bool for_job) {
  if (check_csr(rows, name, job)) return {nullptr, rows};
  if (for_job) {
    const size_t bytes = csr_bytes(rows.rows, rows.entries(), real_type(rows.type));
    require_memory(Device::cpu(), bytes, fmt::format("a sorted copy of the {}", name), job);
    job.held(Device::cpu()) += bytes;
  }
  CsrArrays arrays =
      CsrArrays::allocate(rows.rows, rows.columns, rows.entries(), real_type(rows.type));
  arrays.open_width = rows.open_width;
  for (int64_t row = 1; row <= rows.rows; ++row)
    arrays.offsets[row] = rows.offsets[row] - rows.offsets[0];
  copy_entries(arrays, 0, rows, rows.offsets[0], rows.entries());
  sort_and_sum(arrays, job);
  return arrays.matrix();
}

Matrix join_csr(std::span<const RowSet> parts, ElementType type, Job& job) {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t entries = 0;
  for (const RowSet& part : parts) {
    rows += part.rows;
    columns = std::max(columns, part.columns);
    for (int64_t i = 0; i < part.rows; ++i) entries += part.length(i);
  }
  CsrArrays arrays = CsrArrays::allocate(rows, columns, entries, type);
  arrays.open_width =
      std::ranges::all_of(parts, [](const RowSet& part) { return part.stored.open_width; });
  int64_t done = 0;
  for (const RowSet& part : parts) {
    int64_t* offsets = arrays.offsets + done;
    for (int64_t i = 0; i < part.rows; ++i) offsets[i + 1] = offsets[i] + part.length(i);
    const Matrix all = arrays.matrix();
    for_each_run(all.view().slice(done, part.rows), 1, job, [&](int64_t first, int64_t end, int) {
      for (int64_t row = first, next = 0; row < end; row = next) {
        next = part.picked != nullptr ? row + 1 : end;
        copy_entries(arrays, offsets[row], part.stored, part.first_entry(row),
                     offsets[next] - offsets[row]);
      }
    });
    done += part.rows;
  }
  return arrays.matrix();
}

Matrix to_csr(const RowSet& dense, Job& job) {
  const ElementType type = real_type(dense.type());
  const int64_t piece = std::max<int64_t>((1 << 19) / std::max<int64_t>(dense.columns, 1), 1);
  std::vector<Matrix> pieces;
  for (int64_t first = 0; first < dense.rows || first == 0; first += piece) {
    const Matrix some = copy_as(type, dense.slice(first, std::min(piece, dense.rows - first)), job);
    pieces.push_back(with_real(type, [&]<class T>(T) { return non_zeros<T>(some); }));
  }
  if (pieces.size() == 1) return pieces[0];
  return join_csr(std::vector<RowSet>(pieces.begin(), pieces.end()), type, job);
}

Matrix to_dense(const RowSet& sparse, int64_t columns, Job& job) {
  Matrix dense(sparse.rows, columns, sparse.type());
  const auto fill = [&](void* to, int64_t first, int64_t count) {
    with_real(sparse.type(), [&]<class T>(T) {
      T* row = static_cast<T*>(to);
      std::fill_n(row, count * columns, 0);
      for (int64_t i = first; i < first + count; ++i, row += columns) {
        for (int64_t at = sparse.first_entry(i); at < sparse.end_entry(i); ++at)
          row[sparse.stored.indices[at]] = static_cast<const T*>(sparse.stored.data)[at];
      }
    });
  };
  fill_rows({.data = dense.data(), .device = Device::cpu(), .type = dense.type()}, sparse.rows,
            columns, fill, job);
  return dense;
}

// Each thread counts, and then places, the entries of one run of the rows.
Matrix transpose_csr(const MatrixView& rows, Job& job) {
  const int64_t columns = rows.columns;
  const CsrArrays arrays = CsrArrays::allocate(columns, rows.rows, rows.entries(), rows.type);
  const auto parts = static_cast<int>(
      std::clamp<int64_t>(rows.entries() / (2 * columns + 1), 1,
                          job.workers_for(4.0 * static_cast<double>(rows.entries()))));
  std::vector<int64_t> places(parts * columns);
  const auto for_each_entry = [&](auto visit) {
    job.for_each(parts, parts, [&](int64_t part, int /*worker*/) {
      int64_t* own = places.data() + (part * columns);
      const int64_t end = run_start(rows, part + 1, parts);
      for (int64_t row = run_start(rows, part, parts); row < end; ++row) {
        if (row % 1024 == 0) job.advance();
        for (int64_t at = rows.offsets[row], stop = rows.offsets[row + 1]; at < stop; ++at)
          visit(own[rows.indices[at]]++, row, at);
      }
    });
  };
  for_each_entry([](int64_t /*place*/, int64_t /*row*/, int64_t /*at*/) {});
  for (int64_t column = 0, total = 0; column < columns; arrays.offsets[++column] = total) {
    for (int part = 0; part < parts; ++part)
      total += std::exchange(places[(part * columns) + column], total);
  }
  with_real(rows.type, [&]<class T>(T) {
    for_each_entry([&](int64_t place, int64_t row, int64_t at) {
      arrays.indices[place] = static_cast<std::int32_t>(row);
      static_cast<T*>(arrays.values)[place] = static_cast<const T*>(rows.data)[at];
    });
  });
  return arrays.matrix();
}

}  // namespace ilk
