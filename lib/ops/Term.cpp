#include "irc/ops/Term.h"

#include <algorithm>
#include <utility>

#include "support/Limits.h"

namespace irc::ops {

int Term::axis(int64_t axis) const {
  if (axis < -rank() || axis >= rank()) throw error(builder_->loc(), "{} has no axis {}", type_, axis);
  return static_cast<int>(axis < 0 ? axis + rank() : axis);
}

Extents Term::extents(int first, int last) const {
  const Extents all = extents();
  return {all.begin() + first, all.begin() + last};
}

std::vector<Term> Term::fields() const {
  std::vector<Term> fields;
  for (int i = 0; i < std::ssize(type_.fields()); ++i) fields.push_back(field(i));
  return fields;
}

Term Term::with(std::string_view op, Values others, const Attrs& attrs) const {
  others.insert(others.begin(), value_);
  return {*builder_, builder_->call(op, std::move(others), attrs)};
}

Term Term::cast(DType dtype) const { return dtype == this->dtype() ? *this : call("cast", {{"dtype", dtype}}); }

Term Term::reshape(const Extents& extents) const {
  if (extents == this->extents()) return *this;
  if (extents.isOpen() || type_.isOpen()) return call("reshape", {{"newshape", extents}, {"allowzero", true}});
  const Shape shape = extents.values();
  // The operator gives negative extents meanings of their own.
  if (std::any_of(shape.begin(), shape.end(), [](int64_t extent) { return extent < 0; }) ||
      elementCount(shape) != size()) {
    throw error(builder_->loc(), "cannot reshape {} to {}", type_, shapeText(shape));
  }
  checkShape(dtype(), shape, builder_->loc());
  if (const Tensor data = constant(); data.defined()) return {*builder_, builder_->constant(data.reshaped(shape))};
  return call("reshape", {{"newshape", shape}, {"allowzero", size() == 0}});
}

Term Term::along(int axis, int rank) const {
  if (count() == 1) return reshape({});
  Extents shape(std::max(rank - axis, 1), 1);
  shape[0] = count();
  return reshape(shape);
}

Term Term::slice(int64_t axis, const Extent& begin, const Extent& end) const {
  if (begin == 0 && end == extent(axis)) return *this;
  return call("strided_slice", {{"begin", begin}, {"end", end}, {"strides", 1}, {"axes", this->axis(axis)}});
}

}  // namespace irc::ops
