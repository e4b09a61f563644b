#pragma once

#include <optional>
#include <vector>

#include "irc/support/Diagnostic.h"
#include "irc/te/Expr.h"

/// A recurrence is a compute that reads its own result, at indices that are earlier in row-major order.
namespace irc::te {

/// The tensor of the result's type that `compute` reads, and that is none of its inputs. Null if there is none.
Tensor ownResult(const Compute& compute);

/// The distinct loads of `tensor` in `e`.
Exprs readsOf(const Expr& e, const Tensor& tensor);

/// What the reads of `self` in `body`, which is its element at `axes`, say about the order of its elements.
struct Recurrence {
  Recurrence(const Tensor& self, const Exprs& axes, const Expr& body);

  /// Throws an `Error`, with no location, that shows the index of `forwardRead`, if there is one.
  void requireOrder(const Exprs& axes) const;

  /// The dimensions that must run in order, outermost first. Elements that differ only in others need not wait for
  /// each other.
  std::vector<size_t> serial;
  /// The dimensions along which no element needs any other.
  std::vector<size_t> independent;
  /// How many steps back an element reads along the first serial dimension, at most.
  int64_t reach = 0;
  /// A read that is not provably of an earlier element.
  Expr forwardRead;
};

}  // namespace irc::te
