#include "Support.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

namespace irc::ops {
namespace {

const std::string& nameOf(const Call& call, size_t operand) { return call.op().inputs[operand]; }

std::string rangeText(int64_t low, int64_t high, int64_t value) {
  return high == kMaxExtent && value < low ? fmt::format("at least {}", low) : fmt::format("from {} to {}", low, high);
}

bool isLiteral(const Call& call, size_t operand) { return call.constant(operand) && call.type(operand).rank() == 0; }

/// How to write a number of `dtype`.
std::string literalHint(DType dtype) {
  if (dtype == DType::F32) return "a float32 literal ends in f, as in 2f";
  if (dtype == DType::I32) return "an int32 literal has no point and no f, as in 2";
  return fmt::format("a number does not take the other operand's dtype; write one as const({}, {})",
                     dtype == DType::Bool ? "True" : "2", dtype);
}

}  // namespace

void define(Registry& ops, OpDef def) {
  def.builtin = true;
  ops.add(std::move(def));
}

const Type& requireDType(const Call& call, size_t operand, const DTypes& dtypes) {
  const Type& type = call.type(operand);
  if (dtypes.contains(type.dtype())) return type;
  throw call.error("{} must be {}, but is {}", nameOf(call, operand), dtypes.description, type);
}

const Type& requireSameDType(const Call& call, size_t operand, size_t other) {
  const DType dtype = call.type(operand).dtype();
  const DType wanted = call.type(other).dtype();
  if (dtype == wanted) return call.type(operand);
  Error failure = call.error("{} is {} but {} is {}", nameOf(call, other), wanted, nameOf(call, operand), dtype);
  if (isLiteral(call, operand)) throw std::move(failure).hint(literalHint(wanted));
  if (isLiteral(call, other)) throw std::move(failure).hint(literalHint(dtype));
  throw std::move(failure).hint(fmt::format("nothing is promoted; convert one, as in cast(..., dtype=\"{}\")", wanted));
}

const Type& requireRank(const Call& call, size_t operand, int rank) {
  const Type& type = call.type(operand);
  if (type.rank() == rank) return type;
  throw call.error("{} must have rank {}, but has shape {}", nameOf(call, operand), rank, shapeText(type.shape()));
}

const Type& requireMinRank(const Call& call, size_t operand, int rank) {
  const Type& type = call.type(operand);
  if (type.rank() >= rank) return type;
  throw call.error("{} must have rank {} or more, but has shape {}", nameOf(call, operand), rank,
                   shapeText(type.shape()));
}

const Type& requireOneElement(const Call& call, size_t operand) {
  const Type& type = call.type(operand);
  if (type.size() == 1) return type;
  throw call.error("{} must have one element, but has shape {}", nameOf(call, operand), shapeText(type.shape()));
}

const Type& requireVectorAlong(const Call& call, size_t operand, int axis) {
  const Type& type = requireSameDType(call, operand, 0);
  const Type& data = call.type(0);
  if (type.shape() == Shape{data.dim(axis)}) return type;
  Error failure = call.error("{} has shape {}, but axis {} of {} {} has {} elements", nameOf(call, operand),
                             shapeText(type.shape()), axis, nameOf(call, 0), shapeText(data.shape()), data.dim(axis));
  if (type.shape() == Shape{data.dim(-1)}) throw std::move(failure).hint("for the last axis, write axis=-1");
  throw std::move(failure);
}

int64_t integerIn(const Call& call, std::string_view name, int64_t low, int64_t high) {
  const int64_t value = call.attr(name).integer();
  if (value < low || value > high) throw call.error("{} must be {}, not {}", name, rangeText(low, high, value), value);
  return value;
}

Ints integersIn(const Call& call, std::string_view name, int64_t low, int64_t high) {
  Ints values = call.attr(name).integers();
  for (const int64_t value : values) {
    if (value >= low && value <= high) continue;
    throw call.error("the entries of {} must be {}, not {}", name, rangeText(low, high, value), call.attr(name).str());
  }
  return values;
}

const std::string& oneOf(const Call& call, std::string_view name, std::initializer_list<std::string_view> choices) {
  const std::string& text = call.attr(name).text();
  if (std::find(choices.begin(), choices.end(), text) != choices.end()) return text;
  throw call.error("{} must be one of \"{}\", not {}", name, fmt::join(choices, "\", \""), call.attr(name).str());
}

DType dtypeIn(const Call& call, std::string_view name, const DTypes& dtypes, std::optional<DType> otherwise) {
  if (!otherwise && call.attr(name) == Attr("")) throw call.error("{} must name a dtype, but is empty", name);
  const DType dtype = call.dtype(name, otherwise.value_or(DType::F32));
  if (!dtypes.contains(dtype)) throw call.error("{} must be {}, not {}", name, dtypes.description, dtype);
  return dtype;
}

DType requireCounts(const Call& call, DType dtype, int64_t most) {
  const auto holds = [&](int64_t count) {
    return count <= 0 || Tensor::scalar(dtype, static_cast<double>(count)).real(0) == static_cast<double>(count);
  };
  // A float that holds two neighbours holds all below them.
  if (holds(most) && holds(most - 1)) return dtype;
  throw call.error("{} cannot hold every number up to {}", dtype, most).hint("write dtype=\"int64\"");
}

int checkedAxis(const Call& call, int64_t axis, int rank) {
  if (axis >= -rank && axis < rank) return static_cast<int>(axis < 0 ? axis + rank : axis);
  throw call.error("axis {} is out of range for a tensor of rank {}", axis, rank)
      .hint(rank == 0 ? "a scalar has no axes" : fmt::format("its axes are {} to {}", -rank, rank - 1));
}

int axisOf(const Call& call, int rank) { return checkedAxis(call, call.attr("axis").integer(), rank); }

std::vector<int> axesOf(const Call& call, std::string_view name, int rank) {
  std::vector<int> axes;
  for (const int64_t written : call.attr(name).integers()) {
    const int axis = checkedAxis(call, written, rank);
    if (std::find(axes.begin(), axes.end(), axis) != axes.end()) {
      throw call.error("{}={} names axis {} twice", name, call.attr(name).str(), axis);
    }
    axes.push_back(axis);
  }
  return axes;
}

int64_t checkedProduct(const Call& call, int64_t a, int64_t b) {
  if (a != 0 && b > kMaxExtent / a) throw call.error("the size {} x {} is past the limit of {}", a, b, kMaxExtent);
  return a * b;
}

Shape broadcastShapes(const Call& call, const Shape& a, const Shape& b) {
  Shape result(std::max(a.size(), b.size()));
  for (size_t back = 1; back <= result.size(); ++back) {
    const int64_t first = back <= a.size() ? a[a.size() - back] : 1;
    const int64_t second = back <= b.size() ? b[b.size() - back] : 1;
    if (first != second && first != 1 && second != 1) {
      throw call.error("shapes {} and {} do not broadcast: {} against {} on axis -{}", shapeText(a), shapeText(b),
                       first, second, back);
    }
    result[result.size() - back] = first == 1 ? second : first;
  }
  return result;
}

Exprs broadcastIndex(const Shape& shape, const Exprs& index) {
  Exprs own = slice(index, index.size() - shape.size());
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] == 1) own[d] = 0;
  }
  return own;
}

Expr broadcastInput(const Call& call, size_t operand, const Exprs& index) {
  const te::Tensor& input = call.input(operand);
  return input(broadcastIndex(input.shape(), index));
}

Expr scalarInput(const Call& call, size_t operand) {
  return call.input(operand)(Exprs(call.type(operand).shape().size(), Expr(0)));
}

Ints allAxes(int rank) {
  Ints axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Expr average(const Expr& total, const Expr& count) {
  const DType dtype = total.dtype();
  const bool fits = isFloat(dtype) || static_cast<double>(count.bounds().max) <= te::highest(dtype).real();
  const DType wide = fits ? dtype : DType::I64;
  return te::cast(dtype, te::cast(wide, total) / te::cast(wide, count));
}

Ints writtenIntegers(const Attrs& attrs, std::string_view name) {
  const Attr* value = attrs.find(name);
  if (!value) return {};
  Ints integers;
  for (const Attr& item : value->is<Attr::List>() ? value->list() : Attr::List(1, *value)) {
    if (!item.is<int64_t>()) return {};
    integers.push_back(item.integer());
  }
  return integers;
}

decltype(OpDef::operandType) vectorsAlongAxis(int64_t defaultAxis) {
  return [=](std::span<const Type> earlier, const Attrs& attrs) -> std::optional<Type> {
    const Ints written = writtenIntegers(attrs, "axis");
    const int64_t axis = written.empty() ? defaultAxis : written[0];
    if (earlier.empty() || axis < -earlier[0].rank() || axis >= earlier[0].rank()) return std::nullopt;
    return Type(earlier[0].dtype(), {earlier[0].dim(static_cast<int>(axis))});
  };
}

}  // namespace irc::ops
