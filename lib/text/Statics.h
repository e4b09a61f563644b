#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "NameStack.h"
#include "Syntax.h"

namespace irc::text {

/// Values that are known while compiling, by name: attributes, extents, shapes (lists) and dtypes (strings).
class Statics {
 public:
  /// With `call`, which must outlive this, arithmetic that fails on its values is reported there.
  explicit Statics(const SyntaxTree& tree, const Call* call = nullptr) : tree_(&tree), call_(call) {}

  const SyntaxTree& tree() const { return *tree_; }
  /// Hides an earlier value of that name.
  void bind(std::string_view name, Attr value) { values_.push(name, std::move(value)); }
  /// Null if unbound.
  const Attr* find(std::string_view name) const { return values_.find(name); }
  size_t size() const { return values_.size(); }
  /// Forgets all but the first `count` bindings.
  void truncate(size_t count) { values_.truncate(count); }

  Attr evaluate(const Syntax& value) const;
  /// The `name=value` items of a call.
  Attrs evaluateAttrs(const Syntax& call) const;
  DType evaluateDType(const Syntax& dtype) const;
  Type evaluateType(const Syntax& type) const;
  /// The extents that one item of a shape stands for: one, or those of a `B...`.
  Shape evaluateExtents(const Syntax& item) const;
  /// Whether every name in `syntax` has a value, and it holds no `?`.
  bool decides(const Syntax& syntax) const;
  /// "K = 3, T = float32", for the names in `syntax` that have a value.
  std::string describe(const Syntax& syntax) const;

  /// The operator `name`, or an infix symbol, on known values; nothing if that is left to run time.
  std::optional<Attr> fold(std::string_view name, std::span<const Attr> operands, Range where) const;

 private:
  Error misfit(Range where, const std::string& message) const;
  Attr evaluateList(const Syntax& written) const;
  Attr evaluateName(const Syntax& name) const;
  Attr evaluateInfix(const Syntax& infix) const;
  Attr evaluateCall(const Syntax& call) const;
  Attr mustFold(std::string_view name, std::span<const Attr> operands, Range where) const;
  std::optional<Attr> foldIntegers(std::string_view name, int64_t a, int64_t b, Range where) const;

  const SyntaxTree* tree_;
  const Call* call_;
  NameStack<Attr> values_;
};

/// The operator that an infix or prefix symbol stands for; any other name without `builtin.`.
std::string_view operatorOf(std::string_view symbol, size_t arity);

/// Calls `each` on `root` and all below it, parents first, through the values of bindings but not into functions.
template <typename Node, typename Each>
void forEachNode(Node& root, const Each& each) {
  each(root);
  if (root.form == Form::Bind) {
    forEachNode<Node>(root.binding->type, each);
    forEachNode<Node>(root.binding->value, each);
  }
  for (Node& item : root.items) forEachNode(item, each);
}

/// Matches written types against actual ones, and binds the variables in them.
class TypeMatcher {
 public:
  explicit TypeMatcher(Statics& statics) : statics_(statics) {}

  /// `written` must outlive the matcher.
  void add(const Syntax& written, const Type& actual) { pairs_.emplace_back(&written, actual); }
  /// The number of the first pair that does not fit, if any. Extents such as `2 * N` are solved for their variable.
  std::optional<size_t> solve();

 private:
  struct Equation {
    const Syntax* extent;
    int64_t value;
    size_t pair;
  };

  bool match(const Syntax& written, const Type& actual, size_t pair);
  bool matchShape(const Syntax& written, const Shape& actual, size_t pair);
  bool unify(std::string_view name, const Attr& value);
  bool solveFor(const Syntax& extent, int64_t value);

  Statics& statics_;
  std::vector<std::pair<const Syntax*, Type>> pairs_;
  std::vector<Equation> equations_;
};

}  // namespace irc::text
