#pragma once

#include <optional>
#include <span>
#include <unordered_map>

#include "Words.h"
#include "stage/Accesses.h"

namespace irc::plan {

/// A value as `(steps - zero) * scale + offset`. Those of the last three that are undefined change nothing.
struct Scaled {
  /// int32.
  te::Expr steps;
  te::Interval range;
  /// int32. A constant one is part of the steps.
  te::Expr zero = {};
  /// Both float32.
  te::Expr scale = {};
  te::Expr offset = {};
  /// The highest step stands for NaN.
  bool topIsNan = false;

  /// Those of `axes` along which anything but the steps varies.
  te::Exprs blockAxes(std::span<const te::Expr> axes) const;
};

/// Undefined stands for 1.
te::Expr times(const te::Expr& a, const te::Expr& b);

/// Recognises values that are small integers times a scale, whatever operators made them.
class SmallIntegers {
 public:
  /// `earlier` are the stages before the one in question.
  SmallIntegers(Graph& graph, std::vector<Stage>& earlier) : graph_(graph), earlier_(earlier), copies_(graph) {}

  /// Constants must lie on one grid along the `summed` axes.
  std::optional<Scaled> split(const te::Expr& e, std::span<const te::Expr> summed);

  /// A load of a run-time tensor, by the value that is stored there. The parameters are in terms of the load's axes.
  struct Stored : Scaled {
    /// The load from whose tensor `narrowCopy` gets the steps.
    te::Expr source;
    /// The steps are the source's own elements. Otherwise they are in terms of the stage that writes it.
    bool isElement;
  };
  std::optional<Stored> splitLoad(const te::Expr& load);
  /// A load of `steps + shift` as `dtype`, from a tensor that is contiguous along `dimension`.
  te::Expr narrowCopy(const Stored& value, int dimension, DType dtype, int64_t shift, const Stage& user);

  /// Like `tightBounds`, but it also looks at how the tensors that `e` reads were computed.
  te::Interval boundsOf(const te::Expr& e);

 private:
  std::optional<Scaled> splitInteger(const te::Expr& e);
  std::optional<Scaled> splitProduct(const te::Expr& e, std::span<const te::Expr> summed);
  std::optional<Scaled> splitRectified(const te::Expr& e, std::span<const te::Expr> summed);
  std::optional<Scaled> splitConstant(const te::Expr& load, std::span<const te::Expr> summed);
  std::optional<Scaled> splitRounded(const te::Expr& e);
  std::optional<Scaled> splitStored(const te::Expr& load);
  std::optional<Scaled> splitPool(const te::Expr& e);
  /// The store that defines `tensor`, unless too many are being looked through already.
  std::optional<Store> definitionOf(const te::Tensor& tensor) const;

  Graph& graph_;
  std::vector<Stage>& earlier_;
  ConvertedCopies copies_;
  std::unordered_map<uint64_t, te::Interval> ranges_;
  int depth_ = 0;
};

}  // namespace irc::plan
