#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <vector>

#include "GraphMaker.h"

namespace irc::differential {
namespace {

/// Where an element lies in an operand of a contraction: the row or column of results that it goes into, and its
/// channel. The pixels of an image are its rows, and the taps of a filter are not told apart.
struct Place {
  int64_t line;
  int64_t channel;
};
using Change = std::function<double(Place, double value)>;

/// An operand of shape (lines, channels, taps), or with `channelsFirst` (channels, lines).
struct Operand {
  int64_t lines;
  int64_t channels;
  int64_t taps = 1;
  bool channelsFirst = false;

  Place placeOf(int64_t i) const {
    return channelsFirst ? Place{i % lines, i / lines} : Place{i / taps / channels, i / taps % channels};
  }
};

double bell(Dice& dice) { return dice.real(-1, 1) + dice.real(-1, 1) + dice.real(-1, 1); }

/// Data and weights both single out the first `special` channels, so that large values meet small weights.
Change dataChange(Dice& dice, const Operand& data, int64_t special) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const double large = dice.oneOf({30.0, 1e3, -9999.0, 1e5, 1.7e9, 1e20, -3e38});
  const double fill = dice.oneOf({large, large, std::nan(""), kInfinity, 0.0});
  const double level = dice.real(0.1, 0.9);
  const int64_t period = dice.between(20, 120);
  const int percent = dice.oneOf({50, 80, 95, 99});
  const int64_t channels = data.channels;
  return dice.oneOf<Change>({
      [=](Place at, double x) { return at.line % period == 11 ? fill : x; },
      [=](Place at, double x) { return at.line % period == 7 && at.channel == special - 1 ? fill : x; },
      [=](Place at, double x) { return at.channel < special ? x * std::min(std::abs(large), 1e20) : x; },
      [=](Place at, double x) { return at.channel == 0 ? large : x; },
      [=](Place, double x) { return x + level * 1000; },
      [=, &dice](Place, double x) { return dice.chance(percent) ? 0 : x; },
      [=](Place at, double x) { return at.line / period % 2 == 0 ? 0 : x; },
      [=](Place at, double) { return at.channel == at.line * 37 % channels ? 1 : 0; },
      [=](Place, double x) { return std::round(2 * x); },
      [=](Place at, double x) { return at.line % period < 5 ? x : level; },
      [=](Place at, double x) { return x * std::pow(10.0, at.line * 7 % period * level / 5 - 4); },
      [=](Place, double x) { return x * 1e-25; },
      [=](Place at, double x) { return std::abs(x) * (at.line % period == 3 ? 100 * level : 1); },
      [=](Place, double x) { return std::max(x, 0.0) * std::exp(2 * x); },
  });
}

Change weightChange(Dice& dice, int64_t special) {
  const double faint = dice.oneOf({0.0, 0.0, 1e-7, 1e-3, 0.03});
  const int percent = dice.oneOf({1, 3, 10, 20, 60});
  return dice.oneOf<Change>({
      [=, &dice](Place, double w) { return dice.chance(percent) ? 0 : w; },
      [=](Place at, double w) { return at.channel < special && at.line % 5 == 0 ? w * faint : w; },
      [=](Place, double w) { return std::round(w * 50); },
      [=](Place at, double w) { return at.line == 3 ? std::round(w * 50) : w; },
      [=](Place at, double w) { return at.channel == 0 ? -1e4 : w; },
      [=](Place, double w) { return std::abs(w); },
      [=](Place at, double w) { return w * std::pow(10.0, at.line % 7 - at.channel % 5); },
      [=](Place at, double w) { return at.line == at.channel ? 1 : w; },
  });
}

Tensor draw(Dice& dice, const Shape& shape, const Operand& operand, double scale, const std::vector<Change>& changes) {
  std::vector<double> values(elementCount(shape));
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    values[i] = scale * bell(dice);
    for (const Change& change : changes) values[i] = change(operand.placeOf(i), values[i]);
  }
  return Tensor::fromReals(DType::F32, shape, values);
}

class HostileMaker : public GraphMaker {
 public:
  HostileMaker(uint64_t seed, bool isOpen)
      : GraphMaker(seed, testRegistry(), isOpen), special_(oneOf({1, 1, 2, 5, 16})), isWhole_(chance(12)) {}

  Value product() {
    const Operand data{between(48, 60), 4 * between(64, 110)};
    const Operand weights{32 * between(24, 32), data.channels, 1, chance(50)};
    const Shape shape =
        weights.channelsFirst ? Shape{data.channels, weights.lines} : Shape{weights.lines, data.channels};
    const Value x = hostileData({data.lines, data.channels}, data, {0});
    return call(weights.channelsFirst ? "nn.matmul" : "nn.dense", {x, hostileWeights(shape, weights)});
  }

  Value convolution() {
    const Shape image{1, oneOf({24, 32, 40, 64}), between(12, 22), between(12, 22)};
    const Operand weights{oneOf({24, 32, 48}), image[1], 9};
    const Value x = hostileData(image, {image[2] * image[3], image[1], 1, true}, {2, 3});
    const Shape padding = oneOf<Shape>({{0, 0}, {1, 1}, {1, 1}, {2, 0, 0, 2}});
    return call("nn.conv2d", {x, hostileWeights({weights.lines, image[1], 3, 3}, weights)}, {{"padding", padding}});
  }

  Value convolutionOfSignal() {
    const Shape signal{1, oneOf({32, 40, 64}), between(200, 400)};
    const Operand weights{oneOf({32, 48, 64}), signal[1], oneOf({3, 4, 5, 7, 11})};
    const Value x = hostileData(signal, {signal[2], signal[1], 1, true}, {2});
    const Attrs attrs{{"padding", Shape{between(0, 9), between(0, 9)}}, {"dilation", Shape{oneOf({1, 1, 2, 5})}}};
    return call("nn.conv1d", {x, hostileWeights({weights.lines, signal[1], weights.taps}, weights)}, attrs);
  }

  /// Bytes, which the planner multiplies in integers if it finds the weights on a grid.
  Value productOfBytes() {
    const Operand weights{between(8, 24), 4 * between(16, 64)};
    const Tensor bytes = uniform(DType::U8, {between(8, 32), weights.channels}, 0, oneOf({1, 255}));
    for (int64_t i = 0; i < bytes.size(); i += 2 * weights.channels) bytes.elements<uint8_t>()[i] = 0;
    const Value x = call("cast", {input(bytes, {0})}, {{"dtype", DType::F32}});
    const double veto = oneOf({-1e4, -1e6, -1e9, 0.0});
    const Change vetoes = [=](Place at, double w) { return at.channel == 0 ? veto : w; };
    return call("nn.dense", {x, hostileWeights({weights.lines, weights.channels}, weights, {vetoes})});
  }

  /// Equal terms all round the same way.
  Value longSum() {
    const Operand data{between(6'000, 20'000), oneOf({1, 3, 33, 48})};
    const Tensor levels = uniform(DType::F32, {data.channels}, 0.1, 0.9);
    const Change flat = [&](Place at, double x) { return at.line % 997 == 0 ? x : levels.real(at.channel); };
    const Value x = input(draw(*this, {data.lines, data.channels}, data, 1, {flat}), {0});
    if (data.channels == 33) return call("nn.matmul", {x, x}, {{"transpose_a", true}});
    return call(oneOf({"sum", "mean"}), {x}, {{"axis", Shape{0}}});
  }

 private:
  Value hostileData(const Shape& shape, const Operand& operand, const Shape& openAxes) {
    std::vector<Change> changes(oneOf({1, 1, 2}));
    for (Change& change : changes) change = dataChange(*this, operand, special_);
    if (isWhole_) changes = {[](Place, double x) { return std::round(3 * x); }};
    return input(draw(*this, shape, operand, 1, changes), openAxes);
  }

  Value hostileWeights(const Shape& shape, const Operand& operand, const std::vector<Change>& more = {}) {
    std::vector<Change> changes(oneOf({0, 1, 1, 1, 2}));
    for (Change& change : changes) change = weightChange(*this, special_);
    if (isWhole_) changes = {[](Place, double w) { return std::copysign(std::ceil(std::abs(w) * 999), w); }};
    changes.insert(changes.end(), more.begin(), more.end());
    return builder().constant(draw(*this, shape, operand, 0.03, changes));
  }

  int64_t special_;
  /// Whether data and weights are whole numbers, whose sums must be exact.
  bool isWhole_;
};

}  // namespace

Case generateHostileCase(uint64_t seed, bool isOpen) {
  HostileMaker maker(seed, isOpen);
  const auto make = maker.oneOf({&HostileMaker::product, &HostileMaker::product, &HostileMaker::convolution,
                                 &HostileMaker::convolution, &HostileMaker::convolutionOfSignal,
                                 &HostileMaker::productOfBytes, &HostileMaker::longSum});
  maker.offer((maker.*make)());
  return maker.finish();
}

}  // namespace irc::differential
