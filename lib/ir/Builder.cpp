#include "irc/ir/Builder.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "Loop.h"
#include "SetExtents.h"
#include "Signature.h"
#include "support/Allowance.h"
#include "support/Limits.h"
#include "support/Polling.h"

namespace irc {

/// Shared by a builder and those that it makes to try expansions in.
struct Builder::Checks {
  struct Passed {
    int64_t size;
    /// Of the constants in the expansion, which each call makes anew.
    int64_t bytes;
    /// Keeps alive what the key names by its address.
    OpRef op;
    std::vector<Tensor> constants;
  };
  struct Open {
    const OpDef* op;
    int64_t size = 0;
    int64_t bytes = 0;
  };

  /// Without this, operators that each call the one before twice would take exponential time to check.
  std::unordered_map<std::string, Passed> passed;
  /// The expansions being tried, outermost first.
  std::vector<Open> open;
  /// The nodes that expanding the function's own calls would add.
  int64_t expanded = 0;
};

namespace {

/// Equal for two calls that look the same to their operator's definition.
std::string callKey(const Call& call) {
  constexpr size_t kMaxBytesByValue = 256;
  std::string key = fmt::format("{}", static_cast<const void*>(&call.op()));
  for (const Attrs::Entry& attr : call.attrs()) key += ',' + attr.second.str();
  for (size_t i = 0; i < call.size(); ++i) {
    key += ';' + call.type(i).str();
    const Tensor* data = call.constant(i);
    if (!data) continue;
    key += '=';
    key += data->bytes() <= kMaxBytesByValue ? std::string(static_cast<const char*>(data->data()), data->bytes())
                                             : fmt::format("{}", data->data());
  }
  return key;
}

bool hasConstantInTuple(const Node& node, const std::vector<Node>& graph) {
  const auto isConstant = [&](Value field) { return graph[field.id].constant.defined(); };
  return std::any_of(node.operands.begin(), node.operands.end(), [&](Value operand) {
    const Node& tuple = graph[operand.id];
    return tuple.kind == NodeKind::Tuple && std::any_of(tuple.operands.begin(), tuple.operands.end(), isConstant);
  });
}

/// Those of nested tuples included.
int64_t fieldCount(const Type& type) {
  int64_t count = std::ssize(type.fields());
  for (const Type& field : type.fields()) count += fieldCount(field);
  return count;
}

int64_t bytesOf(const Attr& value) {
  int64_t bytes = sizeof value + (value.is<std::string>() ? value.text().size() : 0);
  if (!value.is<Attr::List>()) return bytes;
  for (const Attr& item : value.list()) bytes += bytesOf(item);
  return bytes;
}

/// How many nodes this one counts as. It holds a copy of its name, type and attributes, which need not be small.
int64_t weightOf(const Node& node) {
  constexpr int64_t kBytesPerNode = 2048;
  int64_t bytes = std::ssize(node.name);
  for (const Attrs::Entry& attr : node.attrs) bytes += bytesOf(attr.second);
  return 1 + fieldCount(node.type) + bytes / kBytesPerNode;
}

/// Counts a node that is being added to `graph`. Checking a call takes time for each field of its operands.
void spendOn(const Node& node, const std::vector<Node>& graph) {
  int64_t weight = weightOf(node);
  if (node.op || node.callee) {
    for (const Value operand : node.operands) weight += fieldCount(graph[operand.id].type);
  }
  Allowance::spendNodes(weight, node.loc);
}

std::string functionName(const Function& fn) { return fn.name().empty() ? "the function" : "@" + fn.name(); }

Error graphTooLarge(const SourceLoc& loc) {
  return error(loc, "with its calls inlined and its operators expanded, the graph is past the limit of {} nodes",
               kMaxGraphNodes);
}

}  // namespace

Builder::Builder(RegistryRef registry, std::string name, Attrs attrs, SourceLoc loc) : loc_(loc) {
  fn_.registry_ = std::move(registry);
  fn_.name_ = std::move(name);
  fn_.attrs_ = std::move(attrs);
  fn_.loc_ = std::move(loc);
}

void Builder::setAttrs(Attrs attrs) { fn_.attrs_ = std::move(attrs); }

void Builder::setName(Value value, std::string name) {
  // On parameters and missing constants the name has a meaning, which a second name for the value must not change.
  Node& node = fn_.nodes_[value.id];
  const bool fixed = node.kind == NodeKind::Param || (node.kind == NodeKind::Constant && !node.constant.defined());
  if (!fixed) node.name = std::move(name);
}

Value Builder::append(Node node) {
  if (fn_.nodes_.size() >= kMaxGraphNodes) throw graphTooLarge(node.loc);
  const Value value{static_cast<uint32_t>(fn_.nodes_.size())};
  if (node.kind == NodeKind::Param) fn_.params_.push_back(value);
  fn_.nodes_.push_back(std::move(node));
  return value;
}

Value Builder::add(Node node) {
  checkType(node.type, loc_);
  node.loc = loc_;
  spendOn(node, fn_.nodes_);
  return append(std::move(node));
}

void Builder::checkOperands(const Values& operands) const {
  for (const Value operand : operands) {
    if (operand.id >= fn_.nodes_.size()) throw error(loc_, "an operand is not a value of the function being built");
  }
}

Value Builder::param(std::string name, Type type) {
  return add({.kind = NodeKind::Param, .type = std::move(type), .name = std::move(name)});
}

Value Builder::constant(Tensor data) {
  if (!data.defined()) throw error(loc_, "a constant needs a tensor with data");
  Type type = Type::of(data);
  return add({.kind = NodeKind::Constant, .type = std::move(type), .constant = std::move(data)});
}

Value Builder::missingConstant(std::string name, Type type) {
  return add({.kind = NodeKind::Constant, .type = std::move(type), .name = std::move(name)});
}

Value Builder::call(std::string_view op, Values operands, const Attrs& attrs) {
  const std::span<const OpRef> overloads = registry()->findBuiltin(op);
  if (overloads.empty()) throw registry()->unknown(op, loc_);
  return call(overloads, std::move(operands), attrs);
}

Value Builder::call(std::span<const OpRef> overloads, Values operands, const Attrs& attrs) {
  if (overloads.empty()) throw error(loc_, "a call needs an operator");
  pollForStop();
  checkOperands(operands);
  Node node{.kind = NodeKind::Op, .operands = std::move(operands), .loc = loc_};
  Call use(node, fn_.nodes_);
  use.requirements_ = &node.requirements;
  std::optional<Diagnostic> refusal;
  for (const OpRef& op : overloads) {
    if (op->inputs.size() != node.operands.size()) continue;
    node.op = op;
    node.requirements.clear();
    try {
      node.attrs = completeAttrs(*op, attrs, loc_);
      checkOperandKinds(use);
      node.type = op->infer(use);
      checkType(node.type, {});
    } catch (const Error& failure) {
      const Diagnostic reason = definitionError(failure, use).diagnostic();
      if (refusal) {
        refusal->notes.push_back({op->loc, "nor does this definition fit: " + reason.message});
      } else {
        refusal = reason;
      }
      continue;
    } catch (OpenExtent& open) {
      open.blame(op->name, loc_);
      throw;
    }
    if (op->builtin && op->expand && hasConstantInTuple(node, fn_.nodes_)) {
      // The type rule cannot see inside a tuple, but the expansion can, and may refuse a value there.
      const size_t before = fn_.nodes_.size();
      expand(node);
      fn_.nodes_.resize(before);
    }
    spendOn(node, fn_.nodes_);
    if (!op->builtin && !op->external) {
      const int64_t size = checkDefinition(node);
      // The node itself is counted with the rest of the graph that it is in.
      (checks_->open.empty() ? checks_->expanded : checks_->open.back().size) += size - 1;
    }
    return append(std::move(node));
  }
  if (refusal) throw Error(std::move(*refusal));
  throw arityError(overloads, node.operands.size(), loc_);
}

int64_t Builder::checkDefinition(const Node& node) {
  const OpDef& op = *node.op;
  if (!checks_) checks_ = std::make_shared<Checks>();
  const Call use(node, fn_.nodes_);
  std::string key = callKey(use);
  std::vector<Checks::Open>& open = checks_->open;
  const auto counted = [&](const Checks::Passed& call) {
    if (!open.empty()) open.back().bytes += call.bytes;
    return call.size;
  };
  if (const auto found = checks_->passed.find(key); found != checks_->passed.end()) {
    Allowance::spendNodes(found->second.size - 1, node.loc);
    Allowance::spendBytes(found->second.bytes, node.loc);
    return counted(found->second);
  }

  Checks::Passed passed{1, 0, node.op, {}};
  if (op.compute) {
    computeOf(node, fn_.nodes_);
  } else {
    auto again = std::find_if(open.begin(), open.end(), [&](const Checks::Open& outer) { return outer.op == &op; });
    if (again != open.end()) {
      std::string cycle;
      for (; again != open.end(); ++again) cycle += again->op->name + " -> ";
      throw use.error("the operator expands to itself: {}{}", cycle, op.name);
    }
    if (open.size() >= kMaxExpansionDepth) {
      throw use.error("expansions nest deeper than the limit of {}", kMaxExpansionDepth);
    }

    Builder trial(registry());
    trial.checks_ = checks_;
    Node copy = node;
    for (Value& operand : copy.operands) {
      const Node& source = (*this)[operand];
      operand = source.kind == NodeKind::Constant ? trial.append(source) : trial.param({}, source.type);
    }
    open.push_back({&op});
    try {
      trial.expand(copy);
    } catch (...) {
      open.pop_back();
      throw;
    }
    for (const Node& added : std::span(trial.nodes()).subspan(copy.operands.size())) {
      open.back().size += weightOf(added);
      if (added.constant.defined()) open.back().bytes += static_cast<int64_t>(added.constant.bytes());
    }
    // A body that only returns an operand counts too, or calls of it could multiply without bound.
    passed.size = std::max<int64_t>(open.back().size, 1);
    passed.bytes = open.back().bytes;
    open.pop_back();
    if (passed.size > kMaxExpansionNodes) {
      throw use.error("it expands to {} nodes, past the limit of {}", passed.size, kMaxExpansionNodes);
    }
  }
  for (size_t i = 0; i < use.size(); ++i) {
    if (const Tensor* data = use.constant(i)) passed.constants.push_back(*data);
  }
  return counted(checks_->passed.emplace(std::move(key), std::move(passed)).first->second);
}

Value Builder::call(FunctionRef callee, Values operands) {
  checkOperands(operands);
  const Values& params = callee->params();
  if (operands.size() != params.size()) {
    throw error(loc_, "{} takes {} argument{}, but got {}", functionName(*callee), params.size(),
                params.size() == 1 ? "" : "s", operands.size());
  }
  for (size_t i = 0; i < params.size(); ++i) {
    const Node& parameter = (*callee)[params[i]];
    if (parameter.type == (*this)[operands[i]].type) continue;
    Error failure = error(loc_, "argument {} of {} is {}, but its parameter %{} is {}", i + 1, functionName(*callee),
                          type(operands[i]), parameter.name, parameter.type);
    if (parameter.loc) throw std::move(failure).note(parameter.loc, "the parameter is declared here");
    throw Error(std::move(failure));
  }
  Type result = callee->resultType();
  return add({.kind = NodeKind::Call,
              .type = std::move(result),
              .operands = std::move(operands),
              .callee = std::move(callee)});
}

Value Builder::tuple(Values fields) {
  checkOperands(fields);
  std::vector<Type> types;
  types.reserve(fields.size());
  int64_t nested = 0;
  for (const Value value : fields) {
    types.push_back(type(value));
    // Stops copying large tuples as soon as the result is sure to be refused.
    nested += fieldCount(types.back());
    if (nested > kMaxTupleFields) break;
  }
  return add({.kind = NodeKind::Tuple, .type = Type::tuple(std::move(types)), .operands = std::move(fields)});
}

Value Builder::field(Value tuple, int index) {
  checkOperands({tuple});
  const Node& source = (*this)[tuple];
  if (source.type.isTensor()) throw error(loc_, "cannot take field {} of {}, which is not a tuple", index, source.type);
  const std::vector<Type>& fields = source.type.fields();
  if (index < 0 || static_cast<size_t>(index) >= fields.size()) {
    throw error(loc_, "there is no field {} in a tuple of {}: {}", index, fields.size(), source.type);
  }
  if (source.kind == NodeKind::Tuple) return source.operands[index];
  return add({.kind = NodeKind::Field, .type = fields[index], .operands = {tuple}, .field = index});
}

Value Builder::ifElse(Value condition, Value then, Value otherwise) {
  checkOperands({condition, then, otherwise});
  if (type(condition) != Type(DType::Bool, {})) {
    throw error(loc_, "the condition of an `if` must be a bool scalar, but is {}", type(condition))
        .hint("where(condition, a, b) chooses element by element");
  }
  if (type(then) != type(otherwise)) {
    throw error(loc_, "the branches of an `if` differ in type: {} and {}", type(then), type(otherwise));
  }
  return add({.kind = NodeKind::If, .type = type(then), .operands = {condition, then, otherwise}});
}

Value Builder::loop(FunctionRef body, Values operands, const Attrs& attrs) {
  if (!body) throw error(loc_, "a loop needs a body");
  checkOperands(operands);
  Node node{
      .kind = NodeKind::Loop, .operands = std::move(operands), .attrs = attrs, .callee = std::move(body), .loc = loc_};
  inferLoop(node, fn_.nodes_);
  return add(std::move(node));
}

Value Builder::expand(const Node& node) {
  // `node` and its operands may live in this builder, whose nodes move as it grows.
  const Node self = node;  // NOLINT(performance-unnecessary-copy-initialization)
  std::vector<Node> operands;
  operands.reserve(self.operands.size());
  for (const Value operand : self.operands) operands.push_back((*this)[operand]);
  Call use(self, operands);
  use.detached_ = true;
  if (!self.op->expand) throw use.error("it has no expansion");

  const size_t first = fn_.nodes_.size();
  SourceLoc outer = std::exchange(loc_, self.loc);
  Value result;
  try {
    result = self.op->expand(*this, use);
    if (result.id >= fn_.nodes_.size()) throw use.error("its expansion returned no value");
    if ((*this)[result].type != self.type) {
      throw use.error("the body gives {}, but the signature says {}", type(result), self.type);
    }
  } catch (const Error& failure) {
    loc_ = std::move(outer);
    fn_.nodes_.resize(first);
    throw definitionError(failure, use);
  } catch (OpenExtent& open) {
    loc_ = std::move(outer);
    fn_.nodes_.resize(first);
    open.blame(self.op->name, self.loc);
    throw;
  }
  loc_ = std::move(outer);
  for (size_t i = first; i < fn_.nodes_.size(); ++i) fn_.nodes_[i].loc = self.loc;
  return result;
}

Value Builder::inlineCall(const Function& callee, const Values& operands) {
  Values renamed = operands;
  renamed.reserve(callee.nodes().size());
  for (size_t i = operands.size(); i < callee.nodes().size(); ++i) {
    Node node = callee.nodes()[i];
    for (Value& operand : node.operands) operand = renamed[operand.id];
    const bool resolves = node.kind == NodeKind::Field && (*this)[node.operands[0]].kind == NodeKind::Tuple;
    renamed.push_back(resolves ? field(node.operands[0], node.field) : append(std::move(node)));
  }
  return renamed[callee.result().id];
}

FunctionRef Builder::finish(Value result) {
  checkOperands({result});
  std::vector<Node>& all = fn_.nodes_;
  const Values order = neededInOrder(all, result, extentSetters(all, result));
  fn_.inlinedSize_ = checks_ ? checks_->expanded : 0;
  for (auto value = order.rbegin(); value != order.rend(); ++value) {
    const Node& node = all[value->id];
    fn_.inlinedSize_ += weightOf(node) + (node.callee ? node.callee->inlinedSize_ : 0);
    if (fn_.inlinedSize_ > kMaxGraphNodes) throw graphTooLarge(node.loc);
    if (node.callee) fn_.callDepth_ = std::max(fn_.callDepth_, node.callee->callDepth_ + 1);
    if (fn_.callDepth_ > kMaxCallDepth) throw error(node.loc, "calls nest deeper than the limit of {}", kMaxCallDepth);
  }

  const size_t count = fn_.params_.size() + order.size();
  const bool paramsFirst = fn_.params_.empty() || fn_.params_.back().id + 1 == fn_.params_.size();
  if (count != all.size() || !paramsFirst || !std::ranges::is_sorted(order)) {
    std::vector<Node> kept;
    kept.reserve(count);
    Values renamed(all.size());
    const auto keep = [&](Value value) {
      for (Value& operand : all[value.id].operands) operand = renamed[operand.id];
      renamed[value.id] = {static_cast<uint32_t>(kept.size())};
      kept.push_back(std::move(all[value.id]));
      return renamed[value.id];
    };
    for (Value& parameter : fn_.params_) parameter = keep(parameter);
    for (const Value value : order) keep(value);
    result = renamed[result.id];
    all = std::move(kept);
  }
  fn_.result_ = result;
  return std::make_shared<const Function>(std::move(fn_));
}

}  // namespace irc
