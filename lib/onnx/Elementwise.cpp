#include <cmath>
#include <limits>

#include "NarrowTypes.h"

namespace irc::onnx {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Before opset 7, `broadcast` and `axis` said where the second operand lines up with the first.
Term secondOperand(Site& site) {
  Term b = site[1];
  if (site.opset() >= 7) return b;
  site.ignore({"broadcast"});
  if (!site.has("axis")) return b;
  const Term a = site[0];
  const int after = a.rank() - a.axis(site.integer("axis")) - b.rank();
  if (after < 0) throw site.error("{} does not fit into {} at axis {}", b.type(), a.type(), site.integer("axis"));
  return b.reshape(chained(b.extents(), Extents(after, 1)));
}

Term combineAll(std::string_view op, const Terms& terms) {
  Term result = terms.front();
  for (size_t i = 1; i < terms.size(); ++i) result = call(op, {result, terms[i]});
  return result;
}

Term sumOfInputs(Site& site) { return combineAll("add", site.tensors()); }

/// Whether a cast to `dtype` is known to keep every value of `x`.
bool keepsValues(const Site& site, const Term& x, DType dtype) {
  if (x.dtype() == dtype || (dtype == DType::F32 && byteSize(x.dtype()) <= 2)) return true;
  const Tensor data = x.constant();
  if (!data.defined()) return false;
  const Tensor converted = site.folded(x.cast(dtype)).constant();
  for (int64_t i = 0, size = data.size(); i < size; ++i) {
    if (converted.real(i) != data.real(i)) return false;
  }
  return true;
}

/// The exponent has a dtype of its own. The power is taken in the narrowest one that holds both operands.
Term convertPow(Site& site) {
  const Term base = site[0];
  const Term exponent = site.folded(secondOperand(site));
  const bool inIntegers = !isFloat(base.dtype()) && !isFloat(exponent.dtype());
  DType dtype = inIntegers ? DType::I64 : DType::F64;
  if (isHalf(base.dtype()) && keepsValues(site, exponent, DType::F32)) dtype = DType::F32;
  if ((inIntegers || isFloat(base.dtype())) && keepsValues(site, exponent, base.dtype())) dtype = base.dtype();
  const Terms operands{base.cast(dtype), site.folded(exponent.cast(dtype))};
  return call(inIntegers ? "integer_power" : "power", operands).cast(base.dtype());
}

Term convertMod(Site& site) {
  const Term divisor = site[1];
  if (site.flag("fmod")) return call("mod", {site[0], divisor});
  if (!isFloat(divisor.dtype())) return call("floor_mod", {site[0], divisor});
  // On floats, Relay's floor_mod rounds its quotient and gives NaN for an infinite divisor.
  const Term remainder = call("mod", {site[0], divisor});
  const Term wrongSide = call("where", {divisor < 0, remainder > 0, remainder < 0});
  return call("where", {wrongSide, remainder + divisor, remainder});
}

Term convertClip(Site& site) {
  Term x = site[0];
  if (site.opset() < 11) {
    const double largest = shortestReal(std::numeric_limits<float>::max());
    return call("clip", {x}, {{"a_min", site.real("min", -largest)}, {"a_max", site.real("max", largest)}});
  }
  const Term low = site.has(1) ? site.folded(site[1].reshape({})) : Term();
  const Term high = site.has(2) ? site.folded(site[2].reshape({})) : Term();
  if (isFloat(x.dtype()) && low && high && low.constant().defined() && high.constant().defined()) {
    const auto bound = [&](const Term& term) {
      const double value = term.constant().real(0);
      return x.dtype() == DType::F32 ? shortestReal(static_cast<float>(value)) : value;
    };
    // Where the bounds cross, Relay's clip gives the lower one and ONNX the upper.
    if (bound(low) <= bound(high)) return call("clip", {x}, {{"a_min", bound(low)}, {"a_max", bound(high)}});
  }
  if (low) x = call("maximum", {x, low});
  return high ? call("minimum", {x, high}) : x;
}

Term convertPRelu(Site& site) {
  const Term x = site[0];
  Term slope = site[1];
  if (site.opset() < 7 && slope.rank() == 1 && x.rank() > 1) slope = slope.along(1, x.rank());
  if (slope.rank() <= x.rank() && !slope.type().isOpen() && slope.size() > 1 && isFloat(x.dtype())) {
    for (int axis = -slope.rank(); axis < 0; ++axis) {
      if (slope.dim(axis) != slope.size() || x.extent(axis) != slope.size()) continue;
      return call("nn.prelu", {x, slope.reshape({slope.size()})}, {{"axis", x.axis(axis)}});
    }
  }
  return call("where", {x > 0, x, x * slope});
}

Term convertGelu(Site& site) {
  return call("nn.gelu", {site[0]}, {{"approximate", site.choice("approximate", {"none", "tanh"})}});
}

Term swish(const Term& x, double alpha) { return x * call("sigmoid", {scaled(x, alpha)}); }

Term convertSwish(Site& site) { return swish(site[0], site.real("alpha", 1)); }

Term convertIsInf(Site& site) {
  const Term x = site[0];
  const bool positive = site.flag("detect_positive", true);
  const bool negative = site.flag("detect_negative", true);
  if (positive != negative) return call("equal", {x, x.scalar(positive ? kInfinity : -kInfinity)});
  return positive ? call("isinf", {x}) : full(site.scalar(DType::Bool, 0), x.extents());
}

Outputs convertDropout(Site& site) {
  const Term x = site[0];
  site.ignore({"ratio", "seed", "is_test"});
  const bool hasRatio = static_cast<bool>(site.optional(1));
  if (site.has(2) && site.integerOf(2) != 0 && (!hasRatio || site[1].size() != 1 || site.valueOf(1).real(0) != 0)) {
    throw site.error("training mode is not supported").hint("export the model in eval mode");
  }
  return Terms{x, full(site.scalar(site.opset() < 10 ? x.dtype() : DType::Bool, 1), x.extents())};
}

void addDirectCalls(Converters& table) {
  using Names = std::initializer_list<std::pair<const char*, const char*>>;
  for (const auto& names : Names{{"Abs", "abs"},
                                 {"Acos", "acos"},
                                 {"Acosh", "acosh"},
                                 {"Asin", "asin"},
                                 {"Asinh", "asinh"},
                                 {"Atan", "atan"},
                                 {"Atanh", "atanh"},
                                 {"BitwiseNot", "bitwise_not"},
                                 {"Ceil", "ceil"},
                                 {"Cos", "cos"},
                                 {"Cosh", "cosh"},
                                 {"Erf", "erf"},
                                 {"Exp", "exp"},
                                 {"Expm1", "expm1"},
                                 {"Floor", "floor"},
                                 {"HardSwish", "nn.hard_swish"},
                                 {"IsNaN", "isnan"},
                                 {"Log", "log"},
                                 {"Log1p", "log1p"},
                                 {"Mish", "nn.mish"},
                                 {"Neg", "negative"},
                                 {"Not", "logical_not"},
                                 {"Relu", "nn.relu"},
                                 {"Sigmoid", "sigmoid"},
                                 {"Sign", "sign"},
                                 {"Sin", "sin"},
                                 {"Sinh", "sinh"},
                                 {"Softplus", "nn.softplus"},
                                 {"Softsign", "nn.softsign"},
                                 {"Sqrt", "sqrt"},
                                 {"Tan", "tan"},
                                 {"Tanh", "tanh"}}) {
    table[names.first] = [op = names.second](Site& site) { return call(op, {site[0]}); };
  }
  for (const auto& names : Names{{"Add", "add"},
                                 {"And", "logical_and"},
                                 {"BitwiseAnd", "bitwise_and"},
                                 {"BitwiseOr", "bitwise_or"},
                                 {"BitwiseXor", "bitwise_xor"},
                                 {"Div", "divide"},
                                 {"Equal", "equal"},
                                 {"Greater", "greater"},
                                 {"GreaterOrEqual", "greater_equal"},
                                 {"Less", "less"},
                                 {"LessOrEqual", "less_equal"},
                                 {"Mul", "multiply"},
                                 {"Or", "logical_or"},
                                 {"Sub", "subtract"},
                                 {"Xor", "logical_xor"}}) {
    table[names.first] = [op = names.second](Site& site) { return call(op, {site[0], secondOperand(site)}); };
  }
  for (const auto& names : Names{{"Max", "maximum"}, {"Min", "minimum"}}) {
    table[names.first] = [op = names.second](Site& site) { return combineAll(op, site.tensors()); };
  }
}

void addActivations(Converters& table) {
  table["Celu"] = [](Site& site) {
    const Term x = site[0];
    const double alpha = site.real("alpha", 1);
    if (alpha == 1) return call("nn.elu", {x});
    const Term curve = alpha > 0 ? call("nn.elu", {x / alpha}) : call("exp", {x / alpha}) - 1;
    return call("where", {x > 0, x, curve * alpha});
  };
  table["Elu"] = [](Site& site) { return call("nn.elu", {site[0]}, {{"alpha", site.real("alpha", 1)}}); };
  table["Selu"] = [](Site& site) {
    const Term elu = call("nn.elu", {site[0]}, {{"alpha", site.real("alpha", 1.6732632)}});
    return elu * site.real("gamma", 1.050701);
  };
  table["Gelu"] = table["com.microsoft::Gelu"] = convertGelu;
  table["com.microsoft::BiasGelu"] = [](Site& site) { return call("nn.gelu", {site[0] + site[1]}); };
  table["com.microsoft::FastGelu"] = [](Site& site) {
    return call("nn.gelu", {site.has(1) ? site[0] + site[1] : site[0]}, {{"approximate", "tanh"}});
  };
  table["com.microsoft::QuickGelu"] = [](Site& site) { return swish(site[0], site.real("alpha", 1.702)); };
  table["GeGLU"] = [](Site& site) { return convertGelu(site) * site[1]; };
  table["HardSigmoid"] = [](Site& site) {
    return call("nn.hard_sigmoid", {site[0]}, {{"alpha", site.real("alpha", 0.2)}, {"beta", site.real("beta", 0.5)}});
  };
  table["LeakyRelu"] = [](Site& site) {
    return call("nn.leaky_relu", {site[0]}, {{"alpha", site.real("alpha", 0.01)}});
  };
  table["PRelu"] = convertPRelu;
  table["Shrink"] = [](Site& site) {
    const Term x = isFloat(site[0].dtype()) ? site[0] : site[0].cast(DType::F64);
    const double bias = site.real("bias", 0);
    const double threshold = site.real("lambd", 0.5);
    const Term above = call("where", {x > threshold, x - bias, x.scalar(0)});
    return call("where", {x < -threshold, x + bias, above}).cast(site[0].dtype());
  };
  table["Swish"] = convertSwish;
  table["SwiGLU"] = [](Site& site) { return convertSwish(site) * site[1]; };
  table["ThresholdedRelu"] = [](Site& site) {
    const Term x = site[0];
    return call("where", {x > site.real("alpha", 1), x, x.scalar(0)});
  };
  // The others are one operator each, which rounds once by itself.
  for (const char* type : {"Celu", "GeGLU", "LeakyRelu", "Selu", "Shrink", "SwiGLU", "Swish", "ThresholdedRelu",
                           "com.microsoft::BiasGelu", "com.microsoft::FastGelu", "com.microsoft::QuickGelu"}) {
    table[type] = roundedOnce(table[type]);
  }
}

}  // namespace

void addElementwise(Converters& table) {
  addDirectCalls(table);
  addActivations(table);
  table["BitCast"] = [](Site& site) { return call("reinterpret", {site[0]}, {{"dtype", site.dtype("to")}}); };
  table["BitShift"] = [](Site& site) {
    site.attribute("direction");
    return call(site.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? "left_shift" : "right_shift",
                {site[0], site[1]});
  };
  table["Cast"] = [](Site& site) { return castTo(site, decodedAt(site, 0), elementTypeIn(site, "to")); };
  table["CastLike"] = [](Site& site) { return castTo(site, decodedAt(site, 0), elementTypeAt(site, 1)); };
  table["Clip"] = convertClip;
  table["Dropout"] = convertDropout;
  table["Identity"] = [](Site& site) { return site.inputCount() == 1 ? site.inputsFrom(0).front() : site[0]; };
  table["IsInf"] = convertIsInf;
  table["Mean"] = roundedOnce([](Site& site) { return sumOfInputs(site) / static_cast<double>(site.inputCount()); });
  table["Mod"] = convertMod;
  table["Pow"] = convertPow;
  table["Reciprocal"] = [](Site& site) { return 1 / site[0]; };
  table["Round"] = [](Site& site) { return call("round", {site[0]}, {{"rounding", "TOEVEN"}}); };
  table["Sum"] = roundedOnce(sumOfInputs);
  table["Where"] = [](Site& site) { return call("where", {site[0], site[1], site[2]}); };
}

}  // namespace irc::onnx
