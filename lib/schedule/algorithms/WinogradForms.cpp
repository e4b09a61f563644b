#include "WinogradForms.h"

#include <algorithm>
#include <cmath>

#include "CookToom.h"

namespace irc::schedule {
namespace {

using te::Exprs;
using te::Interval;

constexpr int kTaps = CookToom::kWindow * CookToom::kWindow;
constexpr int kBytesPerWord = 4;

/// Whether each 16-bit half can sum `run` words of these weights, times any bytes up to `largestByte`.
bool halvesHold(std::span<const int16_t> weights, int64_t run, int64_t largestByte) {
  for (size_t start = 0; start < weights.size(); start += run * kBytesPerWord) {
    for (const size_t half : {0, 2}) {
      int sum = 0;
      int size = 0;
      for (size_t at = start + half; at < start + run * kBytesPerWord; at += kBytesPerWord) {
        sum += weights[at] + weights[at + 1];
        size += std::abs(weights[at]) + std::abs(weights[at + 1]);
      }
      // The positive weights or the negative ones, whichever add up to more.
      if ((size + std::abs(sum)) / 2 * largestByte > INT16_MAX) return false;
    }
  }
  return true;
}

/// The next shorter run, which divides this one, so that what was proved of the longer one holds for it too.
int64_t shortened(int64_t run) {
  int64_t parts = 2;
  while (run % parts != 0) ++parts;
  return run / parts;
}

/// Few transformed weights come near the end of their range, so the real ones allow far longer runs of `pair_bytes`
/// than the range does. `filters` are int8, with the taps and the channels as their last axes.
int64_t longestRun(const CookToom& transforms, const Tensor& filters, int64_t largestByte) {
  const int64_t channels = filters.shape().back();
  std::vector<int16_t> factors;
  for (int i = 0; i < transforms.size() * transforms.size() * kTaps; ++i)
    factors.push_back(static_cast<int16_t>(transforms.weight(i / kTaps, i % kTaps)));

  int64_t run = ceilDiv(channels, kBytesPerWord);
  const int64_t shortest = std::min(run, kShortestRun);
  std::vector<int16_t> transformed(run * kBytesPerWord);
  for (std::span<const int8_t> rest = filters.elements<int8_t>(); !rest.empty();
       rest = rest.subspan(kTaps * channels)) {
    for (size_t first = 0; first < factors.size(); first += kTaps) {
      std::ranges::fill(transformed, 0);
      for (int tap = 0; tap < kTaps; ++tap) {
        const int16_t factor = factors[first + tap];
        const int8_t* taps = rest.data() + tap * channels;
        int16_t* sums = transformed.data();
        for (int64_t c = 0; factor != 0 && c < channels; ++c)
          sums[c] = static_cast<int16_t>(sums[c] + factor * taps[c]);
      }
      while (run > 1 && !halvesHold(transformed, run, largestByte)) run = shortened(run);
      if (run < shortest) return 1;
    }
  }
  return run;
}

Tensor filtersOf(const Graph& graph, const Convolution& conv, std::span<const Stage> earlier) {
  const te::Expr& weights = conv.contraction.weights;
  const Exprs depth(conv.summed.begin(), conv.summed.end() - 1);
  const Exprs outer = axesUsed(weights, joined(joined(conv.others, {conv.contraction.column}), depth));
  return graph.valueOf(joined(joined(outer, conv.taps), {conv.channel}), te::cast(DType::I8, weights), earlier);
}

}  // namespace

std::vector<WinogradForm> integerForms(const Graph& graph, const Convolution& conv, const IntegerContraction& integers,
                                       std::span<const Stage> earlier) {
  const int64_t largestResult = integers.largestResult(graph);
  std::vector<WinogradForm> forms;
  for (const int outputs : {2, 3, 4}) {
    const CookToom transforms(outputs, true);
    if (largestResult >= transforms.resultLimit()) continue;
    Interval data{0, 0};
    Interval weights{0, 0};
    Shape shifts;
    for (int point = 0; point < transforms.size() * transforms.size(); ++point) {
      const Interval input = transforms.inputRange(point, integers.dataRange);
      const Interval taps = transforms.weightRange(point, integers.weightRange);
      shifts.push_back(-input.min);
      data.max = std::max(data.max, input.max - input.min);
      weights = {std::min(weights.min, taps.min), std::max(weights.max, taps.max)};
    }
    Dot dot = chooseDot(graph.target, data, weights);
    // The factors of larger tiles leave no room for a run.
    if (dot.run == 1 && outputs == 2) {
      if (const Tensor filters = filtersOf(graph, conv, earlier); filters.defined())
        dot.run = longestRun(transforms, filters, data.max);
    }
    if (dot.group == kBytesPerWord) {
      forms.push_back({outputs, dot, std::move(shifts)});
    } else if (outputs != 3 && !graph.target.dotBytes) {
      // In 16 bits, tiles of 4 beat those of 3, and none beats a direct dot product of bytes.
      forms.push_back({outputs, dot});
    }
  }
  return forms;
}

}  // namespace irc::schedule
