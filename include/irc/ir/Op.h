#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "irc/ir/Graph.h"
#include "irc/te/Expr.h"

namespace irc {

class Builder;
struct IndexCheck;
namespace loop {
class StageSchedule;
}

enum class AttrKind : uint8_t { Bool, Int, Real, String, DType, Ints, Reals, Any };

struct AttrDef {
  std::string name;
  AttrKind kind = AttrKind::Any;
  /// With none, each call must give a value. None is a valid value only where it is the default, or for `Any`.
  std::optional<Attr> fallback = std::nullopt;
};

/// One use of an operator, as its definition sees it. Valid only during the callback that gets it.
class Call {
 public:
  /// `graph` holds the nodes that `node.operands` refer to. `inputs` stand for the operands' tensors, depth first.
  Call(const Node& node, const std::vector<Node>& graph, std::span<const te::Tensor> inputs = {})
      : node_(node), graph_(graph), inputs_(inputs) {}

  const OpDef& op() const { return *node_.op; }
  const SourceLoc& loc() const { return node_.loc; }
  size_t size() const { return node_.operands.size(); }
  /// The type of an operand.
  const Type& type(size_t operand) const { return operandNode(operand).type; }
  /// The data of an operand that is a constant; otherwise null.
  const Tensor* constant(size_t operand) const;
  const Attrs& attrs() const { return node_.attrs; }
  const Attr& attr(std::string_view name) const { return node_.attrs[name]; }
  /// A dtype attribute, or `otherwise` if it is empty.
  DType dtype(std::string_view name, DType otherwise) const;

  /// The type that `infer` gave; not for `infer` itself.
  const Type& result() const { return node_.type; }
  /// For `expand`: an operand in the builder.
  Value operator[](size_t operand) const { return node_.operands[operand]; }
  const Values& operands() const { return node_.operands; }
  /// For `compute`: an operand's elements, and those of a tuple operand's tensors.
  const te::Tensor& input(size_t operand) const { return inputs(operand).front(); }
  std::span<const te::Tensor> inputs(size_t operand) const;

  /// An error at this call that starts with the operator's name.
  template <typename... Args>
  Error error(fmt::format_string<Args...> format, Args&&... args) const {
    return errorText(fmt::format(format, std::forward<Args>(args)...));
  }

  /// For `infer`. Throws that error if `condition` never holds. If it may fail, each call of the model checks it.
  template <typename... Args>
  void require(const Condition& condition, fmt::format_string<Args...> format, Args&&... args) const {
    if (!condition.alwaysHolds()) requireText(condition, fmt::format(format, std::forward<Args>(args)...));
  }

 private:
  friend class Builder;
  Error errorText(const std::string& message) const;
  void requireText(const Condition& condition, const std::string& message) const;
  const Node& operandNode(size_t operand) const;

  const Node& node_;
  const std::vector<Node>& graph_;
  std::span<const te::Tensor> inputs_;
  /// `graph_` holds just a copy of each operand, in order.
  bool detached_ = false;
  /// Null but during `infer`.
  std::vector<Requirement>* requirements_ = nullptr;
};

/// Code that irc calls but cannot see into. It gets dense row-major tensors, tuples flattened, and fills the outputs.
/// It may be called from several threads at once.
using ExternalKernel = std::function<void(const void* const* inputs, void* const* outputs)>;

/// Everything about one operator. It has `infer` and exactly one of `compute`, `expand` and `external`.
struct OpDef {
  std::string name;
  std::string summary;
  /// The operands' names. One that ends in "..." takes a tuple; the others take tensors.
  std::vector<std::string> inputs;
  std::vector<AttrDef> attrs;

  /// Checks the operands and attributes, throwing `call.error(...)`, and gives the result's type.
  std::function<Type(const Call&)> infer;
  /// The result's element at `index`, which has one axis per dimension.
  std::function<te::Expr(const Call&, const te::Exprs& index)> compute;
  /// The result in terms of other operators.
  std::function<Value(Builder&, const Call&)> expand;
  /// Makes the kernel for this call's types and attributes.
  std::function<ExternalKernel(const Call&)> external;

  /// Optional, with `compute`: replaces the automatic schedule.
  std::function<void(loop::StageSchedule&)> schedule;
  /// Optional, with `compute`: indices that must lie inside an axis, or running the model fails. See IndexCheck.h.
  std::function<std::vector<IndexCheck>(const Call&)> checks;
  /// Optional: the type of a parameter that was declared without one, given the types of the operands before it.
  std::function<std::optional<Type>(std::span<const Type> earlier, const Attrs&)> operandType;
  /// The first two operands may be swapped.
  bool commutative = false;
  /// `raise` looks for this operator's expansion in graphs.
  bool raisable = false;
  /// Its first operand, an int64 scalar, is the value of the named extent in its attribute `extent`.
  bool setsExtent = false;
  /// With `expand`: it only spells other operators, so passes put its body in its place before they look at a graph.
  bool isInline = false;

  /// Set for irc's own operators, whose definitions are not checked again at each call.
  bool builtin = false;
  /// For a definition in text: where it stands, and the text that a printed module carries.
  SourceLoc loc;
  std::string text;
};

/// Operators by name. Definitions of one name differ in arity, rank or dtype.
class Registry {
 public:
  /// Throws `Error` if the definition is incomplete or repeats one.
  OpRef add(OpDef def);
  /// Makes the user's definitions so far defaults: a later text that defines one of their names replaces them, where it
  /// would otherwise add an overload.
  void markAsDefaults();
  /// Forgets the definitions of `name`, if they are defaults.
  void dropDefault(const std::string& name);

  /// What `name` means in a user's text: the user's definitions if there are any, else the built-in ones.
  std::span<const OpRef> find(std::string_view name) const;
  /// What `name` means to passes and built-in expansions: the built-in definitions first.
  std::span<const OpRef> findBuiltin(std::string_view name) const;
  /// Sorted.
  std::vector<std::string> names() const;
  /// In order of definition.
  const std::vector<OpRef>& userOps() const { return userOrder_; }
  /// "unknown operator", with the nearest name as a hint.
  Error unknown(std::string_view name, const SourceLoc& loc) const;

 private:
  std::map<std::string, std::vector<OpRef>, std::less<>> builtin_;
  std::map<std::string, std::vector<OpRef>, std::less<>> user_;
  std::vector<OpRef> userOrder_;
  std::set<std::string> defaults_;
};

/// The tensor expression of a node whose operator has `compute`. Its inputs are the operands' tensors, depth first.
/// A user's definition has been through `te::checkReads`.
te::Compute computeOf(const Node& node, const std::vector<Node>& graph);

}  // namespace irc
