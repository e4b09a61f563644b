#pragma once

#include <optional>
#include <string>

#include "irc/support/Tensor.h"

namespace irc {

/// Floats agree where `|got - want| <= absolute + relative * |want|`; NaN agrees with NaN, and an infinity with itself.
/// Integers and bools must be equal, unless a tolerance is given.
struct Tolerance {
  /// By default 1e-4; 2e-3 for float16 and 1.6e-2 for bfloat16.
  std::optional<double> relative;
  /// By default 1e-5 of the largest typical magnitude that is expected, and at least 1e-5. A mask value, which lies far
  /// above the rest, is not typical however often it occurs.
  std::optional<double> absolute;
  /// If given, it replaces those two: tensors agree where `norm(got - want) <= norm * norm(want)`. NaN and the
  /// infinities must still agree one by one, and are left out of the norms.
  std::optional<double> norm;
};

/// How `got` differs from `want`, with the worst element; empty if they agree.
std::string difference(const Tensor& got, const Tensor& want, const Tolerance& tolerance = {});

/// How far apart two tensors of one type are at `index`: 0 for two NaNs, and infinite if only one side is finite.
double distance(const Tensor& got, const Tensor& want, int64_t index);

/// The indices of the element with the row-major `index`.
Shape positionOf(int64_t index, const Shape& shape);

/// One element, as the shortest text that identifies it.
std::string elementText(const Tensor& tensor, int64_t index);

}  // namespace irc
