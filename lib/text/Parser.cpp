#include "Parser.h"

#include <algorithm>
#include <string>
#include <utility>

namespace irc::text {

std::shared_ptr<SyntaxTree> parseFile(const std::shared_ptr<const Source>& source) {
  auto tree = std::make_shared<SyntaxTree>();
  tree->source = source;
  Lexer lexer(source);
  Parser(lexer, *tree).parseFile();
  return tree;
}

Parser::Nested::Nested(Parser& parser) : parser_(parser) {
  if (parser.depth_ == kMaxNesting) {
    throw error(parser.in_.loc(parser.in_.peek()), "the nesting is more than {} levels deep", kMaxNesting)
        .hint("give the inner values names, as in %0 = ...;");
  }
  ++parser.depth_;
}

void Parser::checkCount(size_t earlier, std::string_view what) const {
  if (earlier == kMaxNamed)
    throw error(in_.loc(in_.peek()), "there are more {} here than the limit of {}", what, kMaxNamed);
}

Syntax Parser::make(Form form, size_t start, std::vector<Syntax> items) const {
  Syntax syntax;
  syntax.form = form;
  syntax.range = in_.since(start);
  syntax.items = std::move(items);
  return syntax;
}

void Parser::parseFile() {
  while (!in_.at(TokenKind::End) && !atMetadata()) {
    refuseScript();
    if (in_.at("#[") || (in_.at("v0") && tree_.globals.empty())) {
      parseVersion();
    } else if (in_.at("def")) {
      parseGlobal();
    } else if (!atDefinition()) {
      if (!tree_.globals.empty()) throw in_.expected("'def', 'extent', 'op', 'pattern' or 'rewrite'");
      parseBareBody();
    } else if (in_.at("extent")) {
      tree_.extents.push_back(parseExtentDeclaration(in_));
    } else if (in_.at("type") || in_.at("extern")) {
      skipTypeDefinition();
    } else if (in_.at("pattern") || in_.at("rewrite")) {
      parseRule();
    } else {
      parseOp();
    }
  }
  if (tree_.globals.empty() && tree_.ops.empty() && tree_.rules.empty()) {
    throw in_.expected("a definition such as def @main(...) { ... }");
  }
}

void Parser::parseVersion() {
  if (in_.accept("v0")) {
    oldVersion_ = true;
    while (in_.at(TokenKind::Field)) in_.take();
    return;
  }
  in_.take();
  in_.expect("version");
  in_.expect("=");
  in_.expect(TokenKind::String, "a version such as \"0.0.5\"");
  in_.expect("]");
}

void Parser::refuseScript() const {
  const Token& token = in_.peek();
  const bool python = in_.at("from") || in_.at("import") || in_.at("class");
  const bool decorator = (in_.at("@I") || in_.at("@R") || in_.at("@T") || in_.at("@tvm")) &&
                         in_.textAfter(token.range().end()).starts_with('.');
  if (python || decorator) {
    throw error(in_.loc(token), "this is a Python-like script (Relax or TVMScript), but irc reads Relay text")
        .hint("in Relay a function is written: def @main(%x: Tensor[(1, 4), float32]) { nn.relu(%x) }");
  }
}

bool Parser::atDefinition() const {
  for (const std::string_view word :
       {"def", "extent", "op", "raisable", "commutative", "inline", "pattern", "rewrite", "type", "extern"}) {
    if (in_.at(word)) return !in_.textAfter(in_.peek().range().end()).starts_with('(');
  }
  return false;
}

bool Parser::atMetadata() {
  if (in_.at("#[") && in_.textAfter(in_.peek().range().end()).starts_with("metadata")) {
    in_.take();
    in_.expect("metadata");
    in_.expect("]");
  } else if (in_.accept("METADATA")) {
    in_.expect(":");
  } else if (!in_.at("{") || tree_.globals.empty()) {  // One early printer marked the JSON with a comment only.
    return false;
  }
  if (!in_.at("{")) throw in_.expected("the metadata's JSON object");
  tree_.metadata = in_.peek().offset;
  return true;
}

void Parser::parseGlobal() {
  in_.take();
  if (!in_.at(TokenKind::Global)) {
    throw in_.expected("a function's name")
        .hint("irc reads Relay text, not Relax's script: def @main(%x: Tensor[(1, 4), float32]) { nn.relu(%x) }");
  }
  global_ = &tree_.functions.emplace_back();
  const size_t start = in_.peek().offset;
  global_->name = takeName();
  global_->range = in_.since(start);
  if (global_->name.ends_with(']') && tree_.text(global_->range)[1] != '"') {
    throw error(in_.loc(global_->range), "functions with type parameters are not supported");
  }
  parseFunction(*global_);
  tree_.globals.push_back(global_);
}

/// A dump of one function or one expression.
void Parser::parseBareBody() {
  FunctionSyntax& main = tree_.functions.emplace_back();
  global_ = &main;
  const Range first = in_.peek().range();
  std::vector<const Binding*> freeVars;
  freeVars_ = &freeVars;
  openScope();
  main.body = parseBlock();
  closeScope();
  freeVars_ = nullptr;
  in_.accept(";");

  const Syntax* result = &resultOf(main.body);
  while (result->form == Form::Local && result->binding->value) result = &result->binding->value;
  if (result->form == Form::Function) {
    const FunctionSyntax& written = *result->function;
    main.params = written.params;
    main.attrs = written.attrs;
    main.resultType = written.resultType;
    main.body = written.body;
  }
  main.name = "main";
  main.range = first;
  main.params.insert(main.params.end(), freeVars.begin(), freeVars.end());
  tree_.globals.push_back(&main);
}

void Parser::parseOp() {
  OpSyntax& op = tree_.ops.emplace_back();
  op.doc = in_.peek().doc;
  const size_t start = op.doc.empty() ? in_.peek().offset : op.doc.data() - tree_.source->text.data();
  while (!in_.accept("op")) {
    if (!in_.at("raisable") && !in_.at("commutative") && !in_.at("inline")) throw in_.expected("'op'");
    const std::string_view word = in_.take().text;
    (word == "raisable" ? op.raisable : word == "inline" ? op.isInline : op.commutative) = true;
  }
  const Token name = in_.at(TokenKind::String) ? in_.take() : in_.expect(TokenKind::Word, "the operator's name");
  op.name = in_.contents(name);
  op.range = name.range();

  // An operator sees no `%7` of the functions before it, nor they its.
  Names outer = std::exchange(numbered_, {});
  inOp_ = true;
  openScope();
  in_.expect("(");
  parseList(")", [&] {
    checkCount(op.operands.size() + op.attrs.size(), "parameters");
    parseOpParam(op);
  });
  if (!in_.accept("->")) {
    throw error(in_.loc(op.range), "{} has no result type", op.name)
        .hint("the signature is the type rule: write -> Tensor[S, T] after the parameters");
  }
  op.resultType = parseType();
  if (!in_.accept("{") || in_.at("}")) {
    throw error(in_.loc(op.range), "{} has no body", op.name)
        .hint("write { compute [i...] { ... } }, or a graph of other operators in the braces");
  }
  parseRequirements(op);
  op.body = parseBlock();
  in_.expect("}");
  closeScope();
  inOp_ = false;
  numbered_ = std::move(outer);
  op.whole = in_.since(start);
}

void Parser::parseRequirements(OpSyntax& op) {
  while (in_.accept("require")) {
    const size_t from = in_.peek().offset;
    Syntax requirement = make(Form::Require, from, {parseExpr()});
    requirement.range = in_.since(from);
    if (in_.accept(",")) requirement.text = keep(in_.contents(in_.expect(TokenKind::String, "a message in quotes")));
    in_.expect(";");
    op.requirements.push_back(std::move(requirement));
  }
}

void Parser::parseOpParam(OpSyntax& op) {
  if (in_.at(TokenKind::Local)) {
    Binding* operand = parseParam();
    if (!operand->type) {
      throw error(in_.loc(operand->range), "{}: the operand %{} has no type", op.name, operand->name)
          .hint("Tensor[S, T] takes any tensor");
    }
    operand->isVariadic = !op.inRule && isAuto(operand->type) && in_.accept("...");
    operand->isOptional = !op.inRule && !operand->takesTuple() && in_.accept("?");
    op.operands.push_back(operand);
    return;
  }
  const Token name = in_.expect(TokenKind::Word, "an operand such as %x, or an attribute such as heads");
  in_.expect(":");
  if (in_.at("Tensor")) {
    throw error(in_.loc(name), "an attribute cannot be a tensor").hint(fmt::format("an operand is %{}", name.text));
  }
  AttrSyntax attr{name.text, name.range(), parseAttrKind(), {}};
  if (in_.accept("=")) attr.fallback = parseExpr();
  op.attrs.push_back(std::move(attr));
}

AttrKind Parser::parseAttrKind() {
  static constexpr std::pair<std::string_view, AttrKind> kKinds[] = {
      {"int", AttrKind::Int},     {"float", AttrKind::Real}, {"bool", AttrKind::Bool},    {"string", AttrKind::String},
      {"dtype", AttrKind::DType}, {"ints", AttrKind::Ints},  {"floats", AttrKind::Reals}, {"any", AttrKind::Any}};
  if (in_.accept("list") && !in_.at("[")) return AttrKind::Any;
  if (in_.at("[")) {
    const Nested nested(*this);
    in_.take();
    const AttrKind item = parseAttrKind();
    in_.expect("]");
    return item == AttrKind::Int ? AttrKind::Ints : item == AttrKind::Real ? AttrKind::Reals : AttrKind::Any;
  }
  for (const auto& [name, kind] : kKinds) {
    if (in_.accept(name)) return kind;
  }
  throw in_.expected("int, float, bool, string, dtype, [int], [float] or any");
}

void Parser::skipTypeDefinition() {
  const bool hasBody = !in_.accept("extern");
  in_.expect("type");
  in_.expect(TokenKind::Word, "a type's name");
  if (in_.at("[")) in_.skipBrackets();
  if (hasBody && !in_.at("{")) throw in_.expected("'{'");
  if (hasBody) in_.skipBrackets();
}

void Parser::parseFunction(FunctionSyntax& function) {
  openScope();
  in_.expect("(");
  parseList(")", [&] {
    if (in_.at(TokenKind::Local)) {
      function.params.push_back(parseParam());
    } else if (atAttribute()) {
      checkCount(function.attrs.size(), "attributes");
      function.attrs.push_back(parseAttribute());
    } else {
      Error failure = in_.expected("a parameter such as %x, or an attribute such as Primitive=1");
      throw in_.at(TokenKind::Word) ? std::move(failure).hint(fmt::format("did you mean %{}?", in_.peek().text))
                                    : failure;
    }
  });
  if (in_.accept("->")) function.resultType = parseType();
  function.body = parseBraced();
  closeScope();
}

Binding* Parser::parseParam() {
  Binding* param = parseDeclaredName();
  if (in_.at("{")) in_.skipBrackets();
  if (in_.accept(":")) {
    param->type = parseType();
  } else if (const size_t comment = in_.peek().typeComment; comment != 0) {
    Lexer inside(in_.source(), comment);
    param->type = Parser(inside, tree_).parseType();
  }
  if (const auto& same = named_[param->name]; !same.empty() && same.back().block == scopes_.back().first) {
    throw error(in_.loc(param->range), "two parameters are called %{}", param->name)
        .note(in_.loc(same.back().binding->range), "the first is here");
  }
  declare(param);
  return param;
}

/// An attribute's value in a dump, where objects such as `VirtualDevice(...)` appear as free text.
Syntax Parser::parseLooseValue() {
  const Nested nested(*this);
  const size_t start = in_.peek().offset;
  if (in_.accept("[")) {
    std::vector<Syntax> items;
    parseList("]", [&] { items.push_back(parseLooseValue()); });
    return make(Form::List, start, std::move(items));
  }
  if (in_.at("{")) {
    in_.skipBrackets();
    Syntax map = make(Form::String, start);
    map.text = tree_.text(map);
    return map;
  }
  const bool isFormula = in_.at("floor_divide") || in_.at("floor_mod") || in_.at("minimum") || in_.at("maximum");
  if (isFormula || !in_.at(TokenKind::Word) || !in_.textAfter(in_.peek().range().end()).starts_with('('))
    return parseExpr();
  in_.take();
  in_.skipBrackets();
  return make(Form::Opaque, start);
}

Syntax Parser::parseBraced() {
  in_.expect("{");
  openScope();
  Syntax block = parseBlock();
  closeScope();
  if (in_.at(";")) throw in_.expected("'}'").hint("the last expression of a block is its result, and takes no ';'");
  in_.expect("}");
  return block;
}

Syntax Parser::parseBlock() {
  const size_t start = in_.peek().offset;
  std::vector<Syntax> items;
  while (parseStatement(items)) endStatement();
  if (in_.at("}")) throw in_.expected("the block's result").hint("a block ends with an expression that has no ';'");
  if (in_.at("return"))
    throw in_.expected("the block's result").hint("the last expression is the result, with no return");
  Syntax result = parseExpr();
  if (items.empty()) return result;
  items.push_back(std::move(result));
  return make(Form::Block, start, std::move(items));
}

bool Parser::parseStatement(std::vector<Syntax>& statements) {
  const size_t start = in_.peek().offset;
  if (in_.at("free_var")) {
    if (freeVars_ == nullptr) throw error(in_.loc(in_.peek()), "free_var belongs in a dump that has no def");
    in_.take();
    // It is printed just before its first use, but belongs to the whole dump.
    std::swap(scopes_.front(), scopes_.back());
    freeVars_->push_back(parseParam());
    std::swap(scopes_.front(), scopes_.back());
    oldVersion_ |= !in_.at(";");
    return true;
  }
  if (inOp_ && in_.at("require")) {
    throw error(in_.loc(in_.peek()), "require belongs at the start of an operator's body");
  }
  const bool isLet = in_.accept("let");
  if (isLet && inOp_ && in_.at(TokenKind::Word)) {
    const Token name = in_.take();
    in_.expect("=");
    statements.push_back(make(Form::Define, start, {parseExpr()}));
    statements.back().range = in_.since(start);
    statements.back().text = name.text;
    return true;
  }
  if (!isLet && in_.at(TokenKind::Word) && atAttribute()) {
    throw in_.expected("a statement or the block's result")
        .hint(fmt::format("name a tensor with %{0} = ...;{1}", in_.peek().text, inOp_ ? " and a scalar with let" : ""));
  }
  if (!isLet && !atBinding()) return false;

  Binding* binding = parseDeclaredName();
  if (in_.accept(":")) binding->type = parseType();
  in_.expect("=");
  // A function's own name is visible inside it, so that recursion is reported as such. That of a compute makes a
  // recurrence.
  const bool isNew = (binding->numbered ? numbered_ : named_)[binding->name].empty();
  const bool recursive = isNew && (inOp_ ? in_.at("compute") : isLet && in_.at("fn"));
  if (recursive) declare(binding);
  binding->value = parseExpr();
  if (!recursive) declare(binding);
  statements.push_back(make(Form::Bind, start));
  statements.back().binding = binding;
  return true;
}

void Parser::endStatement() {
  if (in_.accept(";") || (in_.peek().startsLine && (oldVersion_ || in_.sawOldComment()))) return;
  if (!in_.peek().startsLine) throw in_.expected("';'");
  throw error(in_.loc(Range{in_.lastEnd(), 1}), "expected ';' at the end of this statement");
}

bool Parser::atBinding() const {
  const Token& token = in_.peek();
  if (token.kind != TokenKind::Local) return false;
  return in_.assignsAt(token.range().end()) || (inOp_ && in_.textAfter(token.range().end()).starts_with(':'));
}

std::string_view Parser::takeName() {
  const Token token = in_.peek();
  if (token.quoted()) return keep(in_.contents(in_.take()));
  const bool numbered = token.kind == TokenKind::Local && token.text.size() > 1 && isDigit(token.text[1]);
  const std::string_view name = inOp_ || numbered ? token.text.substr(1) : in_.looseName();
  if (name.empty()) throw in_.expected("a name");
  in_.seek(token.offset + 1 + name.size());
  return name;
}

Binding* Parser::parseDeclaredName() {
  if (!in_.at(TokenKind::Local)) throw in_.expected("a name such as %x");
  const Token token = in_.peek();
  Binding& binding = tree_.bindings.emplace_back();
  binding.name = takeName();
  binding.numbered = !token.quoted() && isDigit(binding.name[0]);
  binding.range = in_.since(token.offset);
  return &binding;
}

Syntax Parser::parseLocal() {
  const Token token = in_.peek();
  const std::string_view written = takeName();
  const Names& names = !token.quoted() && isDigit(written[0]) ? numbered_ : named_;
  // TVM does not quote names, so in `%a.b.0` the name is the longest one that is in scope.
  for (size_t length = written.size();; --length) {
    if (length == written.size() || !isWordChar(written[length]) || lookalikeAt(written.substr(length))) {
      if (const auto found = names.find(written.substr(0, length)); found != names.end() && !found->second.empty()) {
        if (length < written.size()) in_.seek(token.offset + 1 + length);
        Syntax local = make(Form::Local, token.offset);
        local.binding = found->second.back().binding;
        return local;
      }
    }
    if (token.quoted() || length <= 1) break;
  }

  Error failure = error(in_.loc(in_.since(token.offset)), "%{} is not defined", written);
  std::vector<std::string> visible;
  for (const auto& [name, declarations] : named_) {
    if (!declarations.empty()) visible.emplace_back(name);
  }
  std::sort(visible.begin(), visible.end());
  const auto nearest = &names == &named_ ? nearestName(written, visible) : std::nullopt;
  throw nearest ? std::move(failure).hint(fmt::format("did you mean %{}?", *nearest)) : failure;
}

void Parser::declare(Binding* binding) {
  auto& [block, declared] = scopes_.back();
  std::vector<Declared>& same = (binding->numbered ? numbered_ : named_)[binding->name];
  if (binding->numbered && !same.empty() && same.back().block == block) {
    throw error(in_.loc(binding->range), "%{} is defined twice", binding->name)
        .note(in_.loc(same.back().binding->range), "the first definition is here");
  }
  same.push_back({binding, block});
  declared.push_back(binding);
}

void Parser::openScope() { scopes_.emplace_back(++blockCount_, std::vector<Binding*>()); }

void Parser::closeScope() {
  for (const Binding* binding : scopes_.back().second) {
    std::vector<Declared>& same = (binding->numbered ? numbered_ : named_)[binding->name];
    if (!binding->numbered) {
      same.pop_back();
    } else if (same.size() > 1) {
      // A `%7` outlives its block, because TVM prints a shared node only once, unless it hides that of an open block.
      const auto hidden = same.end() - 2;
      const bool open = std::any_of(scopes_.begin(), scopes_.end(), [&](auto& s) { return s.first == hidden->block; });
      same.erase(open ? hidden + 1 : hidden);
    }
  }
  scopes_.pop_back();
}

}  // namespace irc::text
