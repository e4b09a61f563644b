#pragma once

#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "Statics.h"
#include "irc/ir/Builder.h"

namespace irc::text {

/// Counts one level of evaluation on this thread, across functions and operators, so that none overflows the stack.
class Descent {
 public:
  Descent(const SyntaxTree& tree, const Syntax& where);
  Descent(const Descent&) = delete;
  ~Descent();
};

/// What an expression of a graph comes to.
struct Term {
  Value value;
  /// In an operator's body: a number or an attribute that has no node yet, because its use decides its dtype.
  std::optional<Attr> known;
  /// In an operator's body: `value` comes from such numbers alone, and may still be cast.
  bool flexible = false;
  /// In an operator's body: `value` would be `known` if this extent were fixed.
  std::optional<Extent> pending = std::nullopt;
  /// In a function: a function, or a parameter or constant whose use decides its type.
  const Syntax* deferred = nullptr;
};

/// Adds the nodes of a graph's text to a builder: the part that functions and operators' bodies share.
class GraphReader {
 public:
  GraphReader(const GraphReader&) = delete;
  virtual ~GraphReader() = default;

 protected:
  GraphReader(Builder& builder, Statics& statics) : builder_(builder), statics_(statics), tree_(statics.tree()) {}

  Term evaluate(const Syntax& syntax);
  /// Throws `Error` unless `actual` is of the type `written`, if there is one. `what` is such as "%x".
  void checkType(const Syntax& written, const Type& actual, std::string_view what);
  Value constant(Tensor data, const Syntax& where);

  /// The forms that `evaluate` does not know, and names that have no value here.
  virtual Term evaluateOther(const Syntax& syntax) = 0;
  /// `where` is an OpCall, a Step or a Prefix.
  virtual Term call(const Syntax& where, std::vector<Term> operands) = 0;
  /// The node for a term, of the type `wanted` if that is given and still open.
  virtual Value settle(const Term& term, const Syntax& where, const Type* wanted) = 0;

  Builder& builder_;
  Statics& statics_;
  const SyntaxTree& tree_;
  std::unordered_map<const Binding*, Term> bound_;

 private:
  Value valueOf(const Syntax& syntax) { return settle(evaluate(syntax), syntax, nullptr); }
  Value evaluateConst(const Syntax& syntax);
  Term evaluateCall(const Syntax& syntax);
  Term evaluateIf(const Syntax& syntax);
  Term bind(const Binding& binding);
};

}  // namespace irc::text
