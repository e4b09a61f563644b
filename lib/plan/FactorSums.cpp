// A sum of products of several tensors is contracted two tensors at a time, in the order that multiplies least:
//
//   for (x, y) s[x, y] = sum(i, j) a[x, i] * w[i, j] * b[y, j]
//
// becomes
//
//   for (x, j) t[x, j] = sum(i) a[x, i] * w[i, j]
//   for (x, y) s[x, y] = sum(j) t[x, j] * b[y, j]

#include <algorithm>
#include <bit>
#include <cmath>

#include "Steps.h"
#include "stage/Accesses.h"
#include "stage/Contractions.h"
#include "te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;
using te::Exprs;
using te::Op;

/// A bit for each axis of the nest.
using AxisSet = uint64_t;
constexpr size_t kMostAxes = 64;
constexpr int kMostProducts = 63;

/// Costs are in multiply-adds. This one is for storing an element and loading it again.
constexpr double kStoreCost = 4;
/// Work on constants is done once, so it only breaks ties.
constexpr double kConstantShare = 1e-3;
/// A nest is taken apart if that leaves at most this share of its cost.
constexpr double kMostRemaining = 0.75;
/// In elements: a partial product may be this large, or as large as the largest operand or the result.
constexpr double kLargePartial = 1 << 26;
/// Enough to try every order of six factors.
constexpr int kSearchSteps = 5000;

bool covers(const Expr& a, const Expr& b) { return axesUsed(a, b.freeAxes()).size() == b.freeAxes().size(); }

/// A tensor and its scales stay one factor, since the later steps look for that form. `budget` counts the products
/// that may still be opened: where operands are shared, as in repeated squaring, their number is exponential.
Exprs factorsOf(const Expr& e, int& budget) {
  if (e.op() != Op::Mul || --budget < 0) return {e};
  const Exprs left = factorsOf(e.arg(0), budget);
  const Exprs factors = joined(left, factorsOf(e.arg(1), budget));
  const bool scales = factors.size() == 2 && (covers(factors[0], factors[1]) || covers(factors[1], factors[0]));
  return scales ? Exprs{e} : factors;
}

struct Factor {
  AxisSet axes;
  bool isKnown;
};

/// Multiplies two factors, or takes one alone if they are the same, and sums over the axes that nothing else has.
/// The result takes the place of the first.
struct Step {
  size_t first;
  size_t second;
  AxisSet summed;
  AxisSet kept;
  double cost;
};

/// Depth first with the cheapest step first, so the first order found is the greedy one and later ones are better.
class OrderSearch {
 public:
  OrderSearch(Exprs axes, AxisSet result, double largestPartial)
      : axes_(std::move(axes)), result_(result), largestPartial_(largestPartial) {}

  /// Empty if no order costs less than `limit`.
  std::vector<Step> run(std::vector<Factor> factors, double limit) {
    bestCost_ = limit;
    double cost = 0;
    for (size_t i = 0; i < factors.size(); ++i) {
      const Step alone = stepFor(factors, i, i);
      if (alone.summed == 0) continue;
      path_.push_back(alone);
      cost += alone.cost;
      factors[i].axes = alone.kept;
    }
    extend(factors, cost);
    return best_;
  }

 private:
  double size(AxisSet set) const {
    double product = 1;
    for (; set != 0; set &= set - 1) product *= points(axes_[std::countr_zero(set)]);
    return product;
  }

  Step stepFor(const std::vector<Factor>& factors, size_t first, size_t second) const {
    AxisSet needed = result_;
    for (size_t i = 0; i < factors.size(); ++i) needed |= i == first || i == second ? 0 : factors[i].axes;
    const AxisSet nest = factors[first].axes | factors[second].axes;
    const bool isLast = factors.size() == 2 && first != second;
    const double stored = isLast ? 0 : size(nest & needed);
    const double share = factors[first].isKnown && factors[second].isKnown ? kConstantShare : 1;
    const double cost = stored > largestPartial_ ? INFINITY : share * (size(nest) + kStoreCost * stored);
    return {first, second, nest & ~needed, nest & needed, cost};
  }

  void extend(const std::vector<Factor>& factors, double cost) {
    if (cost >= bestCost_) return;
    if (factors.size() == 1) {
      best_ = path_;
      bestCost_ = cost;
      return;
    }
    std::vector<Step> steps;
    for (size_t second = 1; second < factors.size(); ++second) {
      for (size_t first = 0; first < second; ++first) steps.push_back(stepFor(factors, first, second));
    }
    std::ranges::sort(steps, {}, [](const Step& step) { return std::tuple(step.cost, step.first, step.second); });
    for (const Step& step : steps) {
      if (--stepsLeft_ < 0) return;
      std::vector<Factor> rest = factors;
      rest[step.first] = {step.kept, factors[step.first].isKnown && factors[step.second].isKnown};
      rest.erase(rest.begin() + static_cast<ptrdiff_t>(step.second));
      path_.push_back(step);
      extend(rest, cost + step.cost);
      path_.pop_back();
    }
  }

  Exprs axes_;
  AxisSet result_;
  double largestPartial_;
  int stepsLeft_ = kSearchSteps;
  std::vector<Step> path_;
  std::vector<Step> best_;
  double bestCost_ = 0;
};

AxisSet setOf(const Expr& e, const Exprs& axes) {
  AxisSet set = 0;
  for (size_t i = 0; i < axes.size(); ++i) set |= e.dependsOn(axes[i]) ? AxisSet{1} << i : 0;
  return set;
}

Exprs listOf(AxisSet set, const Exprs& axes) {
  Exprs list;
  for (; set != 0; set &= set - 1) list.push_back(axes[std::countr_zero(set)]);
  return list;
}

/// Stores `value` over `axes`. The new stage gets axes of its own, since a kernel tells its stages' axes apart.
Expr storePartial(Graph& graph, const Exprs& axes, const Exprs& summed, const Expr& product, const Stage& user,
                  std::vector<Stage>& before) {
  const Exprs old = joined(axes, summed);
  Exprs own;
  for (const Expr& axis : old) own.push_back(te::axis(axis.name(), axis.size()));
  const auto firstSummed = own.begin() + std::ssize(axes);
  const Expr term = te::substitute(product, old, own);
  const Expr value = summed.empty() ? term : te::sum({firstSummed, own.end()}, term);
  return graph.materialise("product", {own.begin(), firstSummed}, value, user, before).tensor()(axes);
}

void factorSum(Graph& graph, Stage& stage, const Reduction& sum, std::vector<Stage>& before) {
  const Exprs resultAxes = axesUsed(sum.whole, stage.axes);
  const Exprs axes = joined(resultAxes, sum.axes);
  int budget = kMostProducts;
  Exprs values = factorsOf(sum.body, budget);
  if (values.size() < 2 || axes.size() > kMostAxes) return;
  // An axis that no factor has repeats every term, and no step would sum over it.
  if (axesUsed(sum.body, axes).size() < axes.size()) return;

  std::vector<Factor> factors;
  for (const Expr& value : values) factors.push_back({setOf(value, axes), graph.isKnown(value)});
  const double share = graph.isKnown(sum.body) ? kConstantShare : 1;
  const double direct = share * points(axes) * static_cast<double>(values.size() - 1);
  OrderSearch search(axes, setOf(sum.whole, axes),
                     std::max({kLargePartial, largestSource(sum.body), points(resultAxes)}));
  const std::vector<Step> steps = search.run(factors, kMostRemaining * direct);
  if (steps.empty()) return;

  for (const Step& step : steps) {
    const bool isPair = step.first != step.second;
    const Expr product = isPair ? values[step.first] * values[step.second] : values[step.first];
    const Exprs summed = listOf(step.summed, axes);
    if (&step == &steps.back()) {
      stage.substitute({sum.whole}, {summed.empty() ? product : te::sum(summed, product)});
    } else {
      values[step.first] = storePartial(graph, listOf(step.kept, axes), summed, product, stage, before);
      if (isPair) values.erase(values.begin() + static_cast<ptrdiff_t>(step.second));
    }
  }
  graph.remark(stage, "plan",
               fmt::format("a sum of products of {} factors runs in {} steps", factors.size(), steps.size()));
}

}  // namespace

void factorSums(Graph& graph) {
  graph.forEachStage([&](Stage& stage, std::vector<Stage>& before) {
    if (stage.isRigid()) return;
    for (const Reduction& reduction : reductionsOf(graph, stage)) {
      if (reduction.whole.combiner() == Op::Add) factorSum(graph, stage, reduction, before);
    }
  });
}

}  // namespace irc::plan
