// A scheduling directive for Halide that stores one operand of a product as a sparse matrix.
#pragma once

#include <Halide.h>

#include <string>
#include <vector>

#include "ilk/halide_pack.hpp"

namespace ilk::halide {

/// The parameters that a pipeline reads in place of a dense operand. Copies share them.
class SparseOperand {
 public:
  /// Packs the matrix for the calls of `realize` that follow.
  void set(const MatrixView& matrix, const Resources& resources = {});
  /// Takes what `pack` or `pack_transposed` made.
  template <class T>
  void set(const Packed<T>& packed) {
    structure_.set(Halide::Buffer<std::int32_t>(Halide::Runtime::Buffer(packed.structure)));
    values_.set(Halide::Buffer<T>(Halide::Runtime::Buffer(packed.values)));
  }

  /// For the argument list of `compile_to_static_library` and the like.
  [[nodiscard]] Halide::ImageParam structure() const { return structure_; }
  [[nodiscard]] Halide::ImageParam values() const { return values_; }

  /// With a window, the stage that multiplies the reordered rows, for its `compute_at`. There is
  /// one for each sum that reads the operand.
  [[nodiscard]] Halide::Func reordered(int sum = 0) const;

 private:
  friend class Directive;

  Halide::ImageParam structure_;
  Halide::ImageParam values_;
  Layout layout_;
  bool transposed_ = false;
  std::vector<Halide::Func> reordered_;
};

/// Makes `func` and all that it calls skip the zeros of `operand`. Throws `InputError`, and changes
/// nothing, if that could change a result.
SparseOperand store_sparse(const Halide::Func& func, const Halide::ImageParam& operand,
                           const Layout& layout = {});
/// The same for a dense matrix that is already known, whose non-zeros it packs at once.
SparseOperand store_sparse(const Halide::Func& func, const Halide::Buffer<>& operand,
                           const Layout& layout = {});

/// The dimensions of `Packed::structure`.
inline constexpr int structure_dimensions = 7;

/// A generator's member, in place of `Input<Buffer<T, 2>>`. The algorithm reads it as a dense
/// matrix, and the compiled function takes the two buffers of a `Packed<T>`.
template <class T>
struct SparseInput : Halide::ImageParam {
  explicit SparseInput(const std::string& input_name)
      : Halide::ImageParam(Halide::type_of<T>(), 2, input_name),
        structure(input_name + "_structure", structure_dimensions),
        values(input_name + "_values", 1) {}

  Halide::GeneratorInput<Halide::Buffer<std::int32_t>> structure;
  Halide::GeneratorInput<Halide::Buffer<T>> values;
};

/// The same with parameters of the caller's own in place of the operand.
SparseOperand store_sparse(const Halide::Func& func, const Halide::ImageParam& operand,
                           const Halide::ImageParam& structure, const Halide::ImageParam& values,
                           const Layout& layout = {});

template <class T>
SparseOperand store_sparse(const Halide::Func& func, const SparseInput<T>& operand,
                           const Layout& layout = {}) {
  return store_sparse(func, operand, operand.structure, operand.values, layout);
}

}  // namespace ilk::halide
