// The algorithms that the directive takes, and those that it refuses.
#include <gmock/gmock.h>

#include "ilk/halide.hpp"
#include "samples.hpp"

namespace ilk::halide {
namespace {

using namespace Halide;
using testing::HasSubstr;

constexpr int rows = 23;
constexpr int columns = 270;
constexpr int width = 5;

template <class T>
Halide::Buffer<T> shared(Array<T> values) {
  return Halide::Buffer<T>(std::move(values));
}

class Operands : public testing::Test {
 protected:
  Array<> matrix = pruned(columns, rows);
  Array<> dense = sample(width, columns);
  ImageParam a{Float(32), 2, "a"};
  Halide::Buffer<float> b = shared(dense);
  Var x{"x"}, y{"y"};
  RDom r{0, a.width()};
  Func f{"f"};

  float product(int column, int row) const { return product_at(matrix, dense, column, row); }

  Halide::Buffer<float> run(Func output, const Layout& layout = {.height = 2}) {
    store_sparse(output, a, layout).set(view_of(matrix));
    return output.realize({width, rows});
  }

  std::string refusal(const Func& output, const Layout& layout = {}) {
    try {
      store_sparse(output, a, layout);
    } catch (const InputError& error) {
      return error.what();
    }
    return "no error";
  }
};

class EachLayout : public Operands, public testing::WithParamInterface<Layout> {};

INSTANTIATE_TEST_SUITE_P(Layouts, EachLayout,
                         testing::Values(Layout{.format = SparseFormat::csr}, Layout{.height = 2},
                                         Layout{.height = 2, .window = 8}));

TEST_P(EachLayout, MultipliesDoublesByTheTransposeOfAKnownMatrix) {
  const Array<double> stored = pruned<double>(rows, columns);
  const Array<double> input = sample<double>(width, columns);
  const Halide::Buffer<double> known = shared(stored);
  const RDom k(0, columns);
  const Expr tiny(0x1p-40);  // float32 would lose it
  f(y, x) = tiny;
  f(y, x) += shared(input)(x, k) * known(y, k);
  store_sparse(f, known, GetParam());
  EXPECT_TRUE(holds(Halide::Buffer<double>(f.realize({rows, width})), [&](int row, int column) {
    return 0x1p-40 + product_at(stored.transposed(0, 1), input, column, row);
  }));
}

TEST_P(EachLayout, MultipliesAVector) {
  f(y) = sum(a(r, y) * b(2, r));
  store_sparse(f, a, GetParam()).set(pack<float>(view_of(matrix), GetParam()));
  const Halide::Buffer<float> result = f.realize({rows});
  EXPECT_TRUE(holds(result.get()->embedded(0, 2), [&](int i, int j) { return product(i, j); }));
}

TEST_P(EachLayout, StoresTwoLayersOfOnePipeline) {
  const Array<> second = pruned(rows, 9, 3);
  const ImageParam a2(Float(32), 2, "a2");
  const RDom r2(0, a.height());
  r.where(r != 1);
  Func hidden;
  hidden(x, y) = max(sum(a(r, y) * b(x, r)), 0);
  f(x, y) = sum(a2(r2, y) * hidden(x, r2));
  hidden.compute_root().parallel(y);
  f.output_buffer().dim(1).set_bounds(0, a2.height());
  store_sparse(f, a2, GetParam()).set(view_of(second));
  store_sparse(f, a, GetParam()).set(view_of(matrix));
  matrix.sliced(0, 1).fill(0);
  Array<> between(width, rows);
  between.for_each_element([&](int i, int j) { between(i, j) = std::max(product(i, j), 0.F); });
  EXPECT_TRUE(holds(Halide::Buffer<float>(f.realize({width, 9})),
                    [&](int i, int j) { return product_at(second, between, i, j); }));
}

TEST_P(EachLayout, ConvolvesWithAConditionAndAnotherRVar) {
  RDom taps(0, 2, 0, columns);
  taps.where(taps.y % 3 != 0);
  f(x, y) -= a(taps.y, y) * b(min(x + taps.x, width - 1), taps.y) / 2;
  const Halide::Buffer<float> result = run(f, GetParam());
  for (int k = 0; k < columns; k += 3) matrix.sliced(0, k).fill(0);
  EXPECT_TRUE(holds(result, [&](int i, int j) {
    return -(product(i, j) + product(std::min(i + 1, width - 1), j)) / 2;
  }));
}

TEST_F(Operands, SeesThroughPureFuncsAndKeepsTheOtherUpdates) {
  const Var k;
  Func term;
  term(x, y, k) = a(k, y) * b(x, k);
  f(x, y) = 1.F;
  f(x, y) += cast<float>(r == 1) * 2;
  f(x, y) += term(x, y, r);
  f(x, y) *= 2;
  f(x, y) += term(x, rows - 1 - y, r) * y;
  EXPECT_TRUE(holds(run(f), [&](int i, int j) {
    return (2 * (3 + product(i, j))) + (product(i, rows - 1 - j) * static_cast<float>(j));
  }));
}

TEST_F(Operands, SumsTuplesOverADomainOfBothIndices) {
  const RDom all(a);
  f(x, y) = {0.F, 0.F};
  f(x, all.y) += Tuple(a(all.x, all.y) * b(x, all.x), abs(a(all.x, all.y)));
  Func both;
  both(x, y) = f(x, y)[0] + (1000 * f(x, y)[1]);
  EXPECT_TRUE(holds(run(both), [&](int i, int j) {
    float norm = 0;
    for (int k = 0; k < columns; ++k) norm += std::abs(matrix(k, j));
    return product(i, j) + (1000 * norm);
  }));
}

TEST_F(Operands, RecompilesAPipelineThatHasRunDense) {
  f(x, y) += a(r, y) * b(x, r);
  a.set(shared(sample(columns, rows)));
  f.realize({width, rows});
  EXPECT_TRUE(holds(run(f), [&](int i, int j) { return product(i, j); }));
}

TEST_F(Operands, AllowsRfactorAfterwards) {
  f(y) += a(r, y) * b(0, r);
  store_sparse(f, a, {.height = 2}).set(pack<float>(view_of(matrix), {.height = 2}));
  const RVar outer;
  const RVar inner;
  f.update().split(r, outer, inner, 4).rfactor(inner, x).compute_at(f, y).update().vectorize(x);
  const Halide::Buffer<float> result = f.realize({rows});
  EXPECT_TRUE(holds(result.get()->embedded(0), [&](int i, int j) { return product(i, j); }));
}

TEST_F(Operands, RefusesWhatSkippingZerosWouldChange) {
  const Expr entry = a(r, y);
  const Expr other = b(x, r);
  const std::function<Expr(Expr)> updates[] = {
      [&](const Expr& old) { return max(old, entry * other); },
      [&](const Expr& old) { return old * entry; },
      [&](const Expr& old) { return old + entry + other; },
      [&](const Expr& old) { return old + (exp(entry) * other); },
      [&](const Expr& old) { return old + (entry * log(entry)); },
      [&](const Expr& old) { return old + (other / entry); },
      [&](const Expr& old) { return old + select(entry == 0, other, 0); },
      [&](const Expr& old) { return old + (old * entry); },
      [&](const Expr& old) { return (old / 2) + (entry * other); },
      [&](const Expr& old) { return (entry * other) - old; },
      [&](const Expr&) { return entry * other; },
  };
  for (const auto& update : updates) {
    Func g;
    g(x, y) = 1.F;
    g(x, y) = update(g(x, y));
    EXPECT_THAT(refusal(g), HasSubstr("skipping its zeros could change")) << g.update_value();
  }
  f(x, y) = a(x, y) + b(x, y);
  EXPECT_THAT(refusal(f), HasSubstr("cannot store a as a sparse matrix: skipping its zeros"));
}

TEST_F(Operands, RefusesIndicesThatItCannotFollow) {
  const auto refusal_of = [&](const Expr& term, const Layout& layout = {}) {
    Func g;
    g(x, y) += term;
    return refusal(g, layout);
  };
  EXPECT_THAT(refusal_of(a(2 * r, y)), HasSubstr("one index must be a plain RVar"));
  EXPECT_THAT(refusal_of(a(r, r)), HasSubstr("one index must be a plain RVar"));
  EXPECT_THAT(refusal_of(a(r, y) * a(r, x)), HasSubstr("reads both"));
  EXPECT_THAT(refusal_of(b(x, r)), HasSubstr("does not read it"));
  EXPECT_THAT(refusal_of(a(r, y) * y, {.window = 8}), HasSubstr("use a window of 0"));
  EXPECT_THAT(refusal_of(a(r, y + 1), {.window = 8}), HasSubstr("use a window of 0"));
  f(x, y) += a(r, y);
  f(x, y) += a(y, r);
  EXPECT_THAT(refusal(f), HasSubstr("make those two operands"));
  Func in_place;
  in_place(x, y) = undef<float>();
  in_place(x, y) += a(r, y);
  EXPECT_THAT(refusal(in_place, {.window = 8}), HasSubstr("starts from undef"));
  a = ImageParam(Int(32), 2);
  EXPECT_THAT(refusal(f), HasSubstr("float or double"));
}

TEST_F(Operands, LeavesARefusedPipelineDense) {
  f(x, y) += a(r, y) * b(x, r);
  f(x, y) += a(x, y);
  EXPECT_THAT(refusal(f), HasSubstr("plain RVar"));
  a.set(shared(matrix));
  EXPECT_TRUE(holds(Halide::Buffer<float>(f.realize({width, rows})),
                    [&](int i, int j) { return product(i, j) + matrix(i, j); }));
}

}  // namespace
}  // namespace ilk::halide
