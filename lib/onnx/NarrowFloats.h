#pragma once

#include <string_view>

#include "Formulas.h"
#include "Model.h"

/// Between floats and the uint8 codes of a `Narrow` that has a format.
namespace irc::onnx {

/// In float32, which holds each value exactly.
Term decodedFloats(const Term& codes, Narrow narrow);

/// Rounds to nearest, with ties to even; only powers of two follow `rounding`. What is too large becomes the largest
/// number if it `saturates`, and otherwise infinity or NaN.
Term encodedFloats(const Term& x, Narrow narrow, bool saturates, std::string_view rounding);

}  // namespace irc::onnx
