// What scipy.sparse.save_npz writes: a zip archive with the arrays of a csr, csc, coo, bsr or dia
// matrix as npy files.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <vector>

#include "core/buffer.hpp"
#include "io/cells.hpp"
#include "io/npy.hpp"
#include "io/reader.hpp"
#include "io/sparse_rows.hpp"
#include "io/zip.hpp"

namespace ilk::io {
namespace {

/// One array of the archive, whose numbers are read as they lie.
class Member {
 public:
  Member(const Zip& zip, const std::string& name, size_t axes)
      : source_(zip.open(name + ".npy")), header_(read_npy_header(source_)) {
    if (header_.shape.size() != axes) {
      refuse(fmt::format("the array has {} axes, not {}", header_.shape.size(), axes));
    }
    for (const int64_t extent : header_.shape) {
      if (__builtin_mul_overflow(count_, extent, &count_) || count_ > int64_t{1} << 58) {
        refuse("the header claims more values than a file can hold");
      }
    }
    numbers_ = open_array(source_, {.rows = count_, .columns = 1, .stored = header_.stored});
  }

  [[nodiscard]] ElementType type() const { return real_type(numbers_->type()); }
  [[nodiscard]] int64_t count() const { return count_; }
  [[nodiscard]] int64_t extent(size_t axis) const { return header_.shape[axis]; }
  /// How far apart the numbers lie along an axis.
  [[nodiscard]] int64_t stride(size_t axis) const {
    if (count_ == 0) return 0;
    int64_t stride = 1;
    for (size_t other = 0; other < header_.shape.size(); ++other) {
      if (header_.fortran_order ? other < axis : other > axis) stride *= extent(other);
    }
    return stride;
  }

  void expect(size_t axis, int64_t wanted) const {
    if (extent(axis) == wanted) return;
    refuse(fmt::format("its length is {}, but the other arrays call for {}", extent(axis), wanted));
  }

  void read_values(Store& to) {
    read([&](const void* numbers, int64_t count, int64_t /*first*/) {
      convert(to.extend<char>(count * static_cast<int64_t>(size_of(type()))), type(), numbers,
              numbers_->type(), count);
    });
  }

  /// Refuses numbers outside [least, end).
  template <class Integer>
  std::span<Integer> read_integers(Store& to, int64_t least, int64_t end) {
    if (header_.stored.kind == Stored::Kind::floating) refuse("it holds floats, not integers");
    const Buffer<double> wide(piece);
    read([&](const void* numbers, int64_t count, int64_t first) {
      convert(wide.data(), ElementType::float64, numbers, numbers_->type(), count);
      auto* const integers = to.extend<Integer>(count);
      for (int64_t at = 0; at < count; ++at) {
        if (wide[at] < static_cast<double>(least) || wide[at] >= static_cast<double>(end)) {
          refuse(fmt::format("element {} is {}, which is not from {} to {}", first + at, wide[at],
                             least, end - 1));
        }
        integers[at] = static_cast<Integer>(wide[at]);
      }
    });
    return to.all<Integer>();
  }

  [[noreturn]] void refuse(std::string_view problem) const { source_.refuse(problem); }

 private:
  static constexpr int64_t piece = 1 << 13;

  template <class Take>
  void read(Take take) {
    const Buffer<double> numbers(piece);
    for (int64_t first = 0; first <= count_; first += piece)
      take(numbers.data(), numbers_->read(numbers.data(), piece), first);
  }

  Source source_;
  NpyHeader header_;
  int64_t count_ = 1;
  std::unique_ptr<RowSource> numbers_;
};

struct Shape {
  int64_t rows;
  int64_t columns;
  int64_t axes;  ///< one stands for a single row
};

Shape read_shape(const Zip& zip, Job& job) {
  Member member(zip, "shape", 1);
  if (member.count() != 1 && member.count() != 2) {
    member.refuse(fmt::format("the array has {} axes, not 1 or 2: reshape it to (rows, columns)",
                              member.count()));
  }
  Store store(job);
  const std::span extents = member.read_integers<int64_t>(store, 0, max_sparse_columns + 1);
  return {.rows = member.count() == 2 ? extents[0] : 1,
          .columns = extents.back(),
          .axes = member.count()};
}

/// Reads the `indptr` and `indices` of `lines` rows or columns of `width` places each.
void read_compressed(const Zip& zip, int64_t lines, int64_t width, int64_t entries,
                     SparseArrays& arrays) {
  Member indptr(zip, "indptr", 1);
  indptr.expect(0, lines + 1);
  arrays.offsets.release();  // the file has the first offset too
  const std::span offsets = indptr.read_integers<int64_t>(arrays.offsets, 0, entries + 1);
  if (offsets[0] != 0) indptr.refuse(fmt::format("it starts at {}, not at 0", offsets[0]));
  if (const auto fall = std::ranges::is_sorted_until(offsets); fall != offsets.end()) {
    indptr.refuse(fmt::format("element {} is less than the one before", fall - offsets.begin()));
  }
  Member indices(zip, "indices", 1);
  indices.expect(0, entries);
  indices.read_integers<std::int32_t>(arrays.indices, 0, width);
}

/// Calls `visit(line, index, place)` for each entry of compressed rows or columns.
template <class Visit>
void for_each_entry(const SparseArrays& arrays, const Visit& visit) {
  const std::span offsets = arrays.offsets.all<const int64_t>();
  const std::span indices = arrays.indices.all<const std::int32_t>();
  int64_t line = 0;
  count_up(offsets.back(), arrays.job, [&](int64_t at) {
    while (at >= offsets[line + 1]) ++line;
    visit(line, indices[at], at);
  });
}

/// Each function makes rows of one of the formats, whose values it is given.
template <class T>
struct Layouts {
  const Zip& zip;
  Shape shape;
  const Member& data;
  SparseArrays& arrays;
  Job& job = arrays.job;
  std::span<const T> values = arrays.values->all<const T>();

  template <class Walk>
  Matrix gather(const Walk& walk) {
    return gather_rows<T>(shape.rows, shape.columns, job, walk);
  }

  Matrix csr() {
    read_compressed(zip, shape.rows, shape.columns, data.count(), arrays);
    return arrays.finish(shape.rows, shape.columns);
  }

  Matrix csc() {
    read_compressed(zip, shape.columns, shape.rows, data.count(), arrays);
    return gather([&](auto visit) {
      for_each_entry(
          arrays, [&](int64_t column, int64_t row, int64_t at) { visit(row, column, values[at]); });
    });
  }

  Matrix bsr() {
    const int64_t height = data.extent(1);
    const int64_t width = data.extent(2);
    if (height == 0 || width == 0 || shape.rows % height != 0 || shape.columns % width != 0) {
      data.refuse(fmt::format("blocks of {} x {} do not tile a matrix of {} x {}", height, width,
                              shape.rows, shape.columns));
    }
    read_compressed(zip, shape.rows / height, shape.columns / width, data.extent(0), arrays);
    const std::array strides{data.stride(0), data.stride(1), data.stride(2)};
    return gather([&](auto visit) {
      for_each_entry(arrays, [&](int64_t row, int64_t column, int64_t block) {
        for (int64_t i = 0; i < height; ++i) {
          for (int64_t j = 0; j < width; ++j) {
            visit((row * height) + i, (column * width) + j,
                  values[(block * strides[0]) + (i * strides[1]) + (j * strides[2])]);
          }
        }
      });
    });
  }

  Matrix coo() {
    if (zip.has("coords.npy")) return coo_in_one_array();
    const auto read_axis = [&](const char* name, Store& to, int64_t extent) {
      Member member(zip, name, 1);
      member.expect(0, data.count());
      return member.read_integers<std::int32_t>(to, 0, extent);
    };
    Store store(job);
    const std::span rows = read_axis("row", store, shape.rows);
    const std::span columns = read_axis("col", arrays.indices, shape.columns);
    return gather([&](auto visit) {
      count_up(data.count(), job, [&](int64_t at) { visit(rows[at], columns[at], values[at]); });
    });
  }

  Matrix coo_in_one_array() {
    Member member(zip, "coords", 2);
    member.expect(0, shape.axes);
    member.expect(1, data.count());
    const std::span all = member.read_integers<std::int32_t>(arrays.indices, 0, max_sparse_columns);
    const int64_t step = member.stride(1);
    const int64_t to_column = (shape.axes - 1) * member.stride(0);
    return gather([&](auto visit) {
      count_up(data.count(), job, [&](int64_t at) {
        const int64_t row = shape.axes == 2 ? all[at * step] : 0;
        const int64_t column = all[(at * step) + to_column];
        if (row >= shape.rows || column >= shape.columns) {
          member.refuse(fmt::format("entry {} is at ({}, {}), outside the matrix of {} x {}", at,
                                    row, column, shape.rows, shape.columns));
        }
        visit(row, column, values[at]);
      });
    });
  }

  // Element j of a diagonal lies in column j. Its zeros only fill gaps, so they are no entries.
  Matrix dia() {
    Member member(zip, "offsets", 1);
    member.expect(0, data.extent(0));
    const std::span shifts =
        member.read_integers<std::int32_t>(arrays.indices, INT32_MIN, max_sparse_columns + 1);
    const std::array strides{data.stride(0), data.stride(1)};
    return gather([&](auto visit) {
      for (int64_t diagonal = 0; diagonal < std::ssize(shifts); ++diagonal) {
        const int64_t shift = shifts[diagonal];
        const int64_t first = std::max<int64_t>(shift, 0);
        const int64_t end = std::min({data.extent(1), shape.columns, shape.rows + shift});
        count_up(end - first, job, [&](int64_t at) {
          const T value = values[(diagonal * strides[0]) + ((first + at) * strides[1])];
          if (value != 0) visit(first + at - shift, first + at, value);
        });
      }
    });
  }
};

std::string read_format(const Zip& zip, const Source& source) {
  if (!zip.has("format.npy") || !zip.has("shape.npy")) {
    std::vector<std::string> names = zip.names(5);
    for (std::string& name : names) name = in_quotes(name);
    source.refuse(fmt::format(
        "this archive is no sparse matrix, and holds {}{}: save one dense array with numpy.save, "
        "or a sparse one with scipy.sparse.save_npz",
        names.empty() ? "nothing" : "", fmt::join(names, ", ")));
  }
  Source member = zip.open("format.npy");
  std::string format = read_npy_word(member);
  constexpr std::array known{"csr", "csc", "coo", "bsr", "dia"};
  if (std::ranges::find(known, format) != known.end()) return format;
  member.refuse(fmt::format("the format is {}, not one of {}: save matrix.tocsr()",
                            in_quotes(format), fmt::join(known, ", ")));
}

}  // namespace

std::unique_ptr<RowSource> open_npz(Source& source) {
  const Zip zip(source);
  const std::string format = read_format(zip, source);
  const Shape shape = read_shape(zip, source.job());
  const size_t axes = format == "dia" ? 2 : 1;
  Member data(zip, "data", format == "bsr" ? 3 : axes);
  SparseArrays arrays(data.type(), source.job());
  data.read_values(*arrays.values);
  return sparse_source(with_real(data.type(), [&]<class T>(T) {
    Layouts<T> layouts{.zip = zip, .shape = shape, .data = data, .arrays = arrays};
    if (format == "csr") return layouts.csr();
    if (format == "csc") return layouts.csc();
    if (format == "coo") return layouts.coo();
    return format == "bsr" ? layouts.bsr() : layouts.dia();
  }));
}

}  // namespace ilk::io
