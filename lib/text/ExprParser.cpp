#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <memory>
#include <string>
#include <utility>

#include "Parser.h"

namespace irc::text {
namespace {

constexpr std::string_view kReductions[] = {"sum", "prod", "max", "min", "argmax", "argmin"};

/// 0 for a token that is no infix operator.
int precedenceOf(const Token& token, bool inPattern) {
  static constexpr std::pair<std::string_view, int> kOperators[] = {
      {"||", 1}, {"&&", 2}, {"==", 3}, {"!=", 3}, {"<", 4}, {"<=", 4}, {">", 4},  {">=", 4}, {"|", 5},
      {"^", 6},  {"&", 7},  {"<<", 8}, {">>", 8}, {"+", 9}, {"-", 9},  {"*", 10}, {"/", 10}};
  // There it stands between alternatives.
  if (inPattern && token.text == "|") return 1;
  if (token.kind != TokenKind::Symbol || token.text[0] == ',' || token.text[0] == ')') return 0;
  for (const auto& [symbol, precedence] : kOperators) {
    if (token.text == symbol) return precedence;
  }
  return 0;
}

/// The dtype of a suffix such as `f64` or `i8`.
std::optional<DType> dtypeOfSuffix(std::string_view suffix) {
  static constexpr std::pair<std::string_view, std::string_view> kFamilies[] = {
      {"f", "float"}, {"bf", "bfloat"}, {"i", "int"}, {"u", "uint"}};
  for (const auto& [letters, family] : kFamilies) {
    if (suffix.starts_with(letters)) return parseDType(fmt::format("{}{}", family, suffix.substr(letters.size())));
  }
  return std::nullopt;
}

bool isSpecialReal(std::string_view word) {
  return (word.starts_with("inff") || word.starts_with("nanf")) && (word.size() == 4 || dtypeOfSuffix(word.substr(3)));
}

bool isType(const Syntax& item) {
  if (item.form == Form::Tuple) return !item.items.empty() && std::all_of(item.items.begin(), item.items.end(), isType);
  return item.form == Form::TensorType || (item.form == Form::Name && parseDType(item.text));
}

template <typename... Items>
std::vector<Syntax> itemsOf(Items... items) {
  std::vector<Syntax> result;
  result.reserve(sizeof...(items));
  (result.push_back(std::move(items)), ...);
  return result;
}

}  // namespace

Syntax Parser::parseExpr(int minPrecedence) {
  const size_t start = in_.peek().offset;
  Syntax first = parsePrefixed();
  if (precedenceOf(in_.peek(), inPattern_) < minPrecedence) return first;
  std::vector<Syntax> items = itemsOf(std::move(first));
  for (int precedence = 0; (precedence = precedenceOf(in_.peek(), inPattern_)) >= minPrecedence;) {
    const Nested nested(*this);
    const Token symbol = in_.take();
    Syntax& step = items.emplace_back(make(Form::Step, symbol.offset));
    step.text = symbol.text;
    step.items.push_back(parseExpr(precedence + 1));
  }
  return make(Form::Infix, start, std::move(items));
}

Syntax Parser::parsePrefixed() {
  const Nested nested(*this);
  if (!in_.at("-") && !in_.at("!")) return parsePostfixes(parseAtom());
  const Token symbol = in_.take();
  if (symbol.text == "-" && (in_.at(TokenKind::Number) || isSpecialReal(in_.peek().text))) {
    return parseNumber(symbol.offset, true);
  }
  Syntax prefix = make(Form::Prefix, symbol.offset, itemsOf(parsePrefixed()));
  prefix.text = symbol.text;
  return prefix;
}

Syntax Parser::parsePostfixes(Syntax base) {
  // Old dumps have no `;`, so a bracket on a new line starts something new.
  const bool applies = in_.at("(") && !inOp_ &&
                       !(in_.peek().startsLine && (oldVersion_ || base.form == Form::OpCall || in_.sawOldComment()));
  if (!applies && !in_.at(TokenKind::Field) && !(inOp_ && in_.at("["))) return base;

  const Nested nested(*this);
  const size_t start = base.range.offset;
  Syntax outer = make(Form::Apply, start, itemsOf(std::move(base)));
  if (applies) {
    parseArguments(outer);
  } else if (in_.accept("[")) {
    outer.form = Form::Subscript;
    parseList("]", [&] { outer.items.push_back(parseExpr()); });
  } else {
    outer.form = Form::Field;
    outer.integer = parseIndex(in_.peek(), in_.peek().text.substr(1));
    in_.take();
  }
  outer.range = in_.since(start);
  return parsePostfixes(std::move(outer));
}

Syntax Parser::parseAtom() {
  const Token token = in_.peek();
  switch (token.kind) {
    case TokenKind::Local: return parseLocal();
    case TokenKind::Word: return parseWord();
    case TokenKind::Number: return parseNumber(token.offset, false);
    case TokenKind::Global: {
      refuseInOp("call a function");
      const std::string_view name = takeName();
      Syntax global = make(Form::Global, token.offset);
      global.text = name;
      if (global_ != nullptr) global_->globals.push_back(global);
      return global;
    }
    case TokenKind::String: {
      const std::string_view text = keep(in_.contents(in_.take()));
      if (in_.at("(")) return parseOpCall(text, token.range());
      Syntax string = make(Form::String, token.offset);
      string.text = text;
      return string;
    }
    default: break;
  }
  if (in_.at("(")) return parseParenthesised();
  if (in_.accept("?")) return make(Form::Unknown, token.offset);
  if (!in_.accept("[")) throw in_.expected("an expression");
  std::vector<Syntax> items;
  std::optional<std::string_view> index;
  parseList("]", [&] {
    items.push_back(parseExpr());
    if (!inOp_ || items.size() > 1 || !in_.accept("for")) return;
    index = in_.expect(TokenKind::Word, "an index, as in [2 * i for i < 3]").text;
    in_.expect("<");
    items.push_back(parseExpr());
    if (in_.accept("if")) items.push_back(parseExpr());
    if (!in_.at("]")) throw in_.expected("']'");
  });
  Syntax list = make(index ? Form::Listing : Form::List, token.offset, std::move(items));
  list.text = index.value_or("");
  return list;
}

Syntax Parser::parseWord() {
  const Token token = in_.peek();
  const std::string_view word = token.text;
  if (isSpecialReal(word)) return parseNumber(token.offset, false);
  if (word == "meta" && in_.textAfter(token.range().end()).starts_with('[')) return parseMeta();
  if (word == "if") return parseIf();
  if (word == "Tensor") return parseType();
  if (word == "compute" && in_.textAfter(token.range().end()).starts_with('[')) return parseCompute();
  if (!inOp_ && (word == "match" || word == "ref" || word == "ref_read" || word == "ref_write")) {
    throw error(in_.loc(token), "'{}' is not supported: irc reads Relay's tensor programs, without data types", word);
  }
  if (word == "fn") {
    refuseInOp("define a function");
    FunctionSyntax& function = tree_.functions.emplace_back();
    function.range = in_.take().range();
    if (in_.at("[") || in_.at("<")) throw error(in_.loc(token), "functions with type parameters are not supported");
    parseFunction(function);
    Syntax value = make(Form::Function, token.offset);
    value.function = &function;
    return value;
  }
  in_.take();
  if (word == "None" || word == "nullptr") return make(Form::None, token.offset);
  if (word == "True" || word == "False") {
    Syntax flag = make(Form::Bool, token.offset);
    flag.integer = word == "True";
    return flag;
  }
  if (inPattern_ && word == "_") return make(Form::Unknown, token.offset);
  if (inPattern_ && in_.accept("?")) {
    Syntax optional = parseOpCall(word, token.range());
    optional.integer = 1;
    return optional;
  }
  if (in_.at("(")) return parseOpCall(word, token.range());
  Syntax name = make(in_.accept("...") ? Form::Spread : Form::Name, token.offset);
  name.text = word;
  if (!inOp_) tree_.names.insert(word);
  return name;
}

Syntax Parser::parseNumber(size_t start, bool negative) {
  const std::string_view text = in_.take().text;
  Syntax number = make(Form::Real, start);
  const char* begin = std::to_address(text.begin());
  const char* end = begin + text.size();
  const auto [stop, status] = std::from_chars(begin, end, number.real);
  const std::string_view digits(begin, stop);
  const std::string_view suffix(stop, end);
  if (!suffix.empty() && suffix != "f") {
    number.dtype = dtypeOfSuffix(suffix);
    if (!number.dtype) {
      throw error(tree_.loc(number), "'{}' is not a number", text).hint("numbers look like 3, 3i64, 0.5f or 0.5f64");
    }
  }
  const bool whole = std::all_of(digits.begin(), digits.end(), isDigit);
  if (number.dtype ? isFloat(*number.dtype) : !whole || suffix == "f") {
    if (status != std::errc()) throw error(tree_.loc(number), "{} is outside the range of float64", text);
    number.real = std::copysign(number.real, negative ? -1.0 : 1.0);
    return number;
  }
  if (!whole) throw error(tree_.loc(number), "{} is not an integer", text);
  uint64_t magnitude = 0;
  if (std::from_chars(begin, stop, magnitude).ec != std::errc() ||
      magnitude > uint64_t{std::numeric_limits<int64_t>::max()} + negative) {
    throw error(tree_.loc(number), "{} does not fit in int64", tree_.text(number));
  }
  number.form = Form::Integer;
  number.integer = static_cast<int64_t>(negative ? 0 - magnitude : magnitude);
  return number;
}

int64_t Parser::parseIndex(const Token& token, std::string_view digits) const {
  int32_t index = 0;
  const auto [stop, status] = std::from_chars(digits.data(), digits.data() + digits.size(), index);
  if (status != std::errc() || stop != digits.data() + digits.size()) {
    throw error(in_.loc(token), "{} is not a valid index", digits);
  }
  return index;
}

Syntax Parser::parseParenthesised() {
  const size_t start = in_.take().offset;
  if (in_.accept(")")) return make(Form::Tuple, start);
  openScope();
  Syntax first = parseBlock();
  closeScope();
  if (in_.accept(")")) {
    if (first.form != Form::OpCall) first.range = in_.since(start);
    return first;
  }
  if (!in_.accept(",")) throw in_.expected("',' or ')'");
  std::vector<Syntax> items = itemsOf(std::move(first));
  parseList(")", [&] { items.push_back(parseExpr()); });
  return make(Form::Tuple, start, std::move(items));
}

Syntax Parser::parseMeta() {
  refuseInOp("use the metadata");
  const size_t start = in_.take().offset;
  in_.expect("[");
  const std::string_view key = in_.expect(TokenKind::Word, "a key such as relay.Constant").text;
  in_.expect("]");
  in_.expect("[");
  const Token index = in_.expect(TokenKind::Number, "an index");
  in_.expect("]");
  Syntax meta = make(Form::Meta, start);
  meta.text = key;
  meta.integer = parseIndex(index, index.text);
  meta.typeComment = in_.peek().typeComment;
  return meta;
}

Syntax Parser::parseIf() {
  const Nested nested(*this);
  const Token keyword = in_.take();
  in_.expect("(");
  std::vector<Syntax> items = itemsOf(parseExpr());
  in_.expect(")");
  items.push_back(parseBraced());
  if (!in_.accept("else")) throw in_.expected("'else'").hint("an if gives a value, so it needs both arms");
  items.push_back(in_.at("if") ? parseIf() : parseBraced());
  return make(Form::If, keyword.offset, std::move(items));
}

Syntax Parser::parseCompute() {
  const Token keyword = in_.take();
  if (!inOp_) {
    throw error(in_.loc(keyword), "a compute belongs in an operator's body")
        .hint("define op NAME(%x: Tensor[S, T]) -> Tensor[S, T] { compute [i...] { ... } } and call that");
  }
  std::vector<Syntax> items(1);
  in_.expect("[");
  parseList("]", [&] { items.push_back(parseExpr()); });
  items[0] = parseBraced();
  return make(Form::Compute, keyword.offset, std::move(items));
}

Syntax Parser::parseOpCall(std::string_view name, Range range) {
  Syntax call = make(Form::OpCall, range.offset);
  call.text = name;
  parseArguments(call);
  call.typeComment = in_.peek().typeComment;
  if (inOp_ && in_.at("{") && std::ranges::count(kReductions, name) > 0) {
    call.form = Form::Reduce;
    call.items.insert(call.items.begin(), parseBraced());
  } else if (inOp_ && in_.at("{") && !call.items.empty() && call[0].form == Form::Infix && call[0][1].text == "<") {
    throw error(in_.loc(range), "{} is not a reduction", name)
        .hint("the reductions are sum, prod, max, min, argmax and argmin");
  }
  call.range = in_.since(range.offset);
  return call;
}

bool Parser::atAttribute() const {
  return (in_.at(TokenKind::Word) || in_.at(TokenKind::String)) && in_.assignsAt(in_.peek().range().end());
}

Syntax Parser::parseAttribute() {
  const Token key = in_.take();
  in_.take();
  Syntax attr = make(Form::Attribute, key.offset, itemsOf(inOp_ ? parseExpr() : parseLooseValue()));
  attr.range = key.range();
  attr.text = key.kind == TokenKind::Word ? key.text : keep(in_.contents(key));
  return attr;
}

void Parser::parseArguments(Syntax& call) {
  in_.expect("(");
  size_t attrs = 0;
  parseList(")", [&] {
    if (atAttribute()) {
      checkCount(attrs++, "attributes");
      return call.items.push_back(parseAttribute());
    }
    Syntax item = parseExpr();
    // Some dumps repeat the operands' types after them.
    if (inOp_ || call.text == "const" || !isType(item)) call.items.push_back(std::move(item));
  });
}

Syntax Parser::parseType() {
  const Nested nested(*this);
  const size_t start = in_.peek().offset;
  if (in_.accept("(")) {
    std::vector<Syntax> fields;
    parseList(")", [&] { fields.push_back(parseType()); });
    return make(Form::Tuple, start, std::move(fields));
  }
  if (in_.accept("fn")) {
    if (!in_.at("(")) throw in_.expected("'('");
    parseType();
    in_.expect("->");
    parseType();
    return make(Form::Opaque, start);
  }
  if (in_.at("meta")) {
    parseMeta();  // An IncompleteType: one that TVM had not inferred yet.
    return {};
  }
  const Token word = in_.expect(TokenKind::Word, "a type such as Tensor[(2, 3), float32]");
  if (word.text != "Tensor") {
    if (word.text == "R.Tensor") throw error(in_.loc(word), "R.Tensor is Relax").hint("write Tensor[(2, 3), float32]");
    Syntax name = make(Form::Name, start);
    name.text = word.text;
    return name;
  }
  in_.expect("[");
  std::vector<Syntax> items = itemsOf(parseShape());
  in_.expect(",");
  if (!in_.at(TokenKind::Word) || in_.at("Tensor") || in_.at("fn") || in_.at("meta"))
    throw in_.expected("a dtype such as float32");
  items.push_back(parseType());
  in_.expect("]");
  return make(Form::TensorType, start, std::move(items));
}

/// Always a Tuple: a shape variable `S` stands for `(S...)`.
Syntax Parser::parseShape() {
  const size_t start = in_.peek().offset;
  std::vector<Syntax> extents;
  if (in_.at(TokenKind::Word)) {
    const std::string_view name = in_.take().text;
    extents.push_back(make(Form::Spread, start));
    extents.back().text = name;
  } else {
    if (!in_.accept("(")) throw in_.expected("a shape such as (2, 3)");
    parseList(")", [&] {
      Syntax& extent = extents.emplace_back(parseExpr());
      if (extent.form != Form::Meta) return;
      extent.form = Form::Name;  // A symbolic extent, named by its place in the metadata.
      extent.text = tree_.text(extent);
    });
  }
  return make(Form::Tuple, start, std::move(extents));
}

void Parser::refuseInOp(std::string_view what) const {
  if (inOp_) throw error(in_.loc(in_.peek()), "a definition cannot {}", what);
}

}  // namespace irc::text
