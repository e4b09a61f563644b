#pragma once

#include <string_view>
#include <vector>

#include "irc/ir/Builder.h"

namespace irc::onnx {

/// A value together with its builder and type, so that converters read like formulas.
class Term {
 public:
  /// No value: an optional input that is left out.
  Term() = default;
  Term(Builder& builder, Value value) : builder_(&builder), value_(value), type_(builder.type(value)) {}

  explicit operator bool() const { return builder_ != nullptr; }
  Builder& builder() const { return *builder_; }
  Value value() const { return value_; }
  const Type& type() const { return type_; }
  DType dtype() const { return type_.dtype(); }
  const Shape& shape() const { return type_.shape(); }
  int rank() const { return type_.rank(); }
  int64_t size() const { return type_.size(); }
  /// A negative `axis` counts from the end. Throws `Error` if there is no such axis.
  int64_t dim(int64_t axis) const { return shape()[this->axis(axis)]; }
  /// `axis` counted from the front. Throws `Error` if there is no such axis.
  int axis(int64_t axis) const;
  /// The extents of the axes from `first` up to `last`.
  Shape dims(int first, int last) const { return {shape().begin() + first, shape().begin() + last}; }
  /// The data, if this is a constant; otherwise undefined.
  Tensor constant() const { return (*builder_)[value_].constant; }

  Term field(int index) const { return {*builder_, builder_->field(value_, index)}; }
  std::vector<Term> fields() const;
  /// A constant of the same dtype.
  Term scalar(double value) const { return {*builder_, builder_->scalar(dtype(), value)}; }

 private:
  Builder* builder_ = nullptr;
  Value value_;
  Type type_;
};
using Terms = std::vector<Term>;

Values valuesOf(const Terms& terms);
/// The numbers from 0 to `count` - 1.
Shape iota(int64_t count);
Shape joined(Shape front, const Shape& back);

/// Calls a built-in operator on at least one operand.
Term call(std::string_view op, const Terms& operands, const Attrs& attrs = {});
Term tuple(Builder& builder, const Terms& fields);
/// A tensor of `shape` that holds the one element of `value` everywhere.
Term full(const Term& value, const Shape& shape);
Term concatenate(const Terms& parts, int64_t axis);
Term stack(const Terms& parts, int64_t axis);
/// The `index`th slice along `axis`, without that axis.
Term pick(const Term& x, int64_t axis, int64_t index);

// These add no node where it would change nothing.
Term cast(const Term& x, DType dtype);
/// 16-bit floats as float32, in which ONNX takes statistics.
Term widened(const Term& x);
Term reshape(const Term& x, const Shape& shape);
Term transpose(const Term& x, const Shape& axes);
Term broadcast(const Term& x, const Shape& shape);
Term slice(const Term& x, int64_t axis, int64_t begin, int64_t end);
Term scaled(const Term& x, double factor);
/// A reduction such as "sum". With no axes, nothing is reduced.
Term reduce(std::string_view op, const Term& x, const Shape& axes, bool keepDims);
/// A vector, or one element, shaped to broadcast along `axis` of a tensor of `rank`.
Term alongAxis(const Term& vector, int axis, int rank);
/// NumPy's `matmul`.
Term matmul(const Term& a, const Term& b);

#define IRC_TERM_OPERATOR(symbol, op)                                                         \
  inline Term operator symbol(const Term& a, const Term& b) { return call(op, {a, b}); }      \
  inline Term operator symbol(const Term& a, double b) { return call(op, {a, a.scalar(b)}); } \
  inline Term operator symbol(double a, const Term& b) { return call(op, {b.scalar(a), b}); }
IRC_TERM_OPERATOR(+, "add")
IRC_TERM_OPERATOR(-, "subtract")
IRC_TERM_OPERATOR(*, "multiply")
IRC_TERM_OPERATOR(/, "divide")
IRC_TERM_OPERATOR(<, "less")
IRC_TERM_OPERATOR(>, "greater")
#undef IRC_TERM_OPERATOR

}  // namespace irc::onnx
