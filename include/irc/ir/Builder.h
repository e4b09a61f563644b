#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "irc/ir/Op.h"

namespace irc {

/// Makes one function. Each node is type-checked as it is added; a failure throws `Error` and adds nothing.
/// Adding a node invalidates references to nodes and types, except those of a `Call` given to `expand`.
class Builder {
 public:
  explicit Builder(RegistryRef registry, std::string name = {}, Attrs attrs = {}, SourceLoc loc = {});

  /// The location of the nodes that follow.
  void setLoc(SourceLoc loc) { loc_ = std::move(loc); }
  const SourceLoc& loc() const { return loc_; }
  void setAttrs(Attrs attrs);
  /// Makes room for this many nodes.
  void reserve(size_t nodes) { fn_.nodes_.reserve(nodes); }
  /// Records the source's name for a value.
  void setName(Value value, std::string name);

  /// May come at any time; `finish` moves the parameters to the front, in order.
  Value param(std::string name, Type type);
  Value constant(Tensor data);
  Value scalar(DType dtype, double value) { return constant(Tensor::scalar(dtype, value)); }
  /// A constant whose data a dump left out.
  Value missingConstant(std::string name, Type type);
  /// Calls `registry.findBuiltin(op)`. Attributes that are left out take their defaults.
  Value call(std::string_view op, Values operands, const Attrs& attrs = {});
  /// Calls the first of `overloads` that accepts the operands.
  Value call(std::span<const OpRef> overloads, Values operands, const Attrs& attrs = {});
  Value call(FunctionRef callee, Values operands);
  Value tuple(Values fields);
  /// A field of a `tuple(...)` is that operand itself.
  Value field(Value tuple, int index);
  Value ifElse(Value condition, Value then, Value otherwise);
  /// Repeats `body`. docs/text-format.md describes the operands and attributes.
  Value loop(FunctionRef body, Values operands, const Attrs& attrs);

  /// Adds a node as it is, without checks: a copy of a checked node whose operands are values of this builder.
  Value append(Node node);
  /// Adds the expansion of `node`, whose operands are values of this builder, one level deep and at its location.
  Value expand(const Node& node);
  /// Adds the body of `callee`, one level deep.
  Value inlineCall(const Function& callee, const Values& operands);

  const Node& operator[](Value value) const { return fn_.nodes_[value.id]; }
  const std::vector<Node>& nodes() const { return fn_.nodes_; }
  Type type(Value value) const { return (*this)[value].type; }
  const RegistryRef& registry() const { return fn_.registry_; }

  /// Drops the nodes that `result` does not use, but no parameter, and renumbers the rest. Call it once.
  FunctionRef finish(Value result);

 private:
  struct Checks;

  Value add(Node node);
  void checkOperands(const Values& operands) const;
  /// Checks a user's definition with this call's types, and gives the number of nodes that the call expands to.
  int64_t checkDefinition(const Node& node);

  Function fn_;
  SourceLoc loc_;
  std::shared_ptr<Checks> checks_;
};

/// Gets each node but the parameters, with operands that are values of the builder, and its place in the old function.
/// Returns a replacement, or nothing to keep the node.
using NodeVisitor = std::function<std::optional<Value>(Builder&, const Node&, Value old)>;

/// Rebuilds `fn` with the same name, attributes and parameters. New nodes take the visited node's location.
FunctionRef rewrite(const Function& fn, const NodeVisitor& visit);

/// Applies `change` once to every function, local ones too, callees first, and points each call at the new callee.
Module mapFunctions(const Module& module, const std::function<FunctionRef(const FunctionRef&)>& change);

/// Replaces the parameters of `fn` that `values` names by constants. A wrong type throws `Error`.
FunctionRef bindParams(const Function& fn, const NamedTensors& values);

/// Puts `values` in place of those named extents, and checks each node again. One that they do not fit throws `Error`.
Module bindExtents(const Module& module, const ExtentValues& values);
FunctionRef bindExtents(const FunctionRef& fn, const ExtentValues& values);

/// `fn` with calls inlined and operators expanded, all the way down: only `compute` and `external` operators remain.
FunctionRef primitiveForm(const Function& fn);

/// A function of one node: `node` on parameters of its operands' types. Constant operands stay constants inside it,
/// and their parameters go unused. `registry` is that of the graph; an expansion finds its operators there.
FunctionRef isolate(const Node& node, const std::vector<Node>& graph, RegistryRef registry);

}  // namespace irc
