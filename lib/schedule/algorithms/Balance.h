#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "schedule/Decider.h"

/// What the guards of fast algorithms know about a matrix of weights.
///
/// A fast algorithm's rounding error follows all the data that it mixes, while a direct sum's follows its own terms.
/// So a guard needs a lower bound on the magnitudes of those terms, for every column of weights at once.
namespace irc::schedule {

/// The error that a result may have, as a share of the sum of its terms' magnitudes.
inline constexpr double kAllowedError = 1e-5;

/// Rows of consecutive floats, at any alignment.
struct MatrixView {
  const void* data;
  int64_t rows;
  int64_t columns;
  /// In elements.
  int64_t rowStride;
};

/// Copies row `i` to the start of `row`.
void loadRow(const MatrixView& matrix, int64_t i, std::vector<float>& row);

/// Element (i, j) is typically as large as `rows[i] * columns[j]`. A line of zeros has the magnitude 0.
struct Magnitudes {
  std::vector<float> rows;
  std::vector<float> columns;
};

/// Nothing if an element is not finite.
std::optional<Magnitudes> findMagnitudes(const MatrixView& matrix);

/// How the elements depart from their magnitudes. Lines of magnitude 0 count for nothing.
struct Unevenness {
  /// The number of faint elements in each line. One that is `b` times its magnitude counts as `(1 - b / faint)^2` if
  /// `b < faint`. A whole number counts as a zero does, so a guard never passes a sum that has to be exact.
  std::vector<float> faintInRow;
  std::vector<float> faintInColumn;
  /// The largest `b`.
  std::vector<float> peakInColumn;
};

Unevenness measureUnevenness(const MatrixView& matrix, const Magnitudes& magnitudes, float faint);

/// A load of `value`. As a literal, it would keep layers of one shape from sharing their kernel.
te::Expr figureOfWeights(Graph& graph, const std::string& name, double value);

/// How much of some data surely meets weights that are not faint, given the sums of its absolute values and of its
/// squares. By Cauchy and Schwarz, `faint` times this is at most the sum of `|data * b|`.
te::Expr massOnStrongWeights(const te::Expr& mass, const te::Expr& energy, const te::Expr& faintCount);

}  // namespace irc::schedule
