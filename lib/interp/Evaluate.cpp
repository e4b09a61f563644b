#include <algorithm>
#include <cstring>
#include <deque>
#include <future>
#include <stdexcept>
#include <vector>

#include "Lanes.h"
#include "Sorting.h"
#include "irc/interp/Interpreter.h"
#include "irc/support/Compare.h"
#include "te/AxisLists.h"
#include "te/Guarded.h"
#include "te/Recurrence.h"
#include "te/Summation.h"
#include "te/Walk.h"

namespace irc {
namespace {

using interp::Lane;
using te::Expr;
using te::Op;

/// Enough lanes to hide the cost of walking the expression, and few enough for its rows to stay in the cache.
constexpr int64_t kRowLength = 256;

/// One operation of the expression, with its latest value.
struct Step {
  Op op = Op::Const;
  DType dtype = DType::I64;
  /// A Load has two offsets, uniform and varying. A Reduce has its body, its identity and its axes.
  std::vector<Step*> args;
  Op combiner = Op::Add;
  const Tensor* tensor = nullptr;
  int64_t extent = 0;

  /// Whether the value differs along a row. A uniform step has one lane.
  bool varying = false;
  bool stale = true;
  std::vector<Lane> lanes;
  /// The reduction axes on which the value depends, and for such an axis the steps that depend on it.
  std::vector<Step*> loops;
  std::vector<Step*> dependents;
};

/// A short `cumsum`, which is a sum over one axis of a select, rounds after each term: thresholds are defined so.
bool addsInOrder(const Expr& sum) {
  return sum.reducedAxes().size() == 1 && sum.arg(0).op() == Op::Select && sum.arg(1).op() == Op::Axis &&
         sum.arg(1).extent() <= te::kSumBlock;
}

/// Added in order in float32, a long sum would be less accurate than the vector code that it is meant to check.
DType totalDType(const Expr& e) {
  return e.dtype() == DType::F32 && e.combiner() == Op::Add && !addsInOrder(e) ? DType::F64 : e.dtype();
}

/// Evaluates a compute over rows of consecutive output elements. Reductions are loops around whole rows, and a step
/// is computed again only when it is needed and an axis on which it depends has moved.
class Evaluator {
 public:
  Evaluator(const te::Compute& compute, std::span<const Tensor> inputs, int64_t size)
      : compute_(compute), inputs_(inputs), capacity_(std::min(size, kRowLength)) {
    for (const Expr& axis : compute.axes) {
      outputAxes_.push_back(add({.op = Op::Axis, .extent = axis.extent(), .varying = true}));
      built_.emplace(axis, outputAxes_.back());
    }
    root_ = spread(build(compute.body));
  }

  /// Computes the elements from `begin` up to `end`.
  void fill(const Tensor& result, int64_t begin, int64_t end) {
    Shape position = positionOf(begin, result.shape());
    for (int64_t done = begin; done < end; done += count_) {
      count_ = static_cast<int>(std::min(end - done, capacity_));
      for (int lane = 0; lane < count_; ++lane) {
        for (size_t d = 0; d < position.size(); ++d) outputAxes_[d]->lanes[lane].i = position[d];
        for (size_t d = position.size(); d-- > 0;) {
          if (++position[d] < outputAxes_[d]->extent) break;
          position[d] = 0;
        }
      }
      // A recurrence has stored more since the last call.
      for (Step& step : steps_) step.stale |= step.varying || done == begin;
      interp::store(value(*root_), count_, result, done);
    }
  }

 private:
  Step* add(Step fresh) {
    Step& step = steps_.emplace_back(std::move(fresh));
    for (const Step* arg : step.args) {
      step.varying |= arg->varying;
      for (Step* loop : arg->loops) {
        const bool reduced = step.op == Op::Reduce && std::count(step.args.begin() + 2, step.args.end(), loop) > 0;
        if (reduced || std::count(step.loops.begin(), step.loops.end(), loop) > 0) continue;
        step.loops.push_back(loop);
        loop->dependents.push_back(&step);
      }
    }
    step.lanes.resize(step.varying ? capacity_ : 1);
    return &step;
  }

  /// A Const with an operand repeats that operand's one lane along the row.
  Step* spread(Step* step) {
    return step->varying ? step : add({.op = Op::Const, .dtype = step->dtype, .args = {step}, .varying = true});
  }

  Step* operation(Op op, DType dtype, std::vector<Step*> args) {
    if (std::any_of(args.begin(), args.end(), [](const Step* arg) { return arg->varying; })) {
      for (Step*& arg : args) arg = spread(arg);
    }
    return add({.op = op, .dtype = dtype, .args = std::move(args)});
  }

  Step* cast(DType dtype, Step* step) { return step->dtype == dtype ? step : operation(Op::Cast, dtype, {step}); }

  Step* constant(DType dtype, Lane lane) {
    Step* step = add({.op = Op::Const, .dtype = dtype});
    step->lanes[0] = lane;
    return step;
  }

  Step* build(const Expr& e) {
    if (const auto found = built_.find(e); found != built_.end()) return found->second;
    Step* step = nullptr;
    switch (e.op()) {
      case Op::Const: step = constant(e.dtype(), interp::constantLane(e)); break;
      case Op::Extent: throw OpenExtent(e.size());
      case Op::Axis: throw error({}, "the index {} is used outside its compute or reduction", e.name());
      case Op::Load: step = buildLoad(e); break;
      case Op::Reduce: step = buildReduce(e); break;
      default: step = buildOperation(e);
    }
    built_.emplace(e, step);
    return step;
  }

  Step* buildOperation(const Expr& e) {
    std::vector<Step*> args;
    for (const Expr& arg : e.args()) args.push_back(build(arg));
    if (e.op() < Op::Add) return operation(e.op(), e.dtype(), std::move(args));
    const auto widened = [](DType dtype) { return isHalf(dtype) ? DType::F32 : dtype; };
    for (Step*& arg : args) arg = cast(widened(arg->dtype), arg);
    return cast(e.dtype(), operation(e.op(), widened(e.dtype()), std::move(args)));
  }

  Step* buildLoad(const Expr& e) {
    const auto input = std::find(compute_.inputs.begin(), compute_.inputs.end(), e.tensor());
    if (input == compute_.inputs.end()) throw error({}, "%{} is read but is not an input", e.tensor().name());
    const Shape strides = denseStrides(e.tensor().shape());
    Step* uniform = nullptr;
    Step* varying = nullptr;
    for (size_t d = 0; d < strides.size(); ++d) {
      Step* term = build(e.arg(d));
      if (strides[d] != 1) term = operation(Op::Mul, DType::I64, {term, constant(DType::I64, {strides[d]})});
      Step*& offset = term->varying ? varying : uniform;
      offset = offset ? operation(Op::Add, DType::I64, {offset, term}) : term;
    }
    return add({.op = Op::Load,
                .dtype = e.dtype(),
                .args = {uniform ? uniform : zero_, varying ? varying : zero_},
                .tensor = &inputs_[input - compute_.inputs.begin()]});
  }

  Step* buildReduce(const Expr& e) {
    Expr body = e.arg(0);
    std::vector<Step*> axes;
    for (Expr axis : e.reducedAxes()) {
      if (axis.op() != Op::Axis) continue;
      if (built_.contains(axis)) {  // Another reduction runs over it, perhaps around this one.
        const Expr own = te::axis(axis.name(), axis.extent());
        body = te::substitute(body, {&axis, 1}, {&own, 1});
        axis = own;
      }
      Step* loop = axes.emplace_back(add({.op = Op::Axis, .extent = axis.extent()}));
      loop->loops = {loop};
      built_.emplace(axis, loop);
    }
    const DType dtype = totalDType(e);
    std::vector<Step*> args{cast(dtype, build(body)), build(te::identity(e.combiner(), dtype))};
    args.insert(args.end(), axes.begin(), axes.end());
    return cast(e.dtype(), add({.op = Op::Reduce, .dtype = dtype, .args = std::move(args), .combiner = e.combiner()}));
  }

  const Lane* value(Step& step) {
    if (step.stale) update(step, step.lanes.data(), step.varying ? count_ : 1);
    step.stale = false;
    return step.lanes.data();
  }

  void update(const Step& step, Lane* out, int count) {
    if (step.args.empty()) return;
    Step& first = *step.args[0];
    switch (step.op) {
      case Op::Const: std::fill_n(out, count, *value(first)); break;
      case Op::Load: interp::load(*step.tensor, value(first)->i, value(*step.args[1]), out, count); break;
      case Op::Select: select(step, out, count); break;
      case Op::Cast: interp::convert(first.dtype, step.dtype, value(first), out, count); break;
      case Op::Reinterpret: interp::reinterpret(first.dtype, step.dtype, value(first), out, count); break;
      case Op::Reduce:
        std::fill_n(out, count, *value(*step.args[1]));
        accumulate(step, 2, out, count);
        break;
      default: interp::apply(step.op, first.dtype, value(first), value(*step.args.back()), out, count);
    }
  }

  /// A side that no lane picks is not computed, so a concatenation costs as much as the operand that it reads.
  void select(const Step& step, Lane* out, int count) {
    const Lane* condition = value(*step.args[0]);
    const bool first = condition[0].i != 0;
    const bool mixed = std::any_of(condition, condition + count, [&](Lane lane) { return (lane.i != 0) != first; });
    if (!mixed) {
      std::copy_n(value(*step.args[first ? 1 : 2]), count, out);
      return;
    }
    const Lane* then = value(*step.args[1]);
    const Lane* otherwise = value(*step.args[2]);
    for (int n = 0; n < count; ++n) out[n] = condition[n].i != 0 ? then[n] : otherwise[n];
  }

  /// Runs the loops of a reduction from the axis `step.args[level]` inwards.
  void accumulate(const Step& step, size_t level, Lane* out, int count) {
    if (level == step.args.size()) {
      interp::apply(step.combiner, step.dtype, out, value(*step.args[0]), out, count);
      return;
    }
    Step& axis = *step.args[level];
    for (int64_t k = 0; k < axis.extent; ++k) {
      axis.lanes[0].i = k;
      for (Step* dependent : axis.dependents) dependent->stale = true;
      accumulate(step, level + 1, out, count);
    }
  }

  const te::Compute& compute_;
  std::span<const Tensor> inputs_;
  int64_t capacity_;
  int count_ = 0;
  std::deque<Step> steps_;
  te::ExprMap<Step*> built_;
  std::vector<Step*> outputAxes_;
  Step* zero_ = constant(DType::I64, {});
  Step* root_ = nullptr;
};

/// The reduction `whole` over `axes`, in one pass over its `updates`.
Tensor scatter(const Expr& whole, const te::Updates& updates, const te::Compute& over, std::span<const Tensor> inputs,
               int threads) {
  te::Exprs axes = te::joined(updates.steps, over.axes);
  std::erase_if(axes, [&](const Expr& axis) { return te::contains(updates.targets, axis); });
  const auto atEachUpdate = [&](const Expr& value, const Expr& otherwise) {
    return evaluate({over.inputs, axes, te::select(updates.guard, value, otherwise)}, inputs, threads);
  };
  const DType dtype = totalDType(whole);
  const Expr initial = te::cast(dtype, updates.initial);
  const Tensor terms = atEachUpdate(te::cast(dtype, updates.term), initial);
  const Tensor places =
      atEachUpdate(te::substitute(te::flatten(over.axes, te::sizes(over.axes)), updates.targets, updates.places), -1);
  Tensor totals = evaluate({{}, over.axes, initial}, {}, threads);
  const Lane noOffset{};
  for (int64_t i = 0; i < places.size(); ++i) {
    const int64_t place = places.integer(i);
    if (place < 0) continue;
    Lane total{};
    Lane term{};
    interp::load(totals, place, &noOffset, &total, 1);
    interp::load(terms, i, &noOffset, &term, 1);
    interp::apply(whole.combiner(), dtype, &total, &term, &total, 1);
    interp::store(&total, 1, totals, place);
  }
  return totals;
}

/// Evaluates a compute that holds a long scatter, which as it is written takes quadratic time. Undefined for any other.
Tensor evaluateWithScatter(const te::Compute& compute, std::span<const Tensor> inputs, int threads) {
  constexpr double kMostSearched = 64;
  const te::Exprs reductions = te::collect(compute.body, Op::Reduce);
  for (auto whole = reductions.rbegin(); whole != reductions.rend(); ++whole) {
    const te::Exprs axes = te::axesUsed(*whole, compute.axes);
    const std::optional<te::Updates> updates = te::asScatter(*whole, axes);
    if (!updates || te::points(updates->steps) <= kMostSearched || te::points(updates->targets) <= kMostSearched)
      continue;
    std::vector<Tensor> data(inputs.begin(), inputs.end());
    data.push_back(scatter(*whole, *updates, {compute.inputs, axes, {}}, inputs, threads));
    te::Compute remaining = compute;
    const te::Tensor& totals = remaining.inputs.emplace_back("totals", data.back().dtype(), te::sizes(axes));
    Expr value = te::cast(whole->dtype(), totals(axes));
    if (updates->rest.defined()) value = updates->combine(value, updates->rest);
    remaining.body = te::substitute(compute.body, {{*whole, value}});
    return evaluate(remaining, data, threads);
  }
  return {};
}

/// Takes together the runs of elements that need not wait for each other.
Tensor evaluateRecurrence(te::Compute compute, const te::Tensor& self, std::span<const Tensor> inputs) {
  const te::Recurrence recurrence(self, compute.axes, compute.body);
  const size_t first = recurrence.serial.empty() ? 0 : recurrence.serial.back() + 1;
  const int64_t run = elementCount(te::extents(std::span(compute.axes).subspan(first)));
  std::vector<Tensor> data(inputs.begin(), inputs.end());
  const Tensor result = data.emplace_back(self.dtype(), self.shape());
  compute.inputs.push_back(self);
  if (result.size() == 0) return result;
  std::memset(result.data(), 0, result.bytes());
  Evaluator evaluator(compute, data, run);
  for (int64_t begin = 0; begin < result.size(); begin += run) evaluator.fill(result, begin, begin + run);
  return result;
}

}  // namespace

Tensor evaluate(const te::Compute& compute, std::span<const Tensor> inputs, int threads) {
  const auto fits = [](const te::Tensor& wanted, const Tensor& given) {
    return given.defined() && wanted.dtype() == given.dtype() && wanted.shape() == given.shape();
  };
  if (!std::equal(compute.inputs.begin(), compute.inputs.end(), inputs.begin(), inputs.end(), fits)) {
    throw std::logic_error("evaluate: the tensors do not have the types of the compute's inputs");
  }
  if (const te::Tensor self = te::ownResult(compute)) return evaluateRecurrence(compute, self, inputs);
  for (const auto shortcut : {interp::evaluateWithSort, evaluateWithScatter}) {
    if (Tensor result = compute.body.hasReduce() ? shortcut(compute, inputs, threads) : Tensor(); result.defined())
      return result;
  }
  Shape shape;
  for (const Expr& axis : compute.axes) shape.push_back(axis.extent());
  Tensor result(compute.body.dtype(), std::move(shape));
  const int64_t size = result.size();
  if (size == 0) return result;
  const int64_t share = std::max((size + threads - 1) / threads, kRowLength);
  const auto fill = [&](int64_t begin) {
    Evaluator(compute, inputs, size).fill(result, begin, std::min(begin + share, size));
  };
  std::vector<std::future<void>> helpers;
  for (int64_t begin = share; begin < size; begin += share) {
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, fill, begin));
  }
  fill(0);
  for (std::future<void>& helper : helpers) helper.get();
  return result;
}

}  // namespace irc
