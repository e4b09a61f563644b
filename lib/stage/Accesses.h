#pragma once

#include <optional>

#include "te/Simplify.h"

/// Which elements a load or a store touches.
namespace irc::plan {

/// For costs: open extents count with their typical values.
int64_t typicalCount(const te::Tensor& tensor);
int64_t byteCount(const te::Tensor& tensor);
/// Whether `axes` have as many points as `tensor` has elements, in every call.
bool hasAsManyPoints(std::span<const te::Expr> axes, const te::Tensor& tensor);
/// The number of elements in the largest tensor that `e` reads.
double largestSource(const te::Expr& e);

/// Whether the axes' extents alone prove that a load is inside its tensor.
bool isInside(const te::Expr& load);
/// The position of a load's element in its tensor.
te::Linear offsetOf(const te::Expr& load);
/// For an ordering of two indices: a sum that is at least zero exactly where it holds.
std::optional<te::Linear> slackOf(const te::Expr& comparison);

/// A read that gives `fill` outside its tensor. A plain load has no fill.
struct PaddedLoad {
  te::Expr load;
  te::Expr fill;
};
std::optional<PaddedLoad> asPadded(const te::Expr& e);

}  // namespace irc::plan
