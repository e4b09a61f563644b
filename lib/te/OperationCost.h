#pragma once

#include "irc/te/Expr.h"

namespace irc::te {

/// Roughly how many simple vector instructions `op` takes. Callers add what depends on the operands: the memory that
/// a load touches, and the steps of a reduction.
constexpr double operationCost(Op op) {
  switch (op) {
    case Op::Const:
    case Op::Axis:
    case Op::Extent:
    case Op::Load:
    case Op::Reinterpret: return 0;
    case Op::Div:
    case Op::Sqrt: return 6;
    case Op::Round: return 3;
    case Op::Exp:
    case Op::Log:
    case Op::Erf:
    case Op::Tanh:
    case Op::Sigmoid:
    case Op::Mod:
    case Op::FloorDiv:
    case Op::FloorMod: return 20;
    case Op::Sin:
    case Op::Cos:
    case Op::Pow: return 40;
    default: return 1;
  }
}

}  // namespace irc::te
