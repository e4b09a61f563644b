#include "irc/grad/Gradient.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "Backward.h"
#include "irc/ir/Signature.h"
#include "passes/Common.h"

namespace irc {
namespace {

/// The attribute that says which gradients to give. That of a gradient's gradient needs a name of its own.
std::string positionsName(const OpDef& op) {
  std::string name = "grad_wrt";
  while (std::ranges::count(op.attrs, name, &AttrDef::name) > 0) name += '_';
  return name;
}

/// For each name, the position of its tensor among the `inputs`.
std::vector<size_t> positionsOf(std::span<const std::string> names, const std::vector<TensorSpec>& inputs,
                                const Function& fn) {
  std::vector<std::string> known;
  for (const TensorSpec& input : inputs) known.push_back(input.name);
  if (names.empty()) throw error(fn.loc(), "a gradient needs the name of an input");
  std::vector<size_t> positions;
  for (const std::string& name : names) {
    const size_t position = std::ranges::find(known, name) - known.begin();
    if (position == known.size()) {
      const std::optional<std::string> nearest = nearestName(name, known);
      throw error(fn.loc(), "there is no input '{}' to differentiate by", name)
          .hint(nearest ? fmt::format("did you mean '{}'?", *nearest)
                        : fmt::format("the inputs are {}", fmt::join(known, ", ")));
    }
    if (!isFloat(inputs[position].type.dtype()))
      throw error(fn.loc(), "the input '{}' is {}, and only floats have a gradient", name, inputs[position].type);
    if (std::ranges::count(positions, position) > 0) throw error(fn.loc(), "the input '{}' is named twice", name);
    positions.push_back(position);
  }
  return positions;
}

/// A parameter for the gradient of each float output.
Values addIncoming(Builder& builder, const Function& fn, const Signature& signature) {
  std::set<std::string> taken;
  ExtentValues given;
  for (const Value param : fn.params()) {
    taken.insert(fn[param].name);
    given.merge(namedExtents(fn[param]));
  }
  Values incoming;
  for (const auto& [output, type] : signature.outputs) {
    if (!isFloat(type.dtype())) continue;
    for (const auto& entry : namedExtents(Node{.type = type})) {
      if (given.contains(entry.first)) continue;
      throw error(fn[fn.result()].loc, "the output '{}' can take no gradient: the data decide its extent '{}'", output,
                  entry.first)
          .hint("differentiate a value of known size, such as its sum");
    }
    std::string name = "grad_" + output;
    while (!taken.insert(name).second) name += '_';
    incoming.push_back(builder.param(name, type));
  }
  if (incoming.empty())
    throw error(fn[fn.result()].loc, "the result is {}, and only floats have a gradient", fn.resultType());
  return incoming;
}

/// An entry for each tensor of the result of `fn`, given the gradients of those that are floats.
grad::Gradients ofEachResult(const Function& fn, const Values& ofFloats) {
  auto next = ofFloats.begin();
  grad::Gradients all;
  for (const Type& leaf : fn.resultType().leaves())
    all.push_back(isFloat(leaf.dtype()) ? std::optional(*next++) : std::nullopt);
  return all;
}

/// The call of `op` that a call of its `gradientOp` is about.
FunctionRef forwardCall(const OpRef& op, const Call& call, RegistryRef registry) {
  Builder builder(std::move(registry), {}, {}, call.loc());
  Values operands;
  for (size_t i = 0; i + 1 < call.size(); ++i) operands.push_back(builder.param({}, call.type(i)));
  Attrs attrs;
  for (const AttrDef& attr : op->attrs) attrs.set(attr.name, call.attr(attr.name));
  return builder.finish(builder.call({&op, 1}, operands, attrs));
}

/// The types of the tensors that `op` gets.
std::vector<Type> forwardLeaves(const Call& call) {
  std::vector<Type> operands;
  for (size_t i = 0; i + 1 < call.size(); ++i) operands.push_back(call.type(i));
  return Type::tuple(std::move(operands)).leaves();
}

Type inferGradient(const OpRef& op, const RegistryRef& registry, const Call& call) {
  // This throws unless it is the overload that the forward pass took.
  const FunctionRef forward = forwardCall(op, call, registry);
  for (const Requirement& each : (*forward)[forward->result()].requirements)
    call.require(each.condition, "{}", each.message);
  const std::vector<Type> leaves = forwardLeaves(call);
  std::vector<Type> results;
  for (const int64_t position : call.attr(positionsName(*op)).integers()) {
    if (position < 0 || position >= std::ssize(leaves) || !isFloat(leaves[position].dtype()))
      throw call.error("tensor number {} of the operands is no float tensor", position);
    results.push_back(leaves[position]);
  }
  return Type::tuple(std::move(results));
}

Value expandGradient(const OpRef& op, Builder& builder, const Call& call) {
  const FunctionRef forward = forwardCall(op, call, builder.registry());
  std::vector<Type> results = forward->resultType().leaves();
  std::erase_if(results, [](const Type& type) { return !isFloat(type.dtype()); });
  Values incoming = grad::leavesOf(builder, call.operands().back());
  if (incoming.size() != results.size())
    throw call.error("it needs {} gradients, but got {}", results.size(), incoming.size());
  for (size_t i = 0; i < results.size(); ++i) {
    const Type given = builder.type(incoming[i]);
    if (given == results[i]) continue;
    // Open extents may be equal, and yet be spelled differently.
    if (given.dtype() != results[i].dtype() || given.rank() != results[i].rank() ||
        !(given.isOpen() || results[i].isOpen()))
      throw call.error("the gradient of a result that is {} cannot be {}", results[i], given);
    incoming[i] = builder.call("broadcast_to", {incoming[i]}, {{"shape", results[i].extents()}});
  }
  const std::vector<Type> leaves = forwardLeaves(call);
  const std::vector<int64_t> positions = call.attr(positionsName(*op)).integers();
  std::vector<bool> wanted(leaves.size());
  for (const int64_t position : positions) wanted[position] = true;
  grad::DerivedOps ops(builder.registry());
  const Values arguments(call.operands().begin(), call.operands().end() - 1);
  const grad::Gradients found =
      grad::addBackwardPass(builder, ops, *forward, arguments, ofEachResult(*forward, incoming), wanted);
  Values fields;
  for (const int64_t position : positions) {
    const std::optional<Value>& each = found[position];
    fields.push_back(each ? *each : grad::zerosOf(builder, leaves[position]));
  }
  return builder.tuple(std::move(fields));
}

}  // namespace

Module gradient(const Module& module, std::span<const std::string> wrt, const GradientOptions& options) {
  const FunctionRef fn = module.entry(options.entry);
  const Signature signature = Signature::of(*fn);
  const std::vector<size_t> positions = positionsOf(wrt, signature.inputs, *fn);
  std::vector<bool> wanted(signature.inputs.size());
  Attr::List names;
  for (const size_t position : positions) {
    wanted[position] = true;
    names.emplace_back("grad_" + signature.inputs[position].name);
  }

  grad::DerivedOps ops(module.registry);
  Builder builder(ops.registry(), fn->name(), {{"Outputs", names}}, fn->loc());
  Values params;
  for (const Value param : fn->params()) params.push_back(builder.append((*fn)[param]));
  const Values incoming = addIncoming(builder, *fn, signature);
  const grad::Gradients found = grad::addBackwardPass(builder, ops, *fn, params, ofEachResult(*fn, incoming), wanted);

  builder.setLoc(fn->loc());
  Values results;
  for (const size_t position : positions) {
    const auto& [name, type] = signature.inputs[position];
    const std::optional<Value>& each = found[position];
    results.push_back(each ? *each : grad::zerosOf(builder, type));
    if (each || options.notes == nullptr) continue;
    options.notes->push_back(
        {fn->loc(), fmt::format("the gradient of '{}' is zero: it reaches the outputs only through "
                                "roundings, comparisons and integers, or not at all",
                                name)});
  }
  const FunctionRef backward = builder.finish(results.size() == 1 ? results[0] : builder.tuple(results));
  Module result{ops.registry(), module.functions, module.rules};
  std::ranges::replace(result.functions, fn, backward);
  return passes::keepReachable(std::move(result), {backward});
}

OpDef gradientOp(const OpRef& op, const RegistryRef& registry) {
  OpDef def{.name = op->name + ".grad",
            .summary = fmt::format("The backward pass of `{}`.", op->name),
            .inputs = op->inputs,
            .attrs = op->attrs,
            .infer = [op, registry](const Call& call) { return inferGradient(op, registry, call); },
            .expand = [op](Builder& builder, const Call& call) { return expandGradient(op, builder, call); },
            .isInline = true};
  // A registry tells definitions in C++ apart by their operands' names, which must also differ from each other.
  const std::span<const OpRef> overloads = registry->find(op->name);
  def.inputs.push_back(
      fmt::format("gradients{}_{}...", op->inputs.size(), std::ranges::find(overloads, op) - overloads.begin()));
  def.attrs.push_back({positionsName(*op), AttrKind::Ints});
  return def;
}

}  // namespace irc
