#include "States.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>

#include "stage/Accesses.h"
#include "te/Simplify.h"
#include "te/Walk.h"

namespace irc::schedule {
namespace {

using namespace plan;
using te::Expr;
using te::Exprs;
using te::Op;

bool isView(const Expr& value) { return value.op() == Op::Load && std::ranges::none_of(value.args(), &Expr::hasLoad); }

/// Whether `load` is the element that has the same place in memory as `axes` have in their box.
bool keepsPlaces(const Expr& load, const Exprs& axes) {
  return load.op() == Op::Load && hasAsManyPoints(axes, load.tensor()) &&
         te::simplify(te::flatten(load.args(), load.tensor().extents()))
             .same(te::simplify(te::flatten(axes, sizes(axes))));
}

/// The new `value` that an element has where `condition` holds. With no value, it never has one.
struct Change {
  Expr condition;
  Expr value;
};

class StateKeeper {
 public:
  explicit StateKeeper(Plan& plan) : plan_(plan), graph_(plan.regions[0].graph), stages_(graph_.stages) {
    for (size_t position = 0; position < stages_.size(); ++position) {
      for (const te::Tensor& tensor : stages_[position].reads()) readers_[tensor.id()].push_back(position);
      if (!stages_[position].external) writers_.emplace(stages_[position].stores[0].tensor().id(), position);
    }
  }

  loop::State keep(int input, int output) {
    loop::State state{input, output};
    const te::Tensor in = plan_.inputs.at(input);
    const te::Tensor out = plan_.outputs.at(output);
    const std::optional<size_t> source = sourceOf(out);
    if (!source || in.dtype() != out.dtype() || in.rank() != out.rank()) return state;
    state.isInPlace = in.extents() == out.extents() ? replace(state, *source) : append(state, *source);
    if (state.isInPlace) edits_[writers_.at(out.id())];
    return state;
  }

  void finish() {
    std::vector<Stage> edited = std::move(views_);
    for (size_t position = 0; position < stages_.size(); ++position) {
      if (const auto found = edits_.find(position); found != edits_.end()) {
        edited.insert(edited.end(), found->second.begin(), found->second.end());
      } else {
        edited.push_back(std::move(stages_[position]));
      }
    }
    stages_ = std::move(edited);
  }

 private:
  /// The stage whose formula `tensor` is, unless it must stay as it is.
  std::optional<size_t> formulaOf(const te::Tensor& tensor) const {
    const auto found = writers_.find(tensor.id());
    if (found == writers_.end() || edits_.contains(found->second)) return std::nullopt;
    const Stage& stage = stages_[found->second];
    return stage.isRigid() || graph_.isKnown(stage) ? std::nullopt : std::optional(found->second);
  }

  /// The stage that computes `out`, before any copies and reshapes.
  std::optional<size_t> sourceOf(const te::Tensor& out) const {
    std::optional<size_t> position = formulaOf(out);
    while (position && keepsPlaces(stages_[*position].stores[0].value, stages_[*position].axes))
      position = formulaOf(stages_[*position].stores[0].value.tensor());
    return position;
  }

  /// `root` with each read of a view replaced by the read of what it shows.
  Expr throughViews(const Expr& root) const {
    return te::simplify(te::transform(root, [&](Expr e) {
      while (e.op() == Op::Load) {
        const std::optional<size_t> position = formulaOf(e.tensor());
        if (!position || !isView(stages_[*position].stores[0].value)) break;
        e = te::simplify(te::substitute(stages_[*position].stores[0].value, stages_[*position].axes, e.args()));
      }
      return e;
    }));
  }

  Stage stageLike(const Stage& source, const Exprs& axes, Store store) const {
    std::vector<Stage> made;
    addStage(made, source, axes, {std::move(store)});
    return made.front();
  }

  /// Makes the state's output one buffer of these extents, which is also its input.
  te::Tensor addCache(const loop::State& state, const Extents& extents) {
    te::Tensor& in = plan_.inputs[state.input];
    te::Tensor& out = plan_.outputs[state.output];
    in = graph_.add(in.name(), in.dtype(), extents, {.role = Role::Input, .index = state.input, .pinned = true});
    return out = graph_.add(out.name(), out.dtype(), extents, graph_[out]);
  }

  Extent capacityFor(const Extent& length) {
    const auto [entry, isNew] = capacities_.try_emplace(length.str());
    if (!isNew) return entry->second;
    std::string name = capacities_.size() == 1 ? "capacity" : fmt::format("capacity{}", capacities_.size());
    while (isTaken(name)) name += '_';
    return entry->second = Extent::named(name, 0, Extent::kLargest, length.typical());
  }

  bool isTaken(const std::string& name) const {
    const auto sets = [&](const Action& action) { return action.extent.isOpen() && action.extent.name() == name; };
    return plan_.inputExtents.contains(name) || std::ranges::any_of(plan_.controls, [&](const auto& entry) {
             return std::ranges::any_of(entry.second, sets);
           });
  }

  /// The one axis along which `out` is longer than `in`, by an amount that is known when a call starts; else -1.
  int growingAxis(const Extents& in, const Extents& out) const {
    const size_t axis = std::ranges::mismatch(in, out).in1 - in.begin();
    Extents grown = in;
    grown[axis] = out[axis];
    const auto isGiven = [&](const Extent& name) { return plan_.inputExtents.contains(name.name()); };
    const bool grows = grown == out && in[axis].isOpen() && Condition::atMost(in[axis], out[axis]).alwaysHolds();
    return grows && std::ranges::all_of(out[axis].names(), isGiven) ? static_cast<int>(axis) : -1;
  }

  bool append(loop::State& state, size_t position) {
    const te::Tensor in = plan_.inputs[state.input];
    const Extents extents = plan_.outputs[state.output].extents();
    const Stage& source = stages_[position];
    const Store& joined = source.stores[0];
    const int axis = growingAxis(in.extents(), extents);
    if (axis < 0 || sizes(source.axes) != extents) return false;
    const Exprs oldAxes = te::axes("i", in.extents());
    if (!throughViews(te::simplify(te::substitute(joined.value, source.axes, oldAxes))).same(te::simplify(in(oldAxes))))
      return false;

    state.axis = axis;
    state.capacity = capacityFor(extents[axis]);
    // The maximum is the capacity, and shows that every step lies inside.
    Extents laidOut = extents;
    laidOut[axis] = maximum(state.capacity, extents[axis]);
    const te::Tensor cache = addCache(state, laidOut);

    Exprs newAxes = oldAxes;
    newAxes[axis] = te::axis(oldAxes[axis].name(), extents[axis] - in.extents()[axis]);
    Exprs places = newAxes;
    places[axis] = newAxes[axis] + in.extents()[axis];
    std::vector<Stage>& edit = edits_[position];
    const Expr steps =
        graph_.materialise("appended", newAxes, te::substitute(joined.value, source.axes, places), source, edit);
    edit.push_back(stageLike({}, newAxes, {cache(places), steps}));
    edit.push_back(stageLike(source, source.axes, {joined.target, cache(source.axes)}));

    // The old steps do not wait for the new ones, so their readers get a tensor of their own in the same memory.
    const te::Tensor past = graph_.add(in.name(), in.dtype(), laidOut, graph_[cache]);
    plan_.homes.emplace(past.id(), RegionTensor{0, cache});
    const auto needsItDense = [&](size_t reader) { return stages_[reader].external || stages_[reader].own; };
    graph_[in] = {.pinned = std::ranges::any_of(readers_[in.id()], needsItDense)};
    views_.push_back(stageLike({}, oldAxes, {in(oldAxes), past(oldAxes)}));
    return true;
  }

  Change changeOf(const Expr& value, const te::Tensor& in, const Exprs& axes) const {
    if (keepsPlaces(value, axes) && value.tensor() == in) return {te::integer(DType::Bool, 0), {}};
    if (value.op() != Op::Select) return {te::integer(DType::Bool, 1), value};
    const Change then = changeOf(value.arg(1), in, axes);
    const Change otherwise = changeOf(value.arg(2), in, axes);
    const Expr condition = (value.arg(0) && then.condition) || (!value.arg(0) && otherwise.condition);
    if (!then.value.defined() || !otherwise.value.defined())
      return {condition, then.value.defined() ? then.value : otherwise.value};
    const bool alwaysChanges = then.condition.op() == Op::Const && otherwise.condition.op() == Op::Const;
    return {alwaysChanges ? then.condition : condition, te::select(value.arg(0), then.value, otherwise.value)};
  }

  /// Whether only the stage at `position` reads `in`, itself or through views.
  bool isReadOnlyBy(const te::Tensor& in, size_t position) {
    for (std::vector<te::Tensor> pending{in}; !pending.empty();) {
      const te::Tensor tensor = pending.back();
      pending.pop_back();
      for (const size_t reader : readers_[tensor.id()]) {
        if (reader == position) continue;
        if (stages_[reader].external) return false;
        const Store& store = stages_[reader].stores[0];
        if (!isView(store.value) || graph_[store.tensor()].role != Role::Temporary || !formulaOf(store.tensor()))
          return false;
        pending.push_back(store.tensor());
      }
    }
    return true;
  }

  bool replace(loop::State& state, size_t position) {
    const te::Tensor in = plan_.inputs[state.input];
    const Stage& source = stages_[position];
    if (!isReadOnlyBy(in, position)) return false;
    const auto [condition, value] = changeOf(throughViews(source.stores[0].value), in, source.axes);
    if (!value.defined()) return false;
    const Exprs loads = te::collect(Exprs{te::simplify(condition), value}, Op::Load);
    if (std::ranges::any_of(loads, [&](const Expr& load) { return load.tensor() == in; })) return false;
    const Expr changes = te::simplify(condition);
    if (changes.op() == Op::Const) return false;

    const te::Tensor cache = addCache(state, sizes(source.axes));
    std::vector<Stage>& edit = edits_[position];
    const Expr guard = graph_.materialise("replaced", axesUsed(changes, source.axes), changes, source, edit);
    // Inlining does not look into guards.
    graph_[guard.tensor()].pinned = true;
    edit.push_back(stageLike(source, source.axes, {cache(source.axes), value, guard}));
    edit.push_back(stageLike(source, source.axes, {source.stores[0].target, cache(source.axes)}));
    return true;
  }

  Plan& plan_;
  Graph& graph_;
  std::vector<Stage>& stages_;
  /// Positions in `stages_`, by the ids of tensors.
  std::unordered_map<uint64_t, size_t> writers_;
  std::unordered_map<uint64_t, std::vector<size_t>> readers_;
  /// What takes the place of the stage at each position.
  std::map<size_t, std::vector<Stage>> edits_;
  /// The stages that define the old inputs, which come first.
  std::vector<Stage> views_;
  /// By the length that each is for.
  std::map<std::string, Extent> capacities_;
};

}  // namespace

std::vector<loop::State> keepStatesInPlace(Plan& plan, std::span<const std::pair<int, int>> states) {
  StateKeeper keeper(plan);
  std::vector<loop::State> kept;
  for (const auto& [input, output] : states) kept.push_back(keeper.keep(input, output));
  keeper.finish();
  return kept;
}

}  // namespace irc::schedule
