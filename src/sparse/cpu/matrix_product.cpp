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
    columns.far = false;
  }

 private:
  Buffer<char> copy_;
  int64_t room_ = 0;
  std::uint64_t name_ = 0;
};

/// One product, cut into pieces of columns that fill the registers.
class Multiplication {
 public:
  Multiplication(const Slabs& all, const MatrixView& dense, const Product& product, Job& job)
      : all_(all),
        dense_(dense),
        product_(product),
        job_(job),
        size_(static_cast<int64_t>(size_of(dense.type))),
        lanes_(lanes_of(dense.type)),
        vectors_(ceil_div(dense.columns, lanes_)),
        pieces_(ceil_div(vectors_, most_vectors)),
        slabs_(std::ssize(all.slabs)),
        workers_(job.workers_for_call(
            static_cast<double>((all.rows.entries() + (2 * all.rows.rows)) * (vectors_ + 2)) / 5)) {
  }

  void run() {
    if (repays_copying()) return run_on_copies();
    job_.share_out(slabs_, workers_, [&](int64_t slab, int /*worker*/) {
      for (int64_t piece = 0; piece < pieces_; ++piece) multiply(slab, columns_of(piece));
    });
  }

 private:
  [[nodiscard]] Columns columns_of(int64_t piece) const {
    const int64_t first = piece * vectors_ / pieces_ * lanes_;
    const int64_t end = std::min((piece + 1) * vectors_ / pieces_ * lanes_, dense_.columns);
    return {.operand = dense_.row<char>(0) + (first * size_),
            .operand_stride = dense_.row_stride * size_,
            .product = static_cast<char*>(product_.data) + (first * size_),
            .product_stride = product_.stride * size_,
            .count = end - first,
            .far = bytes_of(dense_) > far_bytes};
  }

  [[nodiscard]] bool repays_copying() const {
    const int64_t piece_bytes = round_up(columns_of(pieces_ - 1).count * size_, 64);
    const bool awkward =
        reinterpret_cast<std::uintptr_t>(dense_.data) % std::min<int64_t>(lanes_ * size_, 64) !=
            0 ||
        dense_.row_stride * size_ != piece_bytes;
    const auto copied = static_cast<size_t>(dense_.rows * piece_bytes);
    return awkward && dense_.columns * size_ >= 64 && copied <= most_copied_bytes &&
           copied * workers_ <= job_.memory_limit() / 4 &&
           all_.rows.entries() >= 8 * dense_.rows * std::min<int64_t>(workers_, slabs_);
  }

  // Threads that write close together in a row prefetch each other's lines. So unless each can have
  // a kilobyte of it, it takes its own run of the slabs through one piece after another.
  void run_on_copies() {
    static std::atomic<std::uint64_t> names = 1;
    const std::uint64_t name = names.fetch_add(pieces_);
    const int64_t runs =
        dense_.columns * size_ >= 1024 * workers_ ? 1 : std::min<int64_t>(workers_, slabs_);
    job_.share_out(pieces_ * slabs_, workers_, [&](int64_t task, int /*worker*/) {
      thread_local ColumnCopy copy;
      const int64_t run = ((((task / pieces_) + 1) * runs) - 1) / slabs_;
      const int64_t first = run * slabs_ / runs;
      const int64_t count = ((run + 1) * slabs_ / runs) - first;
      const int64_t turn = task - (first * pieces_);
      Columns columns = columns_of(turn / count);
      copy.redirect(columns, dense_.rows, size_, name + (turn / count));
      multiply(first + (turn % count), columns);
    });
  }

  void multiply(int64_t slab, const Columns& columns) {
    multiply_slab(all_, all_.slabs[slab], columns);
    job_.advance(1 / static_cast<double>(pieces_ * slabs_));
  }

  const Slabs& all_;
  const MatrixView& dense_;
  const Product& product_;
  Job& job_;
  int64_t size_;
  int64_t lanes_;
  int64_t vectors_;
  int64_t pieces_;
  int64_t slabs_;
  int workers_;
};

class MatrixLayout final : public Layout {
 public:
  explicit MatrixLayout(Slabs slabs) : all_(std::move(slabs)) {}

  [[nodiscard]] size_t bytes() const override { return all_.bytes(); }
  void multiply(const MatrixView& dense, const Product& product, Job& job) const override {
    Multiplication(all_, dense, product, job).run();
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
