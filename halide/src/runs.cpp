// Rewrites a sum over all columns as a sum over the runs of a packed matrix.
//
// The user's RVar comes to count along a run, and a predicate stops it at the run's end. Halide
// turns that predicate into the loop's bound. A new, unrolled RVar goes over the patterns, and the
// predicate also asks whether the pattern has the row. Where the rows of a panel are unrolled, that
// test is constant, and they share the loop and its loads. Elsewhere it is made at run time, so the
// answer never depends on the schedule. Reordered rows get the same rewrite in a stage of their
// own.
#include "runs.hpp"

#include <algorithm>

namespace ilk::halide {
namespace {

using namespace Halide;
using namespace Halide::Internal;

/// The buffer vouches for the positions that it holds, which bounds inference cannot see.
Expr word(const Storage& storage, const Expr& at) {
  std::vector<Expr> coordinates{unsafe_promise_clamped(at, 0, storage.structure.dim(0).max())};
  for (int field = 1; field <= field_count; ++field)
    coordinates.push_back(storage.field(static_cast<Field>(field)));
  return Call::make(storage.structure.parameter(), coordinates);
}

Expr after_empty_cell(const Storage& storage) {
  return storage.field(Field::table) + empty_cell_words;
}

/// Word `at` of the table if `exists`, and otherwise the empty cell.
Expr cell_or_empty(const Storage& storage, const Expr& exists, const Expr& at) {
  return select(exists, after_empty_cell(storage) + at, storage.field(Field::table));
}

/// How many pieces of `size` rows the matrix has. The usual formula could overflow.
Expr pieces(const Storage& storage, int size) {
  return ((storage.field(Field::rows) - 1) / size) + 1;
}

/// The entries of one row that one loop goes over.
struct Run {
  Expr needed;  ///< the same for all rows, so that Halide tests it outside the loop
  Expr has_row;
  Expr first_column;
  Expr length;
  Expr first_value;
  Expr value_step;
};

Run compressed_row(const Storage& storage, const Expr& row) {
  const Expr needed = storage.layout.height > 1 ? !storage.has_panels() : const_true();
  const Expr at =
      cell_or_empty(storage, needed && row >= 0 && row < storage.field(Field::rows), row);
  const Expr first = word(storage, at);
  // Halide would turn a signed difference into a sum in the loop, which takes more registers.
  const Expr length = cast<int>(cast<uint32_t>(word(storage, at + 1)) - cast<uint32_t>(first));
  return {needed, const_true(), first, length, first, 1};
}

/// The run of `pattern` in the cell at word `cell`, for the panel's row `member`.
Run panel_run(const Storage& storage, const Expr& cell, const Expr& pattern, const Expr& member) {
  Expr has_row = const_false();
  Expr members = 0;
  Expr members_before = 0;
  for (int i = 0; i < storage.layout.height; ++i) {
    const Expr bit = (pattern / (1 << i)) % 2;
    has_row = has_row || (member == i && bit == 1);
    members += bit;
    members_before += select(i < member, bit, 0);
  }
  const int last = patterns(storage.layout.height);
  const Expr at = cell + (2 * (last - clamp(pattern, 1, last)));
  const Expr first_column = word(storage, at);
  const Expr first_value = word(storage, at + 1);
  // A run has no fewer values than columns. But LLVM hoists only the loads that the test needs.
  const Expr length =
      min(word(storage, at + 2) - first_column, word(storage, at + 3) - first_value);
  const Expr own_value = first_value + members_before;
  return {storage.has_panels(), has_row, first_column, length, own_value, members};
}

Run either(const Expr& condition, const Run& a, const Run& b) {
  const auto pick = [&](Expr Run::* part) { return select(condition, a.*part, b.*part); };
  return {pick(&Run::needed), pick(&Run::has_row),     pick(&Run::first_column),
          pick(&Run::length), pick(&Run::first_value), pick(&Run::value_step)};
}

/// The first row that the update's loops are going over, which Halide defines under this name. Rows
/// are counted from it, since that count is constant in unrolled code even where the row is not.
/// `rfactor` refuses the name, so products with a vector, which are what it serves, count from 0.
Expr first_row(const Sum& sum) {
  const auto* row = sum.row.as<Variable>();
  if (sum.func.dimensions() == 1 || row == nullptr || !sum.func.is_pure_arg(row->name)) return 0;
  return Variable::make(Int(32), row->name + ".loop_min");
}

/// An RVar apart from its domain, since `rfactor` allows an update only one.
Expr counter(const std::string& rvar) { return Variable::make(Int(32), rvar); }

/// Puts the loop just outside the sum's other ones. If the update has no schedule yet, it goes
/// outermost, which is the one place from which no `reorder` can move it inside them.
void add_loop(StageSchedule& schedule, const RVar& rvar, ForType type) {
  std::vector<Dim>& dims = schedule.dims();
  const auto outermost = std::find_if(dims.rbegin(), dims.rend(), std::mem_fn(&Dim::is_rvar));
  Dim dim{};
  dim.var = rvar.name();
  dim.for_type = type;
  dim.device_api = DeviceAPI::None;
  dim.dim_type = DimType::ImpureRVar;
  dims.insert(schedule.touched() ? outermost.base() : dims.end() - 1, dim);
  schedule.rvars().push_back({rvar.name(), rvar.min(), rvar.extent()});
}

/// `run` may depend on the RVars of `loops`, of which the last is unrolled.
void rewrite(Definition& update, const Sum& sum, const Storage& storage, const Run& run,
             const RDom& loops = {}) {
  const Expr step = counter(sum.column.var);
  const Expr column = unsafe_promise_clamped(word(storage, run.first_column + step), 0,
                                             storage.field(Field::columns) - 1);
  const Expr value = Call::make(storage.values.parameter(),
                                {unsafe_promise_clamped(run.first_value + (step * run.value_step),
                                                        0, storage.values.dim(0).max())});
  const std::string stand_in = unique_name("entry");
  const std::map<std::string, Expr> packed{{sum.column.var, column}, {stand_in, value}};
  for (size_t i = 0; i < sum.values.size(); ++i) {
    update.values()[i] = substitute(
        packed, substitute(sum.entry, Variable::make(value.type(), stand_in), sum.values[i]));
  }
  // The user's own condition may read a column, which is only safe within the run.
  const Expr within = step < run.length;
  const Expr safe_column = clamp(word(storage, select(within, run.first_column + step, 0)), 0,
                                 storage.field(Field::columns) - 1);
  update.predicate() = run.needed && run.has_row && within &&
                       substitute(sum.column.var, safe_column, update.predicate());
  for (ReductionVariable& rvar : update.schedule().rvars()) {
    if (rvar.var != sum.column.var) continue;
    rvar.min = 0;
    // A schedule may rely on a constant extent.
    if (!is_const(rvar.extent)) rvar.extent = storage.field(Field::longest_run);
  }
  for (int i = 0; loops.defined() && i < loops.dimensions(); ++i)
    add_loop(update.schedule(), loops[i],
             i + 1 < loops.dimensions() ? ForType::Serial : ForType::Unrolled);
  for (Specialization& specialization : update.specializations())
    rewrite(specialization.definition, sum, storage, run, loops);
}

Definition& update_of(const Sum& sum) { return Function(sum.func).update(sum.update); }

bool reads_undef(const Expr& value) {
  return !value.same_as(replace_calls(value, [](const Call& call) {
    return call.is_intrinsic(Call::undef) ? make_zero(call.type) : Expr();
  }));
}

void add_to_initial_value(Definition& definition, const Expr& term) {
  definition.values()[0] += term;
  for (Specialization& specialization : definition.specializations())
    add_to_initial_value(specialization.definition, term);
}

/// Keeps the sums of one cell in registers. A band of the dense operand serves the whole window
/// before the next is read. `cells` goes over members, panels and bands.
void schedule_windows(Func sums, Func cell, const Var& member, const RDom& cells, const Sum& sum,
                      int height) {
  const std::vector<Var> own = Func(sum.func).args();
  Stage add_cells = sums.compute_root().update();
  Stage multiply = cell.compute_at(sums, cells.y).unroll(member).update();
  std::vector<VarOrRVar> inner{member};
  std::vector<VarOrRVar> outer{cells.x, cells.y, cells.z};
  const auto is_not_row = [&](const Var& var) { return !var.same_as(member); };
  const auto across = std::ranges::find_if(own, is_not_row);
  if (across != own.end()) {
    const Target target = get_target_from_environment();
    const int lanes = target.natural_vector_size(sums.value().type());
    const int vectors = window_vectors(height) / (target.natural_vector_size<float>() < 16 ? 2 : 1);
    // Each vector has its own guard, so that a narrower tile just drops some.
    const Var lane;
    const Var vector;
    for (Stage stage : {Stage(cell), multiply, add_cells}) {
      stage.split(*across, *across, lane, lanes, TailStrategy::GuardWithIf)
          .split(*across, *across, vector, vectors, TailStrategy::GuardWithIf)
          .vectorize(lane)
          .unroll(vector);
    }
    cell.bound_storage(*across, lanes * vectors);
    inner.insert(inner.begin(), {lane, vector});
    outer.insert(outer.begin(), {lane, vector});
  }
  for (const ReductionVariable& rvar : update_of(sum).schedule().rvars())
    inner.emplace_back(RVar(rvar.var));
  std::ranges::copy_if(own, std::back_inserter(outer), is_not_row);
  multiply.reorder(inner).unroll(member);
  add_cells.reorder(outer).unroll(cells.x);
}

}  // namespace

void sum_in_place(const Sum& sum, const Storage& storage) {
  const int height = storage.layout.height;
  const Run row = compressed_row(storage, sum.row);
  if (height == 1) return rewrite(update_of(sum), sum, storage, row);
  const auto cell = [&](const Expr& panel) {
    const Expr exists = storage.has_panels() && panel >= 0 && panel < pieces(storage, height);
    return cell_or_empty(storage, exists, panel * cell_words(height));
  };
  // Pass 0 is the compressed row. Then come the patterns, for loops that start where a panel does.
  // Other loops cannot share, and there each row goes over the half of the patterns that has it.
  const int alone_pass = 1 << height;
  const RDom loops(0, alone_pass / 2, 0, alone_pass + 1, unique_name("pass"));
  const Expr others = counter(loops.x.name());
  const Expr pass = counter(loops.y.name());
  const Expr first = first_row(sum);
  const Expr counted = sum.row - first;
  Run shared = panel_run(storage, cell((first / height) + (counted / height)), alone_pass - pass,
                         counted % height);
  shared.needed = shared.needed && first % height == 0;

  // Adding a zero from memory keeps this rare arithmetic from being hoisted into every path.
  const Expr own_row = sum.row + word(storage, storage.field(Field::table));
  const Expr member = own_row % height;
  const Expr below = others & ((Expr(1) << member) - 1);
  Run alone = panel_run(storage, cell(own_row / height), (2 * others) - below + (Expr(1) << member),
                        member);
  alone.needed = storage.has_panels() && first % height != 0;
  alone.has_row = const_true();
  Run run = either(pass == 0, row, either(pass < alone_pass, shared, alone));
  run.needed = run.needed && others < select(pass < alone_pass, 1, alone_pass / 2);
  rewrite(update_of(sum), sum, storage, run, loops);
}

std::string obstacle_to_reordering(const Sum& sum) {
  const Definition& update = update_of(sum);
  if (sum.update > 0) return "is not the first update of " + sum.func.name();
  if (sum.values.size() > 1) return "has a Tuple as its value";
  if (reads_undef(sum.func.values()[0])) return "starts from undef";
  const auto is_pure = [&](const Expr& index) {
    return index.as<Variable>() != nullptr && sum.func.is_pure_arg(index.as<Variable>()->name);
  };
  if (!is_pure(sum.row) || !std::ranges::all_of(update.args(), is_pure))
    return "has a row, or an index on its left-hand side, that is not a plain Var";
  const Expr rest = replace_calls(sum.values[0], [&](const Call& call) {
    return call.name == sum.func.name() || equal(Expr(&call), sum.entry) ? make_zero(call.type)
                                                                         : Expr();
  });
  const std::string& row = sum.row.as<Variable>()->name;
  if (expr_uses_var(rest, row) || expr_uses_var(update.predicate(), row))
    return "has another factor, or a condition, that depends on the row";
  return {};
}

Func sum_reordered(const Sum& sum, const Storage& storage) {
  const int height = storage.layout.height;
  const int window = storage.layout.window;
  const Type type = sum.values[0].type();
  const Var member(sum.row.as<Variable>()->name);
  // The sum's indices, with `row` in place of its own, and then more.
  const auto indices = [&](const Expr& row, std::initializer_list<Expr> more) {
    std::vector<Expr> all;
    for (const Var& var : Func(sum.func).args()) all.push_back(var.same_as(member) ? row : var);
    all.insert(all.end(), more);
    return all;
  };

  Func cell(sum.func.name() + "_cell");
  const Var number;
  const std::vector<Expr> in_cell = indices(member, {number});
  cell(in_cell) = make_zero(type);
  cell(in_cell) = replace_calls(sum.values[0], [&](const Call& call) {
    return call.name == sum.func.name() ? Expr(cell(in_cell)) : Expr();
  });
  Sum part = sum;
  part.func = cell.function();
  update_of(part).predicate() = update_of(sum).predicate();
  part.values = {substitute_in_all_lets(cell.update_value())};

  Func sums(sum.func.name() + "_reordered");
  const Expr bands = storage.field(Field::bands);
  const Var which;
  RDom cells(0, height, 0, window / height, 0, bands);
  // The last window may be short, and those outside the matrix have no cells at all.
  cells.where(which >= 0 && cells.y < pieces(storage, height) - (which * (window / height)));
  const Expr current = (((which * bands) + cells.z) * (window / height)) + cells.y;
  const Expr place = unsafe_promise_clamped(
      word(storage, after_empty_cell(storage) + (current * height) + cells.x), 0, window - 1);
  const std::vector<Expr> placed = indices(place, {which});
  sums(indices(member, {which})) = undef(type);
  sums(placed) =
      select(cells.z == 0, make_zero(type), sums(placed)) + cell(indices(cells.x, {current}));
  sums.bound(member, 0, window);
  schedule_windows(sums, cell, member, cells, sum, height);

  const Expr places = pieces(storage, window) * bands * window;
  const Expr at = cell_or_empty(storage, number >= 0 && number < places / height,
                                places + (number * cell_words(height)));
  const RDom run(0, patterns(height), unique_name("run"));
  rewrite(update_of(part), part, storage,
          panel_run(storage, at, patterns(height) - counter(run.x.name()), member), run);

  const Expr listed = storage.has_panels() && sum.row >= 0 && sum.row < storage.field(Field::rows);
  add_to_initial_value(
      Function(sum.func).definition(),
      Call::make(type, Call::if_then_else,
                 {listed, sums(indices(sum.row % window, {sum.row / window})), make_zero(type)},
                 Call::PureIntrinsic));
  rewrite(update_of(sum), sum, storage, compressed_row(storage, sum.row));
  return sums;
}

}  // namespace ilk::halide
