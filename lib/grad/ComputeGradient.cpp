#include "ComputeGradient.h"

#include <algorithm>
#include <map>
#include <utility>

#include "BackwardRecurrence.h"
#include "ChainRule.h"
#include "Transpose.h"
#include "te/Simplify.h"
#include "te/Surrogate.h"
#include "te/Walk.h"

namespace irc::grad {
namespace {

using te::Expr;
using te::Exprs;
using te::Op;

Extents extentsOf(const Exprs& axes) {
  Extents extents;
  for (const Expr& axis : axes) extents.push_back(axis.size());
  return extents;
}

bool isEmpty(const Exprs& axes) { return extentsOf(axes).product() == 0; }

/// The subexpressions that are evaluated whichever side the selects take.
void addUnconditional(const Expr& e, te::ExprSet& found) {
  if (!found.insert(e).second) return;
  for (const Expr& arg : std::span(e.args()).first(e.op() == Op::Select ? 1 : e.args().size()))
    addUnconditional(arg, found);
}

/// A tensor that the node reads or computes.
struct Stage {
  te::Tensor tensor;
  /// Undefined for an input. Otherwise one reduction, or a formula without any.
  Expr body;
  Exprs axes;
  bool varies = false;
  /// A reduction that only one side of a select needs.
  bool isConditional = false;
  /// Made when something first reads it.
  std::optional<Value> value = {};
  std::optional<Value> gradient = {};
};

/// Makes each reduction a tensor of its own, so that neither its value nor its gradient is computed once for each use.
/// Then takes the gradient back through those stages.
class Differentiator {
 public:
  Differentiator(Builder& builder, DerivedOps& ops, const ComputeNode& node)
      : builder_(builder), ops_(ops), node_(node), requirements_(builder[node.value].requirements) {}

  Gradients run(Value incoming) {
    const te::Compute compute = computeOf(builder_[node_.value], builder_.nodes());
    for (size_t i = 0; i < compute.inputs.size(); ++i)
      add({.tensor = compute.inputs[i], .varies = node_.varies[i], .value = node_.inputs[i]});
    const te::Tensor self = te::ownResult(compute);
    if (self) add({.tensor = self, .value = node_.value});
    Stage& result = stageResult(compute);
    result.gradient = self ? throughSteps(self, compute, result, incoming) : incoming;
    for (size_t i = order_.size(); i-- > compute.inputs.size();) {
      if (order_[i]->gradient) differentiate(*order_[i]);
    }
    Gradients gradients;
    for (const te::Tensor& input : compute.inputs) gradients.push_back(stageOf(input).gradient);
    return gradients;
  }

 private:
  Stage& stageOf(const te::Tensor& tensor) { return stages_.at(tensor.id()); }
  TensorTest varies() {
    return [this](const te::Tensor& tensor) { return stageOf(tensor).varies; };
  }

  Stage& add(Stage stage) {
    const uint64_t id = stage.tensor.id();
    return *order_.emplace_back(&(stages_[id] = std::move(stage)));
  }

  Stage& define(const char* name, const Exprs& axes, const Expr& body) {
    return add({{name, body.dtype(), extentsOf(axes)}, body, axes, reads(body, varies())});
  }

  /// A read of a new stage that holds `reduction`.
  Expr stored(const Expr& reduction) {
    const Exprs axes(reduction.freeAxes().begin(), reduction.freeAxes().end());
    return define("reduced", axes, reduction).tensor(axes);
  }

  Stage& stageResult(const te::Compute& compute) {
    te::ExprSet unconditional;
    addUnconditional(compute.body, unconditional);
    const Expr computed = te::isSurrogate(compute.body) ? compute.body.arg(0) : compute.body;
    te::ExprMap<Expr> loads;
    // Unless it is computed anyway, the result is cheaper to make of the stored reductions.
    const bool isAtHand = node_.isRead || te::ownResult(compute);
    for (const Expr& reduction : te::collect(compute.body, Op::Reduce)) {
      const Expr flat = te::substitute(reduction, loads);
      const bool isResult = reduction.same(computed);
      const Expr load = isResult ? define("result", compute.axes, flat).tensor(compute.axes) : stored(flat);
      Stage& stage = stageOf(load.tensor());
      stage.isConditional = !unconditional.contains(reduction);
      // The terms that equal an extreme are found only if both come from the same sums, whose rounding is not fixed.
      const bool comparesSums = reduction.combiner() != Op::Add && reduction.arg(0).hasReduce();
      if (isResult && !comparesSums && (isAtHand || loads.empty())) stage.value = node_.value;
      loads[reduction] = load;
    }
    if (compute.body.op() == Op::Reduce) return *order_.back();
    Stage& result = define("result", compute.axes, te::substitute(compute.body, loads));
    if (isAtHand || loads.empty()) result.value = node_.value;
    return result;
  }

  /// The adjoint of one term of the reduction that `stage` is.
  Adjoint throughReduction(const Stage& stage, Adjoint adjoint) {
    const Expr& term = stage.body.arg(0);
    const Exprs axes(stage.body.args().begin() + 1, stage.body.args().end());
    const auto count = [&](const Expr& holds) { return stored(te::sum(axes, te::cast(term.dtype(), holds))); };
    if (stage.body.combiner() == Op::Mul) {
      // The product of the other terms, which a division by a zero would not give.
      const Expr isZero = te::eq(term, 0);
      const Expr factor = te::select(isZero, te::like(term, 1), term);
      adjoint.guards.push_back(te::eq(count(isZero), te::cast(term.dtype(), isZero)));
      adjoint.value = adjoint.value * (stored(te::reduce(Op::Mul, axes, factor)) / factor);
    } else if (stage.body.combiner() != Op::Add) {
      const Expr extreme = stage.tensor(stage.axes);
      const auto isExtreme = [&](const Expr& e) { return te::eq(e, extreme) || te::ne(e, e); };
      adjoint.guards.push_back(isExtreme(term));
      if (term.op() == Op::Select && term.arg(0).hasLoad() && term.arg(2).op() == Op::Const) {
        // Apart from the terms that data rules out, so that both counts are scatters where the reduction is one.
        const Expr skipped = te::like(term, extentsOf(axes).product()) - count(term.arg(0));
        const Expr ties = stored(te::sum(axes, guarded({term.arg(0)}, te::cast(term.dtype(), isExtreme(term.arg(1))))));
        adjoint.value = adjoint.value / (ties + guarded({isExtreme(term.arg(2))}, skipped));
      } else {
        adjoint.value = adjoint.value / count(isExtreme(term));
      }
    }
    return adjoint;
  }

  te::Tensor asTensor(const char* name, Value value) {
    const Type type = builder_.type(value);
    return add({.tensor = {name, type.dtype(), type.extents()}, .value = value}).tensor;
  }

  /// The axes of `stage` and of its reduction.
  static Exprs allAxes(const Stage& stage) {
    Exprs axes = stage.axes;
    if (stage.body.op() == Op::Reduce) axes.insert(axes.end(), stage.body.args().begin() + 1, stage.body.args().end());
    return axes;
  }

  /// Those of the reads of the `wanted` tensors, given the gradient of the element at the stage's axes.
  std::vector<ReadAdjoint> adjointsIn(const Stage& stage, const Expr& incoming, const TensorTest& wanted) {
    Adjoint seed{{}, widened(incoming)};
    // Where its side is not taken, its terms may be anything, and zero times NaN is not zero.
    if (stage.isConditional) seed.guards.push_back(te::ne(seed.value, 0));
    const bool reduces = stage.body.op() == Op::Reduce;
    if (reduces) seed = throughReduction(stage, seed);
    if (isEmpty(allAxes(stage))) return {};
    std::vector<ReadAdjoint> found = adjointsOfReads(reduces ? stage.body.arg(0) : stage.body, seed, wanted);
    // The derivative of exp or tanh is made of its result, which need not be computed again.
    if (!reduces && stage.body.depth() > 2 && stage.body.op() != Op::Load) {
      for (ReadAdjoint& read : found)
        read.adjoint.value = te::substitute(read.adjoint.value, {{stage.body, stage.tensor(stage.axes)}});
    }
    return found;
  }

  void differentiate(const Stage& stage) {
    std::map<uint64_t, std::vector<ReadAdjoint>> byTensor;
    for (const ReadAdjoint& read : adjointsIn(stage, asTensor("grad", *stage.gradient)(stage.axes), varies()))
      byTensor[read.load.tensor().id()].push_back(read);
    for (const auto& [id, ofTensor] : byTensor) addGradient(stages_.at(id), ofTensor, allAxes(stage));
  }

  Expr transposed(const ReadAdjoint& read, const Exprs& axes, const Exprs& element) {
    const Transposed part = transposeRead(read, axes, element);
    for (const auto& [table, data] : part.tables) add({.tensor = table, .value = builder_.constant(data)});
    return part.value;
  }

  /// The whole gradient of a recurrence: `incoming`, and what each element gets from the later ones that read it. The
  /// gradients of the stages on that way are formulas, since each step needs them from the step after it.
  Value throughSteps(const te::Tensor& self, const te::Compute& compute, const Stage& result, Value incoming) {
    std::map<uint64_t, te::Compute> formulas{{self.id(), {{}, te::axes("j", self.extents()), {}}}};
    const auto isOnTheWay = [&](const te::Tensor& tensor) { return formulas.contains(tensor.id()); };
    std::vector<const Stage*> way;
    for (const Stage* stage : order_) {
      if (!stage->body.defined() || !reads(stage->body, isOnTheWay)) continue;
      formulas[stage->tensor.id()].axes = te::axes("j", stage->tensor.extents());
      way.push_back(stage);
    }
    te::Compute& own = formulas[self.id()];
    own.body = widened(asTensor("grad", incoming)(own.axes));
    const te::Tensor total("total", own.body.dtype(), self.extents());
    te::Compute& seed = formulas[result.tensor.id()];
    seed.body = total(seed.axes);
    for (auto stage = way.rbegin(); stage != way.rend(); ++stage) {
      const te::Compute& gradient = formulas[(*stage)->tensor.id()];
      if (!gradient.body.defined()) continue;
      const Expr element = te::substitute(gradient.body, gradient.axes, (*stage)->axes);
      for (const ReadAdjoint& read : adjointsIn(**stage, element, isOnTheWay)) {
        te::Compute& target = formulas[read.load.tensor().id()];
        const Expr part = transposed(read, allAxes(**stage), target.axes);
        target.body = target.body.defined() ? target.body + part : part;
      }
    }
    const BackwardRecurrence backward(self, compute);
    const Value reversed = emit(own.axes, backward.turnedRound(total, own.axes, own.body));
    return emit(own.axes, asTensor("reversed", reversed)(backward.reversed(own.axes)));
  }

  /// Each sum becomes an operator of its own, which may then be a contraction. The other terms share one.
  void addGradient(Stage& target, std::span<const ReadAdjoint> found, const Exprs& axes) {
    const Exprs element = te::axes("j", target.tensor.extents());
    if (isEmpty(element)) return;
    const auto addPart = [&](const Expr& part) {
      accumulate(builder_, target.gradient, emit(element, te::cast(target.tensor.dtype(), part)));
    };
    Expr pointwise;
    for (const ReadAdjoint& read : found) {
      const Expr part = transposed(read, axes, element);
      if (part.hasReduce()) {
        addPart(part);
      } else {
        pointwise = pointwise.defined() ? pointwise + part : part;
      }
    }
    if (pointwise.defined()) addPart(pointwise);
  }

  Value valueOf(const te::Tensor& tensor) {
    Stage& stage = stageOf(tensor);
    if (!stage.value) stage.value = emit(stage.axes, stage.body);
    return *stage.value;
  }

  Value emit(const Exprs& axes, const Expr& formula) {
    te::Compute compute{{}, axes, te::simplify(te::withoutSurrogates(formula))};
    Values operands;
    for (const Expr& load : te::collect(compute.body, Op::Load)) {
      // What is no stage is the result of a recurrence.
      if (std::ranges::count(compute.inputs, load.tensor()) > 0 || !stages_.contains(load.tensor().id())) continue;
      compute.inputs.push_back(load.tensor());
      operands.push_back(valueOf(load.tensor()));
    }
    const bool isCopy = operands.size() == 1 && requirements_.empty() &&
                        compute.inputs[0].extents() == extentsOf(axes) &&
                        compute.body.same(te::simplify(compute.inputs[0](axes)));
    return isCopy ? operands[0] : ops_.call(builder_, node_.origin, compute, operands, requirements_);
  }

  Builder& builder_;
  DerivedOps& ops_;
  const ComputeNode& node_;
  const std::vector<Requirement> requirements_;
  /// By the tensors' ids.
  std::map<uint64_t, Stage> stages_;
  /// Each after those that it reads.
  std::vector<Stage*> order_;
};

}  // namespace

Gradients computeGradient(Builder& builder, DerivedOps& ops, const ComputeNode& node, Value incoming) {
  return Differentiator(builder, ops, node).run(incoming);
}

void accumulate(Builder& builder, std::optional<Value>& total, Value part) {
  total = total ? builder.call("add", {*total, part}) : part;
}

}  // namespace irc::grad
