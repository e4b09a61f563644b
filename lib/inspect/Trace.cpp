// Comparing a function before and after a pass.
//
// Results alone would not do: one value that rounds across a threshold changes a quantized network's results by any
// amount. So the two functions are walked side by side. Wherever the new one reaches a value of the old one, to within
// rounding, it goes on with the old value. Errors then never add up, and what the pass left alone is not run again.

#include "Trace.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <set>
#include <utility>

#include "Graphs.h"
#include "irc/ir/Builder.h"
#include "irc/support/Compare.h"

namespace irc::inspect {
namespace {

/// Behind a wrong value, each later one would cost the oracle more runs of a longer excerpt. This much work in all
/// goes into such values; for the rest, a plain tolerance decides.
constexpr double kDoubtfulWork = 3e6;
constexpr double kWorkPerNode = 2000;

/// The nodes that an excerpt computes, and those that it gets, each in the order of the function.
struct Cut {
  std::set<Value> inner;
  std::set<Value> inputs;
  double work = 0;
};

/// Gives up once the work exceeds `mostWork`.
Cut cutAt(const Trace& trace, Value root, const Trace::IsInput& isInput, double mostWork = HUGE_VAL) {
  Cut cut;
  std::deque<std::pair<Value, int>> pending{{root, 0}};
  for (; !pending.empty() && cut.work <= mostWork; pending.pop_front()) {
    const auto [value, depth] = pending.front();
    if (cut.inner.contains(value) || cut.inputs.contains(value)) continue;
    const Node& node = (*trace.fn)[value];
    const bool mayEnd = depth > 0 && node.kind != NodeKind::Constant && node.kind != NodeKind::Tuple;
    if (node.kind == NodeKind::Param || (mayEnd && isInput(value, depth))) {
      cut.inputs.insert(value);
      continue;
    }
    cut.inner.insert(value);
    cut.work += kWorkPerNode + trace.work[value.id];
    for (const Value operand : node.operands) pending.emplace_back(operand, depth + 1);
  }
  return cut;
}

Excerpt excerptOf(const Trace& trace, Value root, const Cut& cut) {
  const Function& fn = *trace.fn;
  Builder builder(fn.registry(), fn.name(), {}, fn[root].loc);
  std::map<Value, Value> renamed;
  Tensors inputs;
  for (const Value value : cut.inputs) {
    renamed.emplace(value, builder.param(fmt::format("x{}", renamed.size()), fn[value].type));
    inputs.insert(inputs.end(), trace.values[value.id].begin(), trace.values[value.id].end());
  }
  for (const Value value : cut.inner) {
    Node node = fn[value];
    for (Value& operand : node.operands) operand = renamed.at(operand);
    renamed.emplace(value, builder.append(std::move(node)));
  }
  const FunctionRef part = builder.finish(renamed.at(root));
  return {trace.extents.empty() ? part : bindExtents(part, trace.extents), std::move(inputs)};
}

bool identical(const Tensors& a, const Tensors& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](const Tensor& x, const Tensor& y) {
    return (x.data() == y.data() && Type::of(x) == Type::of(y)) || x.identical(y);
  });
}

/// A place in the source, and something about a node there.
using Mark = std::pair<PlaceKey, std::string>;

Mark markOfValue(const Node& node) { return {keyOf(node.loc), node.type.str()}; }

Mark markOfOperation(const Node& node) {
  std::string text =
      fmt::format("{} {} {} {} {} {}", static_cast<int>(node.kind), static_cast<const void*>(node.op.get()),
                  static_cast<const void*>(node.callee.get()), node.field, node.operands.size(), node.type);
  for (const auto& [name, value] : node.attrs) text += " " + value.str();
  return {keyOf(node.loc), std::move(text)};
}

/// What a pass puts in a value's place takes its location. So this is the node of each place that stands for its value.
std::map<Mark, Value> lastOfEachPlace(const Function& fn) {
  std::map<Mark, Value> last;
  for (Value value{0}; value.id < fn.nodes().size(); ++value.id) {
    const Node& node = fn[value];
    if (node.loc && node.kind != NodeKind::Param) last[markOfValue(node)] = value;
  }
  return last;
}

class Follower {
 public:
  Follower(const Trace& old, FunctionRef changed, const Latitude& latitude,
           std::shared_ptr<CachingInterpreter> interpreter)
      : old_(old),
        fn_(*changed),
        new_{std::move(changed)},
        latitude_(latitude),
        interpreter_(std::move(interpreter)),
        states_(fn_.nodes().size()),
        reached_(old.values.size()) {
    pairNodes();
  }

  std::vector<Divergence> run() {
    for (Value value{0}; value.id < fn_.nodes().size(); ++value.id) step(value);
    const Value result = old_.fn->result();
    const std::optional<std::string> difference = compare(fn_.result(), result);
    if (!difference) return {};
    for (const Value value : cutAt(new_, fn_.result(), isSettled()).inner) {
      const std::optional<Value> replaced = states_[value.id].replaces;
      if (!replaced) continue;
      const std::optional<std::string> first = compare(value, *replaced);
      if (!first) continue;
      std::vector<Divergence> lost{{*replaced, *first}};
      const Values& operands = fn_[value].operands;
      for (size_t i = 0; states_[value.id].twin == replaced && i < operands.size(); ++i) {
        const Value old = (*old_.fn)[*replaced].operands[i];
        if (auto bypassed = compare(operands[i], old)) lost.push_back({old, std::move(*bypassed)});
      }
      return lost;
    }
    return {{result, *difference}};
  }

  Trace take() { return std::move(new_); }

 private:
  /// Of a node of the new function, in terms of the old one's values.
  struct State {
    /// The same operation at the same place.
    std::optional<Value> twin;
    /// The value that it probably stands for.
    std::optional<Value> replaces;
    /// The value that it was found to have.
    std::optional<Value> equals;
    /// It, or something that it is computed from, is not the value that it seemed to be.
    bool doubtful = false;
  };

  void pairNodes() {
    std::map<Mark, std::deque<Value>> operations;
    for (Value value{0}; value.id < old_.values.size(); ++value.id) {
      const Node& node = (*old_.fn)[value];
      if (!node.operands.empty() || node.op) operations[markOfOperation(node)].push_back(value);
    }
    for (Value value{0}; value.id < states_.size(); ++value.id) {
      const auto found = operations.find(markOfOperation(fn_[value]));
      if (found == operations.end() || found->second.empty()) continue;
      states_[value.id].twin = found->second.front();
      found->second.pop_front();
    }
    const std::map<Mark, Value> before = lastOfEachPlace(*old_.fn);
    for (const auto& [mark, value] : lastOfEachPlace(fn_)) {
      const auto found = before.find(mark);
      if (found != before.end() && fn_[value].kind != NodeKind::Constant) states_[value.id].replaces = found->second;
    }
  }

  void step(Value value) {
    const Node& node = fn_[value];
    const State& state = states_[value.id];
    new_.values.emplace_back();
    new_.work.emplace_back();
    if (node.kind == NodeKind::Param) return settle(value, value);

    // Constants go first. Where they differ, as when a scale has moved into weights, the operation may well have
    // another value than its twin, and one too close to it to tell from rounding.
    const bool sameConstants = state.twin && sameOperands(value, *state.twin, true);
    if (sameConstants && sameOperands(value, *state.twin, false)) {
      new_.work.back() = old_.work[state.twin->id];
      return settle(value, *state.twin);
    }
    for (const Value operand : node.operands) states_[value.id].doubtful |= states_[operand.id].doubtful;
    const double before = interpreter_->work();
    new_.values.back() = interpreter_->evaluate(fn_, value, operandsOf(node, new_.values));
    new_.work.back() = interpreter_->work() - before;
    if (state.replaces && (sameConstants || state.replaces != state.twin)) compare(value, *state.replaces);
  }

  bool sameOperands(Value value, Value twin, bool constants) {
    const Values& operands = fn_[value].operands;
    for (size_t i = 0; i < operands.size(); ++i) {
      if ((fn_[operands[i]].kind == NodeKind::Constant) != constants) continue;
      if (compare(operands[i], (*old_.fn)[twin].operands[i])) return false;
    }
    return true;
  }

  void settle(Value value, Value old) {
    State& state = states_[value.id];
    state.doubtful = false;
    reached_[old.id] = true;
    if (state.equals) return;
    state.equals = old;
    new_.values[value.id] = old_.values[old.id];
  }

  Trace::IsInput isSettled() const {
    return [this](Value value, int) { return states_[value.id].equals.has_value(); };
  }

  /// How `value` differs from `old`. If it does not, it takes the old value from here on.
  std::optional<std::string> compare(Value value, Value old) {
    const auto [entry, isNew] = compared_.try_emplace({value, old});
    if (!isNew) return entry->second;
    entry->second = judge(value, old);
    if (!entry->second) {
      settle(value, old);
    } else if (fn_[value].kind != NodeKind::Constant && !states_[value.id].equals) {
      states_[value.id].doubtful = true;
    }
    return entry->second;
  }

  std::optional<std::string> judge(Value value, Value old) {
    const Node& node = fn_[value];
    const Node& oldNode = (*old_.fn)[old];
    if (node.type != oldNode.type) return fmt::format("it is {} instead of {}", node.type, oldNode.type);
    const Tensors& got = new_.values[value.id];
    const Tensors& want = old_.values[old.id];
    if (identical(got, want)) return std::nullopt;
    if (node.kind == NodeKind::Constant && oldNode.kind == NodeKind::Constant) return "it is another constant";

    const bool doubtful = states_[value.id].doubtful;
    const double mostWork = doubtful ? budget_ : HUGE_VAL;
    const Cut cut = cutAt(new_, value, isSettled(), mostWork);
    const Cut oldCut = cutAt(old_, old, commonInputs(cut), mostWork);
    if (cut.work + oldCut.work > mostWork) {
      budget_ /= 2;  // Finding that out took time too.
      return plainDifference(got, want);
    }
    Excerpt before = excerptOf(old_, old, oldCut);
    Excerpt after = excerptOf(new_, value, cut);
    Oracle oracle(*before.fn, std::move(before.inputs), latitude_, interpreter_);
    oracle.allowRoundingOf(*after.fn, std::move(after.inputs));
    std::optional<std::string> difference = oracle.judge(got);
    if (difference && doubtful) budget_ -= cut.work + oldCut.work;
    return difference;
  }

  /// Ends an excerpt of the old function where `cut` of the new one ends, or before that.
  Trace::IsInput commonInputs(const Cut& cut) const {
    std::set<Value> inputs;
    for (const Value input : cut.inputs) inputs.insert(*states_[input.id].equals);
    return [this, inputs = std::move(inputs)](Value old, int) {
      return inputs.contains(old) || (reached_[old.id] && (inputs.empty() || old < *inputs.begin()));
    };
  }

  const Trace& old_;
  const Function& fn_;
  Trace new_;
  const Latitude& latitude_;
  std::shared_ptr<CachingInterpreter> interpreter_;
  std::vector<State> states_;
  /// For each old value, whether the new function has it.
  std::vector<bool> reached_;
  std::map<std::pair<Value, Value>, std::optional<std::string>> compared_;
  double budget_ = kDoubtfulWork;
};

}  // namespace

std::optional<std::string> plainDifference(const Tensors& got, const Tensors& want) {
  for (size_t i = 0; i < got.size(); ++i) {
    if (std::string text = difference(got[i], want[i]); !text.empty()) return text;
  }
  return std::nullopt;
}

Excerpt Trace::excerpt(Value root, const IsInput& isInput) const {
  return excerptOf(*this, root, cutAt(*this, root, isInput));
}

Trace traceOf(FunctionRef fn, std::span<const Tensor> inputs, CachingInterpreter& interpreter) {
  std::vector<double> work(fn->nodes().size());
  std::vector<Tensors> values = valuesOf(*fn, inputs, [&](Value value, const Tensors& operands) {
    const double before = interpreter.work();
    Tensors result = interpreter.evaluate(*fn, value, operands);
    work[value.id] = interpreter.work() - before;
    return result;
  });
  return {std::move(fn), std::move(values), std::move(work)};
}

std::vector<Divergence> followChange(Trace& trace, FunctionRef changed, const Latitude& latitude,
                                     const std::shared_ptr<CachingInterpreter>& interpreter) {
  Follower follower(trace, std::move(changed), latitude, interpreter);
  std::vector<Divergence> lost = follower.run();
  if (lost.empty()) trace = follower.take();
  return lost;
}

}  // namespace irc::inspect
