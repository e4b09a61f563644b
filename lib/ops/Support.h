#pragma once

#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "irc/ir/Builder.h"
#include "irc/ops/Term.h"
#include "support/Limits.h"

/// What the operator families share. The checks throw `call.error(...)` with the actual values.
namespace irc::ops {

using te::Expr;
using te::Exprs;
using Ints = std::vector<int64_t>;
using Kind = AttrKind;

/// Adds `def` as one of irc's own operators. Its expansion may spell an open extent as any that is required to equal
/// it.
void define(Registry& ops, OpDef def);

/// The dtypes that an operand may have.
struct DTypes {
  bool (*contains)(DType);
  const char* description;
};
inline constexpr DTypes kAnyDType{[](DType) { return true; }, "of any dtype"};
inline constexpr DTypes kNumbers{[](DType t) { return t != DType::Bool; }, "a float or an integer"};
inline constexpr DTypes kFloats{isFloat, "a float"};
inline constexpr DTypes kIntegers{isInteger, "an integer"};
inline constexpr DTypes kBits{[](DType t) { return !isFloat(t); }, "an integer or bool"};
inline constexpr DTypes kBools{[](DType t) { return t == DType::Bool; }, "bool"};

/// `call.require`, with a hint for the error.
void requireWithHint(const Call& call, const Condition& condition, const std::string& message, const std::string& hint);
/// Of two extents that are required to be equal, the one for the result's type, whichever way round they come.
Extent simpler(const Extent& a, const Extent& b);
/// Requires one rank and equal extents, and gives the simpler of each two.
Extents requireEqual(const Call& call, const Extents& a, const Extents& b, const std::function<std::string()>& message);
inline Condition divides(const Extent& divisor, const Extent& whole) {
  return Condition::equal(floorMod(whole, divisor), 0);
}
/// Holds unless `wanted` elements are to be picked from none.
inline Condition canPick(const Extent& wanted, const Extent& available) {
  return Condition::atMost(minimum(wanted, 1), available);
}

// Checks of an operand. Each returns its type.
const Type& requireDType(const Call& call, size_t operand, const DTypes& dtypes);
const Type& requireSameDType(const Call& call, size_t operand, size_t other);
const Type& requireRank(const Call& call, size_t operand, int rank);
const Type& requireMinRank(const Call& call, size_t operand, int rank);
const Type& requireOneElement(const Call& call, size_t operand);
/// A vector with an entry for each index of `axis` of the first operand, and of its dtype.
const Type& requireVectorAlong(const Call& call, size_t operand, int axis);

/// No extent is larger, so sums of a few values up to this cannot overflow.
inline constexpr int64_t kMaxExtent = kMaxTensorBytes;

// Checked attributes.
int64_t integerIn(const Call& call, std::string_view name, int64_t low, int64_t high = kMaxExtent);
Ints integersIn(const Call& call, std::string_view name, int64_t low, int64_t high = kMaxExtent);
Extent extentIn(const Call& call, std::string_view name, int64_t low);
Extents extentsIn(const Call& call, std::string_view name, int64_t low);
/// The attribute `extent`, which names a size that depends on data.
Extent countedExtent(const Call& call);
const std::string& oneOf(const Call& call, std::string_view name, std::initializer_list<std::string_view> choices);
/// The dtype attribute `name`, or `otherwise` if it is empty.
DType dtypeIn(const Call& call, std::string_view name, const DTypes& dtypes, std::optional<DType> otherwise = {});
/// `dtype`, which must hold every whole number up to `most` exactly.
DType requireCounts(const Call& call, DType dtype, const Extent& most);
/// `axis` counted from the front; a negative one counts from the end.
int checkedAxis(const Call& call, int64_t axis, int rank);
/// The attribute `axis`, for a tensor of `rank` or for the first operand.
int axisOf(const Call& call, int rank);
inline int axisOf(const Call& call) { return axisOf(call, call.type(0).rank()); }
/// The attribute `name`, a list without repeats, in its order.
std::vector<int> axesOf(const Call& call, std::string_view name, int rank);
/// `a * b` for extents; refuses a product that no tensor could have.
Extent checkedProduct(const Call& call, const Extent& a, const Extent& b);

/// NumPy's broadcast of two shapes, and the index of an operand's element within such a result. Only a fixed
/// extent of 1 broadcasts.
Extents broadcastShapes(const Call& call, const Extents& a, const Extents& b);
Exprs broadcastIndex(const Extents& shape, const Exprs& index);
Expr broadcastInput(const Call& call, size_t operand, const Exprs& index);
/// The value of an operand that has one element.
Expr scalarInput(const Call& call, size_t operand);
/// Whether `index` is proved to lie from `begin` up to `end`.
bool liesWithin(const Expr& index, const Extent& begin, const Extent& end);
/// A tensor of `values`: a constant, unless one is open.
Term tensorOfExtents(Builder& builder, DType dtype, const Shape& shape, const Extents& values);

template <typename List>
List slice(const List& items, size_t begin, size_t end = SIZE_MAX) {
  return List(items.begin() + begin, end < items.size() ? items.begin() + end : items.end());
}

template <typename List>
List joined(List first, const List& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

template <typename List>
List replaced(List items, size_t position, typename List::value_type item) {
  items[position] = std::move(item);
  return items;
}

/// 0, 1, ... `rank` - 1.
Ints allAxes(int rank);
/// The dtype in which several operations on `dtype` are carried out, so that a 16-bit result is rounded once.
constexpr DType workingDType(DType dtype) { return isHalf(dtype) ? DType::F32 : dtype; }
inline Expr widened(const Expr& x) { return te::cast(workingDType(x.dtype()), x); }
/// The integer that has the width of float32 or float64.
constexpr DType bitsDType(DType dtype) { return dtype == DType::F64 ? DType::I64 : DType::I32; }
/// `total / count` in the dtype of `total`, also where that cannot hold `count`.
Expr average(const Expr& total, const Expr& count);

/// The `operandType` of operators whose later operands are vectors along the first one's `axis`.
decltype(OpDef::operandType) vectorsAlongAxis(int64_t defaultAxis);
/// For `operandType`, whose attributes are as the user wrote them: the integers of one, or none.
Ints writtenIntegers(const Attrs& attrs, std::string_view name);

}  // namespace irc::ops
