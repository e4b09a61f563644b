#include "Balance.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "irc/plan/Analysis.h"

namespace irc::plan {
namespace {

/// The first round leaves the columns right only on average, if a few of them dwarf the others.
constexpr int kRounds = 2;
/// One normally distributed weight in 25 is this far below the mean.
constexpr float kFaint = 1.0F / 16;
constexpr float kMostFaintShare = 0.3F;
/// Rows are summed in this many interleaved parts, which the C++ compiler can keep in vectors.
constexpr size_t kParts = 16;

float inverse(float magnitude) { return std::isnormal(magnitude) ? 1 / magnitude : 0; }

/// Sinkhorn's iteration: scales the rows and the columns in turn, until each has a mean absolute value of 1.
class Balancer {
 public:
  explicit Balancer(const MatrixView& matrix)
      : matrix_(matrix), row_(ceilDiv(matrix.columns, kParts) * kParts), columnInverses_(row_.size(), 1) {
    found_.rows.resize(matrix.rows);
    found_.columns.assign(matrix.columns, 1);
  }

  std::optional<Magnitudes> run() {
    for (int round = 0; round < kRounds; ++round) {
      if (!rescale()) return std::nullopt;
    }
    return isEven() ? std::optional(std::move(found_)) : std::nullopt;
  }

 private:
  void loadRow(int64_t i) {
    std::memcpy(row_.data(), static_cast<const char*>(matrix_.data) + i * matrix_.rowStride * sizeof(float),
                matrix_.columns * sizeof(float));
    for (size_t j = 0; j < row_.size(); ++j) row_[j] = std::abs(row_[j]) * columnInverses_[j];
  }

  float rowSum() const {
    std::array<float, kParts> parts{};
    for (size_t j = 0; j < row_.size(); j += kParts) {
      for (size_t part = 0; part < kParts; ++part) parts[part] += row_[j + part];
    }
    float sum = 0;
    for (const float part : parts) sum += part;
    return sum;
  }

  bool rescale() {
    std::vector<float> columnSums(row_.size());
    for (int64_t i = 0; i < matrix_.rows; ++i) {
      loadRow(i);
      found_.rows[i] = rowSum() / static_cast<float>(matrix_.columns);
      if (!std::isfinite(found_.rows[i])) return false;
      const float scale = inverse(found_.rows[i]);
      for (size_t j = 0; j < row_.size(); ++j) columnSums[j] += row_[j] * scale;
    }
    for (int64_t j = 0; j < matrix_.columns; ++j) {
      found_.columns[j] *= columnSums[j] / static_cast<float>(matrix_.rows);
      columnInverses_[j] = inverse(found_.columns[j]);
    }
    return true;
  }

  /// Lines of zeros, which training leaves behind, do not count against the lines that cross them.
  bool isEven() {
    const auto countLive = [](const std::vector<float>& lines) {
      return static_cast<float>(std::count_if(lines.begin(), lines.end(), [](float x) { return std::isnormal(x); }));
    };
    const float liveRows = countLive(found_.rows);
    const float liveColumns = countLive(found_.columns);
    std::vector<float> strongInColumn(row_.size());
    for (int64_t i = 0; i < matrix_.rows; ++i) {
      if (!std::isnormal(found_.rows[i])) continue;
      loadRow(i);
      const float least = found_.rows[i] * kFaint;
      for (size_t j = 0; j < row_.size(); ++j) {
        row_[j] = row_[j] >= least ? 1 : 0;
        strongInColumn[j] += row_[j];
      }
      if (rowSum() < (1 - kMostFaintShare) * liveColumns) return false;
    }
    for (int64_t j = 0; j < matrix_.columns; ++j) {
      if (std::isnormal(found_.columns[j]) && strongInColumn[j] < (1 - kMostFaintShare) * liveRows) return false;
    }
    return 2 * liveRows > static_cast<float>(matrix_.rows) && 2 * liveColumns > static_cast<float>(matrix_.columns);
  }

  const MatrixView& matrix_;
  /// The absolute values of one row, over their columns' magnitudes, and zeros up to a multiple of `kParts`.
  std::vector<float> row_;
  std::vector<float> columnInverses_;
  Magnitudes found_;
};

}  // namespace

std::optional<Magnitudes> findMagnitudes(const MatrixView& matrix) { return Balancer(matrix).run(); }

}  // namespace irc::plan
