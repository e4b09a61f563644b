#pragma once

#include "Formulas.h"

namespace irc::ops {

/// Scaled dot-product attention on `(..., heads, tokens, width)`, step by step.
struct Attention {
  /// `bias` is added to the scores, and may be absent. Query heads share the heads of `k` and `v` in equal groups. If
  /// the bias `mayHideAll` keys from a query, that query gives zeros and not NaN. A `cap` above 0 bounds the scores.
  Attention(const Term& q, const Term& k, const Term& v, const Term& bias, bool mayHideAll, double scale,
            double cap = 0);

  Term products;
  Term capped;
  Term biased;
  Term weights;
  /// In the dtype of `q`.
  Term result;
};

/// `bias`, or zeros of `dtype` if it is absent, with minus infinity where `allowed` is false.
Term masked(const Term& bias, const Term& allowed, DType dtype);

}  // namespace irc::ops
