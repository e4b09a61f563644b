#include "FakeQuantToInteger.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "Common.h"
#include "QuantizedValues.h"
#include "irc/interp/Interpreter.h"
#include "pattern/GraphEdit.h"

// A region is: dequantized operands, at most one step of arithmetic, operators that commute with rounding, quantize.
// Only the arithmetic can differ from the float graph. Two reals less than 1 apart round to integers at most 1 apart,
// so each rule adds up what can separate the two before that last rounding, in output steps, and refuses if that
// nears 1.
namespace irc::passes {
namespace {

constexpr double kRoundoff = 0x1p-24;
constexpr double kMaxDrift = 0.9;
constexpr double kMaxSum = std::numeric_limits<int32_t>::max();

template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw StaysInFloat{fmt::format(format, std::forward<Args>(args)...)};
}

void requireDrift(double steps) {
  if (!(steps <= kMaxDrift)) refuse("integers could be {:.2g} output steps from the floats before rounding", steps);
}

/// A scalar for one value, else a vector.
Value constantOf(Builder& b, DType dtype, const std::vector<double>& values) {
  return b.constant(Tensor::fromReals(dtype, values.size() == 1 ? Shape{} : Shape{std::ssize(values)}, values));
}

/// The scale and the zero point, as operands.
Values operandsOf(Builder& b, const Grid& grid) {
  return {constantOf(b, DType::F32, grid.scales), constantOf(b, DType::I32, grid.zeros)};
}

Values joined(Values first, const Values& second, const Values& third = {}, const Values& fourth = {}) {
  for (const Values* more : {&second, &third, &fourth}) first.insert(first.end(), more->begin(), more->end());
  return first;
}

bool isContraction(const Node& node) {
  return node.is("nn.conv2d") || node.is("nn.conv2d_transpose") || node.is("nn.dense") || node.is("nn.matmul") ||
         node.is("nn.batch_matmul");
}

/// For each index of `axis`, the sum of the weights' distances from their zero point.
std::vector<double> weightSums(const Tensor& weights, int axis, const Grid& grid) {
  const int64_t channels = weights.shape()[axis], run = denseStrides(weights.shape())[axis];
  // Flipping the top bit orders signed bytes as unsigned ones.
  const int flip = -lowestByte(weights.dtype());
  const std::span<const uint8_t> bytes = weights.elements<const uint8_t>();
  std::vector<double> sums(channels);
  for (int64_t start = 0, channel = 0; start < std::ssize(bytes); start += run) {
    const int zero = static_cast<int>(grid.zero(channel)) + flip;
    int64_t sum = 0;
    for (const uint8_t byte : bytes.subspan(start, run)) sum += std::abs((byte ^ flip) - zero);
    sums[channel] += static_cast<double>(sum);
    if (++channel == channels) channel = 0;
  }
  return sums;
}

/// Builds the integer form of the region that one `qnn.quantize` closes, or throws `StaysInFloat`.
class Region {
 public:
  Region(const Function& fn, const std::vector<Values>& users, QuantizedValues& values, Value quantize, Builder& b)
      : fn_(fn), users_(users), values_(values), root_(quantize), quantize_(fn[quantize]), b_(b) {}

  Value build() {
    if (fn_[quantize_.operands[1]].type.count() != 1 || fn_[quantize_.operands[2]].type.count() != 1) {
      refuse("the result is quantized per channel");
    }
    Value core = quantize_.operands[0];
    Values tail;
    while (!values_.find(core) && tail.size() < kMaxMoves && (isClamp(fn_[core]) || isMove(fn_[core]))) {
      tail.push_back(core);
      core = fn_[core].operands[0];
    }
    Value result;
    if (values_.find(core)) {
      result = rescale(operand(core), std::any_of(tail.begin(), tail.end(), [&](Value v) { return isMove(fn_[v]); }));
    } else {
      for (Value value : joined(tail, {core})) requireOneUse(value);
      result = arithmetic(fn_[core], tail.empty());
    }
    for (auto step = tail.rbegin(); step != tail.rend(); ++step) result = afterRounding(fn_[*step], result);
    return result;
  }

 private:
  DType outType() const { return quantize_.type.dtype(); }
  Grid outGrid() { return values_.gridOf(root_); }
  Grid gridOf(const Dequantized& value) { return values_.gridOf(value.dequantize); }
  bool tiesToEven() const { return quantize_.attrs["rounding"] == "TOEVEN"; }

  bool isMove(const Node& node) {
    return movesElements(node, fn_) || (node.is("nn.pad") && values_.constants().scalar(node.operands.back()));
  }

  bool isClamp(const Node& node) {
    if (node.is("clip")) return node.attrs["a_min"].real() <= node.attrs["a_max"].real();
    if (!node.is("maximum") && !node.is("minimum")) return node.is("nn.relu");
    const std::optional<double> limit = values_.constants().scalar(node.operands[1]);
    return limit && !std::isnan(*limit) && fn_[node.operands[0]].type == node.type;
  }

  void requireOneUse(Value value) const {
    if (users_[value.id].size() > 1) refuse("the float value at {} has another use", fn_[value].loc.str());
  }

  Dequantized operand(Value value, bool perChannel = false) {
    const std::optional<Dequantized> found = values_.find(value);
    if (!found) refuse("the operand at {} is not a dequantized 8-bit value", fn_[value].loc.str());
    if (found->axis && !perChannel) refuse("the operand at {} is quantized per channel", fn_[value].loc.str());
    return *found;
  }

  Value quantize(Builder& b, Value real) {
    return b.call("qnn.quantize", joined({real}, operandsOf(b, outGrid())), quantize_.attrs);
  }

  /// The result of `make` on every element of `input`.
  Tensor evaluate(const Tensor& input, const std::function<Value(Builder&, Value)>& make) const {
    Builder b(fn_.registry());
    return interpret(*b.finish(make(b, b.param("x", Type::of(input)))), {&input, 1}).front();
  }

  Tensor tableOf(DType dtype, const std::function<Value(Builder&, Value)>& make) const {
    std::vector<int64_t> bytes(256);
    std::iota(bytes.begin(), bytes.end(), lowestByte(dtype));
    return evaluate(Tensor::fromIntegers(dtype, {256}, bytes), make);
  }

  double quantized(double real) {
    return evaluate(Tensor::scalar(DType::F32, real), [&](Builder& b, Value x) { return quantize(b, x); }).real(0);
  }

  /// A `Grid` has positive scales, so quantizing keeps the order, and can come before a clamp or a move as well as
  /// after.
  Value afterRounding(const Node& node, Value integers) {
    if (node.is("nn.pad")) {
      const double fill = quantized(*values_.constants().scalar(node.operands.back()));
      return b_.call("nn.pad", {integers, b_.scalar(DType::I32, fill)}, node.attrs);
    }
    if (!isClamp(node)) return repeatOn(b_, node, integers);
    double low = lowestByte(outType()), high = highestByte(outType());
    if (node.is("clip")) {
      low = quantized(node.attrs["a_min"].real());
      high = quantized(node.attrs["a_max"].real());
    } else {
      (node.is("minimum") ? high : low) =
          quantized(node.is("nn.relu") ? 0 : *values_.constants().scalar(node.operands[1]));
    }
    if (low == lowestByte(outType()) && high == highestByte(outType())) return integers;
    return b_.call("clip", {integers}, {{"a_min", low}, {"a_max", high}});
  }

  Value requantize(Builder& b, Value integers, const Grid& from, int axis = -1) {
    // Fixed point is the one way to send ties away from zero as `qnn.quantize` does; float is faster.
    return b.call("qnn.requantize", joined({integers}, operandsOf(b, from), operandsOf(b, outGrid())),
                  {{"axis", axis},
                   {"rounding", tiesToEven() ? "TOEVEN" : "TONEAREST"},
                   {"compute_dtype", tiesToEven() ? "float32" : "int64"},
                   {"out_dtype", outType()}});
  }

  /// No arithmetic: the result is exact.
  Value rescale(const Dequantized& input, bool movesLater) {
    const Grid from = gridOf(input), to = outGrid();
    const Value integers = values_.integers(b_, input);
    if (values_.dtype(input) == outType() && from.scales == to.scales && from.zeros == to.zeros) return integers;
    const auto inFloat = [&](Builder& b, Value q) {
      return quantize(b, b.call("qnn.dequantize", joined({q}, operandsOf(b, from))));
    };
    const auto inIntegers = [&](Builder& b, Value q) { return requantize(b, q, from); };
    const DType dtype = values_.dtype(input);
    if (tableOf(dtype, inFloat).identical(tableOf(dtype, inIntegers))) return inIntegers(b_, integers);
    if (input.moves.empty() && !movesLater) refuse("qnn.requantize rounds some value otherwise; a table is exact");
    return inFloat(b_, integers);
  }

  Value arithmetic(const Node& node, bool last) {
    if (node.kind == NodeKind::Param || node.kind == NodeKind::Constant)
      refuse("it does not start at a qnn.dequantize");
    if (node.kind != NodeKind::Op || !node.op->builtin) refuse("a user's operator or a call has no integer form");
    for (const char* name : {"abs", "erf", "exp", "log", "rsqrt", "sigmoid", "sqrt", "tanh"}) {
      // These may give NaN, which a clamp keeps but its integer form would not.
      if (node.is(name) && last) return unary(node);
    }
    if (isContraction(node)) return contraction(node, nullptr, {});
    for (size_t i = 0; i < (node.is("add") ? 2 : node.is("nn.bias_add") ? 1 : 0); ++i) {
      if (!isContraction(fn_[node.operands[i]])) continue;
      requireOneUse(node.operands[i]);
      return contraction(fn_[node.operands[i]], &node, node.operands[1 - i]);
    }
    if (node.is("add") || node.is("subtract") || node.is("multiply")) return binary(node);
    if (node.is("concatenate") && fn_[node.operands[0]].kind == NodeKind::Tuple) return concatenate(node);
    if (node.is("mean") || node.is("nn.avg_pool2d") || node.is("nn.global_avg_pool2d") ||
        node.is("nn.adaptive_avg_pool2d")) {
      return average(node);
    }
    refuse("{} has no integer form here", node.op->name);
  }

  /// The `qnn` operator is defined as the very graph that it replaces, with ties away from zero.
  Value unary(const Node& node) {
    const Dequantized input = operand(node.operands[0]);
    const std::string name = "qnn." + node.op->name;
    if (values_.dtype(input) != outType()) refuse("{} cannot change {} to {}", name, values_.dtype(input), outType());
    if (tiesToEven()) {
      const Grid from = gridOf(input);
      const Tensor inFloat = tableOf(outType(), [&](Builder& b, Value q) {
        return quantize(b, repeatOn(b, node, b.call("qnn.dequantize", joined({q}, operandsOf(b, from)))));
      });
      const Tensor inIntegers = tableOf(outType(), [&](Builder& b, Value q) {
        return b.call(name, joined({q}, operandsOf(b, from), operandsOf(b, outGrid())));
      });
      if (!inFloat.identical(inIntegers)) refuse("{} rounds some tie otherwise; a table is exact", name);
    }
    const Values &in = fn_[input.dequantize].operands, &out = quantize_.operands;
    return b_.call(name, {values_.integers(b_, input), in[1], in[2], out[1], out[2]});
  }

  /// With a `rounding` these operators round once and give exactly the float graph's result. Without one a sum rounds
  /// each side, which keeps within a step but adds noise at every residual connection.
  Value binary(const Node& node) {
    const Dequantized left = operand(node.operands[0]), right = operand(node.operands[1]);
    const std::string name = node.is("multiply") ? "qnn.mul" : "qnn." + node.op->name;
    if (values_.dtype(left) != outType()) refuse("{} cannot change {} to {}", name, values_.dtype(left), outType());
    return b_.call(name,
                   joined({values_.integers(b_, left), values_.integers(b_, right)}, operandsOf(b_, gridOf(left)),
                          operandsOf(b_, gridOf(right)), operandsOf(b_, outGrid())),
                   {{"rounding", quantize_.attrs["rounding"]}});
  }

  Value concatenate(const Node& node) {
    Values parts, scales, zeros;
    for (Value part : fn_[node.operands[0]].operands) {
      const Dequantized input = operand(part);
      if (values_.dtype(input) != outType()) refuse("the dtypes differ");
      const Grid grid = gridOf(input);
      requireDrift(8 * kRoundoff * 255 * grid.scale() / outGrid().scale());
      const Values parameters = operandsOf(b_, grid);
      parts.push_back(values_.integers(b_, input));
      scales.push_back(parameters[0]);
      zeros.push_back(parameters[1]);
    }
    return b_.call("qnn.concatenate",
                   joined({b_.tuple(parts), b_.tuple(scales), b_.tuple(zeros)}, operandsOf(b_, outGrid())), node.attrs);
  }

  /// Integer averages truncate, so they are taken in finer steps. `qnn.avg_pool2d` would lose half a step on average.
  Value average(const Node& node) {
    const Dequantized input = operand(node.operands[0]);
    const Type& type = fn_[node.operands[0]].type;
    if (type.count() == 0 || node.type.count() == 0) refuse("there is nothing to average");
    if (mayCombineNone(node, type)) refuse("there may be nothing to average");
    Extent most = floorDiv(type.count(), node.type.count());
    if (node.is("nn.avg_pool2d")) {
      const Shape window = node.attrs["pool_size"].integers();
      most = window.front() * window.back();
    } else if (node.is("nn.adaptive_avg_pool2d")) {
      most = 1;
      for (int axis = 0; axis < type.rank(); ++axis) {
        const Extent own = type.extent(axis), windows = node.type.extent(axis);
        most *= floorDiv(own, windows) + (floorMod(own, windows) == 0 ? 0 : 2);
      }
    }
    const auto count = static_cast<double>(most.max());
    const Grid from = gridOf(input);
    const double fineness = std::exp2(std::min(12.0, std::floor(std::log2(kMaxSum / (255 * count)))));
    if (fineness < 1) refuse("a sum of {} values may not fit in int32", count);
    requireDrift((1 / fineness + (std::log2(count) + 8) * kRoundoff * 255) * from.scale() / outGrid().scale());
    Value steps = b_.call("cast", {values_.integers(b_, input)}, {{"dtype", DType::I32}});
    steps = b_.call("subtract", {steps, b_.scalar(DType::I32, from.zero())});
    steps = b_.call("multiply", {steps, b_.scalar(DType::I32, fineness)});
    return requantize(b_, repeatOn(b_, node, steps), {{from.scale() / fineness}, {0}});
  }

  /// The axis that holds the output channels, in the weight and in the result.
  std::pair<int, int> channelAxes(const Node& node) const {
    const int last = node.type.rank() - 1, weightRank = fn_[node.operands[1]].type.rank();
    if (node.is("nn.matmul") && (weightRank != 2 || node.attrs["transpose_a"].flag())) {
      refuse("qnn.dense takes rows times one matrix");
    }
    if (node.is("nn.dense")) return {0, last};
    if (node.is("nn.matmul") || node.is("nn.batch_matmul")) {
      return {weightRank - (node.attrs["transpose_b"].flag() ? 2 : 1), last};
    }
    const std::string& kernel = node.attrs["kernel_layout"].text();
    const std::string& result = node.attrs[node.attrs["out_layout"] == "" ? "data_layout" : "out_layout"].text();
    if (kernel.size() != 4 || result.size() != 4) refuse("the layout is blocked");
    return {static_cast<int>(kernel.find('O')), static_cast<int>(result.find('C'))};
  }

  /// Per output channel, the constant that `sum` adds to `product`.
  std::vector<double> biasOf(const Node& sum, const Type& product, Value bias, int axis) {
    const Tensor* data = values_.constants().tensor(bias);
    if (!data) refuse("the bias is not a constant");
    const Type& type = fn_[bias].type;
    const int fromEnd = axis - product.rank();
    const bool along = sum.is("nn.bias_add")
                           ? (sum.attrs["axis"].integer() - axis) % product.rank() == 0
                           : type.size() == 1 || (type.rank() >= -fromEnd && type.dim(fromEnd) == type.size());
    if (!along || sum.type != product) refuse("the bias {} is not one value per output channel", type);
    std::vector<double> values(product.dim(axis));
    for (int64_t c = 0; c < std::ssize(values); ++c) values[c] = data->real(data->size() == 1 ? 0 : c);
    return values;
  }

  Value contraction(const Node& node, const Node* sum, Value bias) {
    const Dequantized data = operand(node.operands[0]), weight = operand(node.operands[1], !node.is("nn.batch_matmul"));
    const Type& weightType = fn_[node.operands[1]].type;
    if (node.type.dtype() != DType::F32 || weightType.count() == 0) refuse("it is no float32 sum of products");
    const auto [weightAxis, axis] = channelAxes(node);
    const Extent columns = node.type.extent(axis);
    if (columns.isOpen() && (sum || weight.axis)) refuse("its channels differ, and their number is open");
    // Channels that are all alike count as one.
    const int64_t channels = columns.isOpen() ? 1 : columns.value();
    const bool oneChannelEach = weightType.extent(weightAxis) == columns;
    if (weight.axis && (weight.axis != weightAxis || !oneChannelEach)) {
      refuse("the weight's scales do not go by output channel");
    }
    const Grid x = gridOf(data), w = gridOf(weight), out = outGrid();
    const Extent depth =
        floorDiv(weightType.count(), columns * (node.is("nn.batch_matmul") ? weightType.extent(0) : 1));
    const auto terms = static_cast<double>(depth.max());
    const Tensor* known = weight.moves.empty() && oneChannelEach ? dataOf(fn_[values_.source(weight)]) : nullptr;
    const std::vector<double> sums =
        known ? weightSums(*known, weightAxis, w) : std::vector<double>(channels, 255 * terms);

    std::vector<double> offsets = sum ? biasOf(*sum, node.type, bias, axis) : std::vector<double>(channels);
    Grid products{{}, {0}};
    for (double scale : w.scales) products.scales.push_back(static_cast<float>(x.scale() * scale));
    for (int64_t c = 0; c < channels; ++c) {
      const double exact = offsets[c] / products.scale(c);
      offsets[c] = std::round(exact);
      const double reach = 255 * sums[c] + std::abs(offsets[c]);
      if (!(reach <= kMaxSum)) refuse("a sum may reach {}, which int32 does not hold", reach);
      // The float graph may add in any order; in pairs, each term is rounded once per level of the tree.
      const double floatNoise = (std::log2(terms) + 10) * kRoundoff * reach;
      requireDrift((std::abs(exact - offsets[c]) + floatNoise) * products.scale(c) / out.scale());
    }

    Value result = integerProduct(node, data, weight);
    if (sum) {
      const Value constant = b_.constant(Tensor::fromReals(DType::I32, {channels}, offsets));
      result = b_.call("nn.bias_add", {result, constant}, {{"axis", axis}});
    }
    return requantize(b_, result, products, axis);
  }

  Value integerProduct(const Node& node, const Dequantized& data, const Dequantized& weight) {
    Value x = values_.integers(b_, data), w = values_.integers(b_, weight);
    std::string name = "qnn." + node.op->name.substr(3);
    Attrs attrs = node.attrs;
    if (node.is("nn.matmul")) {
      if (!attrs["transpose_b"].flag()) w = b_.call("transpose", {w}, {{"axes", Shape{1, 0}}});
      name = "qnn.dense";
      attrs = {{"units", node.type.extent(-1)}};
    } else if (node.is("nn.batch_matmul")) {
      if (attrs["transpose_a"].flag()) x = b_.call("transpose", {x}, {{"axes", Shape{0, 2, 1}}});
      if (!attrs["transpose_b"].flag()) w = b_.call("transpose", {w}, {{"axes", Shape{0, 2, 1}}});
      attrs = {{"transpose_b", true}};
    }
    const Values left = operandsOf(b_, gridOf(data)), right = operandsOf(b_, gridOf(weight));
    return b_.call(name, {x, w, left[1], right[1], left[0], right[0]}, attrs.set("out_dtype", DType::I32));
  }

  const Function& fn_;
  const std::vector<Values>& users_;
  QuantizedValues& values_;
  Value root_;
  const Node& quantize_;
  Builder& b_;
};

FunctionRef convert(const FunctionRef& ref, const PassContext& context) {
  const Function& fn = *ref;
  if (std::none_of(fn.nodes().begin(), fn.nodes().end(), [](const Node& node) { return node.is("qnn.dequantize"); })) {
    return ref;
  }
  const std::vector<Values> users = usersOf(fn);
  QuantizedValues values(fn);
  GraphEdit edit(ref);
  for (Value value{0}; value.id < fn.nodes().size(); ++value.id) {
    const Node& node = fn[value];
    if (!node.is("qnn.quantize") || !isByte(node.type.dtype())) continue;
    const Node& real = fn[node.operands[0]];
    if (real.operands.empty() || real.type.dtype() != DType::F32) continue;
    Objection objection;
    try {
      objection = edit.replace(value, [&](Builder& b) { return Region(fn, users, values, value, b).build(); });
    } catch (const StaysInFloat& refusal) {
      objection = refusal.reason;
    }
    remark(context, "fake-quant-to-integer", node.loc, "{}",
           objection ? "the region stays in float: " + *objection : "the region runs in integers");
  }
  return edit.finish();
}

}  // namespace
}  // namespace irc::passes

namespace irc {

Module fakeQuantToInteger(const Module& module, const PassContext& context) {
  return passes::mapOpenFunctions(module, context, [&](const FunctionRef& fn) { return passes::convert(fn, context); });
}

}  // namespace irc
