#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <tuple>

#include "MatrixProduct.h"
#include "Steps.h"
#include "irc/plan/Axes.h"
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

/// A row's largest value is scaled to below 2 to this power, and a typical weight to 1.
constexpr int kHeadroomBits = 3;
/// Rows that are a power of two apart would fall into the same cache sets.
constexpr int64_t kRowPadding = 16;

/// Tasks take one step of each row axis before number `axis`, `size` steps of that one, and all of the later ones. Each
/// takes one of `columnParts` parts of the columns. A thread scales a block of rows once for all the parts that it
/// takes.
struct Tasks {
  size_t axis = 0;
  int64_t size = 1;
  int64_t columnParts = 1;
};

/// Of a product of `rows` rows with `columns` columns, at `stepCycles` for each term of each vector of results.
double productCycles(const Target& target, double rows, double terms, double columns, double stepCycles) {
  // In rows' worth of arithmetic.
  constexpr double kLoadingWeights = 3;
  return (rows + kLoadingWeights) * columns / target.lanes(DType::F32) * terms * stepCycles;
}

double crossedCycles(const Target& target, double rows, double terms, double columns) {
  constexpr double kStepCycles = 0.44;
  constexpr double kEpilogueTerms = 6;
  constexpr double kCyclesPerScaledVector = 7;
  constexpr double kCyclesPerRow = 40;
  constexpr double kSpillPenalty = 1.03;
  const bool spills = rows * terms * sizeof(float) > kUsableCacheShare * static_cast<double>(target.l2Bytes);
  return rows * (kCyclesPerRow + kCyclesPerScaledVector * terms / target.lanes(DType::F32)) +
         productCycles(target, rows, terms + kEpilogueTerms, columns, kStepCycles) * (spills ? kSpillPenalty : 1);
}

/// Nothing if the scaling would cost more than the pairs save, or if a tile's vectors could not be told apart by their
/// parity. Without `mayDivide` the product is part of a task already.
std::optional<Tasks> chooseTasks(const Target& target, const MatrixProduct& product, bool mayDivide) {
  const Expr& column = product.contraction.column;
  const int64_t width = int64_t{2} * target.lanes(DType::F32);
  const bool isWhole = column.extent() % width == 0;
  if (product.termCount() % kPeriod != 0 || product.rows.empty() || !product.columns.back().same(column))
    return std::nullopt;
  if (product.columns.size() > 1 && !isWhole) return std::nullopt;
  const int64_t divisible = product.columns.size() > 1 ? product.columns[0].extent()
                            : isWhole                  ? column.extent() / width
                                                       : 1;

  constexpr double kDirectStepCycles = 0.5;
  constexpr double kLeastGain = 0.025;
  // With fewer, loading the weights takes longer than the arithmetic.
  constexpr double kFewestRows = 24;
  // Rows that stay with one thread are found in its cache by the next kernel.
  constexpr double kSharedRowsPenalty = 1.015;
  const int threads = mayDivide ? target.threads : 1;
  const double terms = points(product.terms);
  const double columns = points(product.columns);
  const double mostRows = 2 * static_cast<double>(target.l2Bytes) / (terms * sizeof(float));
  double least =
      (1 - kLeastGain) * productCycles(target, points(product.rows), terms, columns, kDirectStepCycles) / threads -
      kLaunchCycles;
  // With only a few large tasks, a thread could not take over from one that is slowed down.
  constexpr double kFewestTasksPerThread = 4;
  constexpr int64_t kMostParts = 32;
  int64_t finest = mayDivide && threads > 1 ? std::min(divisible, kMostParts) : 1;
  while (divisible % finest != 0) --finest;
  std::optional<Tasks> best;
  for (size_t axis = 0; axis < (mayDivide ? product.rows.size() : 1); ++axis) {
    const int64_t extent = product.rows[axis].extent();
    const double inner = points(std::span(product.rows).subspan(axis + 1));
    const double outer = points(std::span(product.rows).first(axis));
    for (int64_t size = std::min(extent, static_cast<int64_t>(mostRows / inner)); size >= (mayDivide ? 1 : extent);
         --size) {
      const double rows = static_cast<double>(size) * inner;
      const double blocks = outer * static_cast<double>(ceilDiv(extent, size));
      if (rows < kFewestRows || (threads > 1 && blocks * static_cast<double>(finest) < kFewestTasksPerThread * threads))
        continue;
      // The threads that share a block of rows.
      for (int parts = 1; parts <= std::min<int64_t>(threads, finest); ++parts) {
        const double turns = std::ceil(blocks * parts / threads);
        const double share = static_cast<double>(ceilDiv(finest, parts)) / static_cast<double>(finest);
        const double cycles =
            turns * crossedCycles(target, rows, terms, columns * share) * (parts > 1 ? kSharedRowsPenalty : 1);
        if (cycles < least) std::tie(best, least) = std::pair(Tasks{axis, size, finest}, cycles);
      }
    }
  }
  return best;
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
    stage_.substitute({product_.contraction.sum.whole}, {scaled * columnScale * rowScale_});
  }

 private:
  Expr at(const Expr& e, const Expr& term) const { return te::substitute(e, {{term_, term}}); }

  Expr table(const std::string& name, const std::vector<double>& values, const Expr& index) {
    return graph_.addTable(name, Tensor::fromReals(DType::F32, {std::ssize(values)}, values))({index});
  }

  /// The load of a new tensor that holds a value for each row, or a line of them.
  Expr perRow(const std::string& name, const Exprs& moreAxes = {}) {
    const Exprs axes = joined(product_.rows, moreAxes);
    return graph_.add(name, DType::F32, extents(axes), {.role = Role::Scratch})(axes);
  }

  void addStage(const Exprs& moreAxes, std::vector<Store> stores) {
    Stage stage{joined(product_.rows, moreAxes), std::move(stores), stage_.origins};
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
    const Expr lane = te::axis("lane", std::gcd<int64_t>(term_.extent(), graph_.target.lanes(DType::F32)));
    const Expr group = te::axis("group", term_.extent() / lane.extent());
    const Expr term = group * lane.extent() + lane;
    const Expr products = at(data_, term) * at(data_, term + 1);
    const Expr place = te::binary(Op::And, te::cast(DType::I32, lane), kPeriod - 1);
    const Expr zero = te::constant(DType::F32, 0);
    Exprs sums;
    std::vector<Store> stores;
    for (const int first : {0, 2}) {
      const Expr sum = te::sum({group, lane}, te::select(te::eq(place, first), products, zero));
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

void divide(Kernel& kernel, Stage& stage, const Expr& axis, int64_t size) {
  if (size < axis.extent()) divideIntoBlocks(kernel, stage, axis, size);
}

/// Appends the stages that scale the data to `before`, and may give the kernel its axes.
void crossStage(Graph& graph, Kernel& kernel, Stage& stage, std::vector<Stage>& before) {
  std::optional<MatrixProduct> product = asMatrixProduct(graph, stage);
  const bool isAlone = kernel.stages.size() == 1 && kernel.axes.empty();
  const std::optional<Tasks> tasks = product ? chooseTasks(graph.target, *product, isAlone) : std::nullopt;
  if (!tasks) return;
  const std::optional<Scales> scales = chooseScales(graph, *product);
  if (!scales) {
    return graph.remark(stage, "plan",
                        "the matrix product is direct: its weights are too uneven for crossed pairs to be accurate");
  }
  graph.remark(stage, "plan",
               "the matrix product crosses pairs of terms, which saves a quarter of its multiplications");
  for (size_t axis = 0; axis <= tasks->axis; ++axis)
    divide(kernel, stage, product->rows[axis], axis < tasks->axis ? 1 : tasks->size);
  product = asMatrixProduct(graph, stage);
  if (!product) return;
  Rewriter(graph, stage, before, *product, *scales).run();
  divide(kernel, stage, product->columns[0], product->columns[0].extent() / tasks->columnParts);
}

}  // namespace

void crossPairs(Graph& graph, Kernel& kernel) {
  std::vector<Stage> stages;
  for (Stage& stage : kernel.stages) {
    crossStage(graph, kernel, stage, stages);
    stages.push_back(std::move(stage));
  }
  kernel.stages = std::move(stages);
}

}  // namespace irc::plan
