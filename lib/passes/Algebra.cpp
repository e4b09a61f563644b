#include "Algebra.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <string_view>
#include <unordered_map>

#include "Common.h"
#include "irc/ops/Term.h"

namespace irc::passes {
namespace {

using Result = std::optional<Value>;

/// Larger constants are weights, and looking through one at each use would take quadratic time.
constexpr int64_t kMaxElements = 1 << 16;

/// The one value that fills a constant.
std::optional<double> uniformValue(const Node& node) {
  const Tensor* data = dataOf(node);
  if (data == nullptr || data->size() == 0 || data->size() > kMaxElements) return std::nullopt;
  const auto* bytes = static_cast<const char*>(data->data());
  const size_t step = byteSize(data->dtype());
  if (std::memcmp(bytes, bytes + step, data->bytes() - step) != 0) return std::nullopt;
  return data->real(0);
}

/// The other operand, if operand `side` is filled with `neutral` and broadcasts nothing. Float zeros differ by sign.
Result withoutNeutral(const Builder& b, const Node& node, size_t side, double neutral) {
  const Value other = node.operands[1 - side];
  const std::optional<double> value = uniformValue(b[node.operands[side]]);
  if (value != neutral || b[other].type != node.type) return std::nullopt;
  if (isFloat(node.type.dtype()) && std::signbit(*value) != std::signbit(neutral)) return std::nullopt;
  return other;
}

Result withoutNeutralOnEitherSide(const Builder& b, const Node& node, double neutral) {
  const Result left = withoutNeutral(b, node, 1, neutral);
  return left ? left : withoutNeutral(b, node, 0, neutral);
}

// -0 + 0 is 0, so it is -0 that leaves every sum alone.
Result simplifyAdd(Builder& b, const Node& node) { return withoutNeutralOnEitherSide(b, node, -0.0); }
Result simplifySubtract(Builder& b, const Node& node) { return withoutNeutral(b, node, 1, 0); }
Result simplifyMultiply(Builder& b, const Node& node) { return withoutNeutralOnEitherSide(b, node, 1); }
Result simplifyDivide(Builder& b, const Node& node) { return withoutNeutral(b, node, 1, 1); }

Result simplifyPower(Builder& b, const Node& node) {
  if (const Result base = withoutNeutral(b, node, 1, 2)) return b.call("multiply", {*base, *base});
  return withoutNeutral(b, node, 1, 1);
}

Result undoTwice(Builder& b, const Node& node) {
  const Node& inner = b[node.operands[0]];
  return inner.op == node.op ? Result(inner.operands[0]) : std::nullopt;
}

Result applyOnce(Builder& b, const Node& node) {
  const Node& inner = b[node.operands[0]];
  return inner.op == node.op && inner.attrs == node.attrs ? Result(node.operands[0]) : std::nullopt;
}

Result simplifyWhere(Builder& b, const Node& node) {
  const std::optional<double> condition = uniformValue(b[node.operands[0]]);
  if (!condition && node.operands[1] != node.operands[2]) return std::nullopt;
  const Value picked = node.operands[condition == 0.0 ? 2 : 1];
  return b[picked].type == node.type ? Result(picked) : std::nullopt;
}

/// The bits of an integer's magnitude, or of a float's significand.
int digitsOf(DType dtype) {
  switch (dtype) {
    case DType::Bool: return 1;
    case DType::BF16: return 8;
    case DType::F16: return 11;
    case DType::F32: return 24;
    case DType::F64: return 53;
    default: return 8 * byteSize(dtype) - (isSigned(dtype) ? 1 : 0);
  }
}

bool holdsEveryValue(DType wide, DType narrow) {
  if (isFloat(narrow)) return isFloat(wide) && byteSize(wide) > byteSize(narrow);
  return digitsOf(wide) >= digitsOf(narrow) && !(isSigned(narrow) && isUnsigned(wide));
}

Result simplifyCast(Builder& b, const Node& node) {
  const Node& inner = b[node.operands[0]];
  if (inner.type == node.type) return node.operands[0];
  if (!inner.is("cast")) return std::nullopt;
  const Value source = inner.operands[0];
  const DType first = b[source].type.dtype();
  const DType middle = inner.type.dtype();
  if (!holdsEveryValue(middle, first)) return std::nullopt;
  if (first == node.type.dtype()) return source;
  // An integer wraps into a narrower one, but a float of the same value does not.
  if (isFloat(middle) != isFloat(first)) return std::nullopt;
  return b.call("cast", {source}, node.attrs);
}

Shape permutationOf(const Node& transpose) {
  const int rank = transpose.type.rank();
  Shape axes = transpose.attrs["axes"].integers();
  if (axes.empty()) {
    axes.resize(rank);
    std::iota(axes.rbegin(), axes.rend(), 0);
  }
  for (int64_t& axis : axes) axis += axis < 0 ? rank : 0;
  return axes;
}

Result simplifyTranspose(Builder& b, const Node& node) {
  const Node& inner = b[node.operands[0]];
  if (!inner.is("transpose")) return std::nullopt;
  const Shape first = permutationOf(inner);
  Shape axes = permutationOf(node);
  for (int64_t& axis : axes) axis = first[axis];
  if (std::is_sorted(axes.begin(), axes.end())) return inner.operands[0];
  return b.call("transpose", {inner.operands[0]}, {{"axes", axes}});
}

Result simplifyConcatenate(Builder& b, const Node& node) {
  const Node& parts = b[node.operands[0]];
  return parts.kind == NodeKind::Tuple && parts.operands.size() == 1 ? Result(parts.operands[0]) : std::nullopt;
}

Result simplifyPad(Builder&, const Node& node) {
  const Attr::List& widths = node.attrs["pad_width"].list();
  const bool padsNothing =
      std::all_of(widths.begin(), widths.end(), [](const Attr& pair) { return pair.extents() == Extents{0, 0}; });
  return padsNothing ? Result(node.operands[0]) : std::nullopt;
}

/// A convolution's own padding acts as 0, or as the zero point of its data.
Result absorbPad(Builder& b, const Node& node) {
  const Node& pad = b[node.operands[0]];
  if (!pad.is("nn.pad") || pad.attrs["pad_mode"].text() != "constant") return std::nullopt;
  if (pad.attrs["pad_width"].isOpen() || node.attrs["padding"].isOpen()) return std::nullopt;
  const std::optional<double> border = node.is("qnn.conv2d") ? uniformValue(b[node.operands[2]]) : 0.0;
  const std::optional<double> fill = uniformValue(b[pad.operands[1]]);
  if (!border || fill != border || Tensor::scalar(pad.type.dtype(), *fill).real(0) != *border) return std::nullopt;

  const std::string& layout = node.attrs["data_layout"].text();
  const size_t spatial = pad.type.rank() - 2;
  Shape padding = node.attrs["padding"].integers();
  if (layout.size() != spatial + 2 || padding.empty()) return std::nullopt;
  // One entry serves every side, and one per axis both of its sides.
  for (size_t i = padding.size(), given = padding.size(); i < 2 * spatial; ++i) padding.push_back(padding[i % given]);
  const std::string_view spatialAxes = std::string_view("DHW").substr(3 - spatial);
  for (size_t axis = 0; axis < layout.size(); ++axis) {
    const Shape width = pad.attrs["pad_width"].list()[axis].integers();
    if (width == Shape{0, 0}) continue;
    const size_t place = spatialAxes.find(layout[axis]);
    if (place == std::string_view::npos || width[0] < 0 || width[1] < 0) return std::nullopt;
    padding[place] += width[0];
    padding[place + spatial] += width[1];
  }
  Values operands = node.operands;
  operands[0] = pad.operands[0];
  return b.call({&node.op, 1}, std::move(operands), Attrs(node.attrs).set("padding", padding));
}

/// An open part of a constant, such as the first positions of a table, cannot be folded. It can be checked, though.
Result simplifyCheck(Builder& b, const Node& node) {
  constexpr int kMaxViews = 8;
  const Node* source = &b[node.operands[0]];
  const auto isView = [](const Node& each) {
    return each.is("strided_slice") || each.is("broadcast_to") || each.is("reshape") || each.is("expand_dims");
  };
  for (int i = 0; i < kMaxViews && isView(*source); ++i) source = &b[source->operands[0]];
  const Tensor* indices = dataOf(*source);
  if (indices == nullptr || indices->size() > kMaxElements) return std::nullopt;
  const int64_t shortest = std::ranges::min(node.attrs["extents"].extents(), {}, &Extent::min).min();
  for (int64_t i = 0; i < indices->size(); ++i) {
    if (indices->integer(i) < 0 || indices->integer(i) >= shortest) return std::nullopt;
  }
  return ops::Term(b, node.operands[0]).cast(DType::I64).value();
}

/// Rounds at each step as the operator's expansion does.
template <typename T>
Value scaleAndShift(Builder& b, const Node& norm) {
  const Type data = b.type(norm.operands[0]);
  const int64_t axis = (norm.attrs["axis"].integer() + data.rank()) % data.rank();
  Shape shape(data.rank() - axis, 1);
  shape[0] = b[norm.operands[1]].type.dim(0);
  const Tensor scale(data.dtype(), shape);
  const Tensor shift(data.dtype(), shape);
  const auto epsilon = static_cast<T>(norm.attrs["epsilon"].real());
  const bool scales = norm.attrs["scale"].flag();
  const bool centres = norm.attrs["center"].flag();
  for (int64_t c = 0; c < shape[0]; ++c) {
    const auto operand = [&](size_t i) { return static_cast<T>(b[norm.operands[i]].constant.real(c)); };
    const T factor = 1 / std::sqrt(operand(4) + epsilon) * (scales ? operand(1) : 1);
    scale.elements<T>()[c] = factor;
    shift.elements<T>()[c] = centres ? operand(2) - operand(3) * factor : -(operand(3) * factor);
  }
  const Value scaled = b.call("multiply", {norm.operands[0], b.constant(scale)});
  return b.call("add", {scaled, b.constant(shift)});
}

Result simplifyField(Builder& b, const Node& node) {
  if (node.field != 0) return std::nullopt;
  if (b[node.operands[0]].is("nn.dropout")) return b[node.operands[0]].operands[0];
  if (!b[node.operands[0]].is("nn.batch_norm")) return std::nullopt;
  const Node norm = b[node.operands[0]];
  const auto isConstant = [&](Value v) { return dataOf(b[v]) != nullptr && b[v].type.dtype() == node.type.dtype(); };
  if (!std::all_of(norm.operands.begin() + 1, norm.operands.end(), isConstant)) return std::nullopt;
  if (!norm.requirements.empty()) return std::nullopt;
  b.setLoc(norm.loc);
  if (node.type.dtype() == DType::F32) return scaleAndShift<float>(b, norm);
  if (node.type.dtype() == DType::F64) return scaleAndShift<double>(b, norm);
  return std::nullopt;
}

Result simplifyIf(Builder& b, const Node& node) {
  if (const Tensor* condition = dataOf(b[node.operands[0]])) return node.operands[condition->integer(0) != 0 ? 1 : 2];
  return node.operands[1] == node.operands[2] ? Result(node.operands[1]) : std::nullopt;
}

Result simplifyReshape(Builder& b, const Node& node, StructureCache& structures) {
  const Value operand = node.operands[0];
  if (b[operand].type == node.type) return operand;
  const Value source = isReshape(b[operand], b.nodes(), structures) ? b[operand].operands[0] : operand;
  if (b[source].type == node.type) return source;
  if (source == operand) return std::nullopt;
  // The special entries of `newshape` refer to the operand's shape, so the result's own shape is written instead.
  return b.call("reshape", {source}, {{"newshape", node.type.extents()}, {"allowzero", node.type.count().min() <= 0}});
}

using Rule = Result (*)(Builder&, const Node&);

const std::unordered_map<std::string_view, Rule>& rules() {
  static const std::unordered_map<std::string_view, Rule> kRules = {
      {"add", simplifyAdd},       {"subtract", simplifySubtract},   {"multiply", simplifyMultiply},
      {"divide", simplifyDivide}, {"power", simplifyPower},         {"negative", undoTwice},
      {"logical_not", undoTwice}, {"bitwise_not", undoTwice},       {"abs", applyOnce},
      {"clip", applyOnce},        {"nn.relu", applyOnce},           {"where", simplifyWhere},
      {"cast", simplifyCast},     {"transpose", simplifyTranspose}, {"concatenate", simplifyConcatenate},
      {"nn.pad", simplifyPad},    {"nn.conv1d", absorbPad},         {"nn.conv2d", absorbPad},
      {"nn.conv3d", absorbPad},   {"qnn.conv2d", absorbPad},        {"check_indices", simplifyCheck},
  };
  return kRules;
}

}  // namespace

std::optional<Value> applyAlgebra(Builder& b, const Node& node, StructureCache& structures) {
  if (node.kind == NodeKind::Field) return simplifyField(b, node);
  if (node.kind == NodeKind::If) return simplifyIf(b, node);
  if (node.kind != NodeKind::Op || !node.op->builtin) return std::nullopt;
  if (const auto rule = rules().find(node.op->name); rule != rules().end()) {
    if (const Result simpler = rule->second(b, node)) return simpler;
  }
  return isReshape(node, b.nodes(), structures) ? simplifyReshape(b, node, structures) : std::nullopt;
}

}  // namespace irc::passes
