#include "MatrixProduct.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "Balance.h"
#include "stage/Accesses.h"
#include "stage/ExactHalves.h"

namespace irc::schedule {
namespace {

using te::Expr;
using te::Exprs;
using te::Op;

/// Scales stay within 2 to this power either way, so that applying two of them cannot overflow.
constexpr int kScaleBits = 48;

/// Sorts `axes` by their strides, and gives the last one if together they walk like one axis.
std::optional<int64_t> commonStride(Exprs& axes, const te::Linear& offset) {
  const auto stride = [&](const Expr& axis) { return offset.stride(axis).value_or(0); };
  std::sort(axes.begin(), axes.end(), [&](const Expr& a, const Expr& b) { return stride(a) > stride(b); });
  const auto leavesGap = [&](const Expr& a, const Expr& b) { return stride(a) != stride(b) * b.extent(); };
  if (stride(axes.back()) <= 0 || std::adjacent_find(axes.begin(), axes.end(), leavesGap) != axes.end()) {
    return std::nullopt;
  }
  return stride(axes.back());
}

/// The nearest powers of two, and zeros for zeros. False if one is too large, or most are too small.
bool roundScales(const std::vector<float>& magnitudes, double unit, std::vector<double>& scales) {
  size_t raised = 0;
  for (const float magnitude : magnitudes) {
    const double exponent = std::round(std::log2(magnitude / unit));
    if (exponent > kScaleBits) return false;
    raised += exponent < -kScaleBits ? 1 : 0;
    scales.push_back(magnitude == 0 ? 0 : std::exp2(std::max<double>(exponent, -kScaleBits)));
  }
  return 2 * raised < scales.size();
}

}  // namespace

void MatrixProduct::readWeights(const Graph& graph) {
  const Tensor& data = graph[weights].data;
  floats = isHalf(data.dtype()) ? widenedHalves(data) : data;
}

std::optional<MatrixProduct> asMatrixProduct(const Graph& graph, const Stage& stage) {
  const std::vector<Reduction> sums = reductionsOf(graph, stage);
  const std::optional<Contraction> found = sums.size() == 1 ? asContraction(graph, stage, sums[0]) : std::nullopt;
  if (!found) return std::nullopt;
  const Contraction& contraction = *found;
  const Reduction& sum = contraction.sum;
  const Expr& data = contraction.data;
  if (sum.body.op() != Op::Mul || sum.body.dtype() != DType::F32 || !graph.isKnown(contraction.weights)) {
    return std::nullopt;
  }
  Expr load = contraction.weights;
  Expr factor = te::constant(DType::F32, 1);
  while (load.op() == Op::Mul && axesUsed(load.arg(1), sum.axes).empty()) {
    factor = factor * load.arg(1);
    load = Expr(load.arg(0));
  }
  if (load.op() == Op::Cast && isHalf(load.arg(0).dtype())) load = Expr(load.arg(0));
  if (load.op() != Op::Load || graph[load.tensor()].role != Role::Constant || !isInside(load)) return std::nullopt;
  // A sliding window would be copied once for each position.
  if (data.hasReduce() || anyOpen(sum.axes) ||
      points(axesUsed(data, joined(stage.axes, sum.axes))) > largestSource(data))
    return std::nullopt;

  const Exprs rows = axesUsed(data, stage.axes);
  Exprs terms = sum.axes;
  Exprs columns = axesUsed(contraction.weights, stage.axes);
  const te::Linear offset = offsetOf(load);
  const std::optional<int64_t> termStride = commonStride(terms, offset);
  const std::optional<int64_t> columnStride = commonStride(columns, offset);
  if (!termStride || !columnStride || std::min(*termStride, *columnStride) != 1) return std::nullopt;
  if (!axesUsed(contraction.weights, rows).empty() || offset.terms.size() != terms.size() + columns.size()) {
    return std::nullopt;
  }
  return MatrixProduct{contraction,     rows,        terms,        columns, load.tensor(), factor,
                       offset.constant, *termStride, *columnStride};
}

std::optional<Scales> chooseScales(const MatrixProduct& product) {
  const char* data = product.firstWeight();
  const bool rowsAreTerms = product.columnStride == 1;
  const MatrixView matrix = rowsAreTerms
                                ? MatrixView{data, product.termCount(), product.columnCount(), product.termStride}
                                : MatrixView{data, product.columnCount(), product.termCount(), product.columnStride};
  const std::optional<Magnitudes> found = findMagnitudes(matrix);
  if (!found) return std::nullopt;
  const std::vector<float>& terms = rowsAreTerms ? found->rows : found->columns;
  // No term is scaled up, which could overflow.
  const double largest = *std::max_element(terms.begin(), terms.end());
  Scales scales;
  if (!roundScales(terms, largest, scales.terms)) return std::nullopt;
  if (!roundScales(rowsAreTerms ? found->columns : found->rows, 1 / largest, scales.columns)) return std::nullopt;

  Magnitudes rounded{{scales.terms.begin(), scales.terms.end()}, {scales.columns.begin(), scales.columns.end()}};
  if (!rowsAreTerms) std::swap(rounded.rows, rounded.columns);
  const Unevenness uneven = measureUnevenness(matrix, rounded, kFaintWeight);
  scales.faintCount = std::ranges::max(rowsAreTerms ? uneven.faintInColumn : uneven.faintInRow);
  // With more, the guard would pass hardly any data.
  constexpr double kMostFaintShare = 0.3;
  const auto liveTerms = static_cast<double>(product.termCount() - std::ranges::count(scales.terms, 0.0));
  if (scales.faintCount > kMostFaintShare * liveTerms) return std::nullopt;

  // Irregular signs keep the products of positive values from adding up to far more than the result.
  for (size_t k = 0; k < scales.terms.size(); k += 2) {
    if (std::popcount(k / kPeriod) % 2 != 0) scales.terms[k] = -scales.terms[k];
  }
  return scales;
}

}  // namespace irc::schedule
