#pragma once

#include <optional>
#include <string>
#include <vector>

#include "irc/ir/Op.h"

/// Holds a call to what its operator declares, before the operator's own type rule runs.
namespace irc {

/// `value` in the one form that an attribute of `kind` is stored in; nothing if it is of another kind.
std::optional<Attr> normalisedAttr(AttrKind kind, const Attr& value);

/// Every attribute of `op`, in order: those given, normalised, and the defaults. Throws `Error` at `loc`.
Attrs completeAttrs(const OpDef& op, const Attrs& given, const SourceLoc& loc);

/// Throws `Error` if an operand is a tuple where the operator takes a tensor, or the reverse.
void checkOperandKinds(const Call& call);

/// The error for a call with `count` operands, which none of `overloads` takes.
Error arityError(std::span<const OpRef> overloads, size_t count, const SourceLoc& loc);

/// Throws `Error` at `loc` if `type` is past a limit.
void checkType(const Type& type, const SourceLoc& loc);

/// `failure`, which came from the definition of the operator that `call` uses, with both places in it.
Error definitionError(const Error& failure, const Call& call);

}  // namespace irc
