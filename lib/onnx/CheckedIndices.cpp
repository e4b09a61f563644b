#include "CheckedIndices.h"

#include <algorithm>
#include <set>
#include <utility>

#include "irc/ir/IndexCheck.h"

namespace irc::onnx {
namespace {

/// Constant indices stay one constant, which shapes and patterns can read.
Term checkedConstant(const Site& site, const Tensor& indices, const Shape& extents, bool fromEnd) {
  std::vector<IndexRange> ranges;
  for (const int64_t extent : extents) ranges.push_back({extent, fromEnd, site.node().type, site.node().loc});
  Shape values(site.tableSize(indices.size()));
  for (size_t i = 0; i < values.size(); ++i) {
    const IndexRange& range = ranges[i % ranges.size()];
    const int64_t index = indices.integer(i);
    range.require(range.offsetOf(index));
    values[i] = index < 0 ? index + range.extent.value() : index;
  }
  return site.constant(Tensor::fromIntegers(indices.dtype(), indices.shape(), values));
}

/// The condition of an `if`, and the value that it has on one side.
using Branch = std::pair<Value, bool>;
using Branches = std::set<Branch>;

/// For each node, the branches that all of its ways to the result go through, and whose conditions come before it.
std::vector<Branches> enclosingBranches(const Function& fn) {
  std::vector<Branches> enclosing(fn.nodes().size());
  std::vector<bool> isUsed(fn.nodes().size());
  for (size_t id = enclosing.size(); id-- > 0;) {
    const irc::Node& user = fn.nodes()[id];
    for (size_t i = 0; i < user.operands.size(); ++i) {
      const Value operand = user.operands[i];
      Branches way = enclosing[id];
      if (user.kind == NodeKind::If && i > 0) way.emplace(user.operands[0], i == 1);
      std::erase_if(way, [&](const Branch& branch) {
        return branch.first >= operand || (isUsed[operand.id] && !enclosing[operand.id].contains(branch));
      });
      enclosing[operand.id] = std::move(way);
      isUsed[operand.id] = true;
    }
  }
  return enclosing;
}

/// Other callers may share the function, so only a copy of its body can depend on the branch.
FunctionRef inlineCheckingCallsInBranches(FunctionRef fn) {
  for (bool changed = true; std::exchange(changed, false);) {
    const std::vector<Branches> enclosing = enclosingBranches(*fn);
    fn = rewrite(*fn, [&](Builder& b, const irc::Node& node, Value old) -> std::optional<Value> {
      if (!node.callee || enclosing[old.id].empty() || !hasChecks(node)) return std::nullopt;
      changed = true;
      return b.inlineCall(*node.callee, node.operands);
    });
  }
  return fn;
}

}  // namespace

Term checkedIndices(const Site& site, const Term& indices, const Shape& extents, Negative negative) {
  if (!isInteger(indices.dtype())) throw site.error("the indices must be integers, but are {}", indices.type());
  const bool fromEnd = negative == Negative::CountsFromEnd;
  if (const Tensor data = indices.constant(); data.defined()) return checkedConstant(site, data, extents, fromEnd);
  // Element-wise gathers and scatters mostly repeat each index along a row, and one look at it is enough.
  const irc::Node& producer = site.builder()[indices.value()];
  if (producer.is("broadcast_to") && extents.size() == 1 && indices.size() > 0) {
    return broadcast(checkedIndices(site, {site.builder(), producer.operands[0]}, extents, negative), indices.shape());
  }
  // A printed module keeps attributes, but not the places of its nodes.
  const std::string node = fmt::format("{} '{}'", site.node().type, site.node().name);
  return call("check_indices", {indices}, {{"extents", extents}, {"from_end", fromEnd}, {"node", node}});
}

FunctionRef confineChecksToBranches(const FunctionRef& fn) {
  const auto isIf = [](const irc::Node& node) { return node.kind == NodeKind::If; };
  if (std::ranges::none_of(fn->nodes(), isIf) || std::ranges::none_of(fn->nodes(), hasChecks)) return fn;
  const FunctionRef flat = inlineCheckingCallsInBranches(fn);
  const std::vector<Branches> enclosing = enclosingBranches(*flat);
  // Parameters come first, and the visitor does not see them.
  Values renamed = flat->params();
  return rewrite(*flat, [&](Builder& b, irc::Node node, Value old) {
    if (node.is("check_indices")) {
      for (const auto& [condition, side] : enclosing[old.id]) {
        const Term taken(b, renamed[condition.id]);
        const Term indices(b, node.operands[0]);
        const Term zero = indices.scalar(0);
        node.operands[0] = call("where", {taken, side ? indices : zero, side ? zero : indices});
      }
    }
    return std::optional(renamed.emplace_back(b.append(std::move(node))));
  });
}

}  // namespace irc::onnx
