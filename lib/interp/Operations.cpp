#include "Operations.h"

#include <algorithm>
#include <limits>
#include <optional>

#include "ir/Loop.h"
#include "irc/ir/Op.h"
#include "te/Walk.h"

namespace irc {
namespace {

/// Each subexpression runs as often as the innermost loop around it does.
double operationsPerElement(const te::Expr& body) {
  te::Exprs parts;
  te::visit(body, [&](const te::Expr& part) { parts.push_back(part); });
  te::ExprMap<double> runs{{body, 1.0}};
  double total = 0;
  for (auto part = parts.rbegin(); part != parts.rend(); ++part) {
    double count = runs[*part];
    if (part->op() == te::Op::Reduce) {
      for (const te::Expr& axis : part->reducedAxes()) count *= static_cast<double>(axis.extent());
    }
    total += count;
    for (const te::Expr& operand : part->args()) runs[operand] = std::max(runs[operand], count);
  }
  return std::max(total, 1.0);
}

}  // namespace

double interpretedOperations(const Function& fn) {
  double total = 0;
  for (const Node& node : fn.nodes()) {
    if (node.kind == NodeKind::Loop) {
      const std::optional<Extent> steps = LoopParts(node).steps;
      if (!steps) return std::numeric_limits<double>::infinity();
      total += static_cast<double>(steps->value()) * (1 + interpretedOperations(*node.callee));
    }
    if (!node.op || !node.op->compute || node.type.size() == 0) continue;
    total += static_cast<double>(node.type.size()) * operationsPerElement(computeOf(node, fn.nodes()).body);
  }
  return total;
}

}  // namespace irc
