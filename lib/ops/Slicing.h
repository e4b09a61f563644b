#pragma once

#include <span>

#include "Support.h"

namespace irc::ops {

struct Piece {
  Extent start;
  Expr element;
};

/// The element of the piece in which `position` lies. The tree is balanced, so its depth is small for any number.
Expr pick(std::span<const Piece> pieces, const Expr& position);

/// The type of the tensors of the first operand, a tuple, joined along the attribute `axis`.
Type inferConcatenate(const Call& call);

}  // namespace irc::ops
