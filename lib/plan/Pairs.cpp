#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "Balance.h"
#include "Steps.h"
#include "irc/plan/Analysis.h"
#include "irc/te/Walk.h"

// Winograd's inner product of 1968: a0 * b0 + a1 * b1 = (a0 + b1) * (a1 + b0) - a0 * a1 - b0 * b1, where the last two
// products are summed once for a row of data and once for a column of weights. It trades a multiplication for two
// additions, which some CPUs do beside their multiply-adds. Crossing every other pair keeps both kinds of unit busy.
//
// Adding data to weights loses whichever is smaller, so both are first scaled to one size, by powers of two.
namespace irc::plan {
namespace {

using te::Expr;
using te::Exprs;
using te::Op;

/// The terms in one round of crossed and plain pairs.
constexpr int64_t kPeriod = 4;
/// A row's largest value is scaled to below 2 to this power, and a typical weight to 1.
constexpr int kHeadroomBits = 3;
/// Scales stay within 2 to this power either way, so that applying two of them cannot overflow.
constexpr int kScaleBits = 48;
/// Rows that are a power of two apart would fall into the same cache sets.
constexpr int64_t kRowPadding = 16;

/// A contraction whose weights are a matrix within a constant, times a `factor` for each column.
struct MatrixProduct {
  Contraction contraction;
  Exprs rows;
  /// These two are listed from the outside of the weights to the inside.
  Exprs terms;
  Exprs columns;
  te::Tensor weights;
  Expr factor;
  int64_t offset;
  int64_t termStride;
  int64_t columnStride;

  int64_t termCount() const { return elementCount(extents(terms)); }
  const char* firstWeight(const Graph& graph) const {
    return static_cast<const char*>(graph[weights].data.data()) + offset * sizeof(float);
  }
  int64_t columnCount() const { return elementCount(extents(columns)); }
};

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

std::optional<MatrixProduct> asMatrixProduct(const Graph& graph, const Stage& stage, const Contraction& contraction) {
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
  if (load.op() != Op::Load || graph[load.tensor()].role != Role::Constant || !isInside(load)) return std::nullopt;
  // A sliding window would be copied once for each position.
  if (data.hasReduce() || points(data.freeAxes()) > largestSource(data)) return std::nullopt;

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

/// Whether the vectors of a tile can be told apart by their parity, and the pairs save more than the scaling costs.
bool isWorthCrossing(const Target& target, const MatrixProduct& product) {
  const Expr& column = product.contraction.column;
  const int lanes = target.lanes(DType::F32);
  if (product.termCount() % kPeriod != 0 || !product.columns.back().same(column)) return false;
  if (product.columns.size() > 1 && column.extent() % (int64_t{2} * lanes) != 0) return false;

  constexpr double kSavedShare = 0.1;
  // With fewer, loading the weights takes longer than the arithmetic.
  constexpr double kFewestRows = 24;
  constexpr double kCyclesPerScaledVector = 9;
  constexpr double kCyclesPerRow = 40;
  constexpr double kCyclesPerResultVector = 2.5;
  // The scaling is one more kernel, and its rows may have to cross between the cores.
  constexpr double kLaunchesAdded = 4;
  const double rows = points(product.rows);
  const double terms = points(product.terms);
  const double columnVectors = points(product.columns) / lanes;
  const double saved = kSavedShare * terms * columnVectors / 2;
  const double added = kCyclesPerRow + kCyclesPerScaledVector * terms / lanes + kCyclesPerResultVector * columnVectors;
  return rows >= kFewestRows && rows * (saved - added) > kLaunchesAdded * kLaunchCycles * target.threads;
}

/// The data is multiplied by `terms`, and the weights are divided by both.
struct Scales {
  std::vector<double> terms;
  std::vector<double> columns;
};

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

std::optional<Scales> chooseScales(const Graph& graph, const MatrixProduct& product) {
  const char* data = product.firstWeight(graph);
  const bool rowsAreTerms = product.columnStride == 1;
  const std::optional<Magnitudes> found =
      findMagnitudes(rowsAreTerms ? MatrixView{data, product.termCount(), product.columnCount(), product.termStride}
                                  : MatrixView{data, product.columnCount(), product.termCount(), product.columnStride});
  if (!found) return std::nullopt;
  const std::vector<float>& terms = rowsAreTerms ? found->rows : found->columns;
  // No term is scaled up, which could overflow.
  const double largest = *std::max_element(terms.begin(), terms.end());
  Scales scales;
  if (!roundScales(terms, largest, scales.terms)) return std::nullopt;
  if (!roundScales(rowsAreTerms ? found->columns : found->rows, 1 / largest, scales.columns)) return std::nullopt;
  // Irregular signs keep the products of positive values from adding up to far more than the result.
  for (size_t k = 0; k < scales.terms.size(); k += 2) {
    if (std::popcount(k / kPeriod) % 2 != 0) scales.terms[k] = -scales.terms[k];
  }
  return scales;
}

double inverse(double scale) { return scale == 0 ? 0 : 1 / scale; }

/// Of the two pairs of a round, the one that a column crosses.
int64_t crossedPair(int64_t column, int lanes) { return (column & lanes) != 0 ? 1 : 0; }

/// For each column, the sum of `b0 * b1` over the pairs that it crosses, in scaled weights.
std::vector<double> sumWeightProducts(const Graph& graph, const MatrixProduct& product, const Scales& scales) {
  const int lanes = graph.target.lanes(DType::F32);
  const int64_t terms = product.termCount();
  const int64_t columns = product.columnCount();
  std::vector<double> pairInverses;
  for (int64_t k = 0; k < terms; k += 2) pairInverses.push_back(inverse(scales.terms[k] * scales.terms[k + 1]));
  const char* data = product.firstWeight(graph);
  const auto weight = [&](int64_t k, int64_t n) {
    float value = 0;
    std::memcpy(&value, data + (k * product.termStride + n * product.columnStride) * sizeof(float), sizeof(float));
    return static_cast<double>(value);
  };
  // A few rounds at a time, which reads either layout in long runs.
  const int64_t run = product.columnStride == 1 ? 4 * kPeriod : terms;
  std::vector<double> sums(columns);
  for (int64_t start = 0; start < terms; start += run) {
    for (int64_t n = 0; n < columns; ++n) {
      double sum = 0;
      for (int64_t k = start + 2 * crossedPair(n, lanes); k < std::min(start + run, terms); k += kPeriod) {
        sum += weight(k, n) * weight(k + 1, n) * pairInverses[k / 2];
      }
      sums[n] += sum;
    }
  }
  for (int64_t n = 0; n < columns; ++n) sums[n] *= inverse(scales.columns[n] * scales.columns[n]);
  return sums;
}

class Rewriter {
 public:
  Rewriter(Graph& graph, Stage& stage, std::vector<Stage>& before, const MatrixProduct& product, const Scales& scales)
      : graph_(graph),
        stage_(stage),
        before_(before),
        product_(product),
        scales_(scales),
        term_(te::axis("k", product.termCount())),
        column_(te::flatten(product.columns, extents(product.columns))) {}

  void run() {
    scaleWeights();
    scaleData();
    const int lanes = graph_.target.lanes(DType::F32);
    const Expr pair = te::axis("pair", term_.extent() / 2);
    const Expr side = te::axis("side", 2);
    const Expr products = te::sum({side}, at(data_ * weights_, pair * 2 + side));
    const Expr sum = te::sum({pair}, intrinsic(Intrinsic::CrossedPair, DType::F32, {products, column_ + pair * lanes}));
    std::vector<double> crossed(product_.columnCount());
    for (size_t n = 0; n < crossed.size(); ++n)
      crossed[n] = static_cast<double>(crossedPair(static_cast<int64_t>(n), lanes));
    const Exprs ofData = sumDataProducts();
    const Expr scaled = sum - te::select(te::eq(table("crossed_pair", crossed, column_), 0), ofData[0], ofData[1]) -
                        table("weight_products", sumWeightProducts(graph_, product_, scales_), column_);
    const Expr columnScale = table("column_scales", scales_.columns, column_) * product_.factor;
    stage_.substitute(
        {product_.contraction.sum.whole},
        {scaled * graph_.materialise("column_scales", product_.columns, columnScale, stage_, before_) * rowScale_});
  }

 private:
  Expr at(const Expr& e, const Expr& term) const { return te::substitute(e, {{term_, term}}); }

  Expr table(const std::string& name, const std::vector<double>& values, const Expr& index) {
    return graph_.addTable(name, Tensor::fromReals(DType::F32, {std::ssize(values)}, values))({index});
  }

  /// The load of a new tensor that holds a value for each row, or a line of them.
  Expr perRow(const std::string& name, const Exprs& moreAxes = {}) {
    const Exprs axes = joined(product_.rows, moreAxes);
    return graph_.add(name, DType::F32, extents(axes), {.pinned = true})(axes);
  }

  void addStage(const Exprs& moreAxes, std::vector<Store> stores) {
    // In one kernel with the product, each block of rows would load all the weights again.
    const bool isLarge =
        product_.termCount() * product_.columnCount() * byteSize(DType::F32) > graph_.target.l2Bytes / 2;
    Stage stage{joined(product_.rows, moreAxes), std::move(stores), stage_.origins,
                isLarge ? Stage::kClosedGroup : stage_.group};
    stage.update([](const Expr& e) { return e; });
    before_.push_back(std::move(stage));
  }

  void scaleWeights() {
    const auto inverses = [](std::vector<double> values) {
      std::transform(values.begin(), values.end(), values.begin(), inverse);
      return values;
    };
    const Expr offset = term_ * product_.termStride + column_ * product_.columnStride + product_.offset;
    weights_ = graph_.flatView(product_.weights)({offset}) * table("term_inverses", inverses(scales_.terms), term_) *
               table("column_inverses", inverses(scales_.columns), column_);
  }

  void scaleData() {
    constexpr int kMantissaBits = 23;
    constexpr int kLargestExponent = 254;
    const Expr term = te::flatten(product_.terms, extents(product_.terms));
    const Expr balanced = product_.contraction.data * table("term_scales", scales_.terms, term);
    // Magnitudes order like their bits, with infinities and NaN last.
    const Expr largest =
        te::reduce(Op::Max, product_.terms, te::binary(Op::And, te::reinterpret(DType::I32, balanced), INT32_MAX));
    const Expr exponent = te::clamp((largest >> kMantissaBits) - (kHeadroomBits - 1), 1, kLargestExponent - 1);
    const Expr shrink = perRow("row_inverses");
    rowScale_ = perRow("row_scales");
    const Expr scale = te::select(te::eq(largest, 0), largest, exponent << kMantissaBits);
    const Expr inverse = te::binary(Op::Sub, kLargestExponent, exponent) << kMantissaBits;
    addStage({}, {{shrink, te::reinterpret(DType::F32, inverse)}, {rowScale_, te::reinterpret(DType::F32, scale)}});

    const Expr padded = te::axis("k", term_.extent() + kRowPadding);
    data_ = te::substitute(perRow("scaled_rows", {padded}), {{padded, term_}});
    addStage(product_.terms, {{at(data_, term), balanced * shrink}});
  }

  /// Of the first pairs of all rounds, and of the second.
  Exprs sumDataProducts() {
    // Whole vectors of neighbours' products, of which half count, cost less than picking the factors out.
    const Expr lane = te::axis("lane", std::gcd<int64_t>(term_.extent(), kPeriod * graph_.target.lanes(DType::F32)));
    const Expr group = te::axis("group", term_.extent() / lane.extent());
    const Expr term = group * lane.extent() + lane;
    const Expr partial = perRow("neighbour_products", {lane});
    addStage({lane}, {{partial, te::sum({group}, at(data_, term) * at(data_, term + 1))}});

    const Expr round = te::axis("round", lane.extent() / kPeriod);
    const Expr zero = te::constant(DType::F32, 0);
    Exprs sums;
    std::vector<Store> stores;
    for (const int first : {0, 2}) {
      const Expr sum = te::sum({round}, te::substitute(partial, {{lane, round * kPeriod + first}}));
      // A row with an infinity has infinite results already, and they must not turn into NaN.
      stores.push_back({perRow("data_products"), te::select(te::eq(sum * 0, 0), sum, zero)});
      sums.push_back(stores.back().target);
    }
    addStage({}, std::move(stores));
    return sums;
  }

  Graph& graph_;
  Stage& stage_;
  std::vector<Stage>& before_;
  const MatrixProduct& product_;
  const Scales& scales_;
  Expr term_;
  Expr column_;
  /// The scaled operands at `term_`, and what undoes the scaling of a row.
  Expr data_;
  Expr weights_;
  Expr rowScale_;
};

}  // namespace

void crossPairs(Graph& graph) {
  graph.forEachStage([&](Stage& stage, std::vector<Stage>& before) {
    if (stage.isRigid() || graph.isKnown(stage)) return;
    const std::vector<Reduction> sums = reductionsOf(graph, stage);
    const auto contraction = sums.size() == 1 ? asContraction(graph, stage, sums[0]) : std::nullopt;
    const auto product = contraction ? asMatrixProduct(graph, stage, *contraction) : std::nullopt;
    if (!product || !isWorthCrossing(graph.target, *product)) return;
    const std::optional<Scales> scales = chooseScales(graph, *product);
    graph.remark(stage, "plan",
                 scales ? "the matrix product crosses pairs of terms, which saves a quarter of its multiplications"
                        : "the matrix product is direct: its weights are too uneven for crossed pairs to be accurate");
    if (scales) Rewriter(graph, stage, before, *product, *scales).run();
  });
}

}  // namespace irc::plan
