// A layer with a bias and ReLU, under the schedules that the tests and the benchmark compile.
#include "ilk/halide.hpp"
#include "layer.hpp"

namespace ilk::halide {
namespace {

using Halide::Func;
using Halide::Var;

class Layer : public Halide::Generator<Layer> {
 public:
  /// As for `layer_layout`, or "dense" for no directive.
  GeneratorParam<std::string> format{"format", "hybrid"};
  /// The sums that are kept in registers.
  GeneratorParam<int> tile_vectors{"tile_vectors", 4};
  GeneratorParam<int> tile_rows{"tile_rows", 4};
  /// "rows" finishes each row of tiles in turn. "strips" finishes each column of tiles, from a copy
  /// of that strip of the input.
  GeneratorParam<std::string> order{"order", "rows"};

  Input<Buffer<float>> input{"input", 2};
  Input<Buffer<float>> bias{"bias", 1};
  SparseInput<float> weights{"weights"};
  Output<Buffer<float>> output{"output", 2};

  void generate() {
    const Var x("x");
    const Var y("y");
    const Halide::RDom r(0, input.dim(1).extent());
    const bool dense = format.value() == "dense";
    // A dense layer takes all its weights as the values, so that its arguments are the same.
    const Expr weight = dense ? weights.values(r + (y * input.dim(1).extent())) : weights(r, y);
    Func strip("strip");
    strip(x, y) = input(x, y);
    Func product("product");
    product(x, y) = bias(y);
    product(x, y) += weight * strip(x, r);
    output(x, y) = max(product(x, y), 0);

    const bool strips = order.value() == "strips";
    const Var lane;
    const Var row;
    const Var task;
    const int width = tile_vectors * natural_vector_size<float>();
    output.tile(x, y, lane, row, width, tile_rows)
        .split(y, task, y, strips ? tiles_in_a_window : 128 / tile_rows, TailStrategy::GuardWithIf)
        .vectorize(lane)
        .unroll(row)
        .parallel(task);
    product.compute_at(output, strips ? y : x).vectorize(x).unroll(y);
    product.update().reorder(x, y, r).vectorize(x).unroll(y);
    if (strips) {
      output.reorder(y, task, x).parallel(x);
      strip.compute_at(output, x).vectorize(x);
    }
    if (dense) return;

    const Layout layout = layer_layout(format.value(), tile_rows);
    const SparseOperand sparse = store_sparse(output, weights, layout);
    if (layout.window > 0) sparse.reordered().compute_at(output, task);
  }
};

}  // namespace
}  // namespace ilk::halide

HALIDE_REGISTER_GENERATOR(ilk::halide::Layer, layer)
