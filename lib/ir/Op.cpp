#include "irc/ir/Op.h"

#include <algorithm>
#include <set>

#include "Signature.h"
#include "te/Bounds.h"
#include "te/Recurrence.h"

namespace irc {
namespace {

size_t leafCount(const Type& type) { return type.isTensor() ? 1 : type.leaves().size(); }

std::vector<Condition> conditionsOf(const Node& node) {
  std::vector<Condition> conditions;
  for (const Requirement& requirement : node.requirements) conditions.push_back(requirement.condition);
  return conditions;
}

void checkComplete(OpDef& def) {
  if (def.name.empty()) throw error(def.loc, "an operator needs a name");
  if (!def.infer) throw error(def.loc, "the operator {} has no type rule", def.name).hint("set its `infer`");
  const int bodies = (def.compute ? 1 : 0) + (def.expand ? 1 : 0) + (def.external ? 1 : 0);
  if (bodies != 1) {
    throw error(def.loc, "the operator {} has {}", def.name, bodies == 0 ? "no body" : "more than one body")
        .hint("set exactly one of `compute`, `expand` and `external`");
  }
  if (def.schedule && !def.compute) throw error(def.loc, "the operator {} has a schedule but no `compute`", def.name);
  if (def.checks && !def.compute) throw error(def.loc, "the operator {} has checks but no `compute`", def.name);
  if (def.commutative && def.inputs.size() < 2) {
    throw error(def.loc, "the operator {} is commutative but has fewer than two operands", def.name);
  }
  std::set<std::string> names;
  for (AttrDef& attr : def.attrs) {
    if (!names.insert(attr.name).second) {
      throw error(def.loc, "the operator {} has two attributes named '{}'", def.name, attr.name);
    }
    if (!attr.fallback || attr.fallback->isNone()) continue;
    std::optional<Attr> normal = normalisedAttr(attr.kind, *attr.fallback);
    if (!normal) {
      throw error(def.loc, "the operator {}: the default {} is not of the kind that '{}' declares", def.name,
                  attr.fallback->str(), attr.name);
    }
    attr.fallback = std::move(normal);
  }
}

template <typename Table>
std::span<const OpRef> lookUp(std::string_view name, const Table& first, const Table& second) {
  if (const auto found = first.find(name); found != first.end()) return found->second;
  if (const auto found = second.find(name); found != second.end()) return found->second;
  return {};
}

}  // namespace

const Node& Call::operandNode(size_t operand) const {
  if (operand >= size()) throw error("its definition asks for operand {}, but it has {}", operand + 1, size());
  return graph_[detached_ ? operand : node_.operands[operand].id];
}

const Tensor* Call::constant(size_t operand) const {
  const Node& node = operandNode(operand);
  return node.kind == NodeKind::Constant && node.constant.defined() ? &node.constant : nullptr;
}

DType Call::dtype(std::string_view name, DType otherwise) const {
  const Attr& value = attr(name);
  if (value.isNone() || value.text().empty()) return otherwise;
  if (const std::optional<DType> parsed = parseDType(value.text())) return *parsed;
  throw error("the attribute '{}' takes a dtype, not {}", name, value.str());
}

std::span<const te::Tensor> Call::inputs(size_t operand) const {
  const size_t count = leafCount(type(operand));
  size_t first = 0;
  for (size_t i = 0; i < operand; ++i) first += leafCount(type(i));
  if (first + count > inputs_.size()) throw error("only `compute` can read an operand's elements");
  return inputs_.subspan(first, count);
}

Error Call::errorText(const std::string& message) const { return irc::error(loc(), "{}: {}", op().name, message); }

void Call::requireText(const Condition& condition, const std::string& message) const {
  if (condition.neverHolds()) throw errorText(message);
  if (requirements_) requirements_->push_back({condition, fmt::format("{}: {}", op().name, message), loc()});
}

OpRef Registry::add(OpDef def) {
  checkComplete(def);
  auto& table = def.builtin ? builtin_ : user_;
  if (const auto found = table.find(def.name); found != table.end()) {
    for (const OpRef& earlier : found->second) {
      if (earlier->inputs != def.inputs || earlier->text != def.text) continue;
      // A printed module carries its definitions, and may be read beside the library that they came from.
      if (!def.text.empty() && earlier->loc.source != def.loc.source) return earlier;
      Error failure = error(def.loc, "the operator {} is defined twice with the same operands", def.name);
      if (earlier->loc) throw std::move(failure).note(earlier->loc, "the first definition is here");
      throw Error(std::move(failure));
    }
  }
  OpRef op = std::make_shared<const OpDef>(std::move(def));
  table[op->name].push_back(op);
  if (!op->builtin) userOrder_.push_back(op);
  return op;
}

void Registry::markAsDefaults() {
  for (const auto& entry : user_) defaults_.insert(entry.first);
}

void Registry::dropDefault(const std::string& name) {
  if (defaults_.erase(name) > 0) user_.erase(name);
}

std::span<const OpRef> Registry::find(std::string_view name) const { return lookUp(name, user_, builtin_); }

std::span<const OpRef> Registry::findBuiltin(std::string_view name) const { return lookUp(name, builtin_, user_); }

std::vector<std::string> Registry::names() const {
  std::set<std::string> all;
  for (const auto& entry : builtin_) all.insert(entry.first);
  for (const auto& entry : user_) all.insert(entry.first);
  return {all.begin(), all.end()};
}

Error Registry::unknown(std::string_view name, const SourceLoc& loc) const {
  const std::optional<std::string> nearest = nearestName(name, names());
  return error(loc, "unknown operator '{}'", name)
      .hint(nearest ? fmt::format("did you mean '{}'?", *nearest)
                    : "`irc ops` lists the operators; define your own with `op`, here or in a file given with --lib");
}

te::Compute computeOf(const Node& node, const std::vector<Node>& graph) {
  const OpDef& op = *node.op;
  te::Compute compute;
  for (size_t i = 0; i < node.operands.size(); ++i) {
    const Type& type = graph[node.operands[i].id].type;
    const std::string name = op.inputs[i].substr(0, op.inputs[i].rfind("..."));
    int field = 0;
    for (const Type& leaf : type.leaves()) {
      compute.inputs.emplace_back(type.isTensor() ? name : name + std::to_string(field++), leaf.dtype(),
                                  leaf.extents());
    }
  }
  const Call call(node, graph, compute.inputs);
  try {
    if (!node.type.isTensor()) throw call.error("a `compute` gives one tensor, but the result's type is {}", node.type);
    compute.axes = te::axes("i", node.type.extents());
    compute.body = op.compute(call, compute.axes);
    if (!compute.body.defined()) throw call.error("its `compute` returned no expression");
    if (compute.body.dtype() != node.type.dtype()) {
      throw call.error("the body computes {}, but the signature says {}", compute.body.dtype(), node.type)
          .hint(fmt::format("cast the value to {}, or change the result's type", node.type.dtype()));
    }
    if (op.builtin) return compute;
    for (const te::Expr& axis : compute.body.freeAxes()) {
      if (std::none_of(compute.axes.begin(), compute.axes.end(), [&](const te::Expr& a) { return a.same(axis); })) {
        throw call.error("the index '{}' is neither one of the result's nor reduced over", axis.name());
      }
    }
    if (const te::Tensor self = te::ownResult(compute)) {
      if (op.schedule) throw call.error("a recurrence cannot have a schedule of its own");
      te::Recurrence(self, compute.axes, compute.body).requireOrder(compute.axes);
    }
    compute.body = te::checkReads(compute.body, conditionsOf(node));
  } catch (const Error& failure) {
    throw definitionError(failure, call);
  } catch (OpenExtent& open) {
    open.blame(op.name, node.loc);
    throw;
  }
  return compute;
}

}  // namespace irc
