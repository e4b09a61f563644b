#include "Sample.h"

#include <algorithm>
#include <utility>

#include "ops/Support.h"

namespace irc::passes {
namespace {

constexpr int64_t kSample = 384;
/// For tensors with so many open axes that `kSample` is too much.
constexpr int64_t kSmallSample = 12;

void addSample(const Extent& name, int64_t sample, ExtentValues& values) {
  values.emplace(name.name(), std::clamp(sample, name.min(), name.max()));
}

/// The simplest extent that `node` requires to equal `extent`.
Extent simplest(const Extent& extent, const Node& node) {
  for (const Requirement& each : node.requirements) {
    const Extent& left = each.condition.left();
    const Extent& right = each.condition.right();
    if (!each.condition.isEquality() || (extent != left && extent != right)) continue;
    if (const Extent simpler = ops::simpler(left, right); simpler != extent) return simplest(simpler, node);
  }
  return extent;
}

Type sampleType(const Type& type, const Node& node, const ExtentValues& values) {
  if (!type.isTensor()) {
    std::vector<Type> fields;
    for (const Type& field : type.fields()) fields.push_back(sampleType(field, node, values));
    return Type::tuple(std::move(fields));
  }
  Extents extents = type.extents();
  for (Extent& extent : extents) extent = maximum(simplest(extent, node).with(values), 0);
  return {type.dtype(), std::move(extents)};
}

bool isTooLarge(const Node& node) {
  return std::ranges::any_of(node.type.leaves(), [](const Type& leaf) {
    Extent bytes = byteSize(leaf.dtype());
    for (const Extent& extent : leaf.extents()) bytes *= maximum(extent, 1);
    return bytes.max() > kMaxTensorBytes;
  });
}

}  // namespace

int64_t sampleOf(const Extent& extent) {
  if (!extent.isOpen()) return extent.value();
  ExtentValues values;
  for (const Extent& name : extent.names()) addSample(name, kSample, values);
  return extent.with(values).value();
}

std::optional<std::vector<Node>> sampleOf(const Node& node, const std::vector<Node>& graph) {
  ExtentValues names = namedExtents(node);
  for (const Value operand : node.operands) names.merge(namedExtents(graph[operand.id]));
  for (const Requirement& each : node.requirements) {
    for (const Extent& side : {each.condition.left(), each.condition.right()}) {
      for (const Extent& name : side.names()) names.emplace(name.name(), name);
    }
  }
  for (const int64_t sample : {kSample, kSmallSample}) {
    ExtentValues values;
    for (const auto& entry : names) addSample(entry.second, sample, values);
    Node fixed{.type = sampleType(node.type, node, values), .op = node.op, .loc = node.loc};
    for (const auto& [name, value] : node.attrs) fixed.attrs.set(name, value.with(values));
    std::vector<Node> nodes;
    for (const Value operand : node.operands) {
      const Node& source = graph[operand.id];
      fixed.operands.push_back({static_cast<uint32_t>(nodes.size())});
      nodes.push_back({.kind = source.constant.defined() ? NodeKind::Constant : NodeKind::Param,
                       .type = sampleType(source.type, node, values),
                       .constant = source.constant});
    }
    nodes.push_back(std::move(fixed));
    if (std::ranges::none_of(nodes, isTooLarge)) return nodes;
  }
  return std::nullopt;
}

}  // namespace irc::passes
