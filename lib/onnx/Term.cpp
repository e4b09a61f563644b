#include "Term.h"

#include <algorithm>
#include <numeric>

namespace irc::onnx {

int Term::axis(int64_t axis) const {
  if (axis < -rank() || axis >= rank()) throw error(builder_->loc(), "{} has no axis {}", type_, axis);
  return static_cast<int>(axis < 0 ? axis + rank() : axis);
}

Terms Term::fields() const {
  Terms fields;
  for (int i = 0; i < std::ssize(type_.fields()); ++i) fields.push_back(field(i));
  return fields;
}

Values valuesOf(const Terms& terms) {
  Values values;
  for (const Term& term : terms) values.push_back(term.value());
  return values;
}

Shape iota(int64_t count) {
  Shape numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

Shape joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Term call(std::string_view op, const Terms& operands, const Attrs& attrs) {
  Builder& builder = operands.front().builder();
  return {builder, builder.call(op, valuesOf(operands), attrs)};
}

Term tuple(Builder& builder, const Terms& fields) { return {builder, builder.tuple(valuesOf(fields))}; }

Term full(const Term& value, const Shape& shape) {
  return call("full", {reshape(value, {})}, {{"shape", shape}, {"dtype", value.dtype()}});
}

Term concatenate(const Terms& parts, int64_t axis) {
  const Term& first = parts.front();
  return parts.size() == 1 ? first : call("concatenate", {tuple(first.builder(), parts)}, {{"axis", axis}});
}

Term stack(const Terms& parts, int64_t axis) {
  return call("stack", {tuple(parts.front().builder(), parts)}, {{"axis", axis}});
}

Term pick(const Term& x, int64_t axis, int64_t index) {
  if (index < 0 || index >= x.dim(axis)) {
    throw error(x.builder().loc(), "index {} is outside axis {} of {}", index, axis, x.type());
  }
  Shape rest = x.shape();
  rest.erase(rest.begin() + x.axis(axis));
  return reshape(slice(x, axis, index, index + 1), rest);
}

Term cast(const Term& x, DType dtype) { return x.dtype() == dtype ? x : call("cast", {x}, {{"dtype", dtype}}); }

Term widened(const Term& x) { return isHalf(x.dtype()) ? cast(x, DType::F32) : x; }

Term reshape(const Term& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  // Relay gives negative extents meanings of their own.
  if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 0; })) {
    throw error(x.builder().loc(), "cannot reshape {} to {}", x.type(), shapeText(shape));
  }
  Builder& builder = x.builder();
  // Made for a constant too, because the call checks the shape.
  const Term result = call("reshape", {x}, {{"newshape", shape}, {"allowzero", std::ranges::count(shape, 0) > 0}});
  const Tensor data = x.constant();
  return data.defined() ? Term(builder, builder.constant(data.reshaped(shape))) : result;
}

Term transpose(const Term& x, const Shape& axes) {
  return axes == iota(x.rank()) ? x : call("transpose", {x}, {{"axes", axes}});
}

Term broadcast(const Term& x, const Shape& shape) {
  return x.shape() == shape ? x : call("broadcast_to", {x}, {{"shape", shape}});
}

Term slice(const Term& x, int64_t axis, int64_t begin, int64_t end) {
  if (begin == 0 && end == x.dim(axis)) return x;
  return call("strided_slice", {x},
              {{"begin", Shape{begin}}, {"end", Shape{end}}, {"strides", Shape{1}}, {"axes", Shape{x.axis(axis)}}});
}

Term scaled(const Term& x, double factor) {
  if (factor == 1) return x;
  return isFloat(x.dtype()) ? x * factor : cast(cast(x, DType::F64) * factor, x.dtype());
}

Term reduce(std::string_view op, const Term& x, const Shape& axes, bool keepDims) {
  return axes.empty() ? x : call(op, {x}, {{"axis", axes}, {"keepdims", keepDims}});
}

Term alongAxis(const Term& vector, int axis, int rank) {
  if (vector.size() == 1) return reshape(vector, {});
  return reshape(vector, joined({vector.size()}, Shape(rank - axis - 1, 1)));
}

Term matmul(const Term& a, const Term& b) {
  if (a.rank() == 0 || b.rank() == 0 || a.dim(-1) != b.dim(b.rank() == 1 ? 0 : -2)) {
    throw error(a.builder().loc(), "cannot multiply the matrices {} and {}", a.type(), b.type());
  }
  if (a.rank() >= 2 && b.rank() == 2) return call("nn.matmul", {a, b}, {{"units", b.dim(1)}});
  if (a.rank() == 3 && b.rank() == 3) return call("nn.batch_matmul", {a, b});
  const bool rows = a.rank() > 1;
  const bool columns = b.rank() > 1;
  const std::string equation = fmt::format("...{0}k,...k{1}->...{0}{1}", rows ? "m" : "", columns ? "n" : "");
  return call("einsum", {tuple(a.builder(), {a, b})}, {{"equation", equation}});
}

}  // namespace irc::onnx
