#include "ChainRule.h"

#include <algorithm>
#include <numbers>
#include <utility>

#include "irc/support/Diagnostic.h"
#include "te/Print.h"
#include "te/Surrogate.h"
#include "te/Walk.h"

namespace irc::grad {
namespace {

using te::Expr;
using te::Exprs;
using te::Op;

Expr allOf(const Exprs& conditions) {
  Expr all = conditions.front();
  for (const Expr& condition : std::span(conditions).subspan(1)) all = all && condition;
  return all;
}

Expr negated(const Expr& condition) { return condition.op() == Op::Not ? condition.arg(0) : !condition; }

/// The guards that both start with stay guards, so that they still protect the reads of the sum.
Adjoint sumOf(const Adjoint& a, const Adjoint& b) {
  const auto [restOfA, restOfB] = std::ranges::mismatch(a.guards, b.guards, te::ExprSame());
  const Exprs onlyA(restOfA, a.guards.end());
  const Exprs onlyB(restOfB, b.guards.end());
  Exprs shared(a.guards.begin(), restOfA);
  if (onlyA.size() == 1 && onlyB.size() == 1 && negated(onlyA[0]).same(onlyB[0]))
    return {shared, te::select(onlyA[0], a.value, b.value)};
  if (!onlyA.empty() && !onlyB.empty()) shared.push_back(allOf(onlyA) || allOf(onlyB));
  return {shared, guarded(onlyA, a.value) + guarded(onlyB, b.value)};
}

/// `g` times the derivative of `e`; undefined where that is zero.
Expr throughUnary(const Expr& e, const Expr& g) {
  const Expr x = widened(e.arg(0));
  const Expr y = widened(e);
  switch (e.op()) {
    case Op::Neg: return -g;
    case Op::Abs: return te::select(x > 0, g, te::select(x < 0, -g, te::like(g, 0)));
    case Op::Sqrt: return g / (y * 2);
    case Op::Exp: return g * y;
    case Op::Log: return g / x;
    case Op::Erf: return g * (te::apply(Op::Exp, -(x * x)) * (2 * std::numbers::inv_sqrtpi));
    case Op::Tanh: return g * (1 - y * y);
    case Op::Sigmoid: return g * (y * (1 - y));
    case Op::Sin: return g * te::apply(Op::Cos, x);
    case Op::Cos: return -(g * te::apply(Op::Sin, x));
    case Op::Floor:
    case Op::Ceil:
    case Op::Trunc:
    case Op::Round:
    case Op::RoundEven: return {};
    default: throw error({}, "{} has no derivative", te::opName(e.op()));
  }
}

/// The same for the operand number `side`.
Expr throughBinary(const Expr& e, size_t side, const Expr& g) {
  const Expr a = widened(e.arg(0));
  const Expr b = widened(e.arg(1));
  const Expr zero = te::like(g, 0);
  const bool isFirst = side == 0;
  switch (e.op()) {
    case Op::Add: return g;
    case Op::Sub: return isFirst ? g : -g;
    case Op::Mul: return g * (isFirst ? b : a);
    case Op::Div: return isFirst ? g / b : -(g * (widened(e) / b));
    case Op::Mod: return isFirst ? g : -(g * te::apply(Op::Trunc, a / b));
    case Op::FloorMod: return isFirst ? g : -(g * te::floorDiv(a, b));
    case Op::FloorDiv: return {};
    case Op::Min:
    case Op::Max: {
      const Expr loses = (e.op() == Op::Max) == isFirst ? a < b : b < a;
      return te::select(loses, zero, te::select(te::eq(a, b), g * 0.5, g));
    }
    case Op::Pow:
      if (isFirst) return te::select(te::eq(b, 0), zero, g * (b * te::apply(Op::Pow, a, b - 1)));
      return te::select(te::eq(a, 0) && b >= 0, zero, g * (widened(e) * te::apply(Op::Log, a)));
    default: throw error({}, "{} has no derivative", te::opName(e.op()));
  }
}

/// What the adjoint of `e` adds to that of its operand number `side`. The value is undefined if that is nothing.
Adjoint through(const Expr& e, size_t side, Adjoint adjoint) {
  if (te::isSurrogate(e)) return side == 1 ? adjoint : Adjoint();
  switch (e.op()) {
    case Op::Select:
      if (side == 0) return {};
      adjoint.guards.push_back(side == 1 ? e.arg(0) : negated(e.arg(0)));
      return adjoint;
    case Op::Cast:
      if (!isFloat(e.arg(0).dtype())) return {};
      return {adjoint.guards, te::cast(widened(e.arg(0)).dtype(), adjoint.value)};
    case Op::Reinterpret:
      throw error({}, "a float that is made from bits has no derivative")
          .hint("state one with surrogate(value, smooth)");
    default: break;
  }
  return {adjoint.guards,
          e.args().size() == 1 ? throughUnary(e, adjoint.value) : throughBinary(e, side, adjoint.value)};
}

}  // namespace

bool reads(const Expr& e, const TensorTest& isWanted) {
  return std::ranges::any_of(te::collect(e, Op::Load), isWanted, &Expr::tensor);
}

Expr widened(const Expr& e) { return isHalf(e.dtype()) ? te::cast(DType::F32, e) : e; }

Expr guarded(const Exprs& guards, Expr value) {
  // Those on indices alone go first, where they make all reads safe. The rest come in their order.
  const Expr zero = te::like(value, 0);
  for (auto guard = guards.rbegin(); guard != guards.rend(); ++guard) {
    if (!guard->hasLoad()) continue;
    value = guard->op() == Op::Not ? te::select(guard->arg(0), zero, value) : te::select(*guard, value, zero);
  }
  Exprs onIndices = guards;
  std::erase_if(onIndices, [](const Expr& guard) { return guard.hasLoad(); });
  return onIndices.empty() ? value : te::select(allOf(onIndices), value, zero);
}

std::vector<ReadAdjoint> adjointsOfReads(const Expr& root, Adjoint seed, const TensorTest& varies) {
  Exprs order;
  te::ExprSet varying;
  const auto isVarying = [&](const Expr& e) { return varying.contains(e); };
  te::visit(root, [&](const Expr& e) {
    if (!(e.op() == Op::Load && varies(e.tensor())) && std::ranges::none_of(e.args(), isVarying)) return;
    varying.insert(e);
    order.push_back(e);
  });

  std::vector<ReadAdjoint> found;
  te::ExprMap<Adjoint> adjoints{{root, std::move(seed)}};
  for (auto e = order.rbegin(); e != order.rend(); ++e) {
    const auto own = adjoints.extract(*e);
    if (!own) continue;
    if (e->op() == Op::Load) {
      if (varies(e->tensor())) found.push_back({*e, own.mapped()});
      continue;
    }
    for (size_t side = 0; side < e->args().size(); ++side) {
      const Adjoint part = isVarying(e->arg(side)) ? through(*e, side, own.mapped()) : Adjoint();
      if (!part.value.defined()) continue;
      const auto [total, isFirst] = adjoints.emplace(e->arg(side), part);
      if (!isFirst) total->second = sumOf(total->second, part);
    }
  }
  return found;
}

}  // namespace irc::grad
