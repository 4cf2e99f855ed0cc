// Joins sparse rows, and hands their arrays over to a matrix.
#include "io/sparse_rows.hpp"

#include <array>
#include <utility>

#include "ilk/error.hpp"

namespace ilk::io {
namespace {

class SparseSource final : public RowSource {
 public:
  SparseSource(Matrix rows, const Names* names) : rows_(std::move(rows)), names_(names) {}

  [[nodiscard]] ElementType type() const override { return rows_.type(); }
  [[nodiscard]] int64_t columns() const override { return rows_.columns(); }
  [[nodiscard]] const Matrix* sparse_rows() const override { return &rows_; }
  [[nodiscard]] const Names* names() const override { return names_; }
  int64_t read(void* /*to*/, int64_t /*count*/) override {
    throw InputError("sparse rows come all at once: call sparse_rows, not read");
  }

 private:
  Matrix rows_;
  const Names* names_;
};

void append_as(Store& to, ElementType type, const char* from, ElementType from_type, int64_t count,
               Job& job) {
  constexpr int64_t step = 1 << 20;
  for (int64_t done = 0; done < count; done += step, job.advance()) {
    const int64_t some = std::min(step, count - done);
    convert(to.extend<char>(some * static_cast<int64_t>(size_of(type))), type,
            from + (done * size_of(from_type)), from_type, some);
  }
}

}  // namespace

SparseArrays::SparseArrays(ElementType value_type, Job& owner) : job(owner), type(value_type) {
  offsets.extend<int64_t>(1);
}

void SparseArrays::append(const MatrixView& rows) {
  const int64_t before = offsets.all<int64_t>().back();
  if (const ElementType wider = common_type(type, rows.type); wider != type) {
    const auto narrow = std::exchange(values, std::make_unique<Store>(job));
    append_as(*values, wider, narrow->all<char>().data(), type, before, job);
    type = wider;
  }
  auto* const ends = offsets.extend<int64_t>(rows.rows);
  count_up(rows.rows, job, [&](int64_t row) { ends[row] = before + rows.offsets[row + 1]; });
  append_as(indices, ElementType::int32, reinterpret_cast<const char*>(rows.indices),
            ElementType::int32, rows.entries(), job);
  append_as(*values, type, static_cast<const char*>(rows.data), rows.type, rows.entries(), job);
}

Matrix SparseArrays::finish(int64_t rows, int64_t columns, bool open_width) {
  using Three = std::array<std::shared_ptr<void>, 3>;
  const Three three{offsets.release(), indices.release(), values->release()};
  const CsrArrays arrays{.owner = std::make_shared<Three>(three),
                         .rows = rows,
                         .columns = columns,
                         .type = type,
                         .offsets = static_cast<int64_t*>(three[0].get()),
                         .indices = static_cast<std::int32_t*>(three[1].get()),
                         .values = three[2].get(),
                         .open_width = open_width};
  sort_and_sum(arrays, job);
  return arrays.matrix();
}

std::unique_ptr<RowSource> sparse_source(Matrix rows, const Names* names) {
  return std::make_unique<SparseSource>(std::move(rows), names);
}

// In memory, each thread takes a band. In a file, writes at random would each cost a page, so a
// band is what memory may hold. Every band reads all entries, which limits their number.
std::vector<int64_t> plan_bands(std::span<const int64_t> starts, bool in_file, Job& job) {
  constexpr int64_t most_bands = 16;
  constexpr int64_t entry_bytes = sizeof(std::int32_t) + sizeof(double);
  const int64_t entries = starts.back();
  const int64_t wanted =
      in_file ? 1 + (2 * entry_bytes * entries / static_cast<int64_t>(job.memory_limit()))
              : job.workers_for(static_cast<double>(entries));
  const int64_t count = std::min(wanted, most_bands);
  std::vector<int64_t> bands;
  bands.reserve(count + 1);
  for (int64_t band = 0; band < count; ++band)
    bands.push_back(std::ranges::lower_bound(starts, entries * band / count) - starts.begin());
  bands.push_back(std::ssize(starts) - 1);
  return bands;
}

}  // namespace ilk::io
