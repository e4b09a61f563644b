#pragma once

#include <optional>
#include <span>

#include "Definition.h"

namespace irc::text {

/// A value inside a `compute`.
struct Scalar {
  te::Expr expr;
  /// A literal, an attribute or an extent, which has no `expr` until its use decides its dtype.
  std::optional<Attr> known;
  /// `expr` comes from such numbers alone, and may still change its dtype.
  bool flexible = false;

  bool isLoose() const { return known || flexible; }
  /// Loose, and the same at every index.
  bool isNumber() const { return known || (flexible && !expr.hasLoad() && expr.freeAxes().empty()); }
  bool isOpen() const { return known ? known->isOpen() : expr.isOpen(); }
  /// Made of indices, with no data in it.
  bool isIndex() const { return !isLoose() && expr.dtype() == DType::I64 && !expr.hasLoad(); }
  /// Its dtype where nothing else decides. `real` is that of reals.
  DType dtype(DType real) const;
  /// In `dtype` if it is loose and can take it, and otherwise as it is.
  te::Expr as(DType dtype) const;
};

/// The operator's own definition, applied to scalars, of which none is `known` as an open extent. Errors are at `loc`.
Scalar callOnScalars(const OpScope& scope, std::span<const OpRef> overloads, std::span<const Scalar> operands,
                     const Attrs& attrs, DType real, const SourceLoc& loc);

/// Entry `index` of `values`, which is not empty. An index outside the list picks the nearest entry.
te::Expr pick(std::span<const te::Expr> values, const te::Expr& index, int64_t first = 0);

}  // namespace irc::text
