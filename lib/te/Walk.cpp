#include "Walk.h"

namespace irc::te {
namespace {

void visitOnce(const Expr& e, ExprSet& seen, const std::function<void(const Expr&)>& each) {
  if (!seen.insert(e).second) return;
  for (const Expr& arg : e.args()) visitOnce(arg, seen, each);
  each(e);
}

Expr rebuild(const Expr& e, ExprMap<Expr>& done, const std::function<Expr(const Expr&)>& each) {
  if (const auto found = done.find(e); found != done.end()) return found->second;
  Exprs args;
  args.reserve(e.args().size());
  for (const Expr& arg : e.args()) args.push_back(rebuild(arg, done, each));
  Expr result = each(e.with(std::move(args)));
  done.emplace(e, result);
  return result;
}

}  // namespace

void visit(std::span<const Expr> roots, const std::function<void(const Expr&)>& each) {
  ExprSet seen;
  for (const Expr& root : roots) visitOnce(root, seen, each);
}

Exprs collect(std::span<const Expr> roots, Op op) {
  Exprs found;
  visit(roots, [&](const Expr& e) {
    if (e.op() == op) found.push_back(e);
  });
  return found;
}

Expr transform(const Expr& root, const std::function<Expr(const Expr&)>& each) {
  ExprMap<Expr> done;
  return rebuild(root, done, each);
}

Expr substitute(const Expr& root, const ExprMap<Expr>& replacements) {
  ExprMap<Expr> done = replacements;
  return rebuild(root, done, [](const Expr& e) { return e; });
}

Expr substitute(const Expr& root, std::span<const Expr> from, std::span<const Expr> to) {
  ExprMap<Expr> replacements;
  for (size_t i = 0; i < from.size(); ++i) replacements.emplace(from[i], to[i]);
  return substitute(root, replacements);
}

}  // namespace irc::te
