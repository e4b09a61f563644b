#include "Raise.h"

#include <algorithm>

#include "Common.h"
#include "RaiseLtq.h"
#include "irc/ops/Term.h"
#include "pattern/ApplyRules.h"

namespace irc {
namespace {

using P = Pattern;

/// Dumps print 6 digits of a constant such as the root of 2.
P about(double value) { return P::number(value, 1e-5); }
P operator+(const P& a, const P& b) { return P::call("add", {a, b}); }
P operator-(const P& a, const P& b) { return P::call("subtract", {a, b}); }
P operator*(const P& a, const P& b) { return P::call("multiply", {a, b}); }
P operator/(const P& a, const P& b) { return P::call("divide", {a, b}); }
P product(const P& a, const P& b, const P& c) { return (a * b) * c | (a * c) * b | (b * c) * a; }
P quotient(const P& a, const P& b) { return a / b | a * (P::number(1) / b); }
P reshaped(const P& value) { return P::optional("reshape", {value}); }

/// A 16-bit graph rounds after each operator, which the named operator does not.
Objection needsFullPrecision(const Match& match, Value value) {
  const DType dtype = (*match.function)[value].type.dtype();
  if (isFloat(dtype) && !isHalf(dtype)) return std::nullopt;
  return fmt::format("the named operator would round otherwise than these steps in {}", dtype);
}

/// The axis of a reduction that runs over exactly one, and keeps it.
std::optional<int> reducedAxis(const Node& reduction) {
  const std::vector<int64_t> axes = reduction.attrs["axis"].integers();
  const int rank = reduction.type.rank();
  if (!reduction.attrs["keepdims"].flag() || reduction.attrs["exclude"].flag()) return std::nullopt;
  if (axes.empty() && rank == 1) return 0;
  if (axes.size() != 1) return std::nullopt;
  return static_cast<int>(axes[0] < 0 ? axes[0] + rank : axes[0]);
}

/// A reduction over the same single axis as the match's "reduction", of a tensor of the type of its "x".
P reduction(const std::string& op, std::vector<P> operands, AttrPatterns attrs = {}) {
  return P::call(op, std::move(operands), std::move(attrs)).where([](const Match& match, Value value) -> Objection {
    const Node& node = (*match.function)[value];
    if (!reducedAxis(node)) return node.op->name + " must reduce one axis, with keepdims=True";
    if (reducedAxis(node) != reducedAxis(match.node("reduction"))) return "the reductions differ in their axis";
    if ((*match.function)[node.operands[0]].type != match.type("x")) return "a constant adds axes to the input";
    return std::nullopt;
  });
}

/// That axis as people write it.
int axisOf(const Match& match) {
  const int axis = *reducedAxis(match.node("reduction"));
  return axis == match.type("x").rank() - 1 ? -1 : axis;
}

/// Whether `vector` broadcasts against `tensor` with one element per index of `axis`.
bool liesAlong(const Type& vector, const Type& tensor, int axis) {
  const int fromEnd = axis < 0 ? axis : axis - tensor.rank();
  return vector.count() == tensor.extent(axis) && vector.rank() >= -fromEnd && vector.rank() <= tensor.rank() &&
         vector.extent(fromEnd) == tensor.extent(axis);
}

Value reshapeTo(Builder& b, Value value, const Extents& shape) {
  if (b[value].is("reshape") && b.type(b[value].operands[0]).extents() == shape) return b[value].operands[0];
  return ops::Term(b, value).reshape(shape);
}

Value transposed(Builder& b, Value value, const Shape& axes) {
  const Node& node = b[value];
  if (node.is("transpose")) {
    const Shape written = node.attrs["axes"].integers();
    if (written == axes || (written.empty() && axes.size() == 2)) return node.operands[0];
  }
  return b.call("transpose", {value}, {{"axes", axes}});
}

RuleRef raising(std::string name, P pattern, Rule::Replacement replace) {
  return std::make_shared<const Rule>(Rule{Rule::Kind::Raise, std::move(name), std::move(pattern), std::move(replace)});
}

RuleRef multiheadRule() {
  const P x = P::any("x"), w = P::any("w"), bias = P::any("bias");
  const P projection = (P::call("nn.matmul", {x, w}, {{"transpose_a", false}}) | P::call("nn.dense", {x, w}) |
                        P::call("nn.batch_matmul", {x, w}, {{"transpose_a", false}}))
                           .named("projection");
  const P biased =
      ((reshaped(projection) + bias) | P::call("nn.bias_add", {reshaped(projection), bias})).named("biased");
  const P heads = P::call("reshape", {reshaped(biased)}).named("heads");
  const auto fits = [](const Match& match, Value root) -> Objection {
    const Type &rows = match.type("projection"), &split = match.type("heads"), &weight = match.type("w");
    const Shape axes = (*match.function)[root].attrs["axes"].integers();
    if (axes != Shape{0, 2, 1, 3} && axes != Shape{0, 2, 3, 1}) return "the transpose does not put the heads on axis 1";
    if (rows.count() == 0 || rows.rank() == 0 || split.count() != rows.count() ||
        split.extent(2) * split.extent(3) != rows.extent(-1) || match.type("biased").extent(-1) != rows.extent(-1)) {
      return fmt::format("{} does not split the last axis of {} into heads", split, rows);
    }
    const Node& sum = match.node("biased");
    const bool lastAxis = !sum.is("nn.bias_add") || (sum.attrs["axis"].integer() + 1) % sum.type.rank() == 0;
    if (!lastAxis || !liesAlong(match.type("bias"), sum.type, -1)) return "the bias is not a vector on the last axis";
    const bool shared = weight.rank() == 2 || (weight.rank() == 3 && weight.extent(0) == 1);
    const bool batched =
        rows.rank() == 3 && rows.extent(0) == split.extent(0) && match.type("x").extent(0) == split.extent(0);
    if (!shared && !batched) {
      return fmt::format("the weight {} is neither one matrix nor one per batch", weight);
    }
    return isHalf(rows.dtype()) ? needsFullPrecision(match, root) : std::nullopt;
  };
  return raising("nn.multihead_q", P::call("transpose", {heads}).where(fits), [](Builder& b, const Match& match) {
    const Node& contraction = match.node("projection");
    const Type& split = match.type("heads");
    Value weight = match["w"];
    if (contraction.is("nn.dense") || contraction.attrs["transpose_b"].flag()) {
      weight = transposed(b, weight, match.type("w").rank() == 2 ? Shape{1, 0} : Shape{0, 2, 1});
    }
    const Value result =
        b.call("nn.multihead_q",
               {reshapeTo(b, match["x"], {split.extent(0), split.extent(1), match.type("x").extent(-1)}), weight,
                reshapeTo(b, match["bias"], {contraction.type.extent(-1)})},
               {{"heads", split.extent(2)}, {"out_dtype", contraction.attrs["out_dtype"]}});
    // Keys come transposed for the product with the queries.
    const bool keys = b[match.root].attrs["axes"].integers()[2] == 3;
    return keys ? b.call("transpose", {result}, {{"axes", Shape{0, 1, 3, 2}}}) : result;
  });
}

RuleRef layerNormRule() {
  const P x = P::any("x");
  // A trace may compute the mean and the deviation anew for each use, so each use gets a pattern of its own.
  const auto mean = [&] { return reduction("mean", {x}); };
  const P square = P::call("power", {x - mean(), P::number(2)}) | (x - mean()) * (x - mean());
  const P variance = reduction("mean", {square}) | reduction("variance", {x, mean()}, {{"unbiased", false}});
  const P padded = variance + P::number(AttrPattern::variable("epsilon"));
  const P deviation = x - mean().named("reduction");
  const P normal = quotient(deviation, P::call("sqrt", {padded})) | deviation * P::call("rsqrt", {padded});
  const auto vector = [](const std::string& name) {
    return P::any(name).where([name](const Match& match, Value) -> Objection {
      if (reducedAxis(match.node("reduction")) && liesAlong(match.type(name), match.type("x"), axisOf(match)))
        return {};
      return fmt::format("{} is {}, not a vector along the normalised axis", name, match.type(name));
    });
  };
  const P pattern = P::optional("add", {P::optional("multiply", {normal, vector("gamma")}), vector("beta")});
  return raising("nn.layer_norm", pattern.where(needsFullPrecision), [](Builder& b, const Match& match) {
    const Extents shape{match.type("x").extent(axisOf(match))};
    // The operator takes both vectors even where it is told to ignore one.
    const auto operand = [&](std::string_view name) {
      if (match.has(name)) return reshapeTo(b, match[name], shape);
      return b.call(name == "gamma" ? "ones" : "zeros", {}, {{"shape", shape}, {"dtype", match.type("x").dtype()}});
    };
    return b.call("nn.layer_norm", {match["x"], operand("gamma"), operand("beta")},
                  {{"axis", axisOf(match)},
                   {"epsilon", match.variables["epsilon"]},
                   {"center", match.has("beta")},
                   {"scale", match.has("gamma")}});
  });
}

RuleRef geluRule() {
  const P x = P::any("x"), one = P::number(1), half = P::number(0.5), two = P::number(2);
  const P root2 = about(1.4142135624), slope = about(0.7978845608), cubic = about(0.044715);
  const P cube = P::call("power", {x, P::number(3)}) | (x * x) * x;
  const P polynomial = slope * (x + (cubic * cube | product(cubic * x, x, x))) |
                       product(slope, x, one + (product(cubic, x, x) | cubic * P::call("power", {x, two})));
  const P curve = P::call("erf", {x / root2 | x * about(0.7071067812)}) | P::call("tanh", {polynomial}).named("tanh");
  const P gate = one + curve;
  const P pattern =
      product(x, gate, half) | x * (half + half * curve) | (x * gate) / two | (x / two) * gate | x * (gate / two);
  return raising("nn.gelu", pattern.where(needsFullPrecision), [](Builder& b, const Match& match) {
    return b.call("nn.gelu", {match["x"]}, {{"approximate", match.has("tanh") ? "tanh" : "none"}});
  });
}

/// Only with the maximum taken off first: without that, large inputs give NaN, and the graph has to keep giving it.
RuleRef softmaxRule() {
  const P x = P::any("x");
  const auto exponential = [&] { return P::call("exp", {x - reduction("max", {x})}); };
  const P pattern = quotient(exponential(), reduction("sum", {exponential()}).named("reduction"));
  return raising("nn.softmax", pattern.where(needsFullPrecision), [](Builder& b, const Match& match) {
    return b.call("nn.softmax", {match["x"]}, {{"axis", axisOf(match)}});
  });
}

}  // namespace

Module raiseOps(const Module& module, const PassContext& context) {
  static const std::vector<RuleRef> kBuiltinRules = {multiheadRule(), layerNormRule(), geluRule(), softmaxRule()};
  // A user's operator may hold the spelled-out form of a built-in one, so it goes first.
  std::vector<RuleRef> rules = rulesOf(module, Rule::Kind::Raise);
  for (const OpRef& op : module.registry->userOps()) {
    const auto raisesIt = [&](const RuleRef& rule) { return rule->raises == op; };
    if (!op->raisable || !op->text.empty() || std::any_of(rules.begin(), rules.end(), raisesIt)) continue;
    throw error(op->loc, "{} is raisable, but nothing says what its spelled-out form looks like", op->name)
        .hint("an operator from C++ needs a rule: compiler.addRule(Rule::raising(op, pattern))");
  }
  rules.insert(rules.end(), kBuiltinRules.begin(), kBuiltinRules.end());
  return passes::mapOpenFunctions(module, context, [&](const FunctionRef& fn) {
    return passes::raiseLtq(applyRules(fn, rules, context.remarks), context);
  });
}

}  // namespace irc
