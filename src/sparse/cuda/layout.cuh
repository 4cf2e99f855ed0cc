// What the GPU's formats share.
#pragma once

#include <span>

#include "core/budget.hpp"
#include "core/cuda/runtime.cuh"
#include "core/transfer.hpp"
#include "sparse/kernels.hpp"
#include "sparse/places.hpp"

namespace ilk::sparse {

using cuda::all_lanes;
using cuda::warp_size;

/// A lane reads this much of a row of a matrix operand at once, so such rows must be aligned to it.
inline constexpr int chunk_bytes = 16;

struct Operands {
  const char* dense;
  int dense_step;  ///< from row to row, in bytes
  int columns;
  unsigned rows;
  Product product;
  Product pieces;

  template <class T>
  __device__ T* at(unsigned place) const {
    const Product& to = place < rows ? product : pieces;
    return static_cast<T*>(to.data) + ((place < rows ? place : place - rows) * to.stride);
  }

  /// The compiler would take twice the instructions.
  template <class T>
  __device__ const T* step_from(const char* start, int row) const {
    const T* place = nullptr;
    asm("mad.wide.s32 %0, %1, %2, %3;" : "=l"(place) : "r"(row), "r"(dense_step), "l"(start));
    __builtin_assume(__isGlobal(place));
    return place;
  }
};

template <class T, int Count>
struct alignas(chunk_bytes) Several {
  T at[Count];
};

/// Every lane gets the sum of its aligned run of `lanes`.
template <class T>
__device__ T sum_of_lanes(T value, int lanes = warp_size) {
#pragma unroll
  for (int gap = 1; gap < warp_size && gap < lanes; gap *= 2)
    value += __shfl_xor_sync(all_lanes, value, gap);
  return value;
}

/// Holds a format's memory, and brings operands into the form that its kernel reads.
class GpuLayout : public Layout {
 public:
  ~GpuLayout() override;
  void multiply(const MatrixView& dense, const Product& product, Job& job) const final;
  [[nodiscard]] size_t bytes() const final { return bytes_; }

 protected:
  GpuLayout(const MatrixView& rows, Device device)
      : places_(rows.rows), type_(rows.type), device_(device), rows_(rows.rows) {}

  /// Memory for the layout's lifetime, ready for copies on any stream.
  void* reserve(size_t bytes, Job& job);
  /// The same, with its units written on all threads.
  const void* fill(int64_t units, size_t each, Job& job, const Fill& write);
  template <class T>
  const T* upload(std::span<const T> values, Job& job) {
    if (values.empty()) return nullptr;
    void* to = reserve(values.size_bytes(), job);
    copy_bytes(to, device_, values.data(), Device::cpu(), values.size_bytes(), job);
    return static_cast<const T*>(to);
  }
  void upload_places(Job& job) { cut_rows_ = upload(std::span(places_.cut_rows()), job); }

  /// The kernel may start early, as the matrix never changes. `with` may be a run of the operand's
  /// columns; the order of the sums may depend on `all_columns` alone.
  virtual void launch(cuda::Workspace& work, const Operands& with, int64_t all_columns) const = 0;

  Places places_;
  ElementType type_;
  Device device_;

 private:
  void queue(const MatrixView& dense, const Product& product, int64_t all_columns, Job& job) const;
  void fetch(const MatrixView& dense, const Product& product, int64_t all_columns, Job& job) const;

  int64_t rows_;
  size_t bytes_ = 0;
  std::vector<std::shared_ptr<void>> storage_;
  const CutRow* cut_rows_ = nullptr;
};

std::unique_ptr<Layout> lay_out_segments(const MatrixView& rows, Device gpu, Job& job);
/// Null where stripes do not suit the rows.
std::unique_ptr<Layout> lay_out_stripes(const MatrixView& rows, Device gpu, Job& job);
std::unique_ptr<Layout> lay_out_quads(const MatrixView& rows, bool reorder, Device gpu, Job& job);

}  // namespace ilk::sparse
