#include "RandomRanges.h"

#include <algorithm>
#include <cmath>

#include "LoopOperands.h"
#include "irc/ir/Op.h"

namespace irc {
namespace {

constexpr RealRange kOrdinary{-1, 1};

bool isFloatParam(const Node& node) {
  return node.kind == NodeKind::Param && std::ranges::all_of(node.type.leaves(), isFloat, &Type::dtype);
}

/// Variances and scales are positive, and weights are small enough that a deep network's activations do not overflow.
std::map<Value, RealRange> rangesByRole(const Function& fn) {
  std::map<Value, RealRange> ranges;
  for (const Node& node : fn.nodes()) {
    if (node.kind == NodeKind::Loop) {
      const std::map<Value, RealRange> inBody = rangesByRole(*node.callee);
      for (const auto& [operand, param] : loopOperands(node)) {
        if (isFloatParam(fn[operand]) && inBody.contains(param)) ranges[operand] = inBody.at(param);
      }
    }
    for (size_t i = 0; node.op && i < node.operands.size(); ++i) {
      const Node& operand = fn[node.operands[i]];
      const Type& type = operand.type;
      if (!type.isTensor() || !isFloatParam(operand)) continue;
      const std::string& role = node.op->inputs[i];
      if (role.ends_with("var") || role.ends_with("variance") || role.ends_with("scale")) {
        ranges[node.operands[i]] = {0.5, 1.5};
      } else if (role == "weight" && type.rank() > 1 && !type.isOpen() && type.size() > 0) {
        const double bound = std::sqrt(3.0 * static_cast<double>(type.dim(0)) / static_cast<double>(type.size()));
        ranges[node.operands[i]] = {-bound, bound};
      }
    }
  }
  return ranges;
}

/// `usual` if it lies in `domain`. Otherwise a part of the domain that keeps clear of its ends, where a logarithm or an
/// inverse root is infinite.
RealRange fittedInto(const RealRange& domain, const RealRange& usual) {
  if (!domain.hasRoom() || (domain.low <= usual.low && usual.high <= domain.high)) return usual;
  const double margin = std::min(usual.high - usual.low, domain.high - domain.low) / 4;
  if (domain.low > usual.low) return {domain.low + margin, domain.low + 3 * margin};
  return {domain.high - 3 * margin, domain.high - margin};
}

}  // namespace

std::map<Value, RealRange> randomRanges(const Function& fn) {
  std::map<Value, RealRange> ranges = rangesByRole(fn);
  const std::vector<RealRange> domains = parameterDomains(fn);
  for (size_t i = 0; i < domains.size(); ++i) {
    const Value param = fn.params()[i];
    if (!isFloatParam(fn[param])) continue;
    RealRange& range = ranges.try_emplace(param, kOrdinary).first->second;
    range = fittedInto(domains[i], range);
  }
  return ranges;
}

}  // namespace irc
