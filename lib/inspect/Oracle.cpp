#include "Oracle.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "Course.h"
#include "Noise.h"
#include "irc/ir/Builder.h"
#include "irc/support/Compare.h"

namespace irc::inspect {
namespace {

constexpr int kUniformRuns = 4;
/// A tie between two noisy values survives a random run by an even chance.
constexpr int kRuns = 30;
/// A few last elements may each need several ties to fall one way.
constexpr int kRunsForRemnant = 200;
constexpr double kSlackFactor = 4;

/// Runs go from cheap to thorough. The first ones push every value up, then down; later ones push each its own way.
Noise noiseOfRun(int run) {
  if (run < kUniformRuns) return {.direction = run % 2 == 0 ? 1 : -1, .stopsAtZero = run >= 2};
  if (run == kUniformRuns) return {.taints = true};
  return {.seed = static_cast<uint64_t>(run), .stopsAtZero = run % 2 != 0};
}

}  // namespace

Oracle::Oracle(const Function& fn, Tensors inputs, const Latitude& latitude,
               std::shared_ptr<CachingInterpreter> interpreter)
    : latitude_(latitude), interpreter_(std::move(interpreter)) {
  allowRoundingOf(fn, std::move(inputs));
  for (const Tensor& output : expected()) slack_.emplace_back(output.size());
}

void Oracle::allowRoundingOf(const Function& fn, Tensors inputs) {
  // Some operators expand only once their extents are fixed, and some expansions have an `if`.
  const bool isOpen = !namedExtents(fn).empty();
  FunctionRef primitives =
      settled(primitiveForm(isOpen ? *settled(std::make_shared<const Function>(fn), inputs) : fn), inputs);
  std::vector<Tensors> exact = interpreter_->run(*primitives, inputs);
  sides_.push_back({std::move(primitives), std::move(inputs), std::move(exact)});
}

void Oracle::addNoisyRun() {
  // The function's own noise mostly settles it.
  for (const Side& side : std::span(sides_).first(runs_ < kUniformRuns ? 1 : sides_.size())) {
    const Noise noise = noiseOfRun(runs_);
    const Tensors noisy = runWithNoise(*side.primitives, side.inputs, side.exact, noise, latitude_, *interpreter_);
    for (size_t out = 0; out < noisy.size(); ++out) {
      if (noisy[out].identical(side.result()[out])) continue;
      for (size_t i = 0; i < slack_[out].size(); ++i) {
        const double moved = distance(noisy[out], side.result()[out], i);
        slack_[out][i] = std::max(slack_[out][i], noise.taints && moved > 0 ? HUGE_VAL : moved);
      }
    }
  }
  ++runs_;
}

std::optional<Oracle::Difference> Oracle::firstDifference(std::span<const Tensor> outputs) const {
  for (size_t out = 0; out < outputs.size(); ++out) {
    const Tensor& got = outputs[out];
    const Tensor& want = expected()[out];
    if (got.identical(want)) continue;
    const double steps = isInteger(want.dtype()) ? latitude_.integerSteps : 0;
    const auto allowed = [&](int64_t i) { return std::max(kSlackFactor * slack_[out][i], steps); };
    int64_t unequal = 0;
    int64_t wrong = 0;
    int64_t worst = 0;
    double largest = 0;
    for (int64_t i = 0, size = want.size(); i < size; ++i) {
      const double apart = distance(got, want, i);
      unequal += apart > 0 ? 1 : 0;
      if (apart <= allowed(i)) continue;
      ++wrong;
      if (apart > largest) worst = i;
      largest = std::max(largest, apart);
    }
    if (wrong == 0) continue;
    std::string text = fmt::format(
        "{} of {} values{} differ; the worst, at {}, is {} instead of {}: off by {:.3g}, where rounding "
        "explains {:.3g}",
        wrong, want.size(), outputs.size() > 1 ? fmt::format(" of result {}", out) : "",
        shapeText(positionOf(worst, want.shape())), elementText(got, worst), elementText(want, worst), largest,
        allowed(worst));
    return Difference{std::move(text), 10 * wrong <= unequal};
  }
  return std::nullopt;
}

std::optional<std::string> Oracle::judge(std::span<const Tensor> outputs) {
  if (outputs.size() != expected().size()) {
    return fmt::format("there are {} results instead of {}", outputs.size(), expected().size());
  }
  for (size_t out = 0; out < outputs.size(); ++out) {
    if (Type::of(outputs[out]) == Type::of(expected()[out])) continue;
    return fmt::format("result {} is {} instead of {}", out, Type::of(outputs[out]), Type::of(expected()[out]));
  }
  std::optional<Difference> difference = firstDifference(outputs);
  while (difference && runs_ < (difference->isRemnant ? kRunsForRemnant : kRuns)) {
    addNoisyRun();
    difference = firstDifference(outputs);
  }
  return difference ? std::optional(difference->text) : std::nullopt;
}

}  // namespace irc::inspect
