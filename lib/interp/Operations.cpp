#include "Operations.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "ir/Loop.h"
#include "irc/ir/Op.h"
#include "te/AxisLists.h"
#include "te/Order.h"
#include "te/Walk.h"

namespace irc {
namespace {

/// Each subexpression runs as often as the innermost loop around it does.
double operationsPerElement(const te::Compute& compute) {
  const te::Expr& body = compute.body;
  for (const te::Expr& whole : te::collect(body, te::Op::Reduce)) {
    // In operations of the evaluator, which works on whole rows.
    constexpr double kComparison = 16;
    if (const std::optional<te::SortedPositions> sorted = te::asSortedPositions(whole, compute.axes)) {
      const double length = te::points(sorted->order.axis);
      return kComparison * length * std::log2(length + 1) / static_cast<double>(sorted->count().value());
    }
  }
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
    total += static_cast<double>(node.type.size()) * operationsPerElement(computeOf(node, fn.nodes()));
  }
  return total;
}

}  // namespace irc
