#pragma once

#include <string_view>
#include <vector>

#include "irc/ir/Builder.h"

namespace irc::ops {

/// A value together with its builder and type, so that expansions and importers read like formulas. It calls the
/// built-in operators, and throws `Error` at the builder's location where they would.
class Term {
 public:
  /// No value, as for an optional input that is left out.
  Term() = default;
  Term(Builder& builder, Value value) : builder_(&builder), value_(value), type_(builder.type(value)) {}

  explicit operator bool() const { return builder_ != nullptr; }
  operator Value() const { return value_; }
  Value value() const { return value_; }
  Builder& builder() const { return *builder_; }

  const Type& type() const { return type_; }
  DType dtype() const { return type_.dtype(); }
  const Shape& shape() const { return type_.shape(); }
  int rank() const { return type_.rank(); }
  int64_t size() const { return type_.size(); }
  /// `axis` counted from the front; a negative one counts from the end.
  int axis(int64_t axis) const;
  int64_t dim(int64_t axis) const { return extent(axis).value(); }
  /// The extents of the axes from `first` up to `last`.
  Shape dims(int first, int last) const { return extents(first, last).values(); }
  // Like `shape`, `dims`, `dim` and `size`, but they may be open.
  Extents extents() const { return type_.extents(); }
  Extents extents(int first, int last) const;
  Extent extent(int64_t axis) const { return type_.extent(this->axis(axis)); }
  Extent count() const { return type_.count(); }
  /// Undefined unless this is a constant with data.
  Tensor constant() const { return (*builder_)[value_].constant; }

  Term field(int index) const { return {*builder_, builder_->field(value_, index)}; }
  std::vector<Term> fields() const;
  /// A constant of the same dtype.
  Term scalar(double value) const { return {*builder_, builder_->scalar(dtype(), value)}; }
  /// `op` with this as its first operand.
  Term call(std::string_view op, const Attrs& attrs = {}) const { return with(op, {}, attrs); }
  Term with(std::string_view op, Values others, const Attrs& attrs = {}) const;

  // These add no node where it would change nothing.
  Term cast(DType dtype) const;
  Term reshape(const Extents& shape) const;
  /// A vector, shaped to broadcast along `axis` of a tensor of `rank`. One element becomes a scalar.
  Term along(int axis, int rank) const;
  /// The elements from `begin` up to `end` along `axis`.
  Term slice(int64_t axis, const Extent& begin, const Extent& end) const;

 private:
  Builder* builder_ = nullptr;
  Value value_;
  Type type_;
};

#define IRC_TERM_OPERATOR(symbol, op)                                                        \
  inline Term operator symbol(const Term& a, const Term& b) { return a.with(op, {b}); }      \
  inline Term operator symbol(const Term& a, double b) { return a.with(op, {a.scalar(b)}); } \
  inline Term operator symbol(double a, const Term& b) { return b.scalar(a).with(op, {b}); }
IRC_TERM_OPERATOR(+, "add")
IRC_TERM_OPERATOR(-, "subtract")
IRC_TERM_OPERATOR(*, "multiply")
IRC_TERM_OPERATOR(/, "divide")
IRC_TERM_OPERATOR(<, "less")
IRC_TERM_OPERATOR(>, "greater")
#undef IRC_TERM_OPERATOR

}  // namespace irc::ops
