#pragma once

#include <optional>

#include "irc/te/Expr.h"

namespace irc::onnx {

/// The extent that an integer or bool expression of extents and numbers is. Unlike `te::asExtent`, it follows the
/// detours that exporters take: through int32, through conditions, and through floats, as in `floor(float(n) * 0.5)`.
/// It takes extents to be small enough that int32 does not wrap around, and that float32 holds them.
std::optional<Extent> formulaOf(const te::Expr& e);

}  // namespace irc::onnx
