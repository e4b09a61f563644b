#include "BackwardRecurrence.h"

#include "te/Simplify.h"
#include "te/Surrogate.h"
#include "te/Walk.h"

namespace irc::grad {

using te::Expr;
using te::Exprs;

BackwardRecurrence::BackwardRecurrence(const te::Tensor& self, const te::Compute& forward)
    : extents_(self.extents()), serial_(te::Recurrence(self, forward.axes, forward.body).serial) {}

Exprs BackwardRecurrence::reversed(Exprs index) const {
  for (const size_t d : serial_) index[d] = extents_[d] - 1 - index[d];
  return index;
}

Expr BackwardRecurrence::precedes(const Exprs& a, const Exprs& b) const {
  Expr holds = te::integer(DType::Bool, 0);
  for (auto d = serial_.rbegin(); d != serial_.rend(); ++d) holds = a[*d] < b[*d] || (te::eq(a[*d], b[*d]) && holds);
  return holds;
}

Expr BackwardRecurrence::turnedRound(const te::Tensor& total, const Exprs& axes, const Expr& formula) const {
  const auto withReads = [&](const Expr& root, const std::function<Expr(const Expr&)>& change) {
    return te::simplify(te::transform(
        root, [&](const Expr& e) { return e.op() == te::Op::Load && e.tensor() == total ? change(e) : e; }));
  };
  Expr body = withReads(te::substitute(te::withoutSurrogates(formula), axes, reversed(axes)),
                        [&](const Expr& read) { return total(reversed(read.args())); });
  if (!te::Recurrence(total, axes, body).forwardRead.defined()) return body;
  // Only earlier elements count, but the guards that say so may be about data, or too far from the read for a proof.
  return withReads(body,
                   [&](const Expr& read) { return te::select(precedes(read.args(), axes), read, te::like(read, 0)); });
}

}  // namespace irc::grad
