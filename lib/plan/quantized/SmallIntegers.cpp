#include "SmallIntegers.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "FloatValues.h"
#include "Grid.h"
#include "IntegerContraction.h"
#include "te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;
using te::Exprs;
using te::Interval;
using te::Op;

/// How many tensors' definitions are followed, one within the other.
constexpr int kMostDefinitions = 5;

class Deeper {
 public:
  explicit Deeper(int& depth) : depth_(++depth) {}
  Deeper(const Deeper&) = delete;
  Deeper& operator=(const Deeper&) = delete;
  ~Deeper() { --depth_; }

 private:
  int& depth_;
};

/// Whether `part` is the same for many elements of `other`, as a scale or a zero point is.
bool isCoarser(const Expr& part, const Expr& other) {
  const auto size = [](const Expr& e) {
    return std::tuple(points(e.freeAxes()), e.freeAxes().size(), largestSource(e));
  };
  return part.freeAxes().empty() || size(part) < size(other);
}

/// A part of a store's value, for the element that `load` reads. Undefined if its axes cannot be told from the indices.
Expr atElementOf(const Expr& load, const Store& store, const Expr& part) {
  te::ExprMap<Expr> positions;
  for (size_t d = 0; d < load.args().size(); ++d) {
    const te::Linear written = te::Linear::of(store.target.arg(d));
    if (written.constant != 0) continue;
    for (const auto& [axis, stride] : written.terms) {
      if (written.terms.size() == 1 && stride == 1) {
        positions[axis] = load.arg(d);
      } else if (axis.op() == Op::Axis && stride > 0 && !store.target.arg(d).isOpen()) {
        positions[axis] = te::floorMod(te::floorDiv(load.arg(d), stride), axis.extent());
      }
    }
  }
  if (!std::ranges::all_of(part.freeAxes(), [&](const Expr& axis) { return positions.contains(axis); })) return {};
  const Expr moved = te::simplify(te::substitute(part, positions));
  return part.freeAxes().empty() || std::ranges::all_of(te::collect(moved, Op::Load), isInside) ? moved : Expr();
}

/// Whether a larger step is known to be a larger value.
bool keepsOrder(const Scaled& value) {
  const Expr scale = te::simplify(times(te::constant(DType::F32, 1), value.scale));
  return scale.op() == Op::Const && scale.real() > 0;
}

/// Whether every window of a pool has a cell that is no padding.
bool meetsItsTensor(const Expr& load, std::span<const Expr> taps) {
  return std::ranges::any_of(std::array{0, 1, 2}, [&](int halves) {
    Exprs cell;
    for (const Expr& tap : taps) cell.emplace_back(floorDiv((tap.size() - 1) * halves, 2));
    return isInside(te::simplify(te::substitute(load, taps, cell)));
  });
}

}  // namespace

Expr times(const Expr& a, const Expr& b) { return !a.defined() ? b : !b.defined() ? a : a * b; }

Exprs Scaled::blockAxes(std::span<const Expr> axes) const {
  const auto varies = [&](const Expr& axis) {
    return std::ranges::any_of(std::array{zero, scale, offset},
                               [&](const Expr& e) { return e.defined() && e.dependsOn(axis); });
  };
  Exprs found;
  std::ranges::copy_if(axes, std::back_inserter(found), varies);
  return found;
}

std::optional<Store> SmallIntegers::definitionOf(const te::Tensor& tensor) const {
  const Role role = graph_[tensor].role;
  if (depth_ >= kMostDefinitions || role == Role::Input || graph_.isKnown(tensor)) return std::nullopt;
  const Stage* writer = ConvertedCopies::writerOf(tensor, earlier_);
  return writer != nullptr ? std::optional(writer->stores[0]) : std::nullopt;
}

Interval SmallIntegers::boundsOf(const Expr& e) {
  return tightBounds(graph_, e, [&](const te::Tensor& tensor) -> std::optional<Interval> {
    if (const auto found = ranges_.find(tensor.id()); found != ranges_.end()) return found->second;
    const std::optional<Store> store = isInteger(tensor.dtype()) ? definitionOf(tensor) : std::nullopt;
    if (!store) return std::nullopt;
    const Deeper deeper(depth_);
    const Interval range = boundsOf(store->value);
    return ranges_[tensor.id()] = range;
  });
}

std::optional<Scaled> SmallIntegers::split(const Expr& e, std::span<const Expr> summed) {
  if (!isFloat(e.dtype())) return splitInteger(e);
  if (e.dtype() != DType::F32) return std::nullopt;
  if (e.op() == Op::Cast && !isFloat(e.arg(0).dtype())) return splitInteger(e.arg(0));
  if (e.op() == Op::Load && graph_[e.tensor()].role == Role::Constant) return splitConstant(e, summed);
  if (e.op() == Op::Load) return splitStored(e);
  if (e.op() == Op::Reduce) return splitPool(e);
  std::optional<Scaled> found = e.op() == Op::Max ? splitRectified(e, summed) : splitProduct(e, summed);
  return found ? found : splitRounded(e);
}

std::optional<Scaled> SmallIntegers::splitInteger(const Expr& e) {
  const bool hasZero =
      e.op() == Op::Sub && e.dtype() == DType::I32 && e.arg(1).hasLoad() && isCoarser(e.arg(1), e.arg(0));
  if (const Interval range = hasZero ? boundsOf(e.arg(0)) : Interval(); isSmall(range))
    return Scaled{e.arg(0), range, e.arg(1)};
  const Interval range = boundsOf(e);
  return isSmall(range) ? std::optional(Scaled{te::cast(DType::I32, e), range}) : std::nullopt;
}

std::optional<Scaled> SmallIntegers::splitProduct(const Expr& e, std::span<const Expr> summed) {
  if (e.op() != Op::Mul && e.op() != Op::Div) return std::nullopt;
  const auto isFactor = [&](size_t side) { return isCoarser(e.arg(side), e.arg(1 - side)); };
  const size_t side = e.op() == Op::Mul && isFactor(0) ? 0 : 1;
  std::optional<Scaled> rest = isFactor(side) ? split(e.arg(1 - side), summed) : std::nullopt;
  if (!rest) return std::nullopt;
  const Expr factor = e.op() == Op::Mul ? e.arg(side) : 1 / e.arg(side);
  rest->scale = times(rest->scale, factor);
  if (rest->offset.defined()) rest->offset = rest->offset * factor;
  return rest;
}

std::optional<Scaled> SmallIntegers::splitRectified(const Expr& e, std::span<const Expr> summed) {
  if (e.arg(1).op() != Op::Const || e.arg(1).real() != 0) return std::nullopt;
  std::optional<Scaled> value = split(e.arg(0), summed);
  if (!value || value->zero.defined() || value->offset.defined() || !keepsOrder(*value)) return std::nullopt;
  value->steps = te::apply(Op::Max, value->steps, te::integer(DType::I32, 0));
  value->range = {std::max<int64_t>(value->range.min, 0), std::max<int64_t>(value->range.max, 0)};
  return value;
}

std::optional<Scaled> SmallIntegers::splitConstant(const Expr& load, std::span<const Expr> summed) {
  // Within a run-time value it is a table or a gain, which every later contraction would search in vain.
  if (depth_ > 0) return std::nullopt;
  const std::vector<bool> isChannel = channelsOf(load, summed);
  Exprs channel;
  for (size_t d = 0; d < isChannel.size(); ++d) channel.push_back(isChannel[d] ? load.arg(d) : Expr(0));
  const std::optional<Grid> grid = findGrid(graph_[load.tensor()].data, isChannel);
  if (!grid) return std::nullopt;
  const std::string& name = load.tensor().name();
  const Expr steps = te::cast(DType::I32, graph_.addConstant(name + "_steps", grid->steps)(load.args()));
  return Scaled{
      .steps = steps,
      .range = boundsOf(steps),
      .scale = graph_.addConstant(name + "_scale", grid->scale)(channel),
      .offset = grid->offset.defined() ? graph_.addConstant(name + "_offset", grid->offset)(channel) : Expr()};
}

/// A float that has been rounded and clamped, or that adds up such values.
std::optional<Scaled> SmallIntegers::splitRounded(const Expr& e) {
  constexpr int kMostFractionBits = 24;
  const FloatValues values = valuesOf(e, [&](const Expr& integer) { return boundsOf(integer); });
  const double unit = std::ldexp(1, -values.fractionBits);
  const double low = std::floor(values.low / unit);
  const double high = std::ceil(values.high / unit);
  if (values.fractionBits > kMostFractionBits || !(-UINT8_MAX <= low && low <= high && high <= UINT8_MAX))
    return std::nullopt;
  // The step for NaN lies above the others, and above padding.
  const Interval range{static_cast<int64_t>(low),
                       static_cast<int64_t>(values.mayBeNan ? std::max(high, 0.0) + 1 : high)};
  Expr whole = e * (1 / unit);
  if (values.mayBeNan) whole = te::select(whole < range.max, whole, te::like(whole, range.max));
  return Scaled{.steps = te::cast(DType::I32, te::cast(DType::I16, whole)),
                .range = range,
                .scale = unit != 1 ? te::constant(DType::F32, unit) : Expr(),
                .topIsNan = values.mayBeNan};
}

/// A float that an earlier stage has stored. Its steps are read from a narrow tensor instead.
std::optional<Scaled> SmallIntegers::splitStored(const Expr& load) {
  const std::optional<Stored> stored = splitLoad(load);
  if (!stored) return std::nullopt;
  const Interval range = stored->range;
  const DType dtype = range.within(0, UINT8_MAX)         ? DType::U8
                      : range.within(INT8_MIN, INT8_MAX) ? DType::I8
                                                         : DType::I16;
  Scaled result = *stored;
  result.steps = te::cast(DType::I32, stored->isElement ? stored->source : narrowCopy(*stored, -1, dtype, 0, {}));
  return result;
}

/// With a positive scale, the largest value of a window is that of its largest step.
std::optional<Scaled> SmallIntegers::splitPool(const Expr& e) {
  const Exprs taps(e.reducedAxes().begin(), e.reducedAxes().end());
  if (e.combiner() != Op::Max || sizes(taps).product().min() < 1) return std::nullopt;
  const std::optional<PaddedLoad> read = asPadded(e.arg(0));
  const bool isPadded = read && read->fill.defined();
  if (isPadded && (read->fill.real() > te::lowest(DType::F32).real() || !meetsItsTensor(read->load, taps)))
    return std::nullopt;
  std::optional<Scaled> cell = split(isPadded ? read->load : e.arg(0), e.arg(0).freeAxes());
  if (!cell || !cell->blockAxes(taps).empty() || !keepsOrder(*cell)) return std::nullopt;
  // The steps of a stored value are a load, widened.
  Expr steps = read && cell->steps.op() == Op::Cast ? cell->steps.arg(0) : cell->steps;
  if (isPadded) steps = te::padded(steps.tensor(), steps.args(), te::lowest(steps.dtype()));
  cell->steps = te::cast(DType::I32, te::reduce(Op::Max, taps, steps));
  return cell;
}

std::optional<SmallIntegers::Stored> SmallIntegers::splitLoad(const Expr& load) {
  const std::optional<Store> store = definitionOf(load.tensor());
  const Deeper deeper(depth_);
  const Expr& value = store ? store->value : load;
  const std::optional<Scaled> scaled = store || !isFloat(load.dtype()) ? split(value, value.freeAxes()) : std::nullopt;
  if (!scaled || scaled->offset.defined()) return std::nullopt;
  Stored stored{*scaled, load, !store};
  if (!store) return stored;
  for (Expr* parameter : {&stored.zero, &stored.scale}) {
    if (!parameter->defined()) continue;
    *parameter = atElementOf(load, *store, *parameter);
    if (!parameter->defined()) return std::nullopt;
  }
  // Each reader of quantized bytes subtracts the zero point for itself, but all can share one copy of the bytes.
  const Expr bytes = withoutWidening(scaled->steps);
  if (bytes.op() == Op::Load && byteSize(bytes.dtype()) == 1 && bytes.tensor().extents() == load.tensor().extents() &&
      !graph_.isKnown(bytes) && std::ranges::equal(bytes.args(), store->target.args(), te::ExprSame())) {
    stored.source = bytes.tensor()(load.args());
    stored.isElement = true;
  }
  return stored;
}

Expr SmallIntegers::narrowCopy(const Stored& value, int dimension, DType dtype, int64_t shift, const Stage& user) {
  const Expr& source = value.source;
  const auto narrow = [&](const Expr& element) {
    return te::cast(dtype, (value.isElement ? te::cast(DType::I32, element) : value.steps) + shift);
  };
  const te::Tensor copy = copies_.get(source.tensor(), dimension, narrow, user, earlier_);
  std::optional<Interval>& range = graph_[copy].range;
  const Interval own{value.range.min + shift, value.range.max + shift};
  range = range ? Interval{std::min(range->min, own.min), std::max(range->max, own.max)} : own;
  return copy(source.args());
}

}  // namespace irc::plan
