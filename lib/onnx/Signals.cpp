#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "Sizes.h"

namespace irc::onnx {
namespace {

Term convertDft(Site& site) {
  const Term x = site.withRank(0, 2);
  // Since opset 20 the axis is an input.
  const int axis = x.axis(site.has(2) ? site.integerOf(2) : site.integer("axis", site.opset() < 20 ? 1 : -2));
  const bool isInverse = site.flag("inverse"), isOneSided = site.flag("onesided");
  const int64_t length = site.has(1)               ? site.integerOf(1)
                         : isInverse && isOneSided ? 2 * (x.dim(axis) - 1)
                                                   : x.dim(axis);
  return call("dft", {x}, {{"length", length}, {"axis", axis}, {"inverse", isInverse}, {"onesided", isOneSided}});
}

Term convertStft(Site& site) {
  // PyTorch leaves out the last axis of a real signal.
  const Term x = site[0].rank() == 2 ? site[0].reshape(chained(site[0].extents(), {1})) : site[0];
  if (x.rank() != 3) throw site.error("the signal must be (batch, length, 1 or 2), but is {}", x.type());
  if (!site.has(2) && !site.has(3)) throw site.error("it needs a window or a frame_length");
  const int64_t step = site.integerOf(1);
  const int64_t length = site.has(3) ? site.integerOf(3) : site[2].size();
  if (step < 1 || length < 1 || length > x.extent(1).max())
    throw site.error("frames of {} elements at steps of {} do not fit {}", length, step, x.type());
  Term frames = call("frames", {x}, {{"axis", 1}, {"size", length}, {"stride", step}});
  if (site.has(2)) {
    if (differ(site[2].extents(), {length}))
      throw site.error("the window {} does not fit frames of {}", site[2].type(), length);
    frames = frames * site[2].reshape({length, 1}).cast(x.dtype());
  }
  return call("dft", {frames}, {{"length", length}, {"onesided", site.flag("onesided", true)}});
}

/// The window whose element at the angle `t` is `weights[0] + weights[1] * cos(t) + ...`.
Term cosineWindow(Site& site, const std::vector<double>& weights) {
  const Extent size = sizeOf(site, site[0]);
  if (size.max() < 0) throw site.error("the size is {}", size);
  const Term period = number(site.builder(), site.flag("periodic", true) ? size : size - 1).cast(DType::F64);
  const Term angle = positions(site, size).cast(DType::F64) * (2 * std::numbers::pi) / period;
  Term sum = angle.scalar(weights[0]);
  for (size_t k = 1; k < weights.size(); ++k)
    sum = sum + scaled(angle, static_cast<double>(k)).call("cos") * weights[k];
  return sum.cast(site.dtype("output_datatype", DType::F32));
}

Term convertHammingWindow(Site& site) {
  if (site.opset() < 29) return cosineWindow(site, {25.0 / 46, -21.0 / 46});
  return cosineWindow(site, {site.real("alpha", 0.54), -site.real("beta", 0.46)});
}

double realOf(Site& site, size_t input) {
  if (site[input].size() != 1) throw site.error("input {} must be one number, but is {}", input, site[input].type());
  return site.valueOf(input).real(0);
}

/// Triangles between edges that are evenly spaced in mels, and then rounded down to whole bins.
Term convertMelWeightMatrix(Site& site) {
  constexpr double kMelsPerDecade = 2595, kCornerHertz = 700;
  const int64_t bands = site.extent(realOf(site, 0)), length = site.extent(realOf(site, 1));
  const int64_t bins = length / 2 + 1;
  const double rate = realOf(site, 2), lowHertz = realOf(site, 3), highHertz = realOf(site, 4);
  const auto binOf = [&](double hertz) { return std::floor(static_cast<double>(length + 1) * hertz / rate); };
  for (const double hertz : {lowHertz, highHertz}) {
    if (!(rate > 0 && binOf(hertz) >= 0 && binOf(hertz) < static_cast<double>(bins)))
      throw site.error("an edge at {} Hz is outside the spectrum of a signal sampled at {} Hz", hertz, rate);
  }
  const auto melOf = [](double hertz) { return kMelsPerDecade * std::log10(1 + hertz / kCornerHertz); };
  const double melStep = (melOf(highHertz) - melOf(lowHertz)) / static_cast<double>(bands + 2);
  const auto edge = [&](int64_t number) {
    const double mel = melOf(lowHertz) + static_cast<double>(number) * melStep;
    const double bin = binOf(kCornerHertz * (std::pow(10, mel / kMelsPerDecade) - 1));
    return std::clamp<int64_t>(static_cast<int64_t>(bin), 0, bins - 1);
  };
  std::vector<double> weights(site.tableSize(static_cast<double>(bins) * static_cast<double>(bands)));
  for (int64_t band = 0; band < bands; ++band) {
    const int64_t low = edge(band), peak = edge(band + 1), high = edge(band + 2);
    for (int64_t bin = low; bin < high; ++bin) {
      const int64_t foot = bin < peak ? low : high;
      weights[bin * bands + band] = static_cast<double>(bin - foot) / static_cast<double>(peak - foot);
    }
    weights[peak * bands + band] = 1;
  }
  return site.constant(Tensor::fromReals(DType::F64, {bins, bands}, weights))
      .cast(site.dtype("output_datatype", DType::F32));
}

}  // namespace

void addSignals(Converters& table) {
  table["DFT"] = convertDft;
  table["STFT"] = roundedOnce(convertStft);
  table["HannWindow"] = [](Site& site) { return cosineWindow(site, {0.5, -0.5}); };
  table["HammingWindow"] = convertHammingWindow;
  table["BlackmanWindow"] = [](Site& site) { return cosineWindow(site, {0.42, -0.5, 0.08}); };
  table["MelWeightMatrix"] = convertMelWeightMatrix;
}

}  // namespace irc::onnx
