#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace irc::plan {

/// Rows of consecutive floats, at any alignment.
struct MatrixView {
  const void* data;
  int64_t rows;
  int64_t columns;
  /// In elements.
  int64_t rowStride;
};

/// Element (i, j) is typically as large as `rows[i] * columns[j]`. A line of zeros has the magnitude 0.
struct Magnitudes {
  std::vector<float> rows;
  std::vector<float> columns;
};

/// Nothing if the elements are not finite, or not even: if many in one row or column are far below their magnitude, as
/// in a sparse, banded or triangular matrix.
std::optional<Magnitudes> findMagnitudes(const MatrixView& matrix);

}  // namespace irc::plan
