#include "Print.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "Walk.h"

namespace irc::te {
namespace {

struct Spelling {
  std::string_view name;
  std::string_view symbol = {};
  int precedence = 0;
};

constexpr int kTightest = 9;

// clang-format off
constexpr std::array<Spelling, static_cast<size_t>(Op::Intrinsic) + 1> kSpellings = {{
    {"constant"}, {"axis"}, {"load"}, {"reduce"}, {"where"}, {"cast"}, {"reinterpret"},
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

std::string_view reductionName(Op combiner) {
  switch (combiner) {
    case Op::Add: return "sum";
    case Op::Mul: return "prod";
    case Op::Min:
    case Op::And: return "min";
    default: return "max";
  }
}

class Printer {
 public:
  Printer(const Exprs& roots, std::span<const std::string_view> intrinsics) : intrinsics_(intrinsics) {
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
    if (uses_[e] < 2 || (e.depth() < 4 && !e.hasReduce()) || (e.dtype() == DType::I64 && e.depth() < 5))
      return spell(e, context);
    const std::string value = spell(e, 0);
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

  std::string list(std::span<const Expr> items) {
    std::string joined;
    for (const Expr& item : items) joined += (joined.empty() ? "" : ", ") + text(item, 0);
    return joined;
  }

  std::string reduction(const Expr& e) {
    std::string ranges;
    for (const Expr& each : e.reducedAxes()) {
      ranges += fmt::format("{}{} < {}", ranges.empty() ? "" : ", ", text(each, 0), each.extent());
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
      case Op::Const: return literal(e);
      case Op::Axis: return names_[e] = freshName(e.name());
      case Op::Load: return fmt::format("%{}[{}]", e.tensor().name(), list(e.args()));
      case Op::Reduce: return reduction(e);
      case Op::Cast:
      case Op::Reinterpret: return fmt::format("{}({}, dtype=\"{}\")", opName(e.op()), list(e.args()), e.dtype());
      case Op::RoundEven: return fmt::format("round({}, rounding=\"TOEVEN\")", list(e.args()));
      case Op::Intrinsic:
        return fmt::format("{}({})", e.integer() < std::ssize(intrinsics_) ? intrinsics_[e.integer()] : "intrinsic",
                           list(e.args()));
      default: break;
    }
    const Spelling& spelling = spellingOf(e.op());
    if (e.op() == Op::Not && e.dtype() == DType::Bool) return "!" + text(e.arg(0), kTightest);
    const bool bitwise = (e.op() == Op::And || e.op() == Op::Or) && e.dtype() != DType::Bool;
    const bool dividesIntegers = e.op() == Op::Div && !isFloat(e.dtype());
    if (spelling.symbol.empty() || bitwise || dividesIntegers)
      return fmt::format("{}({})", spelling.name, list(e.args()));
    const std::string left = text(e.arg(0), spelling.precedence);
    const std::string infix = fmt::format("{} {} {}", left, spelling.symbol, text(e.arg(1), spelling.precedence + 1));
    return spelling.precedence < context ? "(" + infix + ")" : infix;
  }

  std::span<const std::string_view> intrinsics_;
  ExprMap<int> uses_;
  ExprMap<std::string> names_;
  std::map<std::string, int> taken_;
  std::vector<Scope> scopes_;

  int lets_ = 0;
};

}  // namespace

std::string_view opName(Op op) { return spellingOf(op).name; }
std::string_view opSymbol(Op op) { return spellingOf(op).symbol; }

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

Printed print(const Exprs& roots, const std::string& indent, std::span<const std::string_view> intrinsics) {
  return Printer(roots, intrinsics).block(roots, {}, indent);
}

std::string print(const Expr& e, const std::string& indent) {
  const Printed printed = print({e}, indent, {});
  return printed.lets + indent + printed.roots[0];
}

}  // namespace irc::te
