#pragma once

#include <string_view>
#include <vector>

#include "irc/ops/Term.h"

/// The pieces of graph that expansions and importers share.
namespace irc::ops {

using Terms = std::vector<Term>;

Values valuesOf(const Terms& terms);
/// The numbers from 0 to `count` - 1.
Shape iota(int64_t count);
Shape joined(Shape front, const Shape& back);
Extents chained(Extents front, const Extents& back);
/// Whether they differ in every call. Where they may, the operator that needs them equal requires it.
bool differ(const Extent& a, const Extent& b);
bool differ(const Extents& a, const Extents& b);

/// A constant, unless one of `values` is open.
Term extentsTensor(Builder& builder, const Extents& values, const Shape& shape, DType dtype = DType::I64);
/// An int64 scalar.
Term number(Builder& builder, const Extent& value);

/// The int64 numbers from 0 up to `count`.
Term countingTo(Builder& builder, const Extent& count);

/// Calls a built-in operator on at least one operand.
Term call(std::string_view op, const Terms& operands, const Attrs& attrs = {});
Term tuple(Builder& builder, const Terms& fields);
/// A tensor of `shape` that holds the one element of `value` everywhere.
Term full(const Term& value, const Extents& shape);
Term concatenate(const Terms& parts, int64_t axis);
Term stack(const Terms& parts, int64_t axis);
/// The `index`th slice along `axis`, without that axis.
Term pick(const Term& x, int64_t axis, int64_t index);
/// `size` elements from `begin` on. Unlike a slice, it requires that they are there.
Term section(const Term& x, int64_t axis, const Extent& begin, const Extent& size);
Term where(const Term& condition, const Term& then, const Term& otherwise);
Term equals(const Term& x, double value);

/// float64 if any of `terms` is, else float32. Absent terms do not count.
DType widestFloat(const Terms& terms);
/// A contraction such as "nn.dense". Its sums of 16-bit floats stay float32, so that a bias or a scale can follow.
Term unroundedProduct(std::string_view op, const Term& a, const Term& b, Attrs attrs);

// These add no node where it would change nothing.
/// 16-bit floats as float32.
Term widened(const Term& x);
Term transpose(const Term& x, const Shape& axes);
Term moveAxis(const Term& x, int64_t from, int64_t to);
Term broadcast(const Term& x, const Extents& shape);
Term scaled(const Term& x, double factor);
/// A reduction such as "sum". With no axes, nothing is reduced.
Term reduce(std::string_view op, const Term& x, const Shape& axes, bool keepDims);
/// The attribute `units` of a product. It only repeats that axis, so it is left out where that is open.
Attr unitsOf(const Term& weights, int axis);
/// NumPy's `matmul`.
Term matmul(const Term& a, const Term& b);

}  // namespace irc::ops
