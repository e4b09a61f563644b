#include "Noise.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "Course.h"
#include "Graphs.h"
#include "interp/Rows.h"
#include "ir/Loop.h"
#include "irc/ir/Op.h"
#include "irc/support/Compare.h"
#include "irc/support/Random.h"
#include "te/Recurrence.h"
#include "te/Walk.h"

namespace irc::inspect {
namespace {

using te::Expr;
using te::Op;

/// A few units in the last place, and the smallest normal value, below which precision falls off.
struct Precision {
  double relative;
  double absolute;
  /// Well below the size at which whole numbers round.
  double whole;
};

Precision precisionOf(DType dtype) {
  switch (dtype) {
    case DType::F16: return {0x1p-9, 0x1p-23, 0x1p9};
    case DType::BF16: return {0x1p-6, 0x1p-126, 0x1p6};
    case DType::F32: return {0x1p-20, 0x1p-126, 0x1p22};
    default: return {0x1p-46, 0x1p-1022, 0x1p51};
  }
}

bool isComputedFloat(const Expr& e) { return isFloat(e.dtype()) && e.hasLoad(); }

bool rounds(const Expr& e) { return isComputedFloat(e) && e.op() >= Op::Add && e.op() <= Op::Div; }

bool divides(const Expr& e) { return isComputedFloat(e) && e.op() == Op::Div; }

bool approximates(const Expr& e) {
  return isComputedFloat(e) && (e.op() == Op::Pow || (e.op() >= Op::Exp && e.op() <= Op::Cos));
}

/// A sum or a product, whose terms may come in any order.
bool reorders(const Expr& e) {
  return isComputedFloat(e) && e.op() == Op::Reduce && (e.combiner() == Op::Add || e.combiner() == Op::Mul);
}

/// In float64, where a product that a fused multiply-add would not round does not overflow either.
Expr sizeOf(const Expr& term) {
  const auto wide = [](const Expr& e) { return te::cast(DType::F64, e); };
  return te::apply(Op::Abs, term.op() == Op::Mul ? wide(term.arg(0)) * wide(term.arg(1)) : wide(term));
}

bool contains(const Expr& root, bool (*test)(const Expr&)) {
  bool found = false;
  te::visit(root, [&](const Expr& e) { found = found || test(e); });
  return found;
}

bool isWhole(const Tensor& tensor) {
  for (int64_t i = 0, size = isFloat(tensor.dtype()) ? tensor.size() : 0; i < size; ++i) {
    if (const double value = tensor.real(i); std::isfinite(value) && value != std::trunc(value)) return false;
  }
  return true;
}

/// `tensor` with `change(i, element)` for each element.
template <typename Change>
Tensor mapped(const Tensor& tensor, const Change& change) {
  std::vector<double> values(tensor.size());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = change(i, tensor.real(i));
  return Tensor::fromReals(tensor.dtype(), tensor.shape(), values);
}

/// NaN, unless `value` is.
double unlike(double value) { return std::isnan(value) ? 0 : std::numeric_limits<double>::quiet_NaN(); }

/// NaN wherever a float has changed, so that an operator that hides NaN passes the doubt on.
Tensor tainted(const Tensor& changed, const Tensor& exact) {
  if (!isFloat(exact.dtype()) || changed.identical(exact)) return changed;
  return mapped(changed, [&](int64_t i, double value) {
    return distance(changed, exact, i) > 0 ? unlike(exact.real(i)) : value;
  });
}

class NoisyRun {
 public:
  NoisyRun(const Function& fn, const std::vector<Tensors>& exact, const Noise& noise, const Latitude& latitude,
           CachingInterpreter& interpreter)
      : fn_(fn), exact_(exact), noise_(noise), latitude_(latitude), interpreter_(interpreter), noisy_(exact.size()) {}

  Tensors run(std::span<const Tensor> inputs) {
    const auto each = [&](Value value, const Tensors& operands) { return step(value, operands); };
    return valuesOf(fn_, inputs, each)[fn_.result().id];
  }

 private:
  Tensors step(Value value, const Tensors& operands) {
    Tensors results = evaluate(value, operands);
    for (size_t i = 0; noise_.taints && i < results.size(); ++i) results[i] = tainted(results[i], exact_[value.id][i]);
    return results;
  }

  /// Takes as many steps as the exact run, which it repeats to have the exact values inside the body.
  Tensors evaluateLoop(Value value, const Tensors& operands) {
    const Node& node = fn_[value];
    const LoopParts parts(node);
    const Tensors exactOperands = operandsOf(node, exact_);
    const int64_t most = parts.count ? exactOperands[0].integer(0) : parts.steps->value();
    const size_t carried = parts.carried.size();
    const auto argumentsAt = [&](int64_t step, const Tensors& given, const Tensors& earlier) {
      Tensors arguments{Tensor::fromIntegers(DType::I64, {}, {&step, 1})};
      arguments.insert(arguments.end(), given.begin() + (parts.count ? 1 : 0), given.end());
      if (step > 0) std::copy_n(earlier.begin(), carried, arguments.begin() + 1);
      for (size_t i = 0; i < parts.scanned.size(); ++i) {
        Tensor& scanned = arguments[1 + carried + i];
        scanned = interp::rowOf(scanned, parts.isBackwards[i] ? most - 1 - step : step);
      }
      return arguments;
    };
    Tensors exact;
    Tensors noisy;
    std::vector<Tensors> stacks(exact_[value.id].size() - carried);
    for (int64_t step = 0; step < most; ++step) {
      const Tensors arguments = argumentsAt(step, exactOperands, exact);
      if (parts.isConditional && arguments[1].integer(0) == 0) break;
      const FunctionRef body = settled(node.callee, arguments);
      const std::vector<Tensors> values = interpreter_.run(*body, arguments);
      NoisyRun inner(*body, values, noise_, latitude_, interpreter_);
      std::fill_n(inner.noisy_.begin(), arguments.size(), true);
      inner.rolled_ = rolled_;
      noisy = inner.run(argumentsAt(step, operands, noisy));
      rolled_ = inner.rolled_;
      exact = values[body->result().id];
      for (size_t i = 0; i < stacks.size(); ++i) stacks[i].push_back(noisy[carried + i]);
    }
    Tensors results = noisy.empty() ? Tensors(operands.begin() + (parts.count ? 1 : 0), operands.end()) : noisy;
    results.resize(carried);
    for (const Tensors& rows : stacks)
      results.push_back(interp::stacked(Type::of(exact_[value.id][results.size()]), rows));
    return results;
  }

  Tensors evaluate(Value value, Tensors operands) {
    const Node& node = fn_[value];
    if (node.kind == NodeKind::Loop) {
      noisy_[value.id] = true;
      return evaluateLoop(value, operands);
    }
    const bool behindNoise =
        std::any_of(node.operands.begin(), node.operands.end(), [&](Value operand) { return noisy_[operand.id]; });
    noisy_[value.id] = behindNoise;
    const auto plainly = [&] {
      return behindNoise ? interpreter_.evaluate(fn_, value, operands, false) : exact_[value.id];
    };
    if (!node.op || !node.op->compute) return plainly();
    const te::Compute compute = computeOf(node, fn_.nodes());
    const bool isFree = contains(compute.body, reorders) || contains(compute.body, approximates);
    // Arithmetic behind an inexact value may have been folded into it.
    if (!isFree && !((behindNoise || latitude_.anyRounding) && contains(compute.body, rounds))) return plainly();

    noisy_[value.id] = true;
    // Sums and products of whole numbers are exact in any grouping, as where a quantizer adds its zero point.
    const bool sparesWhole =
        !isFree && !contains(compute.body, divides) && std::all_of(operands.begin(), operands.end(), isWhole);
    const auto rounded = [&](const Tensor& exact) {
      return disturbed(exact, [](int64_t) { return 0.0; }, sparesWhole);
    };
    // Regrouped, an operation rounds at the size of its operands, which may be far above that of its result.
    if (latitude_.anyRounding && !isFree) {
      for (Tensor& operand : operands) operand = rounded(operand);
    }
    const Tensor result = evaluateInexactly(node, compute, std::move(operands), !behindNoise);
    return {stopped(reorders(compute.body) ? result : rounded(result), exact_[value.id][0])};
  }

  /// Noise enters at each sum and math function, so that the rest of the expression amplifies it as it would an error.
  /// A sum becomes one more operand. `remember` says that every run gets these operands.
  Tensor evaluateInexactly(const Node& node, te::Compute compute, Tensors operands, bool remember) {
    const Expr body = compute.body;
    const te::Tensor self = te::ownResult(compute);
    compute.body = te::transform(body, [&](const Expr& e) {
      if (approximates(e) && (self || !e.same(body))) {
        remember = false;
        return e * (1 + precisionOf(e.dtype()).relative * rolls({}).real(0));
      }
      if (!reorders(e)) return e;
      if (self && !te::readsOf(e, self).empty()) return reorderedInPlace(e);
      const te::Exprs axes = e.same(body) ? compute.axes : te::Exprs(e.freeAxes().begin(), e.freeAxes().end());
      const te::Compute sum{compute.inputs, axes, e};
      const Tensor exact = interpreter_.evaluatePart(node, e.same(body) ? "" : "first sum", sum, operands, remember);
      operands.push_back(stopped(reordered(node, sum, operands, exact, remember), exact));
      remember = false;
      return compute.inputs.emplace_back("sum", exact.dtype(), exact.shape())(axes);
    });
    return interpreter_.evaluatePart(node, "", compute, operands, false);
  }

  double termError(DType dtype) const {
    // The oracle allows four times this.
    return latitude_.bfloat16 ? 0x1p-8 : dtype == DType::F64 ? 1e-13 : 5e-6;
  }

  /// A sum over a recurrence's earlier results cannot be computed ahead, and passes its error on to later steps.
  Expr reorderedInPlace(const Expr& sum) {
    const te::Exprs axes(sum.reducedAxes().begin(), sum.reducedAxes().end());
    const Expr size = te::reduce(sum.combiner(), axes, sizeOf(sum.arg(0)));
    const Expr error = te::cast(sum.dtype(), size * (termError(sum.dtype()) * rolls({}).real(0)));
    return te::select(te::apply(Op::Abs, error) <= te::highest(sum.dtype()), sum + error, sum);
  }

  /// The error of a sum goes by the size of its terms, however much of them cancels. A sum of whole numbers is
  /// exact below 2^24.
  Tensor reordered(const Node& node, te::Compute sum, const Tensors& operands, const Tensor& exact, bool remember) {
    const te::Exprs axes(sum.body.reducedAxes().begin(), sum.body.reducedAxes().end());
    const Op combiner = sum.body.combiner();
    const Expr size = sizeOf(sum.body.arg(0));
    const auto combined = [&](const char* part, const Expr& term) {
      sum.body = te::reduce(combiner, axes, term);
      return interpreter_.evaluatePart(node, part, sum, operands, remember);
    };
    const Tensor sizes = combined("terms of the first sum", size);
    const auto finiteSize = [&](int64_t i) { return std::isfinite(sizes.real(i)) ? sizes.real(i) : 0; };
    if (noise_.taints) {
      const double highest = te::highest(exact.dtype()).real();
      return mapped(exact, [&](int64_t i, double value) { return finiteSize(i) > highest ? unlike(value) : value; });
    }
    Tensor noisy = disturbed(exact, [&](int64_t i) { return termError(exact.dtype()) * finiteSize(i); });
    if (latitude_.anyRounding || latitude_.bfloat16 || combiner != Op::Add ||
        !std::all_of(operands.begin(), operands.end(), isWhole)) {
      return noisy;
    }
    const Tensor fractions = combined("fractions of the first sum", size - te::apply(Op::Floor, size));
    return mapped(noisy, [&](int64_t i, double value) {
      return fractions.real(i) == 0 && sizes.real(i) < 0x1p24 ? exact.real(i) : value;
    });
  }

  /// Moves each finite element by its own rounding and `moreError`, or by at least half of that.
  template <typename Error>
  Tensor disturbed(const Tensor& exact, const Error& moreError, bool sparesWhole = false) {
    if (!isFloat(exact.dtype())) return exact;
    const Precision precision = precisionOf(exact.dtype());
    const Tensor shares = rolls(exact.shape());
    return mapped(exact, [&](int64_t i, double value) {
      if (!std::isfinite(value) || (sparesWhole && value == std::trunc(value) && std::abs(value) < precision.whole))
        return value;
      return value + shares.real(i) * (precision.relative * std::abs(value) + precision.absolute + moreError(i));
    });
  }

  /// For each element, a number from 1/2 to 1 with either sign; 0 in a run that only taints. A random run that
  /// stops at zero gives 0 to half of them, so that one value can reach zero while another stays there.
  Tensor rolls(const Shape& shape) {
    if (noise_.taints || noise_.direction != 0) {
      return mapped(Tensor(DType::F64, shape), [&](int64_t, double) { return noise_.direction; });
    }
    return mapped(randomTensor(DType::F64, shape, (noise_.seed << 32) + rolled_++), [&](int64_t, double roll) {
      return noise_.stopsAtZero && std::abs(roll) < 0.5 ? 0 : (roll + std::copysign(1.0, roll)) / 2;
    });
  }

  Tensor stopped(const Tensor& noisy, const Tensor& exact) const {
    if (!noise_.stopsAtZero || !isFloat(exact.dtype())) return noisy;
    return mapped(noisy, [&](int64_t i, double value) {
      const double before = exact.real(i);
      const bool crosses = (before < 0 && value > 0) || (before > 0 && value < 0);
      return crosses ? std::copysign(0.0, before) : value;
    });
  }

  const Function& fn_;
  const std::vector<Tensors>& exact_;
  const Noise& noise_;
  const Latitude& latitude_;
  CachingInterpreter& interpreter_;
  std::vector<bool> noisy_;
  uint64_t rolled_ = 0;
};

}  // namespace

Tensors runWithNoise(const Function& fn, std::span<const Tensor> inputs, const std::vector<Tensors>& exact,
                     const Noise& noise, const Latitude& latitude, CachingInterpreter& interpreter) {
  return NoisyRun(fn, exact, noise, latitude, interpreter).run(inputs);
}

}  // namespace irc::inspect
