// A pruned layer, compiled just in time. All is plain Halide but the two lines that name `sparse`.
#include <cstdio>
#include <ilk/halide.hpp>

int main() {
  Halide::ImageParam weights(Halide::Float(32), 2, "weights");
  Halide::Buffer<float> input(16, 3);
  input.for_each_element([&](int i, int j) { input(i, j) = static_cast<float>(i + j); });

  const Halide::Var x, y, xi, yi;
  const Halide::RDom r(0, weights.width());
  Halide::Func product, output;
  product(x, y) += weights(r, y) * input(x, r);
  output(x, y) = max(product(x, y), 0);

  output.tile(x, y, xi, yi, 16, 4).vectorize(xi).unroll(yi).parallel(y);
  product.compute_at(output, x).vectorize(x).unroll(y);
  product.update().reorder(x, y, r).vectorize(x).unroll(y);
  auto sparse = ilk::halide::store_sparse(output, weights);

  const float matrix[] = {2, 0, 0, 0, 0, -1, 0, 0, 0, 1, 0, 3};
  sparse.set(ilk::MatrixView(matrix, 4, 3));
  const Halide::Buffer<float> result = output.realize({16, 4});
  std::printf("%g %g %g %g\n", result(1, 0), result(1, 1), result(1, 2), result(1, 3));
}
