#pragma once

#include <optional>

#include "irc/te/Expr.h"

/// Reductions in which data decides which terms count, so that most of them need not be visited.
namespace irc::te {

/// The conditions that all hold exactly where this one does.
Exprs conjuncts(const Expr& condition);

/// A reduction as updates: each result starts as `initial`. Then, for each point of `steps` in order and wherever
/// `guard` holds, `term` is combined into the result that has `places` along the axes `targets`.
struct Updates {
  /// With none, the term replaces the result.
  std::optional<Op> combiner;
  Exprs steps;
  Expr guard;
  Expr term;
  Expr initial;
  /// The guard and the term do not depend on these.
  Exprs targets = {};
  Exprs places = {};
  /// If defined, it is combined into each result at the end.
  Expr rest = {};

  Expr combine(const Expr& old, const Expr& value) const { return combiner ? apply(*combiner, old, value) : value; }
};

/// For a reduction over the result's `axes` whose terms count only where data equals some of those axes:
///   sum(e) select(ids[e] == s, x[e, d], 0)   is   result[ids[e], d] += x[e, d]
std::optional<Updates> asScatter(const Expr& e, const Exprs& axes);

/// For a choice by the position of the last term that such a guard lets through:
///   select(last >= 0, x[last], old[s]), with last = max(e) select(ids[e] == s, e, -1)   is   result[ids[e]] = x[e]
std::optional<Updates> asAssignment(const Expr& e, const Exprs& axes);

/// For a reduction with an axis whose first or last step depends on data. That is its one step, and its term reduces
/// any other axes. It has no targets.
std::optional<Updates> asRagged(const Expr& e, const Exprs& axes);

/// A condition on `axis` as the steps from `begin` to before `end` at which `rest` holds.
struct StepRange {
  Expr begin;
  Expr end;
  Expr rest;
};
StepRange rangeOf(const Expr& condition, const Expr& axis);

/// An index as `clamp(value, 0, last)`.
struct Clamped {
  Expr value;
  Extent last;
};
std::optional<Clamped> asClamped(const Expr& index);

}  // namespace irc::te
