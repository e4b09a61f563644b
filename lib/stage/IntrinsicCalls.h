#pragma once

#include <utility>

#include "irc/te/Expr.h"
#include "target/Intrinsics.h"

namespace irc::plan {

inline bool isIntrinsic(const te::Expr& e, Intrinsic which) {
  return e.op() == te::Op::Intrinsic && e.integer() == static_cast<int>(which);
}

inline te::Expr intrinsic(Intrinsic which, DType dtype, te::Exprs args) {
  return te::intrinsic(static_cast<int>(which), dtype, std::move(args));
}

}  // namespace irc::plan
