#pragma once

#include "irc/passes/Pass.h"

namespace irc {

/// Turns dequantize, float operators, quantize into integer operators, where that provably stays within one step of the
/// float graph. An elementwise function of one quantized value keeps exactly its result.
Module fakeQuantToInteger(const Module& module, const PassContext& context);

}  // namespace irc
