#pragma once

#include <functional>

#include "irc/te/Expr.h"

/// A surrogate is a value with the gradient of another. Only the code that derives gradients ever sees that other one,
/// so stating a gradient costs inference nothing.
namespace irc::te {

/// While one of these lives, the definitions that this thread reads keep their surrogates.
class KeepSurrogates {
 public:
  KeepSurrogates();
  KeepSurrogates(const KeepSurrogates&) = delete;
  KeepSurrogates& operator=(const KeepSurrogates&) = delete;
  ~KeepSurrogates();

  static bool isActive();
};

/// `value`, with the gradient of what `smooth` gives.
Expr surrogate(Expr value, const std::function<Expr()>& smooth);
/// Its operands are then the value and the smooth one.
bool isSurrogate(const Expr& e);
Expr withoutSurrogates(const Expr& e);

}  // namespace irc::te
