#include "IndexInputs.h"

#include <algorithm>
#include <functional>

#include "LoopOperands.h"
#include "irc/ir/Builder.h"
#include "irc/ir/IndexCheck.h"
#include "te/Walk.h"

namespace irc {
namespace {

constexpr int64_t kUnbounded = INT64_MAX;
constexpr int64_t kBoundBeforeArithmetic = 2;
/// As for all made-up integers, so that a long axis changes nothing and every dtype holds the values.
constexpr int64_t kUsualBound = 100;

/// Gives `each` the tensors whose values reach `root`, with a bound for them that keeps `root` below `bound`.
void boundSources(const te::Expr& root, int64_t bound, const std::function<void(const te::Tensor&, int64_t)>& each) {
  te::ExprMap<int64_t> seen;
  for (std::vector<std::pair<te::Expr, int64_t>> pending{{root, bound}}; !pending.empty();) {
    const auto [e, limit] = std::move(pending.back());
    pending.pop_back();
    // A comparison hides the size of its operands.
    if (e.dtype() == DType::Bool || (seen.contains(e) && seen[e] <= limit)) continue;
    seen[e] = limit;
    if (e.op() == te::Op::Load) {
      each(e.tensor(), limit);
      continue;
    }
    const bool copies =
        e.op() == te::Op::Select || e.op() == te::Op::Cast || e.op() == te::Op::Min || e.op() == te::Op::Max;
    for (const te::Expr& arg : e.args())
      pending.emplace_back(arg, copies ? limit : std::min(limit, kBoundBeforeArithmetic));
  }
}

/// For each node of the primitive form of `fn`, and so by the `id` of each parameter.
std::vector<int64_t> boundsIn(const Function& fn, int64_t onResult) {
  const FunctionRef flat = primitiveForm(fn);
  const std::vector<Node>& nodes = flat->nodes();
  std::vector<int64_t> bounds(nodes.size(), kUnbounded);
  bounds[flat->result().id] = onResult;
  const auto tighten = [&](Value value, int64_t bound) { bounds[value.id] = std::min(bounds[value.id], bound); };
  for (size_t id = nodes.size(); id-- > 0;) {
    const Node& node = nodes[id];
    if (node.kind == NodeKind::Loop) {
      const std::vector<int64_t> inBody = boundsIn(*node.callee, bounds[id]);
      for (const auto& [operand, param] : loopOperands(node)) tighten(operand, inBody[param.id]);
    } else if (!node.op) {
      for (const Value operand : node.operands) tighten(operand, bounds[id]);
    } else if (node.op->checks || (node.op->compute && bounds[id] != kUnbounded)) {
      const te::Compute compute = computeOf(node, nodes);
      Values owners;
      for (const Value operand : node.operands)
        owners.insert(owners.end(), (*flat)[operand].type.leaves().size(), operand);
      const auto tightenInput = [&](const te::Tensor& input, int64_t bound) {
        const auto found = std::ranges::find(compute.inputs, input);
        if (found != compute.inputs.end()) tighten(owners[found - compute.inputs.begin()], bound);
      };
      if (bounds[id] != kUnbounded) boundSources(compute.body, bounds[id], tightenInput);
      for (const IndexCheck& check : checksOf(node, nodes, compute.inputs)) {
        boundSources(check.index, std::clamp<int64_t>(check.range.extent.min(), 1, kUsualBound), tightenInput);
      }
    }
  }
  return bounds;
}

}  // namespace

std::map<Value, int64_t> indexInputBounds(const Function& fn) {
  if (std::ranges::none_of(fn.nodes(), hasChecks)) return {};
  const std::vector<int64_t> bounds = boundsIn(fn, kUnbounded);
  std::map<Value, int64_t> ofParams;
  for (const Value param : fn.params()) {
    if (bounds[param.id] != kUnbounded) ofParams[param] = bounds[param.id];
  }
  return ofParams;
}

}  // namespace irc
