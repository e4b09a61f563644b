#include "Support.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "te/OpenBounds.h"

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

/// `value` under `type`, which differs from its own at most in how open extents are spelled.
Value respelled(const Term& value, const Type& type) {
  if (value.type() == type) return value;
  if (type.isTensor()) return value.reshape(type.extents());
  Values fields;
  for (const Term& field : value.fields()) fields.push_back(respelled(field, type.fields().at(fields.size())));
  return value.builder().tuple(std::move(fields));
}

/// The most up to which `dtype` holds every whole number.
int64_t mostCounted(DType dtype) {
  switch (dtype) {
    case DType::BF16: return int64_t{1} << 8;
    case DType::F16: return int64_t{1} << 11;
    case DType::F32: return int64_t{1} << 24;
    case DType::F64: return int64_t{1} << 53;
    case DType::U64: return INT64_MAX;
    default: return te::highest(dtype).integer();
  }
}

}  // namespace

void define(Registry& ops, OpDef def) {
  def.builtin = true;
  if (def.expand) {
    def.expand = [expand = std::move(def.expand)](Builder& b, const Call& c) {
      const Value result = expand(b, c);
      return b[result].type == c.result() ? result : respelled({b, result}, c.result());
    };
  }
  ops.add(std::move(def));
}

void requireWithHint(const Call& call, const Condition& condition, const std::string& message,
                     const std::string& hint) {
  if (condition.neverHolds()) throw call.error("{}", message).hint(hint);
  call.require(condition, "{}", message);
}

Extent simpler(const Extent& a, const Extent& b) {
  if (!a.isOpen() || !b.isOpen()) return a.isOpen() ? b : a;
  const auto order = [](const Extent& each) {
    return std::tuple(each.kind() != Extent::Kind::Named, each.str().size(), each.str());
  };
  return order(b) < order(a) ? b : a;
}

Extents requireEqual(const Call& call, const Extents& a, const Extents& b,
                     const std::function<std::string()>& message) {
  if (a.size() != b.size()) throw call.error("{}", message());
  Extents result = a;
  for (size_t d = 0; d < a.size(); ++d) {
    if (a[d] == b[d]) continue;
    call.require(Condition::equal(a[d], b[d]), "{}", message());
    result[d] = simpler(a[d], b[d]);
  }
  return result;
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
  throw call.error("{} must have rank {}, but has shape {}", nameOf(call, operand), rank, type.extents().str());
}

const Type& requireMinRank(const Call& call, size_t operand, int rank) {
  const Type& type = call.type(operand);
  if (type.rank() >= rank) return type;
  throw call.error("{} must have rank {} or more, but has shape {}", nameOf(call, operand), rank, type.extents().str());
}

const Type& requireOneElement(const Call& call, size_t operand) {
  const Type& type = call.type(operand);
  requireEqual(call, {type.count()}, {1}, [&] {
    return fmt::format("{} must have one element, but has shape {}", nameOf(call, operand), type.extents().str());
  });
  return type;
}

const Type& requireVectorAlong(const Call& call, size_t operand, int axis) {
  const Type& type = requireSameDType(call, operand, 0);
  const Type& data = call.type(0);
  if (type.rank() == 1 && type.extent(0) == data.extent(axis)) return type;
  const std::string message =
      fmt::format("{} has shape {}, but axis {} of {} {} has {} elements", nameOf(call, operand), type.extents().str(),
                  axis, nameOf(call, 0), data.extents().str(), data.extent(axis));
  if (type.rank() != 1) throw call.error("{}", message);
  requireWithHint(call, Condition::equal(type.extent(0), data.extent(axis)), message,
                  type.extent(0) == data.extent(-1) ? "for the last axis, write axis=-1" : "");
  return type;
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

Extent extentIn(const Call& call, std::string_view name, int64_t low) {
  Extent value = call.attr(name).extent();
  if (!value.isOpen()) return integerIn(call, name, low);
  call.require(Condition::atMost(low, value), "{} must be at least {}, not {}", name, low, value);
  return value;
}

Extents extentsIn(const Call& call, std::string_view name, int64_t low) {
  const Attr& attr = call.attr(name);
  Extents values = attr.extents();
  for (const Extent& value : values) {
    if (value.min() >= low && value.min() <= kMaxExtent) continue;
    const std::string message =
        fmt::format("the entries of {} must be {}, not {}", name, rangeText(low, kMaxExtent, value.min()), attr.str());
    if (value.min() > kMaxExtent) throw call.error("{}", message);
    call.require(Condition::atMost(low, value), "{}", message);
  }
  return values;
}

Extent countedExtent(const Call& call) {
  Extent extent = extentIn(call, "extent", 0);
  // A name whose range has one value is that number.
  if (extent.isOpen() && extent.kind() != Extent::Kind::Named)
    throw call.error("extent must be a name, not {}", extent);
  return extent;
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

DType requireCounts(const Call& call, DType dtype, const Extent& most) {
  if (const Condition fits = Condition::atMost(most, mostCounted(dtype)); !fits.alwaysHolds()) {
    requireWithHint(call, fits, fmt::format("{} cannot hold every number up to {}", dtype, most),
                    "write dtype=\"int64\"");
  }
  return dtype;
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

Extent checkedProduct(const Call& call, const Extent& a, const Extent& b) {
  if (a.min() > 0 && b.min() > kMaxExtent / a.min()) {
    throw call.error("the size {} x {} is past the limit of {}", a, b, kMaxExtent);
  }
  return a * b;
}

Extents broadcastShapes(const Call& call, const Extents& a, const Extents& b) {
  Extents result(std::max(a.size(), b.size()));
  for (size_t back = 1; back <= result.size(); ++back) {
    const Extent first = back <= a.size() ? a[a.size() - back] : 1;
    const Extent second = back <= b.size() ? b[b.size() - back] : 1;
    Extent& extent = result[result.size() - back];
    extent = first == 1 ? second : first;
    if (first == second || first == 1 || second == 1) continue;
    call.require(Condition::equal(first, second), "shapes {} and {} do not broadcast: {} against {} on axis -{}",
                 a.str(), b.str(), first, second, back);
    extent = simpler(first, second);
  }
  return result;
}

Exprs broadcastIndex(const Extents& shape, const Exprs& index) {
  Exprs own = slice(index, index.size() - shape.size());
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] == 1) own[d] = 0;
  }
  return own;
}

Expr broadcastInput(const Call& call, size_t operand, const Exprs& index) {
  const te::Tensor& input = call.input(operand);
  return input(broadcastIndex(input.extents(), index));
}

Expr scalarInput(const Call& call, size_t operand) {
  return call.input(operand)(Exprs(call.type(operand).rank(), Expr(0)));
}

bool liesWithin(const Expr& index, const Extent& begin, const Extent& end) {
  return te::isAtLeast(index, begin) && te::isBelow(index, end);
}

Term tensorOfExtents(Builder& builder, DType dtype, const Shape& shape, const Extents& values) {
  if (!values.isOpen()) return {builder, builder.constant(Tensor::fromIntegers(dtype, shape, values.values()))};
  return {builder, builder.call("extents", {}, {{"values", values}, {"shape", shape}, {"dtype", dtype}})};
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
    return Type(earlier[0].dtype(), {earlier[0].extent(static_cast<int>(axis))});
  };
}

}  // namespace irc::ops
