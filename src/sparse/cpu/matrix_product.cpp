// A sparse matrix times a dense one: threads share out the slabs, and the operand's columns.
#include <algorithm>
#include <atomic>
#include <cstring>

#include "core/buffer.hpp"
#include "core/rows.hpp"
#include "sparse/cpu/slab_product.hpp"
#include "sparse/kernels.hpp"

namespace ilk::sparse {
namespace {

/// A thread keeps this much for its copy of some columns of the operand.
constexpr size_t most_copied_bytes = size_t{4} << 20;
/// An operand beyond this does not stay in the caches.
constexpr size_t far_bytes = size_t{8} << 20;

/// Loads that straddle cache lines take twice as long, and rows that lie a large power of two apart
/// compete for a few sets of the cache. So a thread first copies columns that it will reread often.
class ColumnCopy {
 public:
  /// Points `columns` to the copy. `name` stands for these columns in this product.
  void redirect(Columns& columns, int64_t rows, size_t size, std::uint64_t name) {
    const size_t bytes = columns.count * size;
    const int64_t stride = round_up(static_cast<int64_t>(bytes), 64);
    if (name_ != name) {
      if (room_ < rows * stride) {
        copy_ = Buffer<char>(rows * stride);
        room_ = rows * stride;
      }
      for (int64_t row = 0; row < rows; ++row) {
        std::memcpy(&copy_[row * stride],
                    static_cast<const char*>(columns.operand) + (row * columns.operand_stride),
                    bytes);
      }
      name_ = name;
    }
    columns.operand = copy_.data();
    columns.operand_stride = stride;
  }

 private:
  Buffer<char> copy_;
  int64_t room_ = 0;
  std::uint64_t name_ = 0;
};

class MatrixLayout final : public Layout {
 public:
  explicit MatrixLayout(Slabs slabs) : all_(std::move(slabs)) {}

  [[nodiscard]] size_t bytes() const override { return all_.bytes(); }

  void multiply(const MatrixView& dense, const Product& product, Job& job) const override {
    const auto size = static_cast<int64_t>(size_of(dense.type));
    const int64_t lanes = lanes_of(dense.type);
    const int64_t vectors = ceil_div(dense.columns, lanes);
    const int64_t pieces = ceil_div(vectors, most_vectors);
    const auto columns_of = [&](int64_t piece) {
      const int64_t first = piece * vectors / pieces * lanes;
      const int64_t end = std::min((piece + 1) * vectors / pieces * lanes, dense.columns);
      return Columns{.operand = dense.row<char>(0) + (first * size),
                     .operand_stride = dense.row_stride * size,
                     .product = static_cast<char*>(product.data) + (first * size),
                     .product_stride = product.stride * size,
                     .count = end - first,
                     .far = bytes_of(dense) > far_bytes};
    };
    const int64_t slabs = std::ssize(all_.slabs);
    const int64_t entries = all_.rows.entries();
    const int workers = job.workers_for_call(
        static_cast<double>((entries + (2 * all_.rows.rows)) * (vectors + 2)) / 5);

    const int64_t piece_bytes = round_up(columns_of(pieces - 1).count * size, 64);
    const bool awkward =
        reinterpret_cast<std::uintptr_t>(dense.data) % std::min<int64_t>(lanes * size, 64) != 0 ||
        dense.row_stride * size != piece_bytes;
    const auto copied = static_cast<size_t>(dense.rows * piece_bytes);
    if (awkward && dense.columns * size >= 64 && copied <= most_copied_bytes &&
        copied * workers <= job.memory_limit() / 4 &&
        entries >= 8 * dense.rows * std::min<int64_t>(workers, slabs)) {
      static std::atomic<std::uint64_t> names = 1;
      const std::uint64_t name = names.fetch_add(pieces);
      job.share_out(pieces * slabs, workers, [&](int64_t task, int /*worker*/) {
        thread_local ColumnCopy copy;
        Columns columns = columns_of(task / slabs);
        columns.far = false;
        copy.redirect(columns, dense.rows, size, name + (task / slabs));
        multiply_slab(all_, all_.slabs[task % slabs], columns);
        job.advance(1 / static_cast<double>(pieces * slabs));
      });
      return;
    }
    job.share_out(slabs, workers, [&](int64_t slab, int /*worker*/) {
      for (int64_t piece = 0; piece < pieces; ++piece) {
        multiply_slab(all_, all_.slabs[slab], columns_of(piece));
        job.advance(1 / static_cast<double>(pieces * slabs));
      }
    });
  }

 private:
  Slabs all_;
};

}  // namespace

std::unique_ptr<Layout> lay_out_for_matrices(const MatrixView& rows, SparseFormat format,
                                             bool reorder, Job& job) {
  return std::make_unique<MatrixLayout>(Slabs::pack(rows, format, reorder, job));
}

}  // namespace ilk::sparse
