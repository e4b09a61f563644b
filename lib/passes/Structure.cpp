#include "Structure.h"

#include <algorithm>

#include "Common.h"
#include "Sample.h"
#include "interp/OpenNodes.h"
#include "irc/ir/Builder.h"

namespace irc::passes {
namespace {

/// A node of an expansion, as the expansion's result sees it.
struct Part {
  /// Null for all but operators.
  const Structure* structure = nullptr;
  Access access;
  /// It reaches the result other than as a broadcast operand or a table.
  bool direct = false;
  /// It depends on a direct operand of the whole, unlike thresholds and scales that are derived from parameters.
  bool main = false;
};

bool isSide(const Access& access) { return access.kind == Access::Broadcast || access.kind == Access::Table; }

/// The values that `fields` pick from the result of `fn`.
Values resultsOf(const Function& fn, const std::vector<int>& fields) {
  const Node& result = fn[fn.result()];
  if (result.kind != NodeKind::Tuple) return {fn.result()};
  if (fields.empty()) return result.operands;
  Values picked;
  for (const int field : fields) picked.push_back(result.operands[field]);
  return picked;
}

void markMainParts(const Function& fn, std::vector<Part>& parts) {
  for (size_t id = 0; id < parts.size(); ++id) {
    const Values& operands = fn.nodes()[id].operands;
    parts[id].main = operands.empty()
                         ? parts[id].direct
                         : std::any_of(operands.begin(), operands.end(), [&](Value v) { return parts[v.id].main; });
  }
}

bool readsOnlyTables(const Node& node, const Function& fn) {
  return std::all_of(node.operands.begin(), node.operands.end(),
                     [&](Value v) { return elementsOf(fn[v].type) <= kMaxTableSize; });
}

bool isReal(const Attrs::Entry& entry) { return entry.second.is<double>(); }

/// Bounds, slopes and epsilons vary from node to node, and do not change how an operator reads.
Attrs withoutReals(const Attrs& attrs) {
  Attrs others;
  for (const Attrs::Entry& entry : attrs) {
    if (!isReal(entry)) others.set(entry.first, entry.second);
  }
  return others;
}

/// Whether an open node that only reshapes its sample does so in every call. An axis that is 1 in the sample may be
/// longer, and an open margin may be 0 by chance.
bool sampleTellsAll(const Node& node, const Type& operand) {
  const auto looksShort = [](const Extent& extent) { return extent.isOpen() && sampleOf(extent) <= 1; };
  return std::ranges::none_of(operand.extents(), looksShort) && !node.is("nn.pad") && !node.is("nn.mirror_pad") &&
         !node.attrs.find("padding");
}

}  // namespace

Access Access::through(const Access& inner) const {
  if (kind == None || inner.kind == None) return {};
  if (kind == InOrder) return inner;
  if (inner.kind == InOrder) return *this;
  const double total = reads * inner.reads;
  if (kind == Table || inner.kind == Table) return {Table, total, {}};
  if (kind == Permuted && inner.kind == Permuted) return *this;
  // A broadcast of a broadcast is one too, along rows that are not worth working out.
  return {kind == Broadcast && inner.kind == Broadcast ? Broadcast : Other, total, {}};
}

void Access::join(const Access& other) {
  if (other.kind == None || (kind == InOrder && other.kind == InOrder)) return;
  if (kind == None) {
    *this = other;
  } else if (isSide(*this) && isSide(other)) {
    if (rows != other.rows) rows.clear();
    kind = std::max(kind, other.kind);
    reads = std::max(reads, other.reads);
  } else {
    *this = {Other, reads + other.reads, {}};
  }
}

bool isReshape(const Node& node, const std::vector<Node>& graph, StructureCache& structures) {
  if (node.kind != NodeKind::Op || !node.op->builtin || node.op->name.starts_with("annotation.")) return false;
  if (node.is("reshape") || node.is("reshape_like")) return true;
  // The cache does not tell values of constants or reals apart, and some make an operator the identity.
  if (node.operands.size() != 1 || std::any_of(node.attrs.begin(), node.attrs.end(), isReal)) return false;
  const Type& operand = graph[node.operands[0].id].type;
  if (!operand.isTensor() || !node.type.isTensor() || operand.dtype() != node.type.dtype()) return false;
  return operand.count() == node.type.count() && (!isOpen(node, graph) || sampleTellsAll(node, operand)) &&
         structures.of(node, graph).isReshape;
}

const Structure& StructureCache::ofOpen(const Node& node, const std::vector<Node>& graph,
                                        const std::vector<int>& fields) {
  if (const std::optional<std::vector<Node>> sample = sampleOf(node, graph)) {
    try {
      return of(sample->back(), *sample, fields);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the sample fails a requirement, which calls need not.
    }
  }
  const std::vector<Access> operands(node.operands.size(), {Access::Other, kMaxTableSize, {}});
  return unknown_.try_emplace(operands.size(), Structure{.kind = OpClass::Anchor, .operands = operands}).first->second;
}

const Structure& StructureCache::of(const Node& node, const std::vector<Node>& graph, const std::vector<int>& fields) {
  if (isOpen(node, graph)) return ofOpen(node, graph, fields);
  Attrs attrs = withoutReals(node.attrs);
  size_t hash = hashOf(attrs);
  mix(hash, hashOf(node.type));
  mix(hash, std::hash<OpRef>()(node.op));
  for (const Value operand : node.operands) mix(hash, hashOf(graph[operand.id].type));
  const auto matches = [&](const Entry& entry) {
    if (entry.op != node.op || entry.fields != fields || entry.types.size() != node.operands.size()) return false;
    for (size_t i = 0; i < entry.types.size(); ++i) {
      const Node& operand = graph[node.operands[i].id];
      if (entry.types[i] != operand.type || entry.constants[i] != (dataOf(operand) != nullptr)) return false;
    }
    return entry.attrs == attrs && entry.result == node.type;
  };
  for (auto [at, end] = entries_.equal_range(hash); at != end; ++at) {
    if (matches(at->second)) return at->second.structure;
  }

  Entry entry{node.op, std::move(attrs), node.type, {}, {}, fields, {}};
  for (const Value operand : node.operands) {
    entry.types.push_back(graph[operand.id].type);
    entry.constants.push_back(dataOf(graph[operand.id]) != nullptr);
  }
  if (node.op->compute) {
    entry.structure = structureOfCompute(node, graph);
  } else if (node.op->expand) {
    entry.structure = ofExpansion(node, graph, fields);
  } else {
    entry.structure.operands.assign(node.operands.size(), {Access::Other, 1, {}});
  }
  return entries_.emplace(hash, std::move(entry))->second.structure;
}

Structure StructureCache::ofExpansion(const Node& node, const std::vector<Node>& graph,
                                      const std::vector<int>& fields) {
  const FunctionRef fn = primitiveForm(*isolate(node, graph, registry_));
  std::vector<Part> parts(fn->nodes().size());
  const Values results = resultsOf(*fn, fields);
  double elements = 0;
  for (const Value result : results) {
    parts[result.id] = {.access = Access::inOrder(), .direct = true};
    elements += elementsOf((*fn)[result].type);
  }
  for (size_t id = parts.size(); id-- > 0;) {
    Part& part = parts[id];
    const Node& inner = fn->nodes()[id];
    if (part.access.kind == Access::None) continue;
    if (inner.kind == NodeKind::Op) part.structure = &of(inner, fn->nodes());
    // A reduction is computed once, however often its result is read.
    const bool reduces = part.structure != nullptr && part.structure->kind == OpClass::Reduction;
    const Access outer = reduces ? Access::inOrder() : part.access;
    for (size_t i = 0; i < inner.operands.size(); ++i) {
      const Access step = part.structure != nullptr ? part.structure->operands[i] : Access::inOrder();
      Part& operand = parts[inner.operands[i].id];
      operand.access.join(outer.through(step));
      operand.direct = operand.direct || (part.direct && step.kind != Access::None && !isSide(step));
    }
  }
  markMainParts(*fn, parts);

  Structure whole{.kind = OpClass::View, .isReshape = node.type.isTensor()};
  for (size_t id = 0; id < parts.size(); ++id) {
    const Structure* part = parts[id].structure;
    const Node& inner = fn->nodes()[id];
    if (inner.kind == NodeKind::If) whole.kind = std::max(whole.kind, OpClass::Injective);
    if (inner.kind == NodeKind::Loop) whole.kind = std::max(whole.kind, OpClass::Anchor);
    if (part == nullptr) continue;
    whole.cost += part->cost * elementsOf(inner.type) / std::max(1.0, elements);
    whole.isReshape = whole.isReshape && part->isReshape;
    if (parts[id].main || part->kind == OpClass::Opaque || !readsOnlyTables(inner, *fn)) {
      whole.kind = std::max(whole.kind, part->kind);
      if (part->kind == OpClass::Reduction) whole.rows = part->rows;
    }
  }
  for (const Value param : fn->params()) {
    Access access = parts[param.id].access;
    // Whoever uses one piece of a split reads only that share of the operand.
    if (whole.kind == OpClass::View && !results.empty()) access.reads /= static_cast<double>(results.size());
    if (whole.kind == OpClass::Elementwise && parts[param.id].direct && access.kind != Access::InOrder) {
      whole.kind = OpClass::Injective;
    }
    whole.operands.push_back(std::move(access));
  }
  whole.isReshape = whole.isReshape && whole.kind == OpClass::View && !whole.operands.empty() &&
                    whole.operands[0].kind == Access::InOrder && graph[node.operands[0].id].type.isTensor();
  return whole;
}

}  // namespace irc::passes
