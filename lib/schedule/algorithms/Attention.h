#pragma once

#include <optional>
#include <vector>

#include "Algorithm.h"
#include "stage/Contractions.h"

namespace irc::schedule {

/// Stages that compute, for each of `batches`, `row` and `columns`,
///   sum(key) softmax(key)(score) * value,   where `score` is a function of   product = sum(depth) query * keyTerm
struct Attention {
  /// Between them, the axes of the last stage. Only `value` depends on the columns, and only the scores on the row.
  te::Exprs batches;
  te::Expr row;
  te::Exprs columns;
  te::Expr key;
  te::Exprs depth;

  te::Expr query;
  te::Expr keyTerm;
  te::Expr product;
  te::Expr score;
  te::Expr value;
  /// If defined, the rows whose weights are replaced by zeros.
  te::Expr isBlind;
  /// Whether weights that are NaN are replaced by zeros.
  bool zeroesNaNs = false;

  /// The sum over the keys, as the last stage has it.
  te::Expr whole;
  /// The positions in `Site::before` of the stages whose work the expressions above include, in rising order.
  std::vector<size_t> absorbed;
};

/// The attention that ends in the site's stage, which is the contraction `last`. Nothing if another stage reads its
/// scores or weights.
std::optional<Attention> findAttention(const Site& site, const Contraction& last);

}  // namespace irc::schedule
