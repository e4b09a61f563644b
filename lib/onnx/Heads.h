#pragma once

#include "Site.h"

/// What the attention nodes of ONNX and of ONNX Runtime share.
namespace irc::onnx {

/// (batch, tokens, heads * width) as (batch, heads, tokens, width), which it may be already.
Term byHeads(const Site& site, const Term& x, int64_t heads);
/// Undoes `byHeads` for a result whose input had `rank`.
Term asInput(const Term& y, int rank);

/// The cosines and sines of a rotary embedding, as (batch, tokens, pairs).
struct Rotation {
  Term cos;
  Term sin;
  /// A pair is two neighbours, and not one element from each half.
  bool isInterleaved;

  /// The rows of two tables at `positions`, which are checked.
  static Rotation at(const Site& site, const Term& positions, const Term& cos, const Term& sin, bool isInterleaved);
  /// Turns the first `width` elements of each head of `x`.
  Term apply(const Site& site, const Term& x, int64_t width) const;
};

}  // namespace irc::onnx
