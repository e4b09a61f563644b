#include "Balance.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

namespace irc::schedule {
namespace {

/// Rows are summed in this many interleaved parts, which the C++ compiler can keep in vectors.
constexpr size_t kParts = 16;

float inverse(float magnitude) { return std::isnormal(magnitude) ? 1 / magnitude : 0; }

/// Room for a row, and zeros up to a multiple of `kParts`.
std::vector<float> paddedRow(const MatrixView& matrix) {
  return std::vector<float>(te::roundUp(matrix.columns, kParts));
}

float sumOf(const std::vector<float>& row) {
  std::array<float, kParts> parts{};
  for (size_t j = 0; j < row.size(); j += kParts) {
    for (size_t part = 0; part < kParts; ++part) parts[part] += row[j + part];
  }
  float sum = 0;
  for (const float part : parts) sum += part;
  return sum;
}

}  // namespace

void loadRow(const MatrixView& matrix, int64_t i, std::vector<float>& row) {
  std::memcpy(row.data(), static_cast<const char*>(matrix.data) + i * matrix.rowStride * sizeof(float),
              matrix.columns * sizeof(float));
}

/// Sinkhorn's iteration: scales the rows and the columns in turn, until each has a mean absolute value of 1.
std::optional<Magnitudes> findMagnitudes(const MatrixView& matrix) {
  // The first round leaves the columns right only on average, if a few of them dwarf the others.
  constexpr int kRounds = 2;
  Magnitudes found{std::vector<float>(matrix.rows), std::vector<float>(matrix.columns, 1)};
  std::vector<float> row = paddedRow(matrix);
  std::vector<float> columnInverses(row.size(), 1);
  for (int round = 0; round < kRounds; ++round) {
    std::vector<float> columnSums(row.size());
    for (int64_t i = 0; i < matrix.rows; ++i) {
      loadRow(matrix, i, row);
      for (size_t j = 0; j < row.size(); ++j) row[j] = std::abs(row[j]) * columnInverses[j];
      found.rows[i] = sumOf(row) / static_cast<float>(matrix.columns);
      if (!std::isfinite(found.rows[i])) return std::nullopt;
      const float scale = inverse(found.rows[i]);
      for (size_t j = 0; j < row.size(); ++j) columnSums[j] += row[j] * scale;
    }
    for (int64_t j = 0; j < matrix.columns; ++j) {
      found.columns[j] *= columnSums[j] / static_cast<float>(matrix.rows);
      columnInverses[j] = inverse(found.columns[j]);
    }
  }
  return found;
}

Unevenness measureUnevenness(const MatrixView& matrix, const Magnitudes& magnitudes, float faint) {
  // Adding this rounds to a whole number, and whatever is larger is one. From twice this on, no sum is exact.
  constexpr float kRounder = 0x1p23F;
  std::vector<float> row = paddedRow(matrix);
  std::vector<float> columnInverses(row.size());
  std::transform(magnitudes.columns.begin(), magnitudes.columns.end(), columnInverses.begin(), inverse);
  Unevenness found{std::vector<float>(matrix.rows), paddedRow(matrix), paddedRow(matrix)};
  const float perFaint = 1 / faint;
  for (int64_t i = 0; i < matrix.rows; ++i) {
    const float rowInverse = inverse(magnitudes.rows[i]);
    if (rowInverse == 0) continue;
    loadRow(matrix, i, row);
    for (size_t j = 0; j < row.size(); ++j) {
      const float size = std::abs(row[j]);
      const float share = size * columnInverses[j] * rowInverse;
      found.peakInColumn[j] = std::max(found.peakInColumn[j], share);
      const float limited = std::min(size, kRounder);
      const float ifWhole = size < 2 * kRounder ? 0 : share;
      row[j] = limited + kRounder - kRounder == limited ? ifWhole : share;
    }
    for (size_t j = 0; j < row.size(); ++j) {
      const float shortfall = std::max((columnInverses[j] != 0 ? 1.0F : 0.0F) - row[j] * perFaint, 0.0F);
      row[j] = shortfall * shortfall;
      found.faintInColumn[j] += row[j];
    }
    found.faintInRow[i] = sumOf(row);
  }
  found.faintInColumn.resize(matrix.columns);
  found.peakInColumn.resize(matrix.columns);
  return found;
}

te::Expr figureOfWeights(Graph& graph, const std::string& name, double value) {
  return graph.addConstant(name, Tensor::scalar(DType::F32, value))({});
}

te::Expr massOnStrongWeights(const te::Expr& mass, const te::Expr& energy, const te::Expr& faintCount) {
  return mass - te::apply(te::Op::Sqrt, energy * faintCount);
}

}  // namespace irc::schedule
