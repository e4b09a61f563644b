#include "Formulas.h"

#include <algorithm>
#include <numeric>

namespace irc::ops {

Values valuesOf(const Terms& terms) { return {terms.begin(), terms.end()}; }

Shape iota(int64_t count) {
  Shape numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

Shape joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Extents chained(Extents front, const Extents& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

bool differ(const Extent& a, const Extent& b) { return Condition::equal(a, b).neverHolds(); }

bool differ(const Extents& a, const Extents& b) {
  return !std::ranges::equal(a, b, [](const Extent& x, const Extent& y) { return !differ(x, y); });
}

Term extentsTensor(Builder& builder, const Extents& values, const Shape& shape, DType dtype) {
  if (!values.isOpen()) return {builder, builder.constant(Tensor::fromIntegers(dtype, shape, values.values()))};
  return {builder, builder.call("extents", {}, {{"values", values}, {"shape", shape}, {"dtype", dtype}})};
}

Term number(Builder& builder, const Extent& value) { return extentsTensor(builder, {value}, {}); }

Term countingTo(Builder& builder, const Extent& count) {
  return call("arange", {number(builder, 0), number(builder, count), number(builder, 1)}, {{"stop", count}});
}

Term call(std::string_view op, const Terms& operands, const Attrs& attrs) {
  Builder& builder = operands.front().builder();
  return {builder, builder.call(op, valuesOf(operands), attrs)};
}

Term tuple(Builder& builder, const Terms& fields) { return {builder, builder.tuple(valuesOf(fields))}; }

Term full(const Term& value, const Extents& shape) {
  return call("full", {value.reshape({})}, {{"shape", shape}, {"dtype", value.dtype()}});
}

Term concatenate(const Terms& parts, int64_t axis) {
  const Term& first = parts.front();
  return parts.size() == 1 ? first : call("concatenate", {tuple(first.builder(), parts)}, {{"axis", axis}});
}

Term stack(const Terms& parts, int64_t axis) {
  return call("stack", {tuple(parts.front().builder(), parts)}, {{"axis", axis}});
}

Term pick(const Term& x, int64_t axis, int64_t index) {
  if (index < 0 || index >= x.extent(axis).max()) {
    throw error(x.builder().loc(), "index {} is outside axis {} of {}", index, axis, x.type());
  }
  Extents rest = x.extents();
  rest.erase(rest.begin() + x.axis(axis));
  return x.slice(axis, index, index + 1).reshape(rest);
}

Term section(const Term& x, int64_t axis, const Extent& begin, const Extent& size) {
  Extents shape = x.extents();
  shape[x.axis(axis)] = size;
  return x.slice(axis, maximum(begin, 0), maximum(begin + size, 0)).reshape(shape);
}

Term where(const Term& condition, const Term& then, const Term& otherwise) {
  return call("where", {condition, then, otherwise});
}

Term equals(const Term& x, double value) { return call("equal", {x, x.scalar(value)}); }

DType widestFloat(const Terms& terms) {
  const auto isDouble = [](const Term& x) { return x && x.dtype() == DType::F64; };
  return std::ranges::any_of(terms, isDouble) ? DType::F64 : DType::F32;
}

Term unroundedProduct(std::string_view op, const Term& a, const Term& b, Attrs attrs) {
  if (isHalf(a.dtype()) && b.dtype() == a.dtype()) attrs.set("out_dtype", DType::F32);
  return call(op, {a, b}, attrs);
}

Term widened(const Term& x) { return isHalf(x.dtype()) ? x.cast(DType::F32) : x; }

Term transpose(const Term& x, const Shape& axes) {
  return axes == iota(x.rank()) ? x : call("transpose", {x}, {{"axes", axes}});
}

Term moveAxis(const Term& x, int64_t from, int64_t to) {
  Shape axes = iota(x.rank());
  axes.erase(axes.begin() + x.axis(from));
  axes.insert(axes.begin() + x.axis(to), x.axis(from));
  return transpose(x, axes);
}

Term broadcast(const Term& x, const Extents& shape) {
  return x.extents() == shape ? x : call("broadcast_to", {x}, {{"shape", shape}});
}

Term scaled(const Term& x, double factor) {
  if (factor == 1) return x;
  return isFloat(x.dtype()) ? x * factor : (x.cast(DType::F64) * factor).cast(x.dtype());
}

Term reduce(std::string_view op, const Term& x, const Shape& axes, bool keepDims) {
  return axes.empty() ? x : call(op, {x}, {{"axis", axes}, {"keepdims", keepDims}});
}

Attr unitsOf(const Term& weights, int axis) { return weights.extent(axis).isOpen() ? Attr() : Attr(weights.dim(axis)); }

Term matmul(const Term& a, const Term& b) {
  if (a.rank() == 0 || b.rank() == 0 || differ(a.extent(-1), b.extent(b.rank() == 1 ? 0 : -2))) {
    throw error(a.builder().loc(), "cannot multiply the matrices {} and {}", a.type(), b.type());
  }
  if (a.rank() >= 2 && b.rank() == 2) return call("nn.matmul", {a, b}, {{"units", unitsOf(b, 1)}});
  if (a.rank() == 3 && b.rank() == 3) return call("nn.batch_matmul", {a, b});
  const bool rows = a.rank() > 1;
  const bool columns = b.rank() > 1;
  const std::string equation = fmt::format("...{0}k,...k{1}->...{0}{1}", rows ? "m" : "", columns ? "n" : "");
  return call("einsum", {tuple(a.builder(), {a, b})}, {{"equation", equation}});
}

}  // namespace irc::ops
