#pragma once

#include <map>
#include <optional>
#include <tuple>

#include "stage/Contractions.h"

/// What contractions on dot products share: their operands are narrow values, read a 32-bit word at a time.
namespace irc::plan {

/// The reduced axis along which values are packed into words, and the dimension of the data that it walks.
struct WordAxis {
  te::Expr axis;
  int dimension;
};
std::optional<WordAxis> findWordAxis(const Reduction& sum, const te::Expr& load);

/// One dot product: its intrinsic, and how many terms it takes at a time.
struct Dot {
  Intrinsic intrinsic;
  int group;
  /// For PairBytes: how many words may be summed before the halves could overflow.
  int64_t run = 0;
  /// The weights take the place of the unsigned operand.
  bool hasUnsignedWeights = false;
  /// For DotShorts: the weights are stored as int8, and widen in registers.
  bool widensWeights = false;
};

/// The sum of `data * weights` over `axes`. `data` reads a tensor from `ConvertedCopies`, and `weightBits` is an int32
/// whose low bits are one weight.
te::Expr dotProducts(Dot dot, te::Exprs axes, const te::Expr& wordAxis, const te::Expr& data,
                     const te::Expr& weightBits);

/// Stores converted forms of tensors beside them. A form that nothing reads any more is removed later.
class ConvertedCopies {
 public:
  explicit ConvertedCopies(Graph& graph) : graph_(graph) {}

  /// The stage whose first store defines all of `tensor`, or null.
  static Stage* writerOf(const te::Tensor& tensor, std::vector<Stage>& earlier);

  /// A tensor that holds `convert` of each element of `source`, contiguous along `dimension`. If `source` has a
  /// definition, `convert` gets that value, and otherwise a load.
  te::Tensor get(const te::Tensor& source, int dimension, const std::function<te::Expr(const te::Expr&)>& convert,
                 const Stage& user, std::vector<Stage>& earlier);

 private:
  Graph& graph_;
  std::map<std::tuple<uint64_t, int, te::Fingerprint>, te::Tensor> copies_;
  std::unordered_map<uint64_t, te::Exprs> axes_;
};

}  // namespace irc::plan
