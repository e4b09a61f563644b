#include "Surrogates.h"

namespace irc::ops {
namespace {

Type inferSurrogate(const Call& c) {
  const Type& value = requireDType(c, 0, kFloats);
  const Type& smooth = requireSameDType(c, 1, 0);
  requireEqual(c, broadcastShapes(c, value.extents(), smooth.extents()), value.extents(),
               [&] { return fmt::format("smooth {} does not broadcast to value {}", smooth, value); });
  return value;
}

}  // namespace

Term surrogate(const Term& value, const std::function<Term()>& smooth) {
  return te::KeepSurrogates::isActive() ? value.with("surrogate", {smooth()}) : value;
}

Expr clamped(const Expr& x, double low, double high) {
  return te::surrogate(te::clamp(x, low, high), [&] { return te::select(x > low && x < high, x, te::like(x, 0)); });
}

Expr firstMaximum(const Exprs& axes, const Expr& element) {
  const Expr best = te::reduce(te::Op::Max, axes, element);
  return te::surrogate(best, [&] {
    Extents extents;
    for (const Expr& axis : axes) extents.push_back(axis.size());
    const Expr position =
        te::cast(extents.product().max() < INT32_MAX ? DType::I32 : DType::I64, te::flatten(axes, extents));
    const Expr isBest = te::eq(element, best) || te::ne(element, element);
    const Expr picked = te::reduce(te::Op::Min, axes, te::select(isBest, position, te::highest(position.dtype())));
    return te::sum(axes, te::select(te::eq(position, picked), element, te::like(element, 0)));
  });
}

void defineSurrogate(Registry& ops) {
  define(ops, {.name = "surrogate",
               .summary = "`value`, with the gradient of `smooth`, which broadcasts to it. Without gradients, `smooth` "
                          "is never computed.",
               .inputs = {"value", "smooth"},
               .infer = inferSurrogate,
               .expand = [](Builder&, const Call& c) { return c[0]; },
               .isInline = true});
}

}  // namespace irc::ops
