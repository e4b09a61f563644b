#pragma once

#include <functional>

#include "Support.h"
#include "te/Surrogate.h"

/// How a built-in operator states a gradient other than that of its formula. See te/Surrogate.h.
namespace irc::ops {

/// `value`, with the gradient of what `smooth` gives, which must broadcast to it.
Term surrogate(const Term& value, const std::function<Term()>& smooth);

/// `te::clamp`, through which the gradient passes only strictly between the bounds.
Expr clamped(const Expr& x, double low, double high);

/// The greatest `element` over `axes`. Of equal ones, just the first gets the gradient; `te::reduce` shares it out.
Expr firstMaximum(const Exprs& axes, const Expr& element);

void defineSurrogate(Registry& ops);

}  // namespace irc::ops
