#include "DotSteps.h"

#include <algorithm>
#include <stdexcept>

#include "IntrinsicCalls.h"
#include "te/Simplify.h"
#include "te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;
using te::Op;

std::vector<StepProduct> expandCrossedPair(const Machine& machine, const Expr& call) {
  const Expr& pair = call.arg(0);
  const auto factor = [&](size_t which, int side) {
    return te::simplify(te::substitute(pair.arg(0).arg(which), {{pair.arg(1), side}}));
  };
  const Expr a0 = factor(0, 0), a1 = factor(0, 1), b0 = factor(1, 0), b1 = factor(1, 1);
  const Expr vector = te::floorDiv(call.arg(1), machine.lanes(DType::F32));
  const Expr crosses = te::simplify(te::eq(te::floorMod(vector, 2), 0) && !call.arg(2));
  if (crosses.op() != Op::Const) return {{te::select(crosses, (a0 + b1) * (a1 + b0), a0 * b0 + a1 * b1)}};
  if (crosses.integer() != 0) return {{(a0 + b1) * (a1 + b0), true}};
  return {{a0 * b0}, {a1 * b1}};
}

/// Both terms of each operand are held. A row's last crossed pair overwrites its operands, and the others need room.
int crossedPairRegisters(int vectors) { return 2 * vectors + (vectors > 2 ? 3 : 1); }

constexpr DotStep inLanes(Intrinsic intrinsic, DType operand, DType sum, int terms, bool Machine::* instruction) {
  return {.intrinsic = intrinsic, .operand = operand, .sum = sum, .terms = terms, .instruction = instruction};
}

constexpr DotStep kDotSteps[] = {
    inLanes(Intrinsic::MulAdd, DType::F32, DType::F32, 1, nullptr),
    inLanes(Intrinsic::DotBytes, DType::I8, DType::I32, 4, &Machine::dotBytes),
    inLanes(Intrinsic::PairBytes, DType::I8, DType::I32, 4, &Machine::dotBytes),
    inLanes(Intrinsic::DotShorts, DType::I16, DType::I32, 2, &Machine::dotBytes),
    inLanes(Intrinsic::DotBfloats, DType::BF16, DType::F32, 2, &Machine::dotBfloats),
    // Of two vectors, one takes a multiplication and two additions and the other two multiplications.
    {.intrinsic = Intrinsic::CrossedPair,
     .operand = DType::F32,
     .sum = DType::F32,
     .terms = 2,
     .vectors = 2,
     .layout = DotStep::Layout::InRegisters,
     .portTurns = 1.5,
     .leastShare = 0.9,
     .operandRegisters = crossedPairRegisters,
     .expand = expandCrossedPair},
};

const DotStep* find(Intrinsic intrinsic) {
  const auto* const row = std::ranges::find(kDotSteps, intrinsic, &DotStep::intrinsic);
  return row == std::end(kDotSteps) ? nullptr : row;
}

}  // namespace

const DotStep& dotStep(Intrinsic intrinsic) {
  if (const DotStep* step = find(intrinsic)) return *step;
  throw std::logic_error("this intrinsic is no dot product");
}

const DotStep* dotStepOf(const Expr& term) {
  if (term.op() == Op::Mul && isFloat(term.dtype())) return find(Intrinsic::MulAdd);
  return term.op() == Op::Intrinsic ? find(static_cast<Intrinsic>(term.integer())) : nullptr;
}

Expr sumInSteps(const DotStep& step, const Machine& machine, const Expr& product, const Expr& term, const Expr& column,
                const Expr& plain) {
  const Expr steps = te::axis("pair", term.extent() / step.terms);
  const Expr within = te::axis("side", step.terms);
  const Expr products = te::sum({within}, te::substitute(product, {{term, steps * step.terms + within}}));
  const Expr phase = column + steps * machine.lanes(step.sum);
  return te::sum({steps}, intrinsic(step.intrinsic, step.sum, {products, phase, plain}));
}

bool stepsAllowVectorsAlong(const Expr& e, const Expr& axis) {
  return std::ranges::all_of(te::collect(e, Op::Intrinsic), [&](const Expr& call) {
    // A word is broadcast, and the lanes of a vector must be in one phase.
    if (isIntrinsic(call, Intrinsic::Word)) return !call.dependsOn(axis);
    const DotStep* step = dotStepOf(call);
    return step == nullptr || step->vectors == 1 || te::Linear::of(call.arg(1)).stride(axis) == 1;
  });
}

}  // namespace irc::plan
