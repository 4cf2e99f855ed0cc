// Finds the updates that read an operand, and proves that skipping its zeros changes nothing.
#pragma once

#include <Halide.h>

#include <functional>
#include <string>
#include <vector>

namespace ilk::halide {

using Halide::Expr;
using Halide::Internal::Call;
using Halide::Internal::Definition;
using Halide::Internal::Function;

/// An update of the form `f(...) += operand(column, row) * ...`, or with the indices swapped.
struct Sum {
  Function func;
  int update = 0;
  /// The update's values, with every `let` and every pure Func that reads the operand written out.
  std::vector<Expr> values{};
  Expr entry{};  ///< the read of the operand, as it occurs in `values`
  Expr row{};
  Halide::Internal::ReductionVariable column{};
  bool transposed = false;
};

/// `func` and all that it calls.
std::vector<Function> pipeline_of(const Function& func);

/// All uses of the buffer named `operand` in that pipeline. Throws `InputError` unless there is
/// one, and all are sums that index it the same way round.
std::vector<Sum> find_sums(const Function& func, const std::string& operand);

/// Replaces each call for which `replacement` gives a defined Expr.
Expr replace_calls(const Expr& expr, const std::function<Expr(const Call&)>& replacement);

/// Throws the `InputError` that says why `operand` cannot be stored as a sparse matrix.
[[noreturn]] void refuse(const std::string& operand, const std::string& reason);

}  // namespace ilk::halide
