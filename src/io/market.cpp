// The entries of a Matrix Market file: sparse rows from `coordinate`, and dense ones from `array`.
#include <fmt/format.h>

#include <vector>

#include "io/fields.hpp"
#include "io/market_header.hpp"
#include "io/reader.hpp"
#include "io/sparse_rows.hpp"

namespace ilk::io {
namespace {

/// Where the entries of a symmetric matrix lie, as bits.
enum Sides : std::uint8_t { below = 1, above = 2, both = 3 };

/// As the file lists them, but counted from 0. An array has only values, and a pattern none.
struct Entries {
  SparseArrays arrays;  ///< the columns and the values
  Store rows{arrays.job};
  int64_t count = 0;
  int sides = 0;
};

template <class T>
class EntryPiece final : public Piece {
 public:
  EntryPiece(const MarketHeader& header, Entries& kept) : header_(header), kept_(kept) {}

  void parse(Fields& fields) override {
    rows_.clear();
    columns_.clear();
    values_.clear();
    for (int64_t count = kept_.count; fields.next_row(); ++count) {
      if (count == header_.entries) {
        throw InputError(fmt::format(
            "more follows the {} entries that line {} promises: correct that line, or remove this",
            count, header_.size_line));
      }
      if (header_.dense) {
        values_.push_back(fields.take_number<T>());
      } else {
        parse_entry(fields);
      }
      if (fields.more()) fields.expected(line_ending());
    }
  }

  bool keep() override {
    const int64_t count = header_.dense ? std::ssize(values_) : std::ssize(rows_);
    if (kept_.count + count > header_.entries) return false;
    kept_.rows.append(rows_);
    kept_.arrays.indices.append(columns_);
    kept_.arrays.values->append(values_);
    kept_.count += count;
    kept_.sides |= sides_;
    return true;
  }

 private:
  [[nodiscard]] std::string_view line_ending() const {
    if (header_.dense) return "one value on each line of an array, column after column";
    return header_.pattern ? "no value, as the banner says 'pattern'"
                           : "the end of the line after a row, a column and a value";
  }

  [[noreturn]] static void refuse_index(std::string_view axis, int64_t index, int64_t extent) {
    throw InputError(index == 0 ? fmt::format("there is no {0} 0: count {0}s from 1", axis)
                                : fmt::format("there is no {0} {1}: the matrix has {2} {0}{3}",
                                              axis, index, extent, extent == 1 ? "" : "s"));
  }

  [[gnu::always_inline]] static std::int32_t take_index(Fields& fields, std::string_view axis,
                                                        int64_t extent) {
    const auto index = fields.take_count();
    if (!index) fields.expected(fmt::format("the number of a {}", axis));
    if (*index < 1 || *index > extent) refuse_index(axis, *index, extent);
    fields.more();
    return static_cast<std::int32_t>(*index - 1);
  }

  void parse_entry(Fields& fields) {
    const std::int32_t row = take_index(fields, "row", header_.rows);
    const std::int32_t column = take_index(fields, "column", header_.columns);
    const T value = header_.pattern ? 1 : fields.take_number<T>();
    if (header_.mirror < 0 && row == column && value != 0) {
      throw InputError(
          "a skew-symmetric matrix has zeros on its diagonal: remove the entry, or correct the "
          "banner");
    }
    sides_ |= (row > column ? below : 0) | (row < column ? above : 0);
    rows_.push_back(row);
    columns_.push_back(column);
    if (!header_.pattern) values_.push_back(value);
  }

  MarketHeader header_;
  Entries& kept_;
  std::vector<std::int32_t> rows_;
  std::vector<std::int32_t> columns_;
  std::vector<T> values_;
  int sides_ = 0;
};

template <class T>
void read_entries(Lines& lines, const MarketHeader& header, Entries& entries) {
  read_pieces(lines, '%', [&] { return std::make_unique<EntryPiece<T>>(header, entries); });
  if (entries.count == header.entries) return;
  lines.refuse(lines.number(),
               fmt::format("the file is truncated: line {} promises {} entries, found {}",
                           header.size_line, header.entries, entries.count));
}

/// A file that says `symmetric` and lists the whole matrix would have its values doubled.
void refuse_twins(const MatrixView& listed, const Source& source) {
  count_up(listed.rows, source.job(), [&](int64_t row) {
    for (int64_t at = listed.offsets[row]; at < listed.offsets[row + 1]; ++at) {
      const int64_t column = listed.indices[at];
      if (column >= row) break;
      if (!std::binary_search(listed.indices + listed.offsets[column],
                              listed.indices + listed.offsets[column + 1], row)) {
        continue;
      }
      source.refuse(fmt::format(
          "entries '{0} {1}' and '{1} {0}' are both listed, but the banner's symmetry makes one "
          "from the other: write 'general' there, or keep one triangle",
          row + 1, column + 1));
    }
  });
}

template <class T>
Matrix read_coordinates(Source& source, Lines& lines, const MarketHeader& header) {
  Job& job = source.job();
  Entries entries{.arrays = {type_of(static_cast<T*>(nullptr)), job}};
  read_entries<T>(lines, header, entries);
  const std::span rows = entries.rows.all<const std::int32_t>();
  if (header.mirror == 0 && std::ranges::is_sorted(rows)) {
    // The entries already lie as compressed rows do.
    auto* const ends = entries.arrays.offsets.extend<int64_t>(header.rows);
    count_up(entries.count, job, [&](int64_t at) { ends[rows[at]] = at + 1; });
    count_up(header.rows, job,
             [&](int64_t row) { ends[row] = std::max(ends[row], ends[row - 1]); });
    if (header.pattern) {
      T* const ones = entries.arrays.values->extend<T>(entries.count);
      count_up(entries.count, job, [=](int64_t at) { ones[at] = 1; });
    }
    return entries.arrays.finish(header.rows, header.columns);
  }
  const std::span columns = entries.arrays.indices.all<const std::int32_t>();
  const std::span values = entries.arrays.values->all<const T>();
  const auto gather = [&](int mirror) {
    return gather_rows<T>(header.rows, header.columns, job, [&](auto visit) {
      count_up(entries.count, job, [=](int64_t at) {
        const T value = values.empty() ? 1 : values[at];
        visit(rows[at], columns[at], value);
        if (mirror != 0 && rows[at] != columns[at])
          visit(columns[at], rows[at], static_cast<T>(mirror) * value);
      });
    });
  };
  if (header.mirror != 0 && entries.sides == both) refuse_twins(gather(0), source);
  return gather(header.mirror);
}

/// The first row ends in the last column, so the first `read` takes in the whole file.
template <class T>
class MarketArray final : public RowSource {
 public:
  MarketArray(const Lines& lines, const MarketHeader& header)
      : lines_(lines), header_(header), entries_{.arrays = {type(), lines.job()}} {}

  [[nodiscard]] ElementType type() const override { return type_of(static_cast<T*>(nullptr)); }
  [[nodiscard]] int64_t columns() const override { return header_.columns; }

  int64_t read(void* to, int64_t count) override {
    if (row_ == 0) read_entries<T>(lines_, header_, entries_);
    count = std::min(count, header_.rows - row_);
    const std::span values = entries_.arrays.values->all<const T>();
    // A band of rows at a time, so that what is read and what is written both stay in the cache.
    constexpr int64_t band = 64;
    for (int64_t top = 0; top < count; top += band, lines_.job().advance()) {
      for (int64_t column = 0; column < columns(); ++column) {
        for (int64_t row = top; row < std::min(top + band, count); ++row)
          static_cast<T*>(to)[(row * columns()) + column] = value_at(values, row_ + row, column);
      }
    }
    row_ += count;
    return count;
  }

 private:
  // With a symmetry, each column starts on the diagonal, or just below it for a skew one.
  [[nodiscard]] T value_at(std::span<const T> values, int64_t row, int64_t column) const {
    if (header_.mirror == 0) return values[(column * header_.rows) + row];
    const int64_t gap = header_.mirror < 0 ? 1 : 0;
    const int64_t left = std::min(row, column);
    const int64_t depth = std::max(row, column) - left - gap;
    if (depth < 0) return 0;
    const T value = values[(left * (header_.rows - gap)) - (left * (left - 1) / 2) + depth];
    return row < column ? static_cast<T>(header_.mirror) * value : value;
  }

  Lines lines_;
  MarketHeader header_;
  Entries entries_;
  int64_t row_ = 0;
};

}  // namespace

std::unique_ptr<RowSource> open_matrix_market(Source& source, ElementType text_type) {
  Lines lines(source);
  const MarketHeader header = read_market_header(lines);
  return with_real(text_type, [&]<class T>(T) -> std::unique_ptr<RowSource> {
    if (header.dense) return std::make_unique<MarketArray<T>>(lines, header);
    return sparse_source(read_coordinates<T>(source, lines, header));
  });
}

}  // namespace ilk::io
