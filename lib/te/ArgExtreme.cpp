#include "ArgExtreme.h"

#include "AxisLists.h"
#include "Walk.h"
#include "irc/support/Diagnostic.h"

namespace irc::te {
namespace {

constexpr int64_t kPositions = int64_t{1} << 32;

/// An int32 or int64 that is larger for the `value` that wins.
Expr rank(Op extreme, const Expr& value) {
  const DType dtype = byteSize(value.dtype()) == 8 ? DType::I64 : DType::I32;
  const auto turned = [&](const Expr& bits) { return extreme == Op::Max ? bits : !bits; };
  if (!isFloat(value.dtype())) {
    const bool usesSignBit = isUnsigned(value.dtype()) && byteSize(value.dtype()) >= 4;
    return turned(usesSignBit ? apply(Op::Xor, cast(dtype, value), lowest(dtype)) : cast(dtype, value));
  }
  const Expr bits = reinterpret(dtype, isHalf(value.dtype()) ? cast(DType::F32, value) : value);
  const Expr magnitude = apply(Op::And, bits, highest(dtype));
  return select(ne(value, value), highest(dtype), turned(select(bits < 0, -magnitude, magnitude)));
}

Expr guarded(Expr value, const Exprs& guards) {
  for (const Expr& guard : guards) value = select(guard, value, lowest(value.dtype()));
  return value;
}

Exprs copiesOf(const Exprs& axes) {
  Exprs copies;
  for (const Expr& each : axes) copies.push_back(axis(each.name(), each.size()));
  return copies;
}

/// Rank and position share one int64, so one pass finds both.
Expr inOnePass(Op extreme, const Exprs& axes, const Expr& element, const Exprs& guards) {
  Expr key = rank(extreme, element);
  if (key.dtype() == DType::I64) {
    // Such a rank leaves no room, so the key is how far it falls short of the best.
    const Exprs others = copiesOf(axes);
    const Expr best = reduce(Op::Max, others, substitute(guarded(key, guards), axes, others));
    const Expr shortfall = minimum(cast(DType::U64, best) - cast(DType::U64, minimum(key, best)), INT32_MAX);
    key = -cast(DType::I32, shortfall);
  }
  const Expr last = kPositions - 1;
  const Expr packed = apply(Op::Or, cast(DType::I64, key) << 32, last - flatten(axes, sizes(axes)));
  const Expr winner = maximum(reduce(Op::Max, axes, guarded(packed, guards)), lowest(DType::I64) + last);
  return last - apply(Op::And, winner, last);
}

}  // namespace

Expr searchExtreme(Op extreme, const Exprs& axes, const Expr& element, DType dtype, bool takesLast) {
  const Exprs others = copiesOf(axes);
  Expr found = eq(element, reduce(extreme, others, substitute(element, axes, others)));
  if (isFloat(element.dtype())) found = found || ne(element, element);
  const Expr position = cast(dtype, flatten(axes, sizes(axes)));
  const Expr otherwise = like(position, takesLast ? 0 : sizes(axes).product() - 1);
  return reduce(takesLast ? Op::Max : Op::Min, axes, select(found, position, otherwise));
}

Expr argExtreme(Op extreme, const Exprs& axes, const Expr& element, const Exprs& guards) {
  const Extent count = sizes(axes).product();
  if (count.min() >= kPositions) throw error({}, "it takes fewer than {} terms, not {}", kPositions, count);
  // A second pass could miss the extreme of sums, which may be rounded in another order each time.
  const bool searches = !element.hasReduce() && guards.empty() && count.min() > 0 && count.max() <= INT32_MAX;
  const Expr position = searches ? cast(DType::I64, searchExtreme(extreme, axes, element, DType::I32, false))
                                 : inOnePass(extreme, axes, element, guards);
  return minimum(position, maximum(count - 1, 0));
}

}  // namespace irc::te
