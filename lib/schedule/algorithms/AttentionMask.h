#pragma once

#include <optional>

#include "Attention.h"

/// Which blocks of an attention's scores its mask rules out.
namespace irc::schedule {

struct AttentionMask {
  /// The score where the product is zero.
  te::Expr bias;
  /// A score is within `gain * abs(product)` of that. At least 1.
  double gain;
};

/// Nothing if the scores have no mask, or if looking through it would cost too much on each call.
std::optional<AttentionMask> findMask(const Graph& graph, const Attention& attention);

/// An axis in blocks of `size` steps, the last of which moves back to fit.
struct BlockedAxis {
  BlockedAxis(const te::Expr& whole, int64_t steps, const char* name);

  int64_t size;
  te::Expr block;
  te::Expr start;
};

/// Whether every weight of a block is zero in the direct form too, given a bound on the magnitude of the products. The
/// stages that tabulate the mask go into `site.before`; those of a constant mask run once.
te::Expr isRuledOut(Site& site, const Attention& attention, const AttentionMask& mask, const BlockedAxis& rows,
                    const BlockedAxis& keys, const te::Expr& largestProduct);

}  // namespace irc::schedule
