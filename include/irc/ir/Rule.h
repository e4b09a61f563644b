#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "irc/ir/Graph.h"

namespace irc {

class Builder;

/// Where a pattern was found, and what its names stand for there.
struct Match {
  const Function* function = nullptr;
  Value root;
  /// The nodes that the pattern's operators, tuples and fields cover, in the function's order. The last is `root`.
  Values inner;
  /// The constants that were matched as constants or numbers.
  Values constants;
  /// The named values, in the order in which the pattern meets them.
  std::vector<std::pair<std::string, Value>> values;
  /// The attribute variables.
  Attrs variables;

  /// A name in an alternative that was not taken has no value.
  bool has(std::string_view name) const;
  /// Throws `Error` if `name` has no value.
  Value operator[](std::string_view name) const;
  const Node& node(std::string_view name) const { return (*function)[(*this)[name]]; }
  const Type& type(std::string_view name) const { return node(name).type; }
};

/// The reason for refusing something; nothing to accept it.
using Objection = std::optional<std::string>;

/// What an attribute must be.
struct AttrPattern {
  enum class Kind : uint8_t { Any, Exact, Variable, List };

  /// Any value.
  AttrPattern() = default;
  template <std::convertible_to<Attr> T>
  AttrPattern(T exact) : kind(Kind::Exact), value(std::move(exact)) {}
  /// Any value, but the same one wherever `name` stands.
  static AttrPattern variable(std::string name);
  static AttrPattern list(std::vector<AttrPattern> items);

  Kind kind = Kind::Any;
  Attr value;
  std::string name;
  std::vector<AttrPattern> items;
};
using AttrPatterns = std::vector<std::pair<std::string, AttrPattern>>;

/// An immutable description of a subgraph. One pattern used in two places must match one value in both, which is how a
/// diamond is written. Equal constants count as one value.
class Pattern {
 public:
  enum class Kind : uint8_t { Wildcard, Constant, Number, Op, Tuple, Field, Either };
  /// Runs once the whole pattern has matched, and gets the value that its own part matched.
  using Guard = std::function<Objection(const Match&, Value)>;

  struct Data {
    Kind kind = Kind::Wildcard;
    /// Of an Either, the alternatives.
    std::vector<Pattern> operands;
    /// The name of the matched value; may be empty.
    std::string name;
    Guard guard;
    std::string op;
    /// `op` means the user's definition, even if a built-in has that name.
    bool userOp = false;
    AttrPatterns attrs;
    int field = 0;
    /// Of a Number: its value, and the relative error allowed.
    AttrPattern number;
    double tolerance = 0;
  };
  static constexpr int kMaxDepth = 200;

  /// Throws `Error` past `kMaxDepth`.
  explicit Pattern(Data data);

  static Pattern any(std::string name = {});
  static Pattern constant(std::string name = {});
  /// A constant of one element, in any dtype, whose value is `value`.
  static Pattern number(AttrPattern value, double tolerance = 0);
  static Pattern call(std::string op, std::vector<Pattern> operands, AttrPatterns attrs = {});
  /// The call if it is there, else its first operand.
  static Pattern optional(std::string op, std::vector<Pattern> operands, AttrPatterns attrs = {});
  static Pattern tuple(std::vector<Pattern> fields);

  Pattern field(int index) const;
  /// This if it matches, else `other`.
  Pattern operator|(const Pattern& other) const;
  Pattern named(std::string name) const;
  Pattern where(Guard guard) const;
  Pattern ofType(const Type& type) const;
  Pattern ofDType(DType dtype) const;

  const Data* operator->() const { return data_.get(); }
  const Data& operator*() const { return *data_; }

 private:
  std::shared_ptr<const Data> data_;
  int depth_ = 1;
};

/// A pattern and what to do where it matches. Passes take their rules from `Module::rules`; earlier ones win.
struct Rule {
  enum class Kind : uint8_t {
    Composite,  ///< `merge-composites` wraps the match in a function. The name up to its first dot is the back end.
    Rewrite,    ///< `rewrite` replaces the match. An attribute that the pattern leaves out must have its default.
    Raise,      ///< `raise` replaces the match, unless one of its inner values is used outside.
  };
  /// Gets a builder that holds the matched function under the same values, and may use those before the root.
  /// If it throws `Error` or gives another type than the root's, the match is skipped.
  using Replacement = std::function<Value(Builder&, const Match&)>;

  static std::shared_ptr<const Rule> composite(std::string name, Pattern pattern);
  static std::shared_ptr<const Rule> rewrite(std::string name, Pattern pattern, Replacement replace);
  /// Raises `spelling` to a call of `op`, if that call's expansion is just what was matched. The pattern names its
  /// values after the operator's inputs and its variables after the attributes.
  static std::shared_ptr<const Rule> raising(OpRef op, Pattern spelling);

  Kind kind;
  std::string name;
  Pattern pattern;
  Replacement replace;
  /// The operator of a rule from `raising`.
  OpRef raises;
  /// For a definition in text: where it stands, and the text that a printed module carries.
  SourceLoc loc;
  std::string text;
  /// How many of the registry's `userOps` there were when the text was read. It cannot mean a later one.
  size_t knownOps = 0;
};
using RuleRef = std::shared_ptr<const Rule>;

}  // namespace irc
