#include "Surrogate.h"

#include <utility>

#include "Walk.h"

namespace irc::te {
namespace {

/// The planner numbers its intrinsics from 0.
constexpr int kSurrogate = -1;

thread_local int keepers = 0;

}  // namespace

KeepSurrogates::KeepSurrogates() { ++keepers; }
KeepSurrogates::~KeepSurrogates() { --keepers; }
bool KeepSurrogates::isActive() { return keepers > 0; }

Expr surrogate(Expr value, const std::function<Expr()>& smooth) {
  const DType dtype = value.dtype();
  if (!KeepSurrogates::isActive() || !isFloat(dtype)) return value;
  return intrinsic(kSurrogate, dtype, {std::move(value), smooth()});
}

bool isSurrogate(const Expr& e) { return e.op() == Op::Intrinsic && e.integer() == kSurrogate; }

Expr withoutSurrogates(const Expr& e) {
  return transform(e, [](const Expr& part) { return isSurrogate(part) ? part.arg(0) : part; });
}

}  // namespace irc::te
