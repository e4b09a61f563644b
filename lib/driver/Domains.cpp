#include "Domains.h"

#include <algorithm>
#include <optional>
#include <unordered_map>

#include "LoopOperands.h"
#include "irc/ir/Builder.h"
#include "irc/ir/Op.h"
#include "te/Walk.h"

// Each root or logarithm demands a range of its argument. Demands travel from results to operands, through the
// arithmetic that can be undone, and stop at whatever takes care of the sign itself, such as a square, `abs` or `exp`.
namespace irc {
namespace {

using te::Expr;
using te::Op;

constexpr RealRange kNotNegative{.low = 0};

bool isUnbounded(const RealRange& range) { return range.low == -HUGE_VAL && range.high == HUGE_VAL; }

void narrow(RealRange& range, const RealRange& other) {
  range = {std::max(range.low, other.low), std::min(range.high, other.high)};
}

RealRange dividedBy(const RealRange& range, double divisor) {
  return divisor > 0 ? RealRange{range.low / divisor, range.high / divisor}
                     : RealRange{range.high / divisor, range.low / divisor};
}

/// Takes the demand on one operator's result back through its tensor expression.
class OperatorDemands {
 public:
  /// `demands` has an entry for each node of `fn`. Those of the operands of `node` are narrowed.
  OperatorDemands(const Function& fn, const Node& node, std::vector<RealRange>& demands)
      : fn_(fn), compute_(computeOf(node, fn.nodes())), onNodes_(demands) {
    auto input = compute_.inputs.begin();
    for (const Value operand : node.operands) {
      for (size_t leaves = fn[operand].type.leaves().size(); leaves > 0; --leaves) operands_[(input++)->id()] = operand;
    }
  }

  void propagate(const RealRange& onResult) {
    te::Exprs operandsFirst;
    te::visit(compute_.body, [&](const Expr& e) { operandsFirst.push_back(e); });
    demand(compute_.body, onResult);
    for (size_t i = operandsFirst.size(); i-- > 0;) {
      const Expr& e = operandsFirst[i];
      if (!isFloat(e.dtype())) continue;
      if (e.op() == Op::Sqrt || e.op() == Op::Log || (e.op() == Op::Pow && !isWholeNumber(e.arg(1)))) {
        demand(e.arg(0), kNotNegative);
      }
      if (const RealRange range = onParts_[e]; range.hasRoom() && !isUnbounded(range)) passOn(e, range);
    }
  }

 private:
  void demand(const Expr& e, const RealRange& range) { narrow(onParts_[e], range); }

  /// A recurrence also reads its own result.
  bool readsOperand(const Expr& e) const { return e.op() == Op::Load && operands_.contains(e.tensor().id()); }
  Value operandOf(const Expr& load) const { return operands_.at(load.tensor().id()); }

  /// The least and the greatest value of `e`, if it is a number or reads a constant.
  std::optional<RealRange> constantRange(const Expr& e) const {
    if (e.op() == Op::Const) return RealRange{e.real(), e.real()};
    if (e.op() == Op::Cast && isFloat(e.dtype())) return constantRange(e.arg(0));
    if (!readsOperand(e)) return std::nullopt;
    const Tensor& data = fn_[operandOf(e)].constant;
    if (!data.defined()) return std::nullopt;
    RealRange range{HUGE_VAL, -HUGE_VAL};
    for (int64_t i = 0, size = data.size(); i < size; ++i) {
      range = {std::min(range.low, data.real(i)), std::max(range.high, data.real(i))};
    }
    return std::isfinite(range.low) && std::isfinite(range.high) ? std::optional(range) : std::nullopt;
  }

  bool isWholeNumber(const Expr& e) const {
    const std::optional<RealRange> range = constantRange(e);
    return range && range->low == range->high && range->low == std::floor(range->low);
  }

  /// An operand that is given twice is two tensors in the expression.
  bool isSameElement(const Expr& a, const Expr& b) const {
    if (!readsOperand(a) || !readsOperand(b)) return a.same(b);
    return operandOf(a) == operandOf(b) && std::ranges::equal(a.args(), b.args(), te::ExprSame());
  }

  void passOn(const Expr& e, const RealRange& range) {
    switch (e.op()) {
      case Op::Load:
        if (readsOperand(e)) narrow(onNodes_[operandOf(e).id], range);
        break;
      case Op::Cast: demand(e.arg(0), range); break;
      case Op::Neg: demand(e.arg(0), dividedBy(range, -1)); break;
      case Op::Select:
        demand(e.arg(1), range);
        demand(e.arg(2), range);
        break;
      case Op::Add:
      case Op::Sub: passOnSum(e, range); break;
      case Op::Mul:
      case Op::Div: passOnProduct(e, range); break;
      case Op::Min:
      case Op::Max: passOnExtreme(e, range); break;
      case Op::Reduce: passOnReduction(e, range); break;
      default: break;
    }
  }

  /// A constant shifts the range. Two terms that both vary get half of it each.
  void passOnSum(const Expr& e, const RealRange& range) {
    const auto signOf = [&](size_t side) { return side == 1 && e.op() == Op::Sub ? -1.0 : 1.0; };
    for (const size_t side : {0, 1}) {
      RealRange share = dividedBy(range, 2);
      if (const std::optional<RealRange> other = constantRange(e.arg(1 - side))) {
        const RealRange shift = dividedBy(*other, signOf(1 - side));
        share = {range.low - shift.low, range.high - shift.high};
      }
      demand(e.arg(side), dividedBy(share, signOf(side)));
    }
  }

  /// A constant of one sign scales the range. Two factors that both vary can only be asked to be positive.
  void passOnProduct(const Expr& e, const RealRange& range) {
    if (isSameElement(e.arg(0), e.arg(1))) return;
    for (const size_t side : {0, 1}) {
      const std::optional<RealRange> other = constantRange(e.arg(1 - side));
      if (other && other->low < 0 && other->high > 0) continue;
      if (!other || (e.op() == Op::Div && side == 1)) {
        const bool flips = other && other->low < 0;
        // Ordinary inputs have products from -1 on.
        if (range.low > -1) demand(e.arg(side), dividedBy(kNotNegative, flips ? -1 : 1));
        continue;
      }
      for (const double factor : {other->low, other->high}) {
        if (factor != 0) demand(e.arg(side), dividedBy(range, e.op() == Op::Div ? 1 / factor : factor));
      }
    }
  }

  /// A clamp may see to one end of the range by itself.
  void passOnExtreme(const Expr& e, const RealRange& range) {
    for (const size_t side : {0, 1}) {
      RealRange rest = range;
      const std::optional<RealRange> limit = constantRange(e.arg(1 - side));
      if (limit && e.op() == Op::Max && limit->low >= range.low) rest.low = -HUGE_VAL;
      if (limit && e.op() == Op::Min && limit->high <= range.high) rest.high = HUGE_VAL;
      demand(e.arg(side), rest);
    }
  }

  void passOnReduction(const Expr& e, const RealRange& range) {
    double terms = 1;
    for (const Expr& axis : e.reducedAxes()) terms *= static_cast<double>(axis.size().typical());
    if (terms > 0) demand(e.arg(0), e.combiner() == Op::Add ? dividedBy(range, terms) : range);
  }

  const Function& fn_;
  te::Compute compute_;
  /// By the `id` of each of the expression's tensors.
  std::unordered_map<uint64_t, Value> operands_;
  std::vector<RealRange>& onNodes_;
  te::ExprMap<RealRange> onParts_;
};

/// For each node of `primitives`, and so by the `id` of each parameter.
std::vector<RealRange> demandsIn(const FunctionRef& primitives, const RealRange& onResult) {
  const std::vector<Node>& nodes = primitives->nodes();
  std::vector<RealRange> demands(nodes.size());
  demands[primitives->result().id] = onResult;
  for (size_t id = nodes.size(); id-- > 0;) {
    const Node& node = nodes[id];
    if (node.kind == NodeKind::Loop) {
      const std::vector<RealRange> inBody = demandsIn(primitiveForm(*node.callee), demands[id]);
      for (const auto& [operand, param] : loopOperands(node)) narrow(demands[operand.id], inBody[param.id]);
    } else if (node.kind != NodeKind::Op) {
      // Tuples, fields and `if` only hand values on.
      for (const Value operand : node.operands) narrow(demands[operand.id], demands[id]);
    } else if (node.op->compute) {
      OperatorDemands(*primitives, node, demands).propagate(demands[id]);
    }
  }
  return demands;
}

}  // namespace

std::vector<RealRange> parameterDomains(const Function& fn) {
  std::vector<RealRange> demands = demandsIn(primitiveForm(fn), {});
  demands.resize(fn.params().size());
  return demands;
}

}  // namespace irc
