#include "Oracle.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "irc/interp/Interpreter.h"
#include "irc/ir/Builder.h"
#include "irc/te/Walk.h"

namespace irc::differential {
namespace {

using te::Op;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
/// A tie between two noisy values survives a run by an even chance.
constexpr int kMaxRuns = 24;
constexpr double kSlackFactor = 4;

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

/// One run of a function in primitive form, with noise. Run 0 pushes every value up and run 1 down.
class NoisyRun {
 public:
  NoisyRun(const Function& fn, int run, Dice& dice) : fn_(fn), run_(run), dice_(dice) {}

  std::vector<Tensor> outputs(std::span<const Tensor> inputs) {
    for (const Node& node : fn_.nodes()) {
      std::vector<Tensor> operands;
      bool inexact = false;
      for (const Value operand : node.operands) {
        operands.insert(operands.end(), values_[operand.id].begin(), values_[operand.id].end());
        inexact = inexact || inexact_[operand.id];
      }
      switch (node.kind) {
        case NodeKind::Param: values_.push_back({inputs[values_.size()]}); break;
        case NodeKind::Constant: values_.push_back({node.constant}); break;
        case NodeKind::Op: values_.push_back({compute(node, operands, inexact)}); break;
        case NodeKind::If: values_.push_back(values_[node.operands[operands[0].integer(0) != 0 ? 1 : 2].id]); break;
        case NodeKind::Field: {
          auto first = operands.begin();
          for (int i = 0; i < node.field; ++i) first += fn_[node.operands[0]].type.fields()[i].leaves().size();
          values_.emplace_back(first, first + node.type.leaves().size());
          break;
        }
        default: values_.push_back(std::move(operands));
      }
      inexact_.push_back(inexact);
    }
    return values_[fn_.result().id];
  }

 private:
  Tensor compute(const Node& node, std::vector<Tensor> operands, bool& inexact) {
    const te::Compute formula = computeOf(node, fn_.nodes());
    Tensor exact = evaluate(formula, operands);
    const Freedom freedom = freedomOf(formula.body);
    inexact = inexact || freedom.sums || freedom.approximates;
    // Arithmetic behind an inexact value may have been folded into it.
    if (!inexact || !isFloat(exact.dtype()) || !(freedom.sums || freedom.approximates || freedom.rounds)) return exact;

    std::vector<double> values = realsOf(exact);
    std::vector<double> terms(values.size());
    if (freedom.sums) {
      for (Tensor& operand : operands) operand = magnitudes(operand);
      terms = realsOf(evaluate(formula, operands));
    }
    double largest = 0;
    bool allFinite = true;
    for (const double value : values) {
      allFinite = allFinite && std::isfinite(value);
      if (freedom.tiles && std::isfinite(value)) largest = std::max(largest, std::abs(value));
    }
    const Precision precision = precisionOf(exact.dtype());
    const double sumError = exact.dtype() == DType::F64 ? 1e-13 : 1e-5;
    for (size_t i = 0; i < values.size(); ++i) {
      if (freedom.tiles && !allFinite && run_ == 2) values[i] = kNaN;
      if (!std::isfinite(values[i])) continue;
      const double size = std::max(largest, std::isfinite(terms[i]) ? std::abs(terms[i]) : 0);
      values[i] += direction() * (precision.relative * std::abs(values[i]) + precision.absolute + sumError * size);
    }
    return Tensor::fromReals(exact.dtype(), exact.shape(), values);
  }

  double direction() {
    if (run_ < 2) return run_ == 0 ? 1 : -1;
    return dice_.real(0.5, 1) * (dice_.chance(50) ? 1 : -1);
  }

  const Function& fn_;
  int run_;
  Dice& dice_;
  /// The tensors of each node so far, tuples flattened.
  std::vector<std::vector<Tensor>> values_;
  std::vector<bool> inexact_;
};

/// 0 for equal values and for two NaNs.
double distance(const Tensor& a, const Tensor& b, int64_t i) {
  if (!isFloat(a.dtype())) return a.integer(i) == b.integer(i) ? 0 : std::max(1.0, std::abs(a.real(i) - b.real(i)));
  const double x = a.real(i);
  const double y = b.real(i);
  if (x == y || (std::isnan(x) && std::isnan(y))) return 0;
  return std::isnan(x - y) ? kInfinity : std::abs(x - y);
}

}  // namespace

Oracle::Oracle(const Function& fn, std::vector<Tensor> inputs)
    : primitives_(primitiveForm(fn)), inputs_(std::move(inputs)), expected_(interpret(fn, inputs_)) {
  for (const Tensor& output : expected_) slack_.emplace_back(output.size());
}

void Oracle::addNoisyRun() {
  const std::vector<Tensor> noisy = NoisyRun(*primitives_, runs_++, dice_).outputs(inputs_);
  for (size_t out = 0; out < noisy.size(); ++out) {
    for (size_t i = 0; i < slack_[out].size(); ++i) {
      slack_[out][i] = std::max(slack_[out][i], distance(noisy[out], expected_[out], i));
    }
  }
}

std::optional<std::string> Oracle::firstDifference(std::span<const Tensor> outputs) const {
  for (size_t out = 0; out < outputs.size(); ++out) {
    const Tensor& wanted = expected_[out];
    if (outputs[out].identical(wanted)) continue;
    int64_t wrong = 0;
    int64_t first = 0;
    for (int64_t i = wanted.size(); i-- > 0;) {
      if (distance(outputs[out], wanted, i) <= kSlackFactor * slack_[out][i]) continue;
      ++wrong;
      first = i;
    }
    if (wrong == 0) continue;
    return fmt::format("{} of {} elements of out{} ({}) are wrong; element {} is {} and should be {} within {:.3g}",
                       wrong, wanted.size(), out, Type::of(wanted), first, outputs[out].real(first), wanted.real(first),
                       kSlackFactor * slack_[out][first]);
  }
  return std::nullopt;
}

std::optional<std::string> Oracle::judge(std::span<const Tensor> outputs) {
  if (outputs.size() != expected_.size())
    return fmt::format("{} outputs instead of {}", outputs.size(), expected_.size());
  for (size_t out = 0; out < outputs.size(); ++out) {
    if (Type::of(outputs[out]) == Type::of(expected_[out])) continue;
    return fmt::format("out{} is {} instead of {}", out, Type::of(outputs[out]), Type::of(expected_[out]));
  }
  std::optional<std::string> difference = firstDifference(outputs);
  while (difference && runs_ < kMaxRuns) {
    addNoisyRun();
    difference = firstDifference(outputs);
  }
  return difference;
}

}  // namespace irc::differential
