// No schedule, whether it comes before or after the directive, changes a product.
#include <functional>

#include "ilk/halide.hpp"
#include "samples.hpp"

namespace ilk::halide {
namespace {

using namespace Halide;

struct Layer {
  ImageParam weights{Float(32), 2, "weights"};
  ImageParam input{Float(32), 2, "input"};
  Var x{"x"}, y{"y"}, xi{"xi"}, yi{"yi"};
  RDom r{0, weights.width()};
  RVar ro{"ro"}, ri{"ri"};
  Func doubled{"doubled"}, product{"product"}, output{"output"};

  Layer() {
    doubled(x, y) = 2 * input(x, y);
    product(x, y) = cast<float>(y);
    product(x, y) += weights(r, y) * doubled(x, r);
    output(x, y) = max(product(x, y), -50);
  }

  void in_registers(TailStrategy tail, int rows) {
    output.tile(x, y, xi, yi, 4, rows, tail).vectorize(xi).unroll(yi).parallel(y);
    product.compute_at(output, x).vectorize(x, 4).unroll(y);
    product.update().reorder(x, y, r).vectorize(x, 4).unroll(y);
  }

  void tile_update(TailStrategy tail) {
    product.compute_root().update().tile(x, y, xi, yi, 4, 2, tail);
    product.update().reorder(xi, yi, r, x, y).vectorize(xi).unroll(yi).parallel(y);
  }
};

struct Schedule {
  const char* name;
  Layout layout;
  std::function<void(Layer&)> before;
  std::function<void(Layer&, const SparseOperand&)> after = [](Layer&, const SparseOperand&) {};
};

void nothing(Layer& /*layer*/) {}

// Low panels have few patterns, and so compile quickly.
constexpr Layout csr{.format = SparseFormat::csr};
constexpr Layout pairs{.height = 2};
constexpr Layout triples{.height = 3};
constexpr Layout reordered{.height = 2, .window = 16};

const Schedule schedules[] = {
    {"None", {.height = 5}, nothing},
    {"NoneReordered", {.height = 3, .window = 9}, nothing},
    {"ShiftInwards", triples, [](Layer& l) { l.in_registers(TailStrategy::ShiftInwards, 3); }},
    {"GuardWithIf", pairs, [](Layer& l) { l.in_registers(TailStrategy::GuardWithIf, 2); }},
    {"TilesOfAnotherHeight", pairs, [](Layer& l) { l.in_registers(TailStrategy::Auto, 3); }},
    {"TilesOfCompressedRows", csr, [](Layer& l) { l.in_registers(TailStrategy::Auto, 3); }},
    {"TilesAfterTheDirective", pairs, nothing,
     [](Layer& l, const auto&) { l.in_registers(TailStrategy::Auto, 2); }},
    {"SplitAfterTheDirective", pairs, [](Layer& l) { l.output.vectorize(l.x, 4); },
     [](Layer& l, const auto&) {
       l.output.split(l.y, l.y, l.yi, 6);
       l.product.compute_at(l.output, l.yi);
       l.doubled.compute_at(l.output, l.y);
     }},
    {"UpdateRoundUp", pairs, [](Layer& l) { l.tile_update(TailStrategy::RoundUp); }},
    {"UpdateGuardWithIf", pairs, [](Layer& l) { l.tile_update(TailStrategy::GuardWithIf); }},
    {"UpdatePredicate", pairs, [](Layer& l) { l.tile_update(TailStrategy::Predicate); }},
    {"UpdatePredicateLoads", pairs, [](Layer& l) { l.tile_update(TailStrategy::PredicateLoads); }},
    {"UpdatePredicateStores", pairs,
     [](Layer& l) { l.tile_update(TailStrategy::PredicateStores); }},
    {"VectorsOfRows", pairs,
     [](Layer& l) {
       l.product.compute_root().update().vectorize(l.y, 4, TailStrategy::GuardWithIf);
     }},
    {"SumOutermost", triples,
     [](Layer& l) { l.product.compute_root().update().reorder(l.x, l.y, l.r); }},
    {"SumSplitAndUnrolled", pairs,
     [](Layer& l) {
       l.product.compute_root().update().split(l.r, l.ro, l.ri, 3);
       l.product.update().reorder(l.ri, l.x, l.ro).unroll(l.ri);
     }},
    {"SumInVectors", pairs,
     [](Layer& l) { l.product.compute_root().update().atomic().vectorize(l.r, 4); }},
    {"Fused", pairs,
     [](Layer& l) { l.product.compute_root().update().fuse(l.x, l.y, l.xi).parallel(l.xi); }},
    {"SlidingDownTheRows", pairs,
     [](Layer& l) { l.product.store_root().compute_at(l.output, l.y).reorder_storage(l.y, l.x); }},
    {"ProducerInsideTheSum", pairs, [](Layer& l) { l.doubled.compute_at(l.product, l.r); }},
    {"Specialized", pairs,
     [](Layer& l) {
       l.product.compute_root().update().specialize(l.input.width() > 12).vectorize(l.x, 4);
     }},
    {"ReorderedInTasks", reordered, [](Layer& l) { l.in_registers(TailStrategy::Auto, 2); },
     [](Layer& l, const SparseOperand& sparse) {
       l.output.split(l.y, l.y, Var("tile"), 3);
       sparse.reordered().compute_at(l.output, l.y);
     }},
};

class ScheduleTest : public testing::TestWithParam<Schedule> {};

INSTANTIATE_TEST_SUITE_P(Schedules, ScheduleTest, testing::ValuesIn(schedules),
                         [](const auto& test) { return test.param.name; });

TEST_P(ScheduleTest, LeavesTheAnswerAlone) {
  Layer layer;
  GetParam().before(layer);
  SparseOperand sparse = store_sparse(layer.output, layer.weights, GetParam().layout);
  GetParam().after(layer, sparse);
  Array<> input = sample(16, 300);  // wider than the output, for the tails that read past it
  input.sliced(1, 7).fill(INFINITY);
  layer.input.set(Halide::Buffer<float>(Array<>(input)));
  for (const bool panels : {true, false}) {
    const Array<> matrix = panels ? pruned(300, 37) : sample(300, 37, 0.02);
    const Packed<float> packed = pack<float>(view_of(matrix), GetParam().layout);
    ASSERT_EQ(packed.has_panels(), panels && GetParam().layout.format == SparseFormat::hybrid);
    sparse.set(packed);
    for (const auto& [first, rows] : {std::pair{0, 37}, {3, 14}, {-2, 55}}) {
      Halide::Buffer<float> output(11, rows);
      output.set_min(1, first);
      output.fill(NAN);
      layer.output.realize(output);
      EXPECT_TRUE(holds(output,
                        [&](int x, int y) {
                          return std::max(
                              static_cast<float>(y) + (2 * product_at(matrix, input, x, y)), -50.F);
                        }))
          << "from row " << first << (panels ? " of panels" : " of compressed rows");
    }
  }
}

}  // namespace
}  // namespace ilk::halide
