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
  BlockedAxis(const te::Expr& axis, int64_t steps, const char* name);

  /// Combines `e` over the steps of one block.
  te::Expr reduce(te::Op combiner, const te::Expr& e) const;

  te::Expr whole;
  int64_t size;
  te::Expr block;
  te::Expr start;
};

/// Tables with an entry for each block of scores. Their stages go into `Site::before`; those of a constant mask run
/// once.
class MaskTables {
 public:
  MaskTables(Site& site, const Attention& attention, const BlockedAxis& rows, const BlockedAxis& keys)
      : site_(site), attention_(attention), rows_(rows), keys_(keys) {}

  /// Whether every weight of a block is zero in the direct form too, given a bound on the magnitude of the products.
  te::Expr isRuledOut(const AttentionMask& mask, const te::Expr& largestProduct);
  /// The same value as `part` of a mask, which reads one element of it for a block in which they are all equal.
  te::Expr readOnceIfUniform(const te::Expr& part);

 private:
  te::Expr tabulate(const char* name, const te::Expr& value);

  Site& site_;
  const Attention& attention_;
  const BlockedAxis& rows_;
  const BlockedAxis& keys_;
};

}  // namespace irc::schedule
