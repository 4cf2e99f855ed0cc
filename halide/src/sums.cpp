// Finds the updates that read an operand, and proves that skipping its zeros changes nothing.
#include "sums.hpp"

#include <algorithm>
#include <map>
#include <sstream>

#include "ilk/error.hpp"

namespace ilk::halide {
namespace {

using namespace Halide::Internal;

class CallReplacer : public IRMutator {
 public:
  explicit CallReplacer(const std::function<Expr(const Call&)>& replacement)
      : replacement_(replacement) {}

 private:
  using IRMutator::visit;
  Expr visit(const Call* call) override {
    const Expr replaced = replacement_(*call);
    return replaced.defined() ? replaced : IRMutator::visit(call);
  }

  const std::function<Expr(const Call&)>& replacement_;
};

/// Collects the calls of Funcs and buffers in whatever accepts it.
class CallFinder : public IRGraphVisitor {
 public:
  std::vector<const Call*> calls;

 private:
  using IRGraphVisitor::visit;
  void visit(const Call* call) override {
    if (call->call_type == Call::Halide || call->call_type == Call::Image) calls.push_back(call);
    IRGraphVisitor::visit(call);
  }
};

template <class Node>
std::vector<const Call*> calls_in(const Node& node) {
  CallFinder finder;
  node.accept(&finder);
  return finder.calls;
}

bool calls(const Expr& expr, const std::string& name) {
  return std::ranges::any_of(calls_in(expr), [&](const Call* call) { return call->name == name; });
}

std::string text_of(const Expr& expr) {
  std::ostringstream text;
  text << expr;
  return text.str();
}

class Finder {
 public:
  explicit Finder(std::string operand) : operand_(std::move(operand)) {}

  std::vector<Sum> find(const Function& root) {
    if (forwards(root)) refuse_use(root, root.values()[0]);
    std::vector<Sum> sums;
    for (const Function& func : pipeline_of(root)) {
      if (forwards(func)) continue;
      if (func.has_extern_definition()) check_extern(func);
      if (!func.has_pure_definition()) continue;
      for (const Expr& value : func.values()) forbid(func, value);
      for (int update = 0; update < std::ssize(func.updates()); ++update) {
        const Definition& definition = func.update(update);
        for (const Expr& index : definition.args()) forbid(func, index);
        forbid(func, definition.predicate());
        if (std::ranges::any_of(definition.values(), [&](const Expr& e) { return reads(e); }))
          sums.push_back(prove(func, update));
      }
    }
    return sums;
  }

 private:
  /// Whether a Func is pure and reads the operand, as `term(x, y, k) = a(k, y) * b(x, k)` does.
  bool forwards(const Function& func) {
    if (const auto known = forwards_.find(func.name()); known != forwards_.end())
      return known->second;
    return forwards_[func.name()] =
               func.is_pure() &&
               std::ranges::any_of(func.values(), [&](const Expr& e) { return reads(e); });
  }

  bool forwards(const Call& call) {
    return call.call_type == Call::Halide && call.func.defined() && forwards(Function(call.func));
  }

  bool reads(const Expr& expr) {
    return std::ranges::any_of(calls_in(expr), [&](const Call* call) {
      return call->name == operand_ || forwards(*call);
    });
  }

  Expr written_out(const Expr& expr) {
    return replace_calls(substitute_in_all_lets(expr), [&](const Call& call) {
      if (!forwards(call)) return Expr();
      const Function callee(call.func);
      std::map<std::string, Expr> arguments;
      for (size_t i = 0; i < call.args.size(); ++i) arguments[callee.args()[i]] = call.args[i];
      return written_out(
          substitute(arguments, substitute_in_all_lets(callee.values()[call.value_index])));
    });
  }

  /// Whether `term` is zero wherever the operand is.
  bool vanishes(const Expr& term) {
    if (is_const_zero(term)) return true;
    if (const auto* call = term.as<Call>()) {
      return call->name == operand_ || (call->is_intrinsic(Call::abs) && vanishes(call->args[0]));
    }
    if (const auto* cast = term.as<Cast>()) return vanishes(cast->value);
    if (const auto* add = term.as<Add>()) return vanishes(add->a) && vanishes(add->b);
    if (const auto* sub = term.as<Sub>()) return vanishes(sub->a) && vanishes(sub->b);
    if (const auto* div = term.as<Div>()) return vanishes(div->a) && !reads(div->b);
    if (const auto* choice = term.as<Select>())
      return vanishes(choice->true_value) && vanishes(choice->false_value);
    const auto* mul = term.as<Mul>();
    if (mul == nullptr) return false;
    // Any other function of the operand, such as its logarithm, may be infinite at zero.
    return vanishes(mul->a) ? !reads(mul->b) || vanishes(mul->b)
                            : !reads(mul->a) && vanishes(mul->b);
  }

  /// Whether `value` is the old value of element `index` plus terms that vanish and do not read it.
  bool accumulates(const Expr& value, const Sum& sum, int index) {
    const auto is_term = [&](const Expr& e) { return vanishes(e) && !calls(e, sum.func.name()); };
    if (const auto* add = value.as<Add>()) {
      return (is_term(add->b) && accumulates(add->a, sum, index)) ||
             (is_term(add->a) && accumulates(add->b, sum, index));
    }
    if (const auto* sub = value.as<Sub>())
      return is_term(sub->b) && accumulates(sub->a, sum, index);
    const auto* old = value.as<Call>();
    return old != nullptr && old->name == sum.func.name() && old->value_index == index &&
           std::ranges::equal(
               old->args, sum.func.update(sum.update).args(),
               [](const Expr& a, const Expr& b) { return equal(a, substitute_in_all_lets(b)); });
  }

  Sum prove(const Function& func, int update) {
    Sum sum{.func = func, .update = update};
    for (const Expr& value : func.update(update).values()) {
      sum.values.push_back(written_out(value));
      if (!accumulates(sum.values.back(), sum, static_cast<int>(sum.values.size()) - 1))
        refuse_use(func, value);
      for (const Call* call : calls_in(sum.values.back())) {
        if (call->name != operand_) continue;
        if (sum.entry.defined() && !equal(sum.entry, Expr(call))) {
          refuse(operand_, func.name() + " reads both " + text_of(sum.entry) + " and " +
                               text_of(call) + " in one update; give each an update of its own");
        }
        sum.entry = call;
      }
    }
    find_column(sum);
    return sum;
  }

  /// The column is an index that is summed over and nothing else. The other index is the row.
  void find_column(Sum& sum) const {
    const Definition& definition = sum.func.update(sum.update);
    const std::vector<Expr>& indices = sum.entry.as<Call>()->args;
    for (const int side : {0, 1}) {
      for (const ReductionVariable& rvar : definition.schedule().rvars()) {
        const auto* index = indices[side].as<Variable>();
        const auto uses = [&](const Expr& e) { return expr_uses_var(e, rvar.var); };
        if (index == nullptr || index->name != rvar.var || uses(indices[1 - side]) ||
            std::ranges::any_of(definition.args(), uses)) {
          continue;
        }
        sum.row = indices[1 - side];
        sum.column = rvar;
        sum.transposed = side == 1;
        return;
      }
    }
    refuse(operand_, sum.func.name() + " reads " + text_of(sum.entry) +
                         ", but one index must be a plain RVar that is in neither the other index "
                         "nor the left-hand side. Any rfactor must come after store_sparse");
  }

  void check_extern(const Function& func) {
    for (const Halide::ExternFuncArgument& argument : func.extern_arguments()) {
      if ((argument.is_func() && forwards(Function(argument.func))) ||
          (argument.is_buffer() && argument.buffer.name() == operand_) ||
          (argument.is_image_param() && argument.image_param.name() == operand_)) {
        refuse(operand_, "the extern stage " + func.name() + " reads it; give that a dense copy");
      }
    }
  }

  void forbid(const Function& func, const Expr& expr) {
    if (expr.defined() && reads(expr)) refuse_use(func, expr);
  }

  [[noreturn]] void refuse_use(const Function& func, const Expr& expr) const {
    refuse(operand_, "skipping its zeros could change " + func.name() + ", which computes " +
                         text_of(expr) + ". It may only be a factor in a sum, as in f(x, y) += " +
                         operand_ + "(r, y) * g(x, r); give any other use a dense copy");
  }

  std::string operand_;
  std::map<std::string, bool> forwards_;
};

}  // namespace

std::vector<Function> pipeline_of(const Function& func) {
  std::vector<Function> funcs;
  for (const auto& [name, called] : find_transitive_calls(func)) funcs.push_back(called);
  return funcs;
}

std::vector<Sum> find_sums(const Function& func, const std::string& operand) {
  std::vector<Sum> sums = Finder(operand).find(func);
  if (sums.empty()) {
    refuse(
        operand,
        func.name() + " does not read it; call store_sparse once, after the algorithm is defined");
  }
  for (const Sum& sum : sums) {
    if (sum.transposed == sums[0].transposed) continue;
    refuse(operand,
           "it is summed along its rows in one update and along its columns in another; "
           "make those two operands, and set the same matrix on both");
  }
  return sums;
}

Expr replace_calls(const Expr& expr, const std::function<Expr(const Call&)>& replacement) {
  return CallReplacer(replacement).mutate(expr);
}

void refuse(const std::string& operand, const std::string& reason) {
  throw InputError("cannot store " + operand + " as a sparse matrix: " + reason);
}

}  // namespace ilk::halide
