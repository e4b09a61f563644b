#pragma once

#include <memory>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "Lexer.h"
#include "Syntax.h"

namespace irc::text {

/// How deep brackets, blocks and functions may nest.
constexpr int kMaxNesting = 200;
/// The attributes of a call or a function, and the parameters of a definition. They are searched for by name.
constexpr size_t kMaxNamed = 1024;

std::shared_ptr<SyntaxTree> parseFile(const std::shared_ptr<const Source>& source);

/// Turns tokens into syntax, and points each `%name` at its declaration.
class Parser {
 public:
  /// `tree` receives what the syntax points to.
  Parser(Lexer& lexer, SyntaxTree& tree) : in_(lexer), tree_(tree) {}

  void parseFile();
  Syntax parseType();

 private:
  /// Counts one level of nesting for as long as it lives.
  class Nested {
   public:
    explicit Nested(Parser& parser);
    Nested(const Nested&) = delete;
    ~Nested() { --parser_.depth_; }

   private:
    Parser& parser_;
  };

  /// The declarations of one name, innermost last, with the block that each stands in.
  struct Declared {
    Binding* binding;
    size_t block;
  };
  using Names = std::unordered_map<std::string_view, std::vector<Declared>>;

  // Definitions and blocks, in Parser.cpp.
  void parseVersion();
  void refuseScript() const;
  bool atDefinition() const;
  bool atMetadata();
  void parseGlobal();
  void parseBareBody();
  void parseOp();
  void parseOpParam(OpSyntax& op);
  AttrKind parseAttrKind();
  void skipTypeDefinition();
  void parseRule();
  void parseRuleParam(RuleSyntax& rule);
  void parseRequirements(OpSyntax& op);
  void parseFunction(FunctionSyntax& function);
  Binding* parseParam();
  Syntax parseLooseValue();
  Syntax parseBraced();
  Syntax parseBlock();
  bool parseStatement(std::vector<Syntax>& statements);
  void endStatement();
  bool atBinding() const;

  // Names, in Parser.cpp.
  Binding* parseDeclaredName();
  std::string_view takeName();
  Syntax parseLocal();
  void declare(Binding* binding);
  void openScope();
  void closeScope();

  // Expressions and types, in ExprParser.cpp.
  Syntax parseExpr(int minPrecedence = 1);
  Syntax parsePrefixed();
  Syntax parsePostfixes(Syntax base);
  Syntax parseAtom();
  Syntax parseWord();
  Syntax parseNumber(size_t start, bool negative);
  Syntax parseParenthesised();
  Syntax parseMeta();
  Syntax parseIf();
  Syntax parseCompute();
  Syntax parseOpCall(std::string_view name, Range range);
  bool atAttribute() const;
  Syntax parseAttribute();
  void parseArguments(Syntax& call);
  Syntax parseShape();
  int64_t parseIndex(const Token& token, std::string_view digits) const;
  void refuseInOp(std::string_view what) const;

  /// Items up to and including `close`, with commas between them and perhaps after them.
  template <typename Item>
  void parseList(std::string_view close, const Item& item) {
    while (!in_.at(close)) {
      item();
      if (!in_.accept(",") && !in_.at(close)) throw in_.expected(fmt::format("',' or '{}'", close));
    }
    in_.take();
  }

  /// Throws `Error` if the next item, after `earlier` others, is past `kMaxNamed`.
  void checkCount(size_t earlier, std::string_view what) const;
  Syntax make(Form form, size_t start, std::vector<Syntax> items = {}) const;
  std::string_view keep(std::string text) { return tree_.strings.emplace_back(std::move(text)); }

  Lexer& in_;
  SyntaxTree& tree_;
  int depth_ = 0;
  bool inOp_ = false;
  bool inPattern_ = false;
  bool oldVersion_ = false;
  FunctionSyntax* global_ = nullptr;
  /// Set while a dump with no `def` is read: receives its `free_var`s.
  std::vector<const Binding*>* freeVars_ = nullptr;

  Names named_;
  Names numbered_;
  /// The bindings that each open block has declared, and that block's number.
  std::vector<std::pair<size_t, std::vector<Binding*>>> scopes_;
  size_t blockCount_ = 0;
};

}  // namespace irc::text
