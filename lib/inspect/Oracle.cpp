#include "irc/inspect/Oracle.h"

#include <llvm/Support/xxhash.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "irc/interp/Interpreter.h"
#include "irc/ir/Builder.h"
#include "irc/support/Compare.h"
#include "irc/support/Random.h"
#include "irc/te/Walk.h"

namespace irc::inspect {
namespace {

using te::Op;

// Runs go from cheap to thorough. The first ones push every value up, then down; later ones push each its own way.
/// These spare 3x3 windows the second evaluation that finds the size of their terms.
constexpr int kQuickRuns = 2;
constexpr int kUniformRuns = 4;
/// A tie between two noisy values survives a random run by an even chance.
constexpr int kMaxRuns = kUniformRuns + 22;
constexpr double kSlackFactor = 4;
/// Less work than this is not worth a place in the cache, or a thread.
constexpr double kCostlyWork = 100'000;

/// A few units in the last place, and the smallest normal value, below which precision falls off.
struct Precision {
  double relative;
  double absolute;
};

Precision precisionOf(DType dtype) {
  switch (dtype) {
    case DType::F16: return {0x1p-9, 0x1p-23};
    case DType::BF16: return {0x1p-6, 0x1p-126};
    case DType::F32: return {0x1p-20, 0x1p-126};
    default: return {0x1p-46, 0x1p-1022};
  }
}

/// The freedom that the numeric rules give to one tensor expression.
struct Freedom {
  bool sums = false;
  /// A 3x3 window, which may be computed by Winograd's method.
  bool tiles = false;
  bool approximates = false;
  bool rounds = false;
};

Freedom freedomOf(const te::Expr& body) {
  Freedom freedom;
  te::visit(body, [&](const te::Expr& e) {
    if (!isFloat(e.dtype()) || !e.hasLoad()) return;
    const Op op = e.op();
    freedom.rounds = freedom.rounds || op == Op::Add || op == Op::Sub || op == Op::Mul || op == Op::Div;
    freedom.approximates = freedom.approximates || op == Op::Pow || (op >= Op::Exp && op <= Op::Cos);
    if (op != Op::Reduce || (e.combiner() != Op::Add && e.combiner() != Op::Mul)) return;
    const auto axes = e.reducedAxes();
    freedom.sums = true;
    freedom.tiles = axes.size() > 2 && te::collect(e, Op::Load).size() > 1 &&
                    std::count_if(axes.begin(), axes.end(), [](const te::Expr& a) { return a.extent() == 3; }) >= 2;
  });
  return freedom;
}

std::vector<double> realsOf(const Tensor& tensor) {
  std::vector<double> values(tensor.size());
  for (size_t i = 0; i < values.size(); ++i) values[i] = tensor.real(i);
  return values;
}

Tensor magnitudes(const Tensor& tensor) {
  if (!isFloat(tensor.dtype())) return tensor;
  std::vector<double> values = realsOf(tensor);
  for (double& value : values) value = std::abs(value);
  return Tensor::fromReals(tensor.dtype(), tensor.shape(), values);
}

/// One run of a function in primitive form, with noise.
class NoisyRun {
 public:
  NoisyRun(const Function& fn, int run, const Latitude& latitude, CachingInterpreter& interpreter)
      : fn_(fn), run_(run), latitude_(latitude), interpreter_(interpreter), noisy_(fn.nodes().size()) {}

  Tensors outputs(std::span<const Tensor> inputs) {
    const auto step = [this](Value value, const Tensors& operands) { return evaluate(value, operands); };
    return valuesOf(fn_, inputs, step)[fn_.result().id];
  }

 private:
  Tensors evaluate(Value value, const Tensors& operands) {
    const Node& node = fn_[value];
    const bool behindNoise =
        std::any_of(node.operands.begin(), node.operands.end(), [&](Value operand) { return noisy_[operand.id]; });
    noisy_[value.id] = behindNoise;
    Tensors exact = interpreter_.evaluate(fn_, value, operands, !behindNoise);
    if (!node.op || !node.op->compute) return exact;

    const Freedom freedom = freedomOf(computeOf(node, fn_.nodes()).body);
    // Arithmetic behind an inexact value may have been folded into it.
    if (!freedom.sums && !freedom.approximates && !(freedom.rounds && (behindNoise || latitude_.anyRounding))) {
      return exact;
    }
    noisy_[value.id] = true;
    if (!isFloat(node.type.dtype())) return exact;
    if (latitude_.anyRounding && !freedom.sums && !freedom.approximates) {
      // Regrouped, the operation rounds at the size of its operands, which may be far above that of its result.
      Tensors moved = operands;
      for (size_t i = 0; i < moved.size(); ++i) {
        if (isFloat(moved[i].dtype())) moved[i] = withNoise(moved[i], {}, false, value.id + (i + 1) * noisy_.size());
      }
      exact = interpreter_.evaluate(fn_, value, moved, false);
    }
    std::vector<double> terms;
    if (freedom.sums && (!freedom.tiles || run_ >= kQuickRuns)) {
      Tensors sizes;
      for (const Tensor& operand : operands) sizes.push_back(magnitudes(operand));
      terms = realsOf(interpreter_.evaluate(fn_, value, sizes, !behindNoise)[0]);
    }
    return {withNoise(exact[0], terms, freedom.tiles, value.id)};
  }

  /// `terms` is the sum of the magnitudes of what each element adds up, or empty.
  Tensor withNoise(const Tensor& exact, const std::vector<double>& terms, bool tiles, uint64_t seed) const {
    std::vector<double> values = realsOf(exact);
    double largest = 0;
    bool allFinite = true;
    for (const double value : values) {
      allFinite = allFinite && std::isfinite(value);
      if (tiles && std::isfinite(value)) largest = std::max(largest, std::abs(value));
    }
    const Precision precision = precisionOf(exact.dtype());
    const double sumError = exact.dtype() == DType::F64 ? 1e-13 : 1e-5;
    const double termError = latitude_.bfloat16 ? 0x1p-8 : sumError;
    const Tensor dice =
        run_ < kUniformRuns ? Tensor() : randomTensor(DType::F64, exact.shape(), seed * kMaxRuns + run_);
    for (size_t i = 0; i < values.size(); ++i) {
      if (tiles && !allFinite && run_ == kUniformRuns) values[i] = std::numeric_limits<double>::quiet_NaN();
      if (!std::isfinite(values[i])) continue;
      const double roll = dice.defined() ? dice.real(i) : run_ % 2 == 0 ? 1 : -1;
      const double size = !terms.empty() && std::isfinite(terms[i]) ? std::abs(terms[i]) : 0;
      const double summing = std::max(sumError * largest, termError * size);
      const double most = precision.relative * std::abs(values[i]) + precision.absolute + summing;
      values[i] += most * (roll + std::copysign(1.0, roll)) / 2;
    }
    return Tensor::fromReals(exact.dtype(), exact.shape(), values);
  }

  const Function& fn_;
  int run_;
  const Latitude& latitude_;
  CachingInterpreter& interpreter_;
  std::vector<bool> noisy_;
};

double workOf(const te::Compute& compute, const Type& result) {
  double perElement = 1;
  for (const te::Expr& reduction : te::collect(compute.body, Op::Reduce)) {
    double terms = 1;
    for (const te::Expr& axis : reduction.reducedAxes()) terms *= axis.op() == Op::Axis ? axis.extent() : 1;
    perElement += terms;
  }
  return perElement * static_cast<double>(result.size());
}

std::string cacheKey(const Node& node, const Tensors& operands) {
  std::string key = fmt::format("{} {}", static_cast<const void*>(node.op.get()), node.op->name);
  for (const auto& [name, value] : node.attrs) key += " " + value.str();
  for (const Tensor& operand : operands) {
    const llvm::XXH128_hash_t hash = llvm::xxh3_128bits({static_cast<const uint8_t*>(operand.data()), operand.bytes()});
    key += fmt::format(" {} {:x} {:x}", Type::of(operand), hash.high64, hash.low64);
  }
  return key;
}

}  // namespace

std::vector<Tensors> valuesOf(const Function& fn, std::span<const Tensor> inputs,
                              const std::function<Tensors(Value, const Tensors& operands)>& step) {
  std::vector<Tensors> values;
  for (const Node& node : fn.nodes()) {
    if (node.kind == NodeKind::Param) {
      const size_t count = node.type.leaves().size();
      if (count > inputs.size()) throw error(node.loc, "the input for %{} is missing", node.name);
      values.emplace_back(inputs.begin(), inputs.begin() + count);
      inputs = inputs.subspan(count);
      continue;
    }
    Tensors operands;
    for (const Value each : node.operands)
      operands.insert(operands.end(), values[each.id].begin(), values[each.id].end());
    values.push_back(step(Value{static_cast<uint32_t>(values.size())}, operands));
  }
  return values;
}

Tensors CachingInterpreter::run(const Function& fn, std::span<const Tensor> inputs) {
  const auto step = [&](Value value, const Tensors& operands) { return evaluate(fn, value, operands); };
  return valuesOf(fn, inputs, step)[fn.result().id];
}

Tensors CachingInterpreter::evaluate(const Function& fn, Value value, const Tensors& operands, bool remember) {
  const Node& node = fn[value];
  if (node.callee || (node.op && node.op->expand)) {
    return run(*primitiveForm(*isolate(node, fn.nodes(), fn.registry())), operands);
  }
  if (!node.op || !node.op->compute) return irc::evaluate(node, fn.nodes(), fn.registry(), operands);
  const te::Compute compute = computeOf(node, fn.nodes());
  const double work = workOf(compute, node.type);
  work_ += work;
  const int threads = work < kCostlyWork ? 1 : threads_;
  if (work < kCostlyWork || !remember || !compute.body.hasReduce()) return {irc::evaluate(compute, operands, threads)};
  Tensor& result = results_[cacheKey(node, operands)];
  if (!result.defined()) result = irc::evaluate(compute, operands, threads);
  return {result};
}

Oracle::Oracle(const Function& fn, Tensors inputs, const Latitude& latitude,
               std::shared_ptr<CachingInterpreter> interpreter)
    : latitude_(latitude), interpreter_(std::move(interpreter)) {
  allowRoundingOf(fn, std::move(inputs));
  for (const Tensor& output : expected()) slack_.emplace_back(output.size());
}

void Oracle::allowRoundingOf(const Function& fn, Tensors inputs) {
  FunctionRef primitives = primitiveForm(fn);
  Tensors exact = interpreter_->run(*primitives, inputs);
  sides_.push_back({std::move(primitives), std::move(inputs), std::move(exact)});
}

void Oracle::addNoisyRun() {
  // The function's own noise mostly settles it.
  for (const Side& side : std::span(sides_).first(runs_ < kUniformRuns ? 1 : sides_.size())) {
    const Tensors noisy = NoisyRun(*side.primitives, runs_, latitude_, *interpreter_).outputs(side.inputs);
    for (size_t out = 0; out < noisy.size(); ++out) {
      if (noisy[out].identical(side.exact[out])) continue;
      for (size_t i = 0; i < slack_[out].size(); ++i) {
        slack_[out][i] = std::max(slack_[out][i], distance(noisy[out], side.exact[out], i));
      }
    }
  }
  ++runs_;
}

std::optional<std::string> Oracle::firstDifference(std::span<const Tensor> outputs) const {
  for (size_t out = 0; out < outputs.size(); ++out) {
    const Tensor& got = outputs[out];
    const Tensor& want = expected()[out];
    if (got.identical(want)) continue;
    const double steps = isInteger(want.dtype()) ? latitude_.integerSteps : 0;
    const auto allowed = [&](int64_t i) { return kSlackFactor * slack_[out][i] + steps; };
    int64_t wrong = 0;
    int64_t worst = 0;
    double largest = 0;
    for (int64_t i = 0, size = want.size(); i < size; ++i) {
      const double apart = distance(got, want, i);
      if (apart <= allowed(i)) continue;
      ++wrong;
      if (apart > largest) worst = i;
      largest = std::max(largest, apart);
    }
    if (wrong == 0) continue;
    return fmt::format(
        "{} of {} values{} differ; the worst, at {}, is {} instead of {}: off by {:.3g}, where rounding "
        "explains {:.3g}",
        wrong, want.size(), outputs.size() > 1 ? fmt::format(" of result {}", out) : "",
        shapeText(positionOf(worst, want.shape())), elementText(got, worst), elementText(want, worst), largest,
        allowed(worst));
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
  std::optional<std::string> difference = firstDifference(outputs);
  while (difference && runs_ < kMaxRuns) {
    addNoisyRun();
    difference = firstDifference(outputs);
  }
  return difference;
}

}  // namespace irc::inspect
