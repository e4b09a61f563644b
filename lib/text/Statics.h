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

/// An integer or an open extent.
inline bool isWhole(const Attr& value) { return value.is<int64_t>() || value.is<Extent>(); }

/// Values that are known while compiling, by name: attributes, extents, shapes (lists) and dtypes (strings).
/// What depends on the value of an open extent, as `1f / N` does, throws `OpenExtent`.
class Statics {
 public:
  /// With `call`, which must outlive this, arithmetic that fails on its values is reported there, and what is
  /// demanded of open extents becomes a requirement of the call.
  explicit Statics(const SyntaxTree& tree, const Call* call = nullptr)
      : tree_(&tree), call_(call), mayRequire_(call != nullptr) {}

  const SyntaxTree& tree() const { return *tree_; }
  /// Hides an earlier value of that name.
  void bind(std::string_view name, Attr value) { values_.push(name, {std::move(value)}); }
  /// The same for a value that only each call will know, since it follows from the open `cause`.
  void bindPending(std::string_view name, const Extent& cause) { values_.push(name, {cause, true}); }
  /// The place among the bindings of a name that was bound so.
  std::optional<size_t> pendingPlace(std::string_view name) const;
  /// The module's extents, which any binding hides. May be null.
  void setOuter(const NameStack<Attr>* outer) { outer_ = outer; }
  const NameStack<Attr>* outer() const { return outer_; }
  /// Null if unbound.
  const Attr* find(std::string_view name) const;
  size_t size() const { return values_.size(); }
  /// Forgets all but the first `count` bindings.
  void truncate(size_t count) { values_.truncate(count); }

  Attr evaluate(const Syntax& value) const;
  /// The `name=value` items of a call.
  Attrs evaluateAttrs(const Syntax& call) const;
  DType evaluateDType(const Syntax& dtype) const;
  Type evaluateType(const Syntax& type) const;
  /// The extents that one item of a shape stands for: one, or those of a `B...`.
  Extents evaluateExtents(const Syntax& item) const;
  /// The first `count` items of an Infix.
  Attr evaluateInfix(const Syntax& infix, size_t count) const;
  /// Refuses a type that no value of its variables could mend.
  void checkWritten(const Syntax& type) const;
  /// Whether every name in `syntax` has a value, and it holds no `?`.
  bool decides(const Syntax& syntax) const;
  /// "K = 3, T = float32", for the names in `syntax` that have a value.
  std::string describe(const Syntax& syntax) const;
  /// "Tensor[(M, K), T] with K = 3".
  std::string describeType(const Syntax& type) const;

  /// False if `condition` never holds. If it may fail, the call requires it, with `message` or one about the text at
  /// `where`. With no call that can do so, this throws `OpenExtent`.
  bool demand(const Condition& condition, Range where, std::string_view message = {}) const;
  /// The same for two values, which may be lists.
  bool demandEqual(const Attr& a, const Attr& b, Range where) const;
  /// What the call has been made to require.
  const std::vector<Condition>& required() const { return required_; }
  /// For what is evaluated after the type rule, when the call's requirements are settled.
  void stopRequiring() { mayRequire_ = false; }

  /// The operator `name`, or an infix symbol, on known values; nothing if that is left to run time.
  std::optional<Attr> fold(std::string_view name, std::span<const Attr> operands, Range where) const;

 private:
  struct Entry {
    Attr value;
    bool isPending = false;
  };

  bool isImplied(const Condition& condition) const;
  Error misfit(Range where, const std::string& message) const;
  Attr evaluateList(const Syntax& written) const;
  Attr evaluateListing(const Syntax& listing) const;
  bool evaluateCondition(const Syntax& test) const;
  Attr evaluateName(const Syntax& name) const;
  Attr evaluateCall(const Syntax& call) const;
  Attr mustFold(std::string_view name, std::span<const Attr> operands, Range where) const;
  std::optional<Attr> foldIntegers(std::string_view name, int64_t a, int64_t b, Range where) const;
  std::optional<Attr> foldExtents(std::string_view name, const Extent& a, const Extent& b, Range where) const;
  std::optional<Attr> compareOpen(std::string_view name, const Attr& a, const Attr& b) const;

  const SyntaxTree* tree_;
  const Call* call_;
  bool mayRequire_;
  /// How often the listings around this repeat it.
  int64_t repeats_ = 1;
  NameStack<Entry> values_;
  const NameStack<Attr>* outer_ = nullptr;
  mutable std::vector<Condition> required_;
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

}  // namespace irc::text
