#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>
#include <numeric>

#include "Algorithm.h"
#include "Balance.h"
#include "MatrixProduct.h"
#include "schedule/cost/Core.h"
#include "schedule/cost/Memory.h"
#include "schedule/search/Blocks.h"
#include "stage/Axes.h"
#include "te/Summation.h"
#include "te/Walk.h"

// Winograd's inner product of 1968: a0 * b0 + a1 * b1 = (a0 + b1) * (a1 + b0) - a0 * a1 - b0 * b1, where the last two
// products are summed once for a row of data and once for a column of weights. It trades a multiplication for two
// additions, which some CPUs do beside their multiply-adds. Crossing every other pair keeps both kinds of unit busy.
//
// Adding data to weights loses whichever is smaller, so both are first scaled to one size, by powers of two. Even
// so, the rounding of a0 * a1 and b0 * b1 stays in the result. A row whose own terms might be too small to hide it is
// doubtful, and its register tile multiplies the same scaled operands directly.
namespace irc::schedule {
namespace {

using te::Expr;
using te::Exprs;
using te::Op;

/// Typical data and weights are scaled to 2 to this power, far enough above 1 that a row's ordinary values do not
/// underflow beside a fill value near the largest float.
constexpr int kUnitBits = 24;
constexpr double kUnit = 1 << kUnitBits;
/// Rows that are a power of two apart would fall into the same cache sets.
constexpr int64_t kRowPadding = 16;

Workload directWork(const MatrixProduct& product) {
  return {.rows = typicalShape(product.rows),
          .terms = product.termCount(),
          .columns = product.columnCount(),
          .weightBytes = points(joined(product.terms, product.columns)) * sizeof(float)};
}

/// Each row is scaled into scratch memory, and summed for the guard.
Workload crossedWork(const Machine& machine, const MatrixProduct& product) {
  constexpr double kScalingOperations = 24;
  constexpr double kCyclesPerRow = 60;
  // For each result: taking off the extra products, and undoing the scales.
  constexpr double kEpilogueOperations = 12;
  Workload work = directWork(product);
  work.step = Intrinsic::CrossedPair;
  work.products += vectorCycles(machine, kEpilogueOperations) / fmaCycles(machine, points(product.terms));
  work.rowCycles = kCyclesPerRow + vectorCycles(machine, kScalingOperations * points(product.terms));
  work.rowBytes = points(product.terms) * sizeof(float);
  return work;
}

/// Into how many tasks the columns can be cut, or 0 if a tile's vectors could not be told apart by their parity.
int64_t columnParts(const Machine& machine, const MatrixProduct& product, int64_t panelWidth) {
  constexpr int64_t kMostParts = 32;
  const Expr& column = product.contraction.column;
  const int64_t width = int64_t{2} * machine.lanes(DType::F32);
  const bool isWhole = column.extent() % width == 0;
  if (!product.columns.back().same(column) || (product.columns.size() > 1 && !isWhole)) return 0;
  if (panelWidth > 0) return isWhole && panelWidth % width == 0 ? ceilDiv(product.columnCount(), panelWidth) : 0;
  if (machine.threads == 1 || !isWhole) return 1;
  const int64_t divisible = product.columns.size() > 1 ? product.columns[0].extent() : column.extent() / width;
  int64_t parts = std::min(divisible, kMostParts);
  while (divisible % parts != 0) --parts;
  return parts;
}

double inverse(double scale) { return scale == 0 ? 0 : 1 / scale; }

std::vector<double> mapped(std::vector<double> values, double (*change)(double)) {
  std::ranges::transform(values, values.begin(), change);
  return values;
}

/// Of the two pairs of a round, the one that a column crosses.
int64_t crossedPair(int64_t column, int lanes) { return (column & lanes) != 0 ? 1 : 0; }

/// Of `b0 * b1` over the pairs that a column crosses, in scaled weights.
struct WeightProducts {
  /// For each column.
  std::vector<double> sums;
  /// The largest root of a column's sum of squares.
  double norm = 0;
};

WeightProducts sumWeightProducts(const Graph& graph, const MatrixProduct& product, const Scales& scales) {
  const int lanes = graph.target.lanes(DType::F32);
  const int64_t terms = product.termCount();
  const int64_t columns = product.columnCount();
  std::vector<double> pairInverses;
  for (int64_t k = 0; k < terms; k += 2) pairInverses.push_back(inverse(scales.terms[k] * scales.terms[k + 1]));
  const char* data = product.firstWeight();
  const auto weight = [&](int64_t k, int64_t n) {
    float value = 0;
    std::memcpy(&value, data + (k * product.termStride + n * product.columnStride) * sizeof(float), sizeof(float));
    return static_cast<double>(value);
  };
  // A few rounds at a time, which reads either layout in long runs.
  const int64_t run = product.columnStride == 1 ? 4 * kPeriod : terms;
  WeightProducts result{std::vector<double>(columns)};
  std::vector<double> energies(columns);
  for (int64_t start = 0; start < terms; start += run) {
    for (int64_t n = 0; n < columns; ++n) {
      double sum = 0;
      double energy = 0;
      for (int64_t k = start + 2 * crossedPair(n, lanes); k < std::min(start + run, terms); k += kPeriod) {
        const double both = weight(k, n) * weight(k + 1, n) * pairInverses[k / 2];
        sum += both;
        energy += both * both;
      }
      result.sums[n] += sum;
      energies[n] += energy;
    }
  }
  for (int64_t n = 0; n < columns; ++n) {
    const double scale = kUnit * kUnit * inverse(scales.columns[n] * scales.columns[n]);
    result.sums[n] *= scale;
    result.norm = std::max(result.norm, std::sqrt(energies[n]) * scale);
  }
  return result;
}

/// As `Scales::faintCount`, if the scaled weights below `faint` are the faint ones.
double countFaintWeights(const MatrixProduct& product, const Scales& scales, float faint) {
  Magnitudes sizes{{scales.terms.begin(), scales.terms.end()}, {scales.columns.begin(), scales.columns.end()}};
  for (float& size : sizes.rows) size = std::abs(size);
  const bool rowsAreTerms = product.columnStride == 1;
  if (!rowsAreTerms) std::swap(sizes.rows, sizes.columns);
  const MatrixView matrix{product.firstWeight(), std::ssize(sizes.rows), std::ssize(sizes.columns),
                          rowsAreTerms ? product.termStride : product.columnStride};
  const Unevenness uneven = measureUnevenness(matrix, sizes, faint);
  return std::ranges::max(rowsAreTerms ? uneven.faintInColumn : uneven.faintInRow);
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
    const WeightProducts ofWeights = sumWeightProducts(graph_, product_, scales_);
    const DataProducts ofData = sumDataProducts();
    const Expr direct = intrinsic(Intrinsic::AnyInTile, DType::Bool, {findDoubtfulRows(ofData, ofWeights)});

    const int lanes = graph_.target.lanes(DType::F32);
    const Expr sum =
        sumInSteps(dotStep(Intrinsic::CrossedPair), graph_.target, data_ * weights_, term_, column_, direct);

    std::vector<double> crossed(product_.columnCount());
    for (size_t n = 0; n < crossed.size(); ++n)
      crossed[n] = static_cast<double>(crossedPair(static_cast<int64_t>(n), lanes));
    const Expr excess = te::select(te::eq(table("crossed_pair", crossed, column_), 0), ofData.sums[0], ofData.sums[1]) +
                        table("weight_products", ofWeights.sums, column_);
    const Expr scaled = sum - te::select(direct, te::constant(DType::F32, 0), excess);
    const Expr columnScale =
        table("column_scales", mapped(scales_.columns, [](double x) { return x / kUnit; }), column_);
    stage_.substitute({product_.contraction.sum.whole}, {scaled * columnScale * rowScale_ * product_.factor});
  }

 private:
  /// Loads of one value for each scaled row.
  struct DataProducts {
    /// Of `a0 * a1` over the first pairs of all rounds, and over the second.
    Exprs sums;
    /// The sum of the squares of those products. It is not finite if a value is not.
    Expr productEnergy;
    /// The sums of the data's absolute values and of its squares, with outliers cut down.
    Expr mass;
    Expr energy;
  };

  Expr at(const Expr& e, const Expr& term) const { return te::substitute(e, {{term_, term}}); }

  Expr table(const std::string& name, const std::vector<double>& values, const Expr& index) {
    return graph_.addTable(name, Tensor::fromReals(DType::F32, {std::ssize(values)}, values))({index});
  }

  /// The load of a new tensor that holds a value for each row, or a line of them.
  Expr perRow(const std::string& name, const Exprs& moreAxes = {}, DType dtype = DType::F32) {
    const Exprs axes = joined(product_.rows, moreAxes);
    return graph_.add(name, dtype, sizes(axes), {.role = Role::Scratch})(axes);
  }

  void addRowStage(const Exprs& moreAxes, std::vector<Store> stores) {
    addStage(before_, stage_, joined(product_.rows, moreAxes), std::move(stores));
  }

  void scaleWeights() {
    const Expr offset = term_ * product_.termStride + column_ * product_.columnStride + product_.offset;
    weights_ = te::cast(DType::F32, graph_.flatView(product_.weights)({offset})) *
               table("term_inverses", mapped(scales_.terms, inverse), term_) *
               table("column_inverses", mapped(scales_.columns, [](double x) { return kUnit * inverse(x); }), column_);
  }

  void scaleData() {
    constexpr int kMantissaBits = 23;
    constexpr int kLargestExponent = 254;
    const Expr term = te::flatten(product_.terms, extents(product_.terms));
    const Expr balanced = product_.contraction.data * table("term_scales", scales_.terms, term);
    const Expr mass = te::sum(product_.terms, te::apply(Op::Abs, balanced));
    // The nearest power of two to the mean. An infinity or NaN counts as the largest float.
    const Expr mean = mass * (std::numbers::sqrt2 / static_cast<double>(term_.extent()));
    const Expr bits = te::binary(Op::And, te::reinterpret(DType::I32, mean), INT32_MAX);
    const Expr exponent = te::maximum((bits >> kMantissaBits) - kUnitBits, 1);
    const Expr inverse = te::reinterpret(DType::F32, te::binary(Op::Sub, kLargestExponent, exponent) << kMantissaBits);
    const Expr shrink = perRow("row_inverses");
    rowScale_ = perRow("row_scales");
    addRowStage({}, {{shrink, inverse}, {rowScale_, te::reinterpret(DType::F32, exponent << kMantissaBits)}});

    const Expr padded = te::axis("k", term_.extent() + kRowPadding);
    data_ = te::substitute(perRow("scaled_rows", {padded}), {{padded, term_}});
    addRowStage(product_.terms, {{at(data_, term), balanced * shrink}});
  }

  DataProducts sumDataProducts() {
    // Any limit keeps the bound on a row's terms sound. Without one, a few outliers that might all meet faint weights
    // would cancel what the other values add.
    constexpr double kLimit = 2 * kUnit;

    // Whole vectors of neighbours' products, of which half count, cost less than picking the factors out.
    const Expr lane = te::axis("lane", std::gcd<int64_t>(term_.extent(), graph_.target.lanes(DType::F32)));
    const Expr group = te::axis("group", term_.extent() / lane.extent());
    const Expr term = group * lane.extent() + lane;
    const Expr place = te::binary(Op::And, te::cast(DType::I32, lane), kPeriod - 1);
    const Expr zero = te::constant(DType::F32, 0);
    const Expr value = at(data_, term);
    const Expr products = te::select(te::eq(te::binary(Op::And, place, 1), 0), value * at(data_, term + 1), zero);
    std::vector<Store> stores;
    const auto store = [&](const char* name, const Expr& body) {
      return stores.emplace_back(Store{perRow(name), te::sum({group, lane}, body)}).target;
    };
    DataProducts result;
    for (const int first : {0, 2})
      result.sums.push_back(store("data_products", te::select(te::eq(place, first), products, zero)));
    result.productEnergy = store("product_energies", products * products);
    const Expr size = te::apply(Op::Abs, value);
    const Expr limited = te::select(size < kLimit, size, te::like(size, kLimit));
    result.mass = store("row_masses", limited);
    result.energy = store("row_energies", limited * limited);
    addRowStage({}, std::move(stores));
    return result;
  }

  /// A row is doubtful unless the error that the pairs add is within `kAllowedError` of a lower bound on its terms.
  Expr findDoubtfulRows(const DataProducts& ofData, const WeightProducts& ofWeights) {
    // Each step of a block rounds a sum that holds the extra products, and those roundings add up like a random walk.
    // This is three standard deviations of the worst one, where a large product comes first in its block.
    constexpr double kRounding = 1.5 * 0x1p-24;
    const double perProduct = kRounding * std::sqrt(static_cast<double>(std::min(term_.extent(), te::kSumBlock)));
    const Expr error =
        (te::apply(Op::Sqrt, ofData.productEnergy) + figureOfWeights(graph_, "weight_product_norm", ofWeights.norm)) *
        perProduct;
    const auto boundAt = [&](float faint, double count) {
      return massOnStrongWeights(ofData.mass, ofData.energy, figureOfWeights(graph_, "faint_weights", count)) *
             (faint * kUnit);
    };
    // Sparse rows get their best bound from a low threshold for faint weights, and dense ones from a high one. That
    // takes another pass over the weights, which pays only if their own products use up much of the allowance.
    constexpr float kHighFaintWeight = 0.5F;
    constexpr double kHarmlessShare = 0.2;
    const auto count = static_cast<double>(term_.extent());
    const bool isTight =
        ofWeights.norm * perProduct > kHarmlessShare * kAllowedError * count * kFaintWeight * kUnit * kUnit;
    const double highCount = isTight ? countFaintWeights(product_, scales_, kHighFaintWeight) : count;
    const Expr terms = te::maximum(boundAt(kFaintWeight, scales_.faintCount), boundAt(kHighFaintWeight, highCount));
    Expr doubtful = perRow("doubtful", {}, DType::Bool);
    addRowStage({}, {{doubtful, !(error < terms * kAllowedError)}});
    return doubtful;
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

bool growsInRows(const MatrixProduct& product) {
  return std::ranges::any_of(product.rows, [](const Expr& axis) { return axis.isOpen() && !isBatch(axis); });
}

/// Takes all rows as one line. A few stay one block, whose columns the threads share, so that each loads only part of
/// the weights. Of more, each thread gets blocks of its own.
void divideOpenRows(Site& site, const MatrixProduct& product) {
  constexpr int64_t kFewRows = 48;
  const Machine& machine = site.graph.target;
  Expr rows = product.rows[0];
  for (const Expr& inner : std::span(product.rows).subspan(1)) rows = joinAxes(site.stage, rows, inner);
  const double fit = rowBlockBytes(machine) / 2 / (points(product.terms) * sizeof(float));
  const int64_t most = std::max(static_cast<int64_t>(fit), kFewRows);
  const Extent& steps = rows.size();
  const Extent count = minimum(ceilDiv(steps, kFewRows), ceilDiv(steps, most * machine.threads) * machine.threads);
  divideIntoBlocks(*site.kernel, site.stage, rows, AxisBlocks::ofCount(steps, count, most));
}

/// Gives the kernel an axis for each row axis of `block` that is cut, and one for the parts of the columns. A thread
/// scales a block of rows once for all the parts that it takes.
bool apply(Site& site, MatrixProduct whole, const Shape& block, int64_t parts) {
  whole.readWeights(site.graph);
  const std::optional<Scales> scales = chooseScales(whole);
  if (!scales) return false;
  // A block that the kernel has cut already stays whole.
  const bool isAlone = site.kernel->isOneLoopNest();
  if (isAlone && growsInRows(whole)) {
    divideOpenRows(site, whole);
  } else if (isAlone) {
    for (size_t d = 0; d < block.size(); ++d) divideIntoBlocks(*site.kernel, site.stage, whole.rows[d], block[d]);
  }
  std::optional<MatrixProduct> product = asMatrixProduct(site.graph, site.stage);
  if (!product) return false;
  product->floats = whole.floats;
  Rewriter(site.graph, site.stage, site.before, *product, *scales).run();
  if (site.panelWidth == 0)
    divideIntoBlocks(*site.kernel, site.stage, product->columns[0], product->columns[0].extent() / parts);
  return true;
}

std::vector<Variant> enumerate(const Site& site) {
  // With fewer, loading the weights takes longer than the arithmetic.
  constexpr double kFewestRows = 24;
  const Machine& machine = site.graph.target;
  if (machine.addPorts < machine.fmaPorts) return {};
  const std::optional<MatrixProduct> product = asMatrixProduct(site.graph, site.stage);
  if (!product || product->termCount() % kPeriod != 0 || product->rows.empty()) return {};
  const int64_t parts = columnParts(machine, *product, site.panelWidth);
  if (parts == 0 || points(product->rows) < kFewestRows) return {};

  Estimator& estimator = site.estimator;
  const Workload direct = directWork(*product);
  const Workload crossed = crossedWork(machine, *product);
  std::vector<Variant> variants;
  const auto add = [&](const Shape& block, int64_t tasks, double relativeTime) {
    if (!std::isfinite(relativeTime)) return;
    variants.push_back({fmt::format("crossed pairs in blocks of {}", shapeText(block)), relativeTime,
                        [=](Site& at) { return apply(at, *product, block, tasks); },
                        "the matrix product crosses pairs of terms, which saves a quarter of its multiplications"});
  };
  if (!site.kernel->isOneLoopNest()) {
    add(crossed.rows, 1, estimator.inOneTask(crossed) / estimator.inOneTask(direct));
    return variants;
  }
  for (const Blocking& blocking : estimator.inBlocks(crossed, parts, kFewestRows))
    add(blocking.blockOf(crossed.rows), parts, blocking.cycles / estimator.apart(direct));
  return variants;
}

}  // namespace

const Algorithm kCrossedPairs{
    .phase = Algorithm::Phase::InKernels,
    .enumerate = enumerate,
    .ifSlower = nullptr,
    .ifRefused = "the matrix product is direct: its weights are too uneven for crossed pairs, or are whole numbers"};

}  // namespace irc::schedule
