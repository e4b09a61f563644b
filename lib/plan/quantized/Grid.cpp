#include "Grid.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <span>

namespace irc::plan {
namespace {

/// A weight may be off the grid by this share of itself or of a typical weight, which is the noise of computing it.
constexpr float kTolerance = 1e-5F;
/// But never by more than this share of itself, since even the typical weight may be a veto that dwarfs it.
constexpr float kMostChange = 1e-3F;
/// Rounding may leave all of a channel's weights a little to one side of the grid. Unlike noise, that adds up over
/// inputs that are all positive, so past this share of the largest weight it is kept as an offset.
constexpr double kHarmlessBias = 8e-9;
/// Fewer weights than this often lie near some grid by chance.
constexpr size_t kFewestWeights = 4;

/// The offsets of all elements that are reached along the axes for which `isChannel` is `channels`.
std::vector<int64_t> offsetsAlong(const Shape& shape, const std::vector<bool>& isChannel, bool channels) {
  const Shape strides = denseStrides(shape);
  std::vector<int64_t> offsets{0};
  for (size_t d = 0; d < shape.size(); ++d) {
    if (isChannel[d] != channels) continue;
    std::vector<int64_t> longer;
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < shape[d]; ++i) longer.push_back(offset + i * strides[d]);
    }
    offsets = std::move(longer);
  }
  return offsets;
}

struct Line {
  float scale = 0;
  float offset = 0;
};

class Channel {
 public:
  explicit Channel(size_t size) : values(size), steps(size), tolerances_(size) {}

  std::vector<float> values;
  std::vector<float> steps;

  /// The fewest steps come first, since small integers allow the fastest dot products.
  std::optional<Line> fit() {
    float low = values[0];
    float high = values[0];
    for (const float value : values) {
      low = std::min(low, value);
      high = std::max(high, value);
    }
    const float largest = largest_ = std::max(-low, high);
    setTolerances();
    if (largest == 0) return fitNear({1, 0});
    for (int count = 1; count <= (high < largest ? 128 : 127); ++count) {
      if (const std::optional<Line> line = fitNear({largest / static_cast<float>(count), 0})) return line;
    }
    // An offset would cancel against the steps, and round a sum of whole numbers.
    for (int count = 1; count <= 255 && high > low && !isWhole_; ++count) {
      const float scale = (high - low) / static_cast<float>(count);
      const int middle = (count + 1) / 2;
      if (const std::optional<Line> line = fitNear({scale, low + scale * static_cast<float>(middle)})) return line;
    }
    return std::nullopt;
  }

  /// These two are for after `fit`.
  float largest() const { return largest_; }
  double meanResidual(Line line) const {
    if (hasZeros_ || isWhole_) return 0;  // An offset would make them count.
    double sum = 0;
    for (size_t i = 0; i < values.size(); ++i) sum += values[i] - double{steps[i]} * line.scale;
    return sum / static_cast<double>(values.size()) - line.offset;
  }

 private:
  void setTolerances() {
    // The mean of the bits is about the geometric mean, which a few vetoes hardly move.
    uint64_t bits = 0;
    uint64_t count = 0;
    for (const float value : values) {
      bits += std::bit_cast<uint32_t>(std::abs(value));
      count += value != 0 ? 1 : 0;
    }
    isWhole_ = std::all_of(values.begin(), values.end(), [](float value) { return value == std::trunc(value); });
    if (isWhole_) return std::fill(tolerances_.begin(), tolerances_.end(), 0.0F);
    hasZeros_ = count < values.size();
    const auto typical = std::bit_cast<float>(static_cast<uint32_t>(bits / std::max<uint64_t>(count, 1)));
    for (size_t i = 0; i < values.size(); ++i) {
      const float size = std::abs(values[i]);
      tolerances_[i] =
          size == 0 ? kTolerance * typical : std::min(kTolerance * std::max(size, typical), kMostChange * size);
    }
  }

  /// The guess rests on the extreme weights, which carry noise too, so a near miss is refined.
  std::optional<Line> fitNear(Line line) {
    constexpr size_t kProbe = 8;
    constexpr float kNearMiss = 4;
    if (!assign(line, std::min(kProbe, values.size()), kNearMiss)) return std::nullopt;
    if (assign(line, values.size(), 1)) return line;
    if (!assign(line, values.size(), kNearMiss)) return std::nullopt;
    line = leastSquares(line.offset != 0);
    return assign(line, values.size(), 1) ? std::optional(line) : std::nullopt;
  }

  bool assign(Line line, size_t count, float slack) {
    constexpr float kRounder = 0x1.8p23F;
    const float inverse = 1 / line.scale;
    int misses = 0;
    for (size_t i = 0; i < count; ++i) {
      const float step = (values[i] - line.offset) * inverse + kRounder - kRounder;
      steps[i] = step;
      const bool near = std::abs(step * line.scale + line.offset - values[i]) <= slack * tolerances_[i];
      misses += static_cast<int>(!near) + static_cast<int>(std::abs(step + 0.5F) > 128);
    }
    return misses == 0;
  }

  Line leastSquares(bool withOffset) const {
    double meanStep = 0;
    double meanValue = 0;
    for (size_t i = 0; withOffset && i < values.size(); ++i) {
      meanStep += steps[i] / static_cast<double>(values.size());
      meanValue += values[i] / static_cast<double>(values.size());
    }
    double covariance = 0;
    double variance = 0;
    for (size_t i = 0; i < values.size(); ++i) {
      covariance += (steps[i] - meanStep) * (values[i] - meanValue);
      variance += (steps[i] - meanStep) * (steps[i] - meanStep);
    }
    const double scale = covariance / variance;
    return {static_cast<float>(scale), static_cast<float>(meanValue - scale * meanStep)};
  }

  float largest_ = 0;
  std::vector<float> tolerances_;
  bool hasZeros_ = false;
  bool isWhole_ = false;
};

}  // namespace

std::optional<Grid> findGrid(const Tensor& weights, const std::vector<bool>& isChannel) {
  Shape channelShape = weights.shape();
  for (size_t d = 0; d < channelShape.size(); ++d) channelShape[d] = isChannel[d] ? channelShape[d] : 1;
  const std::vector<int64_t> starts = offsetsAlong(weights.shape(), isChannel, true);
  const std::vector<int64_t> within = offsetsAlong(weights.shape(), isChannel, false);
  if (within.size() < kFewestWeights) return std::nullopt;

  Grid grid{{DType::I8, weights.shape()}, {DType::F32, channelShape}, {DType::F32, channelShape}};
  const auto* bytes = static_cast<const char*>(weights.data());
  const std::span<int8_t> steps = grid.steps.elements<int8_t>();
  Channel channel(within.size());
  bool shifted = false;
  double bias = 0;
  for (size_t c = 0; c < starts.size(); ++c) {
    // Weights that are mapped from a file may be unaligned.
    for (size_t i = 0; i < within.size(); ++i) {
      std::memcpy(&channel.values[i], bytes + (starts[c] + within[i]) * sizeof(float), sizeof(float));
    }
    const std::optional<Line> line = channel.fit();
    if (!line) return std::nullopt;
    for (size_t i = 0; i < within.size(); ++i) steps[starts[c] + within[i]] = static_cast<int8_t>(channel.steps[i]);
    grid.scale.elements<float>()[c] = line->scale;
    const double offset = line->offset + channel.meanResidual(*line);
    grid.offset.elements<float>()[c] = static_cast<float>(offset);
    if (offset != 0) bias += std::abs(offset) / channel.largest() / static_cast<double>(starts.size());
    shifted |= line->offset != 0;
  }
  if (!shifted && bias < kHarmlessBias) grid.offset = {};
  return grid;
}

int64_t largestChannelSum(const Tensor& steps, const std::vector<bool>& isChannel) {
  const std::span<int8_t> values = steps.elements<int8_t>();
  const std::vector<int64_t> within = offsetsAlong(steps.shape(), isChannel, false);
  int64_t largest = 0;
  for (const int64_t start : offsetsAlong(steps.shape(), isChannel, true)) {
    int64_t sum = 0;
    for (const int64_t offset : within) sum += std::abs(values[start + offset]);
    largest = std::max(largest, sum);
  }
  return largest;
}

}  // namespace irc::plan
