#include "WinogradGuard.h"

#include <algorithm>
#include <cmath>

#include "Balance.h"
#include "CookToom.h"
#include "te/OpenBounds.h"
#include "te/Summation.h"
#include "te/Walk.h"

namespace irc::schedule {
namespace {

using te::Expr;
using te::Exprs;
using te::Op;

/// Of a weight's magnitude. This is low because the guard takes the others at their typical size; with their least
/// size, it would doubt most tiles of a trained network.
constexpr float kFaint = 1.0F / 64;
/// A sum of a few terms is often far below its typical size, so this many never count.
constexpr double kLeastFaintCount = 4;
/// Of a column's weights. After a ReLU, as few as a tenth of a window's values carry most of it.
constexpr double kMostFaintShare = 1.0 / 24;
/// A channel that is faint for more of its weights than this adds nothing to a window's mass.
constexpr double kMostFaintInChannel = 1.0 / 8;
/// A lone weight this far above its magnitude adds as much error as the allowance has room for.
constexpr double kHarmlessPeak = 10;
/// Data is doubtful from 2^64 over its channel's scale on, where its square overflows. With scales and weights within
/// this factor of 1, that is before any transform or product can.
constexpr double kWidestScale = 0x1p40;
/// What a pixel's energy is raised to, so that data whose squares underflow is doubtful.
constexpr double kLeastEnergy = 0x1p-100;

/// The error of a sum whose terms have one sign, over that of a random walk, for each unit of mass over root energy.
constexpr double kDriftPerMass = 0.5;

/// The worst error seen in millions of results of trained and random layers, over the root of the tile's energy and
/// over that of the number of terms in a row. Larger tiles have larger factors in their transforms.
double errorPerEnergy(const CookToom& transforms) {
  return transforms.size() == CookToom::kLinePoints ? 1e-6 : transforms.outputs() == 2 ? 2.5e-7 : 6.5e-7;
}

/// The means of runs of `length` values.
std::vector<double> meansOfRuns(const std::vector<float>& values, int64_t length) {
  std::vector<double> means(values.size() / length);
  for (size_t i = 0; i < values.size(); ++i) means[i / length] += double{values[i]} / static_cast<double>(length);
  return means;
}

/// How far the signs of one tap agree over the channels, from 0 to 1, in the column where they agree most. Such terms
/// do not cancel, so their partial sums grow, and the rounding with them.
double largestCoherence(const MatrixView& matrix, const Magnitudes& magnitudes, int64_t window) {
  std::vector<float> inverses = magnitudes.columns;
  for (float& each : inverses) each = std::isnormal(each) ? 1 / each : 0;
  std::vector<float> row(matrix.columns);
  double largest = 0;
  for (int64_t i = 0; i < matrix.rows; ++i) {
    loadRow(matrix, i, row);
    double agreeing = 0;
    double all = 0;
    for (int64_t tap = 0; tap < window; ++tap) {
      float sum = 0;
      float size = 0;
      for (int64_t k = tap; k < matrix.columns; k += window) {
        sum += row[k] * inverses[k];
        size += std::abs(row[k] * inverses[k]);
      }
      agreeing += std::abs(sum);
      all += size;
    }
    if (all > 0) largest = std::max(largest, agreeing / all);
  }
  return largest;
}

}  // namespace

std::optional<WinogradGuard> WinogradGuard::of(const Graph& graph, const Convolution& conv,
                                               const std::vector<Stage>& earlier) {
  const Expr& weights = conv.contraction.weights;
  const Exprs columns = axesUsed(weights, joined(conv.others, {conv.contraction.column}));
  const Exprs taps = joined({conv.summed.begin(), conv.summed.end() - 1}, conv.taps);
  const Tensor values = graph.valueOf(joined(joined(columns, {conv.channel}), taps), weights, earlier);
  if (!values.defined()) return std::nullopt;
  const int64_t window = elementCount(extents(taps));
  const int64_t terms = conv.channel.extent() * window;
  const MatrixView matrix{values.data(), elementCount(extents(columns)), terms, terms};
  std::optional<Magnitudes> magnitudes = findMagnitudes(matrix);
  if (!magnitudes) return std::nullopt;

  // A pixel's sums serve every tap, so a channel has one scale.
  WinogradGuard guard(conv);
  guard.lower_ = meansOfRuns(magnitudes->columns, window);
  const auto measure = [&] {
    for (int64_t k = 0; k < terms; ++k) magnitudes->columns[k] = static_cast<float>(guard.lower_[k / window]);
    return measureUnevenness(matrix, *magnitudes, kFaint);
  };
  Unevenness uneven = measure();
  guard.coherence_ = largestCoherence(matrix, *magnitudes, window);
  guard.upper_ = guard.lower_;
  for (int64_t k = 0; k < terms; ++k) {
    double& upper = guard.upper_[k / window];
    upper = std::max(upper, guard.lower_[k / window] * uneven.peakInColumn[k] / kHarmlessPeak);
  }
  const std::vector<double> faintInChannel = meansOfRuns(uneven.faintInColumn, window);
  const std::vector<double> given = guard.lower_;
  for (size_t c = 0; c < given.size(); ++c) {
    if (faintInChannel[c] > kMostFaintInChannel * static_cast<double>(matrix.rows)) guard.lower_[c] = 0;
  }
  if (guard.lower_ != given) uneven = measure();

  guard.faintCount_ = std::max<double>(std::ranges::max(uneven.faintInRow), kLeastFaintCount);
  const auto counted = static_cast<double>(terms - window * std::ranges::count(guard.lower_, 0.0));
  const double largest = std::ranges::max(guard.upper_);
  if (guard.faintCount_ > kMostFaintShare * counted || 2 * counted < static_cast<double>(terms) ||
      std::ranges::max(magnitudes->rows) * largest > kWidestScale) {
    return std::nullopt;
  }
  for (double& scale : guard.lower_) scale /= largest;
  for (double& scale : guard.upper_) scale = std::max(scale / largest, 1 / kWidestScale);
  return guard;
}

WinogradGuard::PixelSums WinogradGuard::sumPixels(Graph& graph, const Stage& user, std::vector<Stage>& before) const {
  const te::Tensor& image = conv_.load.tensor();
  Exprs indices = conv_.load.args();
  Exprs pixel;
  Exprs read;
  for (size_t d = 0; d < indices.size(); ++d) {
    if (d != conv_.depth && axesUsed(indices[d], conv_.taps).empty()) continue;
    const Extent& extent = image.extents()[d];
    const int64_t first = std::clamp<int64_t>(indices[d].bounds().min, 0, std::max<int64_t>(extent.min() - 1, 0));
    const Extent last = maximum(te::upperBound(indices[d]).value_or(extent), first);
    pixel.push_back(te::axis("pixel", minimum(last + 1, extent) - first));
    read.push_back(indices[d] - first);
    indices[d] = pixel.back() + first;
  }
  const Expr data = te::padded(image, indices, te::constant(DType::F32, 0));
  const auto scaled = [&](const Expr& e, const char* name, const std::vector<double>& scales) {
    return e * graph.addTable(name, Tensor::fromReals(DType::F32, {std::ssize(scales)}, scales))({conv_.channel});
  };
  const Expr mass = te::sum({conv_.channel}, scaled(te::apply(Op::Abs, data), "least_weights", lower_));
  const Expr most = scaled(data, "most_weights", upper_);
  const Expr energy = te::sum({conv_.channel}, most * most);

  const Exprs others = axesUsed(data, conv_.others);
  const Exprs axes = joined(others, pixel);
  const te::Tensor masses = graph.add("pixel_masses", DType::F32, sizes(axes));
  const te::Tensor energies = graph.add("pixel_energies", DType::F32, sizes(axes));
  addStage(before, user, axes,
           {{masses(axes), mass}, {energies(axes), te::select(mass > 0, energy + kLeastEnergy, energy)}});
  return {masses(joined(others, read)), energies(joined(others, read))};
}

Expr WinogradGuard::findDoubtfulTiles(Graph& graph, const Stage& user, std::vector<Stage>& before,
                                      const WinogradTiles& tiles) const {
  const PixelSums pixels = sumPixels(graph, user, before);
  const Exprs depth(conv_.summed.begin(), conv_.summed.end() - 1);
  const auto inTile = [&](const Expr& sums, const Exprs& offsets) {
    const Exprs cell = joined(tiles.at(offsets), Exprs(offsets.size(), 0));
    const Expr load = te::simplify(te::substitute(sums, joined(conv_.positions, conv_.taps), cell));
    return te::sum(depth, te::padded(load.tensor(), load.args(), te::constant(DType::F32, 0)));
  };

  const Exprs result = tiles.cellAxes("result", tiles.transforms.outputs());
  const auto inWindow = [&](const Expr& sums) {
    const auto side = static_cast<int>(conv_.taps[0].extent());
    Expr total = inTile(sums, result);
    for (int tap = 1; tap < tiles.transforms.cells(side); ++tap) {
      Exprs offsets = tiles.offsetsOf(tap, side);
      for (size_t i = 0; i < offsets.size(); ++i) offsets[i] = result[i] + offsets[i];
      total = total + inTile(sums, offsets);
    }
    return total;
  };
  const Expr mass = massOnStrongWeights(inWindow(pixels.mass), inWindow(pixels.energy),
                                        figureOfWeights(graph, "faint_weights", faintCount_));
  const Expr leastMass =
      te::reduce(Op::Min, result, te::select(tiles.exist(tiles.at(result)), mass, te::identity(Op::Min, DType::F32)));

  const Exprs cell = tiles.cellAxes("cell", tiles.transforms.size());
  const double terms = std::min<double>(points(tiles.parts) * points(conv_.summed), te::kSumBlock);
  const Expr drift =
      inTile(pixels.mass, tiles.inPart(cell)) * figureOfWeights(graph, "drift_per_mass", kDriftPerMass * coherence_);
  const Expr energy = te::sum(joined(tiles.parts, cell), inTile(pixels.energy, tiles.inPart(cell)) + drift * drift);
  const Expr error = te::apply(Op::Sqrt, energy) * (errorPerEnergy(tiles.transforms) * std::sqrt(terms));
  const Expr isDoubtful = !(error <= leastMass * kAllowedError);
  const Exprs axes = joined(axesUsed(isDoubtful, conv_.others), tiles.axes);
  Expr doubtful = graph.add("doubtful", DType::Bool, sizes(axes))(axes);
  addStage(before, user, axes, {{doubtful, isDoubtful}});
  return doubtful;
}

}  // namespace irc::schedule
