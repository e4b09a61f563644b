#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "ExtentDeclaration.h"
#include "Lexer.h"
#include "irc/ir/Op.h"

/// Relay text as it is written, before types. An operator's definition keeps its syntax and evaluates it at each call.
namespace irc::text {

struct Binding;
struct FunctionSyntax;

/// Expressions, attribute values and types share one tree.
enum class Form : uint8_t {
  Absent,
  None,
  Bool,        ///< `integer`.
  Integer,     ///< `integer`, and `dtype` if the literal has a width.
  Real,        ///< `real`, and `dtype` if the literal has a width.
  String,      ///< `text`.
  Unknown,     ///< `?`, or `_` in a pattern.
  Opaque,      ///< A value that only places a computation on a device.
  Name,        ///< `text`: a dtype, an extent, an attribute or an index.
  Spread,      ///< `text...`.
  Local,       ///< `binding`.
  Global,      ///< `@text`.
  Meta,        ///< `meta[text][integer]`.
  List,        ///< `[items]`.
  Listing,     ///< `[items[0] for text < items[1] if items[2]]`, whose `if` may be left out.
  Tuple,       ///< `(items)`: of values, types or extents.
  TensorType,  ///< `Tensor[items[0], items[1]]`.
  Field,       ///< `items[0].integer`.
  Subscript,   ///< `items[0][items[1], ...]`.
  OpCall,      ///< `text(items)`. In a pattern `text?(items)` too, with `integer` set.
  Apply,       ///< `items[0](items[1], ...)`.
  Attribute,   ///< `text=items[0]`, among a call's items.
  Prefix,      ///< `text items[0]`.
  Infix,       ///< `items[0]`, then one Step after another: a long sum makes no deep tree.
  Step,        ///< `text items[0]`.
  Function,    ///< `function`.
  If,          ///< Condition, then, else.
  Block,       ///< Statements, then the result.
  Bind,        ///< A statement that evaluates `binding`.
  Define,      ///< `let text = items[0];`, of a scalar.
  Require,     ///< `require items[0], "text";`.
  Compute,     ///< `compute [items[1], ...] { items[0] }`.
  Reduce,      ///< `text(items[1], ...) { items[0] }`.
};

struct Syntax {
  Form form = Form::Absent;
  std::optional<DType> dtype;
  Range range;
  std::string_view text;
  union {
    int64_t integer = 0;
    double real;
    Binding* binding;
    const FunctionSyntax* function;
  };
  /// Of a Meta or an OpCall: where the type in its `ty=` comment starts; 0 if there is none.
  size_t typeComment = 0;
  std::vector<Syntax> items;

  explicit operator bool() const { return form != Form::Absent; }
  const Syntax& operator[](size_t i) const { return items[i]; }
};

/// In place of a type: any tensor for an operand, and whatever the body gives for the result.
constexpr std::string_view kAutoType = "auto";
inline bool isAuto(const Syntax& type) { return type.form == Form::Name && type.text == kAutoType; }

/// The last expression of a block; anything else is its own result.
inline const Syntax& resultOf(const Syntax& body) { return body.form == Form::Block ? body.items.back() : body; }

/// The declaration of a `%name`. A parameter has no `value`.
struct Binding {
  std::string_view name;
  /// Whether this is `%7` rather than a name.
  bool numbered = false;
  /// Of an operand: `type?` also takes `()`, and `auto...` takes any tuple.
  bool isOptional = false;
  bool isVariadic = false;
  Range range;
  Syntax type;
  Syntax value;

  bool takesTuple() const { return isVariadic || type.form == Form::Tuple; }
};

struct FunctionSyntax {
  /// Empty for a local function.
  std::string_view name;
  Range range;
  std::vector<const Binding*> params;
  std::vector<Syntax> attrs;
  Syntax resultType;
  Syntax body;
  /// Of a global function: each `@name` inside it.
  std::vector<Syntax> globals;
};

struct AttrSyntax {
  std::string_view name;
  Range range;
  AttrKind kind = AttrKind::Any;
  Syntax fallback;
};

struct OpSyntax {
  std::string name;
  Range range;
  /// The whole definition, with its doc comment.
  Range whole;
  std::string_view doc;
  bool raisable = false;
  bool commutative = false;
  bool isInline = false;
  /// A stage shares its operands' declarations with the operator that it is a part of, so their types do not apply.
  bool isStage = false;
  /// One side of a rule, which has no result type.
  bool inRule = false;
  std::vector<const Binding*> operands;
  std::vector<AttrSyntax> attrs;
  Syntax resultType;
  std::vector<Syntax> requirements;
  Syntax body;
  /// Of a recurrence: the name under which its `compute` reads its own result.
  const Binding* self = nullptr;
};

/// A `pattern` or a `rewrite`. Each side reads like an operator's definition, with the same parameters.
struct RuleSyntax {
  OpSyntax pattern;
  /// A `pattern` has no body here.
  OpSyntax replacement;
  /// The parameters that are marked `const`.
  std::vector<const Binding*> constants;
};

/// Owns what the nodes of one text point to.
struct SyntaxTree {
  std::shared_ptr<const Source> source;
  std::vector<const FunctionSyntax*> globals;
  std::deque<OpSyntax> ops;
  std::deque<RuleSyntax> rules;
  std::vector<ExtentDeclaration> extents;
  /// The bare names in the functions, which a made-up name must avoid.
  std::unordered_set<std::string_view> names;
  /// Where the metadata's JSON starts; 0 if there is none.
  size_t metadata = 0;

  std::deque<Binding> bindings;
  std::deque<FunctionSyntax> functions;
  std::deque<std::string> strings;

  SourceLoc loc(Range range) const { return {source, range.offset, range.length}; }
  SourceLoc loc(const Syntax& syntax) const { return loc(syntax.range); }
  std::string_view text(Range range) const { return std::string_view(source->text).substr(range.offset, range.length); }
  std::string_view text(const Syntax& syntax) const { return text(syntax.range); }
};

}  // namespace irc::text
