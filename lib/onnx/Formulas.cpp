#include "Formulas.h"

#include <algorithm>
#include <numeric>

namespace irc::onnx {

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

Term call(std::string_view op, const Terms& operands, const Attrs& attrs) {
  Builder& builder = operands.front().builder();
  return {builder, builder.call(op, valuesOf(operands), attrs)};
}

Term tuple(Builder& builder, const Terms& fields) { return {builder, builder.tuple(valuesOf(fields))}; }

Term full(const Term& value, const Shape& shape) {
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
  if (index < 0 || index >= x.dim(axis)) {
    throw error(x.builder().loc(), "index {} is outside axis {} of {}", index, axis, x.type());
  }
  Shape rest = x.shape();
  rest.erase(rest.begin() + x.axis(axis));
  return x.slice(axis, index, index + 1).reshape(rest);
}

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

Term broadcast(const Term& x, const Shape& shape) {
  return x.shape() == shape ? x : call("broadcast_to", {x}, {{"shape", shape}});
}

Term scaled(const Term& x, double factor) {
  if (factor == 1) return x;
  return isFloat(x.dtype()) ? x * factor : (x.cast(DType::F64) * factor).cast(x.dtype());
}

Term reduce(std::string_view op, const Term& x, const Shape& axes, bool keepDims) {
  return axes.empty() ? x : call(op, {x}, {{"axis", axes}, {"keepdims", keepDims}});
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
