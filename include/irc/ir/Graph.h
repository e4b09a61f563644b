#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "irc/ir/Attr.h"
#include "irc/ir/Type.h"
#include "irc/support/Diagnostic.h"

namespace irc {

struct OpDef;
struct Rule;
class Function;
class Registry;
using OpRef = std::shared_ptr<const OpDef>;
using FunctionRef = std::shared_ptr<const Function>;
using RegistryRef = std::shared_ptr<const Registry>;

/// A node of one function, by its position there.
struct Value {
  uint32_t id = UINT32_MAX;

  auto operator<=>(const Value&) const = default;
};
using Values = std::vector<Value>;

enum class NodeKind : uint8_t {
  Param,     ///< `name`.
  Constant,  ///< `constant`; undefined if a dump left the data out, and `name` then says which is missing.
  Op,        ///< `op` on `operands`. `attrs` holds every attribute of the operator, in its order.
  Call,      ///< `callee` on `operands`.
  Tuple,     ///< Of `operands`.
  Field,     ///< Number `field` of `operands[0]`.
  If,        ///< `operands` are the condition and the two results. What only one of those needs runs only for it.
  Loop,      ///< Repeats `callee`. See `Builder::loop` for `operands` and `attrs`.
};

/// What a node demands of open extents. A call in which it does not hold is refused.
struct Requirement {
  Condition condition;
  /// What is wrong then, such as "add: shapes (n) and (m) do not broadcast".
  std::string message;
  SourceLoc loc;
};

struct Node {
  NodeKind kind = NodeKind::Op;
  Type type;
  Values operands;
  OpRef op;
  Attrs attrs;
  FunctionRef callee;
  Tensor constant;
  int field = 0;
  /// A parameter's name. On other nodes, the name that the source gave the value, if any; it has no meaning.
  std::string name;
  SourceLoc loc;
  /// From the operator's type rule.
  std::vector<Requirement> requirements = {};

  /// Whether this calls the built-in operator `opName`.
  bool is(std::string_view opName) const;
};

/// An immutable, typed graph. Parameters come first and operands before their users. Made by a `Builder`.
class Function {
 public:
  /// Of a global function; empty for a local one.
  const std::string& name() const { return name_; }
  /// Such as `Primitive`, `Composite` and `Codegen`.
  const Attrs& attrs() const { return attrs_; }
  const SourceLoc& loc() const { return loc_; }
  const RegistryRef& registry() const { return registry_; }

  const std::vector<Node>& nodes() const { return nodes_; }
  const Node& operator[](Value value) const { return nodes_[value.id]; }
  const Values& params() const { return params_; }
  Value result() const { return result_; }
  const Type& resultType() const { return nodes_[result_.id].type; }

 private:
  friend class Builder;
  std::string name_;
  Attrs attrs_;
  SourceLoc loc_;
  RegistryRef registry_;
  std::vector<Node> nodes_;
  Values params_;
  Value result_;
  int callDepth_ = 0;
  int64_t inlinedSize_ = 0;
};

/// For each node, its users in order, one entry per use.
std::vector<Values> usersOf(const Function& fn);

/// The named extents in the types and attributes of `node`, or of `fn` and the functions that it calls.
ExtentValues namedExtents(const Node& node);
ExtentValues namedExtents(const Function& fn);

struct Module {
  /// The built-in operators and the user's.
  RegistryRef registry;
  /// The global functions, callees before their callers.
  std::vector<FunctionRef> functions;
  /// The `pattern` and `rewrite` definitions, in order.
  std::vector<std::shared_ptr<const Rule>> rules;

  /// Null if absent.
  FunctionRef find(std::string_view name) const;
  /// The function called `name`. With no name: `main`, else the only function that nothing calls.
  FunctionRef entry(std::string_view name = {}) const;
};

/// Checks operand order, types, attributes and that callees are in the module. Throws `Error`.
void verify(const Module& module);

}  // namespace irc
