#pragma once

#include <functional>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include "irc/te/Expr.h"

namespace irc::te {

template <typename T>
using ExprMap = std::unordered_map<Expr, T, ExprHash, ExprSame>;
using ExprSet = std::unordered_set<Expr, ExprHash, ExprSame>;

/// Calls `each` once per distinct subexpression, operands first.
void visit(std::span<const Expr> roots, const std::function<void(const Expr&)>& each);
inline void visit(const Expr& root, const std::function<void(const Expr&)>& each) { visit({&root, 1}, each); }

/// The distinct subexpressions that are an `op`, operands first.
Exprs collect(std::span<const Expr> roots, Op op);
inline Exprs collect(const Expr& root, Op op) { return collect({&root, 1}, op); }

/// Rebuilds bottom-up. `each` gets every distinct subexpression, with new operands, and returns what stands for it.
Expr transform(const Expr& root, const std::function<Expr(const Expr&)>& each);

/// Replaces whole subexpressions, such as axes. Replacements are not searched again.
Expr substitute(const Expr& root, const ExprMap<Expr>& replacements);
Expr substitute(const Expr& root, std::span<const Expr> from, std::span<const Expr> to);

}  // namespace irc::te
