#include "Print.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <utility>

#include "Walk.h"

namespace irc::te {
namespace {

struct Spelling {
  std::string_view name;
  std::string_view symbol = {};
  int precedence = 0;
};

constexpr int kTightest = 9;
/// Deeper operands get a `let`, which keeps the text within a reader's limit on nesting.
constexpr int kMostNesting = 32;

// clang-format off
constexpr std::array<Spelling, static_cast<size_t>(Op::Intrinsic) + 1> kSpellings = {{
    {"constant"}, {"axis"}, {"extent"}, {"load"}, {"reduce"}, {"where"}, {"cast"}, {"reinterpret"},
    {"add", "+", 5}, {"subtract", "-", 5}, {"multiply", "*", 6}, {"divide", "/", 6}, {"mod"}, {"floor_divide"},
    {"floor_mod"}, {"minimum"}, {"maximum"}, {"power"}, {"left_shift"}, {"right_shift"},
    {"bitwise_and", "&&", 2}, {"bitwise_or", "||", 1}, {"bitwise_xor"},
    {"equal", "==", 3}, {"not_equal", "!=", 3}, {"less", "<", 4}, {"less_equal", "<=", 4},
    {"negative"}, {"abs"}, {"bitwise_not"},
    {"sqrt"}, {"exp"}, {"log"}, {"erf"}, {"tanh"}, {"sigmoid"}, {"sin"}, {"cos"}, {"floor"}, {"ceil"}, {"trunc"},
    {"round"}, {"round"}, {"intrinsic"},
}};
// clang-format on

const Spelling& spellingOf(Op op) { return kSpellings[static_cast<size_t>(op)]; }

std::string typedLiteral(const Expr& constant) {
  const DType dtype = constant.dtype();
  if (dtype == DType::BF16) return fmt::format("{}{}", static_cast<float>(constant.real()), literalSuffix(dtype));
  return isInteger(dtype) && dtype != DType::I64 ? literal(constant).append(literalSuffix(dtype)) : literal(constant);
}

class Printer {
 public:
  Printer(const Exprs& roots, const Vocabulary& vocabulary) : vocabulary_(vocabulary) {
    for (const char* keyword : {"let", "True", "False", "inff", "nanf"}) taken_[keyword] = 1;
    for (const Expr& root : roots) ++uses_[root];
    visit(roots, [&](const Expr& e) {
      for (const Expr& arg : e.args()) ++uses_[arg];
    });
  }

  /// The `let` lines are those of the values that are bound over `axes`.
  Printed block(std::span<const Expr> roots, std::span<const Expr> axes, const std::string& indent) {
    scopes_.push_back({axes, indent});
    Printed printed;
    for (const Expr& root : roots) printed.roots.push_back(text(root, 0));
    printed.lets = std::move(scopes_.back().lines);
    for (const Expr& bound : scopes_.back().bound) names_.erase(bound);
    scopes_.pop_back();
    return printed;
  }

 private:
  struct Scope {
    std::span<const Expr> axes;
    std::string indent;
    std::string lines = {};
    Exprs bound = {};
  };

  std::string text(const Expr& e, int context) {
    if (const auto found = names_.find(e); found != names_.end()) return found->second;
    // A short value reads better in place. A `let` is evaluated only where it is used, so it may hold a guarded read.
    const bool isShort = (e.depth() < 4 && !e.hasReduce()) || (e.dtype() == DType::I64 && e.depth() < 5);
    const bool inPlace = isShort || (uses_[e] < 2 && nesting_ < kMostNesting);
    const int outer = std::exchange(nesting_, inPlace ? nesting_ + 1 : 0);
    std::string value = spell(e, inPlace ? context : 0);
    nesting_ = outer;
    if (inPlace) return value;
    size_t level = scopes_.size() - 1;
    const auto varies = [&](const Expr& axis) { return e.dependsOn(axis); };
    while (level > 0 && std::none_of(scopes_[level].axes.begin(), scopes_[level].axes.end(), varies)) --level;
    Scope& scope = scopes_[level];
    const std::string name = freshName(fmt::format("v{}", lets_++));
    scope.lines += fmt::format("{}let {} = {};\n", scope.indent, name, value);
    scope.bound.push_back(e);
    return names_[e] = name;
  }

  std::string freshName(const std::string& name) {
    const int earlier = taken_[name]++;
    return earlier == 0 ? name : freshName(fmt::format("{}_{}", name, earlier));
  }

  /// The last two operands of a select or a binary operation have one dtype, so one of them is enough to show it.
  std::string operand(const Expr& e, size_t i, int context) {
    const size_t count = e.args().size();
    const bool isPaired = (e.op() == Op::Select && i > 0) || (e.op() >= Op::Add && e.op() <= Op::Le);
    const bool isImplied = isPaired && e.arg(i + 1 == count ? i - 1 : i + 1).op() != Op::Const;
    const Expr& arg = e.arg(i);
    return isImplied && arg.op() == Op::Const && isInteger(arg.dtype()) ? literal(arg) : text(arg, context);
  }

  std::string operands(const Expr& e) {
    std::string joined;
    for (size_t i = 0; i < e.args().size(); ++i) joined += (i == 0 ? "" : ", ") + operand(e, i, 0);
    return joined;
  }

  std::string reduction(const Expr& e) {
    std::string ranges;
    for (const Expr& each : e.reducedAxes()) {
      ranges += fmt::format("{}{} < {}", ranges.empty() ? "" : ", ", text(each, 0), each.size());
    }
    const std::string outer = scopes_.back().indent;
    const Printed body = block({&e.arg(0), 1}, e.reducedAxes(), outer + "  ");
    const std::string head = fmt::format("{}({})", reductionName(e.combiner()), ranges);
    if (body.lets.empty() && body.roots[0].find('\n') == std::string::npos)
      return fmt::format("{} {{ {} }}", head, body.roots[0]);
    return fmt::format("{} {{\n{}{}  {}\n{}}}", head, body.lets, outer, body.roots[0], outer);
  }

  std::string spell(const Expr& e, int context) {
    switch (e.op()) {
      case Op::Const: return typedLiteral(e);
      case Op::Axis: return names_[e] = freshName(e.name());
      case Op::Extent: {
        const bool isCompound = e.size().kind() == Extent::Kind::Sum || e.size().kind() == Extent::Kind::Product;
        return isCompound && context > 0 ? fmt::format("({})", e.size()) : e.size().str();
      }
      case Op::Load: return fmt::format("%{}[{}]", vocabulary_.tensorName(e.tensor()), operands(e));
      case Op::Reduce: return reduction(e);
      case Op::Cast:
      case Op::Reinterpret: return fmt::format("{}({}, dtype=\"{}\")", opName(e.op()), operands(e), e.dtype());
      case Op::RoundEven: return fmt::format("round({}, rounding=\"TOEVEN\")", operands(e));
      case Op::Intrinsic:
        if (e.integer() >= std::ssize(vocabulary_.intrinsics)) break;
        return fmt::format("{}({})", vocabulary_.intrinsics[e.integer()], operands(e));
      default: break;
    }
    const Spelling& spelling = spellingOf(e.op());
    if (e.op() == Op::Not && e.dtype() == DType::Bool) return "!" + text(e.arg(0), kTightest);
    const bool bitwise = (e.op() == Op::And || e.op() == Op::Or) && e.dtype() != DType::Bool;
    const bool dividesIntegers = e.op() == Op::Div && !isFloat(e.dtype());
    if (spelling.symbol.empty() || bitwise || dividesIntegers) return fmt::format("{}({})", spelling.name, operands(e));
    const std::string left = operand(e, 0, spelling.precedence);
    const std::string infix = fmt::format("{} {} {}", left, spelling.symbol, operand(e, 1, spelling.precedence + 1));
    return spelling.precedence < context ? "(" + infix + ")" : infix;
  }

  const Vocabulary& vocabulary_;
  ExprMap<int> uses_;
  ExprMap<std::string> names_;
  std::map<std::string, int> taken_;
  std::vector<Scope> scopes_;
  int lets_ = 0;
  int nesting_ = 0;
};

}  // namespace

std::string_view opName(Op op) { return spellingOf(op).name; }
std::string_view opSymbol(Op op) { return spellingOf(op).symbol; }
int opPrecedence(Op op) { return spellingOf(op).precedence; }

std::string_view reductionName(Op combiner) {
  switch (combiner) {
    case Op::Add: return "sum";
    case Op::Mul: return "prod";
    case Op::Min: return "min";
    case Op::Max: return "max";
    case Op::And: return "all";
    case Op::Or: return "any";
    default: return "";
  }
}

std::string_view literalSuffix(DType dtype) {
  constexpr std::string_view kSuffixes[] = {"",    "i8",  "i16", "i32",  "i64", "u8", "u16",
                                            "u32", "u64", "f16", "bf16", "f",   "f64"};
  return kSuffixes[static_cast<size_t>(dtype)];
}

std::string literal(const Expr& constant) {
  switch (constant.dtype()) {
    case DType::Bool: return constant.integer() != 0 ? "True" : "False";
    case DType::F64: return fmt::format("{}f64", constant.real());
    case DType::F16: return fmt::format("{}f16", static_cast<float>(constant.real()));
    case DType::BF16:
    case DType::F32: return fmt::format("{}f", static_cast<float>(constant.real()));
    case DType::U64: return std::to_string(static_cast<uint64_t>(constant.integer()));
    default: return std::to_string(constant.integer());
  }
}

Printed print(const Exprs& roots, const std::string& indent, const Vocabulary& vocabulary) {
  return Printer(roots, vocabulary).block(roots, {}, indent);
}

std::string print(const Expr& e, const std::string& indent) {
  const Printed printed = print({e}, indent, {});
  return printed.lets + indent + printed.roots[0];
}

}  // namespace irc::te
