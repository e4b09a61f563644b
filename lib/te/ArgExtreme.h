#pragma once

#include "irc/te/Expr.h"

namespace irc::te {

/// The row-major position in `axes`, as an int64, of the least or greatest `element` where all `guards` hold. A NaN
/// beats every number, and the first of equals wins. With no element at all it is 0.
Expr argExtreme(Op extreme, const Exprs& axes, const Expr& element, const Exprs& guards);

/// The same as a `dtype`, by looking for the extreme once it is known. There must be an element, and no sum in it.
Expr searchExtreme(Op extreme, const Exprs& axes, const Expr& element, DType dtype, bool takesLast);

}  // namespace irc::te
