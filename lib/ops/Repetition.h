#pragma once

#include <functional>

#include "Formulas.h"

namespace irc::ops {

/// Gives the next carried values, then any rows to stack. It gets the step's number, and the operands of a `loop`.
using StepFunction = std::function<Terms(const Term& step, const Terms& operands)>;

/// A `loop` with `attrs` whose body is `step`. `count` is absent if the attribute `steps` is there.
inline Terms repeated(const Term& count, const Terms& operands, const Attrs& attrs, const StepFunction& step) {
  Builder& outer = operands.front().builder();
  Builder body(outer.registry(), {}, {}, outer.loc());
  const Term number(body, body.param("step", {DType::I64, {}}));
  const int64_t carried = attrs["carried"].integer();
  const Attr* scanned = attrs.find("scanned");
  Terms params;
  for (const Term& x : operands) {
    const int64_t position = std::ssize(params);
    const bool isRow = scanned != nullptr && position >= carried && position < carried + scanned->integer();
    const Type type = isRow ? Type(x.dtype(), x.extents(1, x.rank())) : x.type();
    params.emplace_back(body, body.param(fmt::format("p{}", position), type));
  }
  Values values = valuesOf(operands);
  if (count) values.insert(values.begin(), count);
  return Term(outer, outer.loop(body.finish(tuple(body, step(number, params))), values, attrs)).fields();
}

}  // namespace irc::ops
