// The directive: it checks every use of the operand, and then swaps it for the packed parameters.
#include <algorithm>
#include <map>
#include <set>

#include "ilk/halide.hpp"
#include "runs.hpp"

namespace ilk::halide {
namespace {

using namespace Halide;
using namespace Halide::Internal;

static_assert(structure_dimensions == 1 + field_count);

/// Replaces the bounds of the dense operand, which is no longer an argument, by the packed one's.
class ShapeReplacer : public IRMutator {
 public:
  ShapeReplacer(const std::string& operand, const Storage& storage, bool transposed)
      : bounds_{{operand + ".min.0", 0},
                {operand + ".min.1", 0},
                {operand + ".extent.0", storage.field(transposed ? Field::rows : Field::columns)},
                {operand + ".extent.1", storage.field(transposed ? Field::columns : Field::rows)}} {
  }

  void rewrite_pipeline(const Function& root) {
    for (Function& func : pipeline_of(root)) {
      func.mutate(this);
      for (const auto& buffer : func.output_buffers()) rewrite_constraints(buffer);
    }
  }

 private:
  using IRMutator::visit;
  Expr visit(const Variable* variable) override {
    if (const auto bound = bounds_.find(variable->name); bound != bounds_.end())
      return bound->second;
    rewrite_constraints(variable->param);
    if (!variable->reduction_domain.defined()) return variable;
    return Variable::make(variable->type, variable->name, rewritten(variable->reduction_domain));
  }

  /// A copy, since Funcs of other pipelines may share the domain. Definitions hold their own copy
  /// of its predicate.
  ReductionDomain rewritten(const ReductionDomain& domain) {
    if (const auto known = domains_.find(domain); known != domains_.end()) return known->second;
    std::vector<ReductionVariable> rvars = domain.domain();
    for (ReductionVariable& rvar : rvars) rvar = {rvar.var, mutate(rvar.min), mutate(rvar.extent)};
    return domains_[domain] = ReductionDomain(rvars);
  }

  Expr visit(const Call* call) override {
    rewrite_constraints(call->param);
    return IRMutator::visit(call);
  }

  void rewrite_constraints(Parameter buffer) {
    if (!buffer.defined() || !buffer.is_buffer() || !buffers_.insert(buffer.name()).second) return;
    for (int d = 0; d < buffer.dimensions(); ++d) {
      buffer.set_min_constraint(d, mutate(buffer.min_constraint(d)));
      buffer.set_extent_constraint(d, mutate(buffer.extent_constraint(d)));
      buffer.set_stride_constraint(d, mutate(buffer.stride_constraint(d)));
    }
  }

  std::map<std::string, Expr> bounds_;
  std::set<std::string> buffers_;
  std::map<ReductionDomain, ReductionDomain, ReductionDomain::Compare> domains_;
};

std::string describe(const Layout& layout, bool transposed) {
  const std::string call = transposed ? "pack_transposed" : "pack";
  if (layout.format == SparseFormat::csr) return call + " with the CSR format";
  return call + " with the hybrid format, height " + std::to_string(layout.height) +
         " and window " + std::to_string(layout.window);
}

/// Halide evaluates a buffer's constraints once, on entry. Those with a `require` can say why they
/// fail. Its value is a field that no condition mentions, so that the simplifier cannot fold it.
void check_on_entry(const std::string& operand, const std::vector<Sum>& sums, Storage storage) {
  const Expr columns = storage.field(Field::columns);
  const Expr code = storage.field(Field::layout);
  const bool transposed = sums[0].transposed;
  const Expr fits = code == layout_code(storage.layout, transposed) ||
                    code == layout_code(rows_layout, transposed);
  Expr value = require(
      fits, storage.field(Field::longest_run),
      operand + " was packed for another layout; use " + describe(storage.layout, transposed));
  for (const Sum& sum : sums) {
    const auto& [name, first, count] = sum.column;
    value =
        require(!fits || (first == 0 && count == columns), value, sum.func.name() + " sums over",
                count, (transposed ? "rows of " : "columns of ") + operand + " from", first,
                "but must sum over all", columns, "from 0");
  }
  storage.structure.dim(static_cast<int>(Field::longest_run)).set_min(value);
  storage.structure.dim(0).set_min(0);
  storage.values.dim(0).set_min(0);
}

/// Gives the scheduled loops around a sum one copy for panels and one for compressed rows, which
/// then run as fast as under the CSR format. They share a schedule, so later calls reach both.
void specialize_around(const Sum& sum, const Function& root, const Expr& has_panels) {
  for (Function& func : pipeline_of(root)) {
    if (!func.is_pure() || !find_direct_calls(func).contains(sum.func.name())) continue;
    Definition& stage = func.definition();
    if (!stage.schedule().touched() || !stage.specializations().empty()) continue;
    stage.add_specialization(has_panels);
    stage.specializations()[0].definition.schedule() = stage.schedule();
  }
}

ImageParam structure_for(const std::string& operand) {
  return {Int(32), structure_dimensions, operand + "_structure"};
}

}  // namespace

class Directive {
 public:
  template <class Operand>
  static SparseOperand apply(const Func& func, const Operand& operand, const ImageParam& structure,
                             const ImageParam& values, const Layout& layout) {
    const std::string& name = operand.name();
    if (operand.dimensions() != 2 || (operand.type() != Float(32) && operand.type() != Float(64)))
      refuse(name, "it must have two dimensions, and hold float or double");
    if (structure.type() != Int(32) || structure.dimensions() != structure_dimensions ||
        values.type() != operand.type() || values.dimensions() != 1) {
      refuse(name, "its parameters must have the types and dimensions that SparseInput gives them");
    }
    const Storage storage{structure, values, checked(layout)};
    const std::vector<Sum> sums = find_sums(func.function(), name);
    const bool reorder = storage.layout.window > 0;
    for (const Sum& sum : sums) {
      const std::string obstacle = reorder ? obstacle_to_reordering(sum) : "";
      if (!obstacle.empty())
        refuse(name,
               "its sum " + obstacle + ", so its rows cannot be reordered; use a window of 0");
    }

    SparseOperand result;
    result.structure_ = structure;
    result.values_ = values;
    // Panels share loads of whole vectors. For the scalars of a product with one, rows are faster.
    const bool vector =
        std::ranges::all_of(sums, [](const Sum& sum) { return sum.func.dimensions() == 1; });
    result.layout_ = vector ? rows_layout : layout;
    result.transposed_ = sums[0].transposed;
    check_on_entry(name, sums, storage);
    for (const Sum& sum : sums) {
      if (reorder) {
        result.reordered_.push_back(sum_reordered(sum, storage));
      } else {
        sum_in_place(sum, storage);
      }
    }
    ShapeReplacer(name, storage, result.transposed_).rewrite_pipeline(func.function());
    for (const Sum& sum : sums) {
      if (layout.format == SparseFormat::hybrid)
        specialize_around(sum, func.function(), storage.has_panels());
    }
    // Like any scheduling call, this one that changes nothing drops the code compiled so far.
    Func(func).store_in(func.function().schedule().memory_type());
    return result;
  }
};

SparseOperand store_sparse(const Func& func, const ImageParam& operand, const ImageParam& structure,
                           const ImageParam& values, const Layout& layout) {
  return Directive::apply(func, operand, structure, values, layout);
}

SparseOperand store_sparse(const Func& func, const ImageParam& operand, const Layout& layout) {
  return store_sparse(func, operand, structure_for(operand.name()),
                      ImageParam(operand.type(), 1, operand.name() + "_values"), layout);
}

SparseOperand store_sparse(const Func& func, const Halide::Buffer<>& operand,
                           const Layout& layout) {
  for (int d = 0; d < operand.dimensions(); ++d) {
    if (operand.dim(d).min() != 0) refuse(operand.name(), "it must start at 0; call set_min(0, 0)");
  }
  SparseOperand result =
      Directive::apply(func, operand, structure_for(operand.name()),
                       ImageParam(operand.type(), 1, operand.name() + "_values"), layout);
  MatrixView matrix(operand.data(),
                    operand.type() == Float(32) ? ElementType::float32 : ElementType::float64,
                    operand.height(), operand.width());
  matrix.column_stride = operand.dim(0).stride();
  matrix.row_stride = operand.dim(1).stride();
  result.set(matrix);
  return result;
}

void SparseOperand::set(const MatrixView& matrix, const Resources& resources) {
  if (values_.type() == Float(32)) {
    set((transposed_ ? pack_transposed<float> : pack<float>)(matrix, layout_, resources));
  } else {
    set((transposed_ ? pack_transposed<double> : pack<double>)(matrix, layout_, resources));
  }
}

Func SparseOperand::reordered(int sum) const {
  if (sum < 0 || sum >= std::ssize(reordered_)) {
    throw InputError("there is no reordered stage " + std::to_string(sum) +
                     "; a hybrid layout with a window has one for each sum that reads the operand");
  }
  return reordered_[sum];
}

}  // namespace ilk::halide
