#include "ExprReader.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "IntrinsicCalls.h"
#include "support/Limits.h"
#include "te/AxisLists.h"
#include "te/Print.h"
#include "text/ExtentDeclaration.h"
#include "text/Parser.h"

namespace irc::plan {
namespace {

using te::Expr;
using te::Exprs;
using te::Op;
using text::Token;
using text::TokenKind;

/// The first operation from `Op::Select` on that `spell` writes as `text`.
std::optional<Op> findOp(std::string_view (*spell)(Op), std::string_view text) {
  for (auto op = static_cast<int>(Op::Select); op < static_cast<int>(Op::Intrinsic) && !text.empty(); ++op) {
    if (spell(static_cast<Op>(op)) == text) return static_cast<Op>(op);
  }
  return std::nullopt;
}

template <typename Number>
std::optional<Number> parse(std::string_view digits) {
  Number value{};
  const auto [end, status] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  return status == std::errc() && end == digits.data() + digits.size() ? std::optional(value) : std::nullopt;
}

/// Undefined if `dtype` has no such value.
Expr numberOf(DType dtype, std::string_view digits) {
  if (dtype == DType::Bool)
    return digits == "True" || digits == "False" ? te::integer(dtype, digits == "True") : Expr();
  if (dtype == DType::U64) {
    const std::optional<uint64_t> value = parse<uint64_t>(digits);
    return value ? te::integer(dtype, static_cast<int64_t>(*value)) : Expr();
  }
  if (isInteger(dtype)) {
    const std::optional<int64_t> value = parse<int64_t>(digits);
    return value && te::integer(dtype, *value).integer() == *value ? te::integer(dtype, *value) : Expr();
  }
  // Going through a double would round the digits of a float twice.
  std::optional<double> value = parse<double>(digits);
  if (dtype != DType::F64) value = parse<float>(digits);
  return value ? te::constant(dtype, *value) : Expr();
}

/// A number without a suffix is an int64 until it meets another dtype.
Expr adapted(const Expr& e, DType dtype) {
  if (e.op() != Op::Const || e.dtype() != DType::I64) return e;
  const Expr converted = numberOf(dtype, te::literal(e));
  if (!converted.defined()) throw error({}, "{} is not a value of {}", e.integer(), dtype);
  return converted;
}

void matchDTypes(Expr& a, Expr& b) {
  if (b.dtype() != DType::I64) a = adapted(a, b.dtype());
  b = adapted(b, a.dtype());
}

void requireCount(std::string_view name, const Exprs& args, size_t count) {
  if (args.size() != count) throw error({}, "{} takes {} operands, not {}", name, count, args.size());
}

Expr applyOp(Op op, Exprs args) {
  requireCount(te::opName(op), args, op == Op::Select ? 3 : op <= Op::Le ? 2 : 1);
  if (args.size() == 1) return te::apply(op, args[0]);
  matchDTypes(args[args.size() - 2], args.back());
  return op == Op::Select ? te::select(args[0], args[1], args[2]) : te::apply(op, args[0], args[1]);
}

Expr applyIntrinsic(Intrinsic which, Exprs args) {
  const bool isUnary = which == Intrinsic::AddHalves || which == Intrinsic::Word || which == Intrinsic::AnyInTile;
  requireCount(kIntrinsicNames[static_cast<int>(which)], args, isUnary ? 1 : which == Intrinsic::ZeroUnless ? 2 : 3);
  const DType dtype = which == Intrinsic::Word ? DType::I32 : args[0].dtype();
  return intrinsic(which, dtype, std::move(args));
}

}  // namespace

Expr ExprReader::at(const Token& token, const std::function<Expr()>& build) const {
  try {
    return build();
  } catch (const Error& failure) {
    if (failure.diagnostic().loc) throw;
    throw error(in_.loc(token), "{}", failure.diagnostic().message);
  }
}

void ExprReader::readList(std::string_view open, std::string_view close, const std::function<void()>& readItem) {
  in_.expect(open);
  if (in_.accept(close)) return;
  readItem();
  while (in_.accept(",")) readItem();
  in_.expect(close);
}

Exprs ExprReader::readAxes() {
  const Token start = in_.peek();
  Exprs axes;
  readList("(", ")", [&] {
    const Token name = in_.expect(TokenKind::Word, "the name of an axis");
    in_.expect("<");
    const size_t from = in_.peek().offset;
    const Extent extent = readExtent();
    if (!extent.isOpen() && extent.value() < 1) throw error(in_.loc(in_.since(from)), "this must be at least 1");
    Expr& axis = axes_[{name.text, extent.str()}];
    if (!axis.defined()) axis = te::axis(std::string(name.text), extent);
    if (te::contains(axes, axis)) throw error(in_.loc(name), "the axis {} is listed twice", name.text);
    axes.push_back(axis);
    names_.push(name.text, axis);
  });
  if (!te::sizes(axes).isOpen() && te::points(axes) > static_cast<double>(kMaxTensorBytes))
    throw error(in_.loc(in_.since(start.offset)), "these axes have more than {} points", kMaxTensorBytes);
  return axes;
}

void ExprReader::readLets() {
  while (in_.accept("let")) {
    const Token name = in_.expect(TokenKind::Word, "a name");
    in_.expect("=");
    names_.push(name.text, read());
    in_.expect(";");
  }
}

Expr ExprReader::read(DType dtype) {
  return at(Token(in_.peek()), [&] {
    Expr value = adapted(read(), dtype);
    if (value.dtype() != dtype) throw error({}, "this value is {}, where {} is needed", value.dtype(), dtype);
    return value;
  });
}

te::Tensor ExprReader::readTensor() {
  const Token name = in_.expect(TokenKind::Local, "a tensor, such as %x");
  const auto found = tensors_.find(in_.contents(name));
  if (found == tensors_.end()) throw error(in_.loc(name), "{} has not been declared", name.text);
  return found->second;
}

Expr ExprReader::readLoad() {
  const Token name = in_.peek();
  const te::Tensor tensor = readTensor();
  if (tensor.extents().product() == 0) throw error(in_.loc(name), "{} has no elements", name.text);
  Exprs indices;
  readList("[", "]", [&] { indices.push_back(read()); });
  return at(name, [&] { return tensor(indices); });
}

Expr ExprReader::readElement(DType dtype) {
  const size_t start = in_.peek().offset;
  std::string digits = in_.accept("-") ? "-" : "";
  if (!in_.at(TokenKind::Number) && !in_.at(TokenKind::Word)) throw in_.expected("a number");
  digits += in_.take().text;
  Expr value = numberOf(dtype, digits);
  if (!value.defined()) throw error(in_.loc(in_.since(start)), "{} is not a value of {}", digits, dtype);
  return value;
}

int64_t ExprReader::readInteger(int64_t least, int64_t most) {
  const size_t start = in_.peek().offset;
  const int64_t value = readElement(DType::I64).integer();
  if (value < least) throw error(in_.loc(in_.since(start)), "this must be at least {}", least);
  if (value > most) throw error(in_.loc(in_.since(start)), "this must be at most {}", most);
  return value;
}

DType ExprReader::readDType() {
  const std::optional<DType> dtype =
      parseDType(in_.at(TokenKind::String) ? in_.contents(in_.peek()) : std::string(in_.peek().text));
  if (!dtype) throw in_.expected("a dtype, such as float32");
  in_.take();
  return *dtype;
}

Expr ExprReader::readInfix(int leastPrecedence) {
  Expr left = readOperand();
  while (true) {
    const std::optional<Op> op = findOp(te::opSymbol, in_.peek().text);
    if (!op || te::opPrecedence(*op) < leastPrecedence) return left;
    const Token symbol = in_.take();
    const Expr right = readInfix(te::opPrecedence(*op) + 1);
    left = at(symbol, [&] { return applyOp(*op, {left, right}); });
  }
}

void ExprReader::readExtentDeclaration() {
  const text::ExtentDeclaration declared = text::parseExtentDeclaration(in_);
  if (!extents_.emplace(declared.name, declared.extent).second)
    throw error(in_.loc(declared.range), "the extent {} is declared twice", declared.name);
}

Extent ExprReader::readExtent() {
  const size_t start = in_.peek().offset;
  try {
    Extent sum = in_.accept("-") ? -readExtentProduct() : readExtentProduct();
    while (in_.at("+") || in_.at("-")) {
      const int sign = in_.take().text == "+" ? 1 : -1;
      sum += readExtentProduct() * sign;
    }
    return sum;
  } catch (const OpenExtent&) {
    throw error(in_.loc(in_.since(start)), "this formula is too large, or may divide by a negative number");
  }
}

Extent ExprReader::readExtentProduct() {
  Extent product = readExtentFactor();
  while (in_.accept("*")) product *= readExtentFactor();
  return product;
}

Extent ExprReader::readExtentFactor() {
  if (!in_.at(TokenKind::Word) && !in_.at("(")) return readInteger(0, INT64_MAX);
  const Token name = in_.at("(") ? Token() : text::takeExtentName(in_);
  const bool isCall = name.text == "floor_divide" || name.text == "minimum" || name.text == "maximum";
  if (!name.text.empty() && !(isCall && in_.at("("))) {
    const auto found = extents_.find(name.text);
    if (found != extents_.end()) return found->second;
    throw error(in_.loc(name), "the extent {} has not been declared", name.text)
        .hint(fmt::format("write: extent {};", name.text));
  }
  enter();
  in_.expect("(");
  Extent value = readExtent();
  if (isCall) {
    in_.expect(",");
    const Extent other = readExtent();
    value = name.text == "minimum"   ? minimum(value, other)
            : name.text == "maximum" ? maximum(value, other)
                                     : floorDiv(value, other);
  }
  in_.expect(")");
  --nesting_;
  return value;
}

void ExprReader::enter() {
  if (++nesting_ > text::kMaxNesting) {
    throw error(in_.loc(in_.peek()), "the nesting is more than {} levels deep", text::kMaxNesting)
        .hint("give the inner values names, as in let v = ...;");
  }
}

Expr ExprReader::readOperand() {
  enter();
  Expr operand = at(Token(in_.peek()), [&] { return readUnnestedOperand(); });
  --nesting_;
  return operand;
}

Expr ExprReader::readUnnestedOperand() {
  if (in_.at(TokenKind::Local)) return readLoad();
  if (in_.accept("!")) return !readOperand();
  if (in_.accept("$")) return readExtentFactor();
  if (in_.accept("(")) {
    Expr inner = read();
    in_.expect(")");
    return inner;
  }
  if (in_.at("-") || in_.at(TokenKind::Number)) return readLiteral();
  if (!in_.at(TokenKind::Word)) throw in_.expected("a value");
  if (in_.textAfter(in_.peek().range().end()).starts_with('(')) return readCall(in_.take());
  const Expr* named = names_.find(in_.peek().text);
  if (named == nullptr) return readLiteral();
  in_.take();
  return *named;
}

Expr ExprReader::readLiteral() {
  const std::string sign = in_.accept("-") ? "-" : "";
  const Token token = in_.take();
  const std::string written = sign + std::string(token.text);
  for (const DType dtype : {DType::I64, DType::U64, DType::Bool}) {
    if (Expr plain = numberOf(dtype, written); plain.defined()) return plain;
  }
  for (auto code = static_cast<int>(DType::I8); code <= static_cast<int>(DType::F64); ++code) {
    const std::string_view suffix = te::literalSuffix(static_cast<DType>(code));
    if (!written.ends_with(suffix)) continue;
    Expr typed = numberOf(static_cast<DType>(code), written.substr(0, written.size() - suffix.size()));
    if (typed.defined()) return typed;
  }
  if (token.kind == TokenKind::Number) {
    throw error(in_.loc(token), "{} is not a value of any dtype", written).hint("numbers look like 3, 255u8 or 0.5f");
  }
  if (sign.empty()) throw error(in_.loc(token), "there is no axis or value {} here", written);
  throw error(in_.loc(token), "expected a number after the sign").hint("a value is negated by negative(a)");
}

Expr ExprReader::readCall(const Token& name) {
  if (const std::optional<Op> combiner = findOp(te::reductionName, name.text)) return readReduction(*combiner);
  std::optional<Op> op = findOp(te::opName, name.text);
  const auto* const intrinsicName = std::ranges::find(kIntrinsicNames, name.text);
  if (!op && intrinsicName == std::end(kIntrinsicNames)) throw error({}, "unknown function '{}'", name.text);

  const bool converts = op == Op::Cast || op == Op::Reinterpret;
  Exprs args;
  std::optional<DType> dtype;
  readList("(", ")", [&] {
    if (!in_.assignsAt(in_.peek().range().end())) return args.push_back(read());
    if (!converts && op != Op::Round) throw error(in_.loc(in_.peek()), "{} has no such attribute", name.text);
    in_.expect(converts ? "dtype" : "rounding");
    in_.expect("=");
    if (converts) {
      dtype = readDType();
    } else {
      in_.expect("\"TOEVEN\"");
      op = Op::RoundEven;
    }
  });
  if (!op) return applyIntrinsic(static_cast<Intrinsic>(intrinsicName - std::begin(kIntrinsicNames)), std::move(args));
  if (!converts) return applyOp(*op, std::move(args));
  requireCount(name.text, args, 1);
  if (!dtype) throw error({}, "{} needs a dtype, as in dtype=\"int32\"", name.text);
  return op == Op::Cast ? te::cast(*dtype, args[0]) : te::reinterpret(*dtype, args[0]);
}

Expr ExprReader::readReduction(Op combiner) {
  const Scope scope(*this);
  const Exprs axes = readAxes();
  in_.expect("{");
  readLets();
  const Expr body = read();
  in_.expect("}");
  return te::reduce(combiner, axes, body);
}

}  // namespace irc::plan
