// Gathers a source's rows into one matrix.
#include <algorithm>
#include <utility>

#include "core/job.hpp"
#include "core/pages.hpp"
#include "ilk/io.hpp"

namespace ilk {
namespace {

int64_t row_bytes(const RowSource& source) {
  return source.columns() * static_cast<int64_t>(size_of(source.type()));
}

int64_t rows_in_piece(const RowSource& source) {
  constexpr int64_t piece_bytes = int64_t{4} << 20;
  return std::max<int64_t>(piece_bytes / std::max<int64_t>(row_bytes(source), 1), 1);
}

Matrix load_in_parallel(const RowSource& source, int64_t rows, Job& job) {
  Matrix matrix(rows, source.columns(), source.type());
  const int64_t piece = rows_in_piece(source);
  job.begin("reading", static_cast<double>(rows));
  job.for_each(ceil_div(rows, piece), job.threads(), [&](int64_t task, int) {
    const int64_t first = task * piece;
    const int64_t count = std::min(piece, rows - first);
    source.read_at(static_cast<char*>(matrix.data()) + (first * row_bytes(source)), first, count);
    job.advance(static_cast<double>(count));
  });
  return matrix;
}

Matrix load_in_order(RowSource& source, Job& job) {
  const int64_t piece = rows_in_piece(source);
  const int64_t width = row_bytes(source);
  const auto pages = std::make_shared<Pages>();
  job.begin("reading", source.share_read() ? 1 : 0);
  int64_t rows = 0;
  double reported = 0;
  for (int64_t count = piece; count == piece; rows += count) {
    count =
        source.read(pages->room(rows * width, std::max<int64_t>(piece * width, 1)).data(), piece);
    const double share = source.share_read().value_or(reported);
    job.advance(share - std::exchange(reported, share));
  }
  pages->resize(rows * width);
  return {std::shared_ptr<void>(pages, pages->data()), rows, source.columns(), Device::cpu(),
          source.type()};
}

}  // namespace

Matrix load(RowSource& source, const Resources& resources) {
  if (const Matrix* all = source.sparse_rows()) return *all;
  Job job(resources);
  const auto rows = source.rows();
  return rows ? load_in_parallel(source, *rows, job) : load_in_order(source, job);
}

Matrix load(const std::filesystem::path& path, const LoadOptions& options) {
  return load(*open_rows({&path, 1}, options), options.resources);
}

}  // namespace ilk
