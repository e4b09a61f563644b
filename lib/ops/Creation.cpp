#include <algorithm>
#include <cmath>

#include "Families.h"
#include "Slicing.h"

namespace irc::ops {
namespace {

std::vector<AttrDef> shapeAndDType() { return {{"shape", Kind::Ints}, {"dtype", Kind::DType, ""}}; }

Attrs shapeAndDType(const Type& type) { return {{"shape", type.extents()}, {"dtype", type.dtype()}}; }

Type declaredType(const Call& c, DType otherwise) { return {c.dtype("dtype", otherwise), extentsIn(c, "shape", 0)}; }

void defineFilled(Registry& ops, const std::string& name, int value) {
  define(ops, {.name = name,
               .summary = fmt::format("A tensor of {}; float32 unless `dtype` says otherwise.", name),
               .attrs = shapeAndDType(),
               .infer = [](const Call& c) { return declaredType(c, DType::F32); },
               .compute = [=](const Call& c, const Exprs&) { return te::integer(c.result().dtype(), value); }});
  define(ops, {.name = name + "_like",
               .summary = fmt::format("A tensor of {} with the type of `data`.", name),
               .inputs = {"data"},
               .infer = [](const Call& c) { return c.type(0); },
               .expand = [=](Builder& b, const Call& c) { return b.call(name, {}, shapeAndDType(c.result())); }});
}

/// A bound of `arange`: its constant operand or, once that has become a parameter, the attribute that repeats it.
Attr rangeBound(const Call& c, size_t operand) {
  requireOneElement(c, operand);
  requireDType(c, operand, kNumbers);
  if (const Tensor* data = c.constant(operand)) {
    return isFloat(data->dtype()) ? Attr(data->real(0)) : Attr(data->integer(0));
  }
  const std::string& name = c.op().inputs[operand];
  const Attr& repeated = c.attr(name);
  if (repeated.is<int64_t>() || repeated.is<double>() || repeated.is<Extent>()) return repeated;
  throw c.error("{} must be a constant, because it decides the result's shape", name);
}

/// The number of steps where a bound is open, and the other one and the step are whole numbers.
Extent openStepCount(const Call& c, const Attr& start, const Attr& stop, const Attr& step) {
  const auto whole = [&](const Attr& bound) {
    if (!bound.is<double>()) return bound.extent();
    if (std::abs(bound.real()) <= kMaxExtent && std::trunc(bound.real()) == bound.real()) {
      return Extent(static_cast<int64_t>(bound.real()));
    }
    throw OpenExtent((start.isOpen() ? start : stop).extent());
  };
  const int64_t stride = whole(step).value();
  const Extent distance = stride > 0 ? whole(stop) - whole(start) : whole(start) - whole(stop);
  if (c.type(2).dtype() == DType::F32) requireCounts(c, DType::F32, distance);
  return maximum(ceilDiv(distance, maximum(stride, -Extent(stride))), 0);
}

Type inferArange(const Call& c) {
  const Attr start = rangeBound(c, 0);
  const Attr stop = rangeBound(c, 1);
  const Attr step = rangeBound(c, 2);
  // A long double holds every int64.
  const auto exact = [](const Attr& a) { return a.is<int64_t>() ? static_cast<long double>(a.integer()) : a.real(); };
  if (exact(step) == 0) throw c.error("step must not be 0");
  const DType dtype = dtypeIn(c, "dtype", kNumbers, c.type(0).dtype());
  if (start.isOpen() || stop.isOpen()) return {dtype, {openStepCount(c, start, stop, step)}};
  long double count = (exact(stop) - exact(start)) / exact(step);
  // In its own precision, so that 0f to 0.3f by 0.1f has three elements.
  if (c.type(2).dtype() == DType::F32) count = static_cast<float>(count);
  if (c.type(2).dtype() == DType::F64) count = static_cast<double>(count);
  if (!std::isfinite(count) || count > kMaxExtent) {
    throw c.error("there are too many steps of {} from {} to {}", step.str(), start.str(), stop.str());
  }
  return {dtype, {static_cast<int64_t>(std::max(std::ceil(count), 0.0L))}};
}

Expr computeArange(const Call& c, const Exprs& i) {
  const DType dtype = c.result().dtype();
  const DType step = c.type(2).dtype();
  const DType working = workingDType(isFloat(step) && !isFloat(dtype) ? step : dtype);
  const Expr offset = te::cast(working, i[0]) * te::cast(working, scalarInput(c, 2));
  return te::cast(dtype, te::cast(working, scalarInput(c, 0)) + offset);
}

Type inferOneHot(const Call& c) {
  Extents shape = requireDType(c, 0, kNumbers).extents();
  requireOneElement(c, 1);
  requireOneElement(c, 2);
  shape.insert(shape.begin() + axisOf(c, c.type(0).rank() + 1), extentIn(c, "depth", 0));
  return {c.dtype("dtype", c.type(1).dtype()), shape};
}

Expr computeOneHot(const Call& c, const Exprs& i) {
  const int axis = axisOf(c, c.result().rank());
  const Expr hot = te::cast(DType::I64, c.input(0)(joined(slice(i, 0, axis), slice(i, axis + 1))));
  const DType dtype = c.result().dtype();
  return te::select(te::eq(hot, i[axis]), te::cast(dtype, scalarInput(c, 1)), te::cast(dtype, scalarInput(c, 2)));
}

Type inferShapeOf(const Call& c) {
  const DType dtype = dtypeIn(c, "dtype", kNumbers, DType::I32);
  for (const Extent& extent : c.type(0).extents()) requireCounts(c, dtype, extent);
  return {dtype, {c.type(0).rank()}};
}

Type inferExtents(const Call& c) {
  const Extent count = c.attr("values").list().size();
  const Extents shape = c.attr("shape").isNone() ? Extents{count} : Extents(integersIn(c, "shape", 0));
  if (shape.product() != count) throw c.error("shape={} does not hold {} values", c.attr("shape").str(), count);
  return {c.dtype("dtype", DType::I64), shape};
}

Expr computeExtents(const Call& c, const Exprs& i) {
  std::vector<Piece> pieces;
  for (const Extent& value : c.attr("values").extents()) pieces.push_back({pieces.size(), value});
  return te::cast(c.result().dtype(), pieces.empty() ? Expr(0) : pick(pieces, te::flatten(i, c.result().extents())));
}

Type inferCounted(const Call& c) {
  if (c.type(0) != Type(DType::I64, {})) throw c.error("count must be an int64 scalar, but is {}", c.type(0));
  return {DType::I64, {countedExtent(c)}};
}

void defineExtentOperators(Registry& ops) {
  define(ops, {.name = "extents",
               .summary = "A tensor of `values`, which may be open extents: a vector, unless `shape` says otherwise.",
               .attrs = {{"values", Kind::Ints}, {"shape", Kind::Ints, Attr()}, {"dtype", Kind::DType, DType::I64}},
               .infer = inferExtents,
               .compute = computeExtents});
  define(ops, {.name = "counted",
               .summary = "Sets the named `extent` to `count`, and gives the int64 numbers from 0 up to it. A count "
                          "outside the extent's range is an error.",
               .inputs = {"count"},
               .attrs = {{"extent", Kind::Int}},
               .infer = inferCounted,
               .compute = [](const Call&, const Exprs& i) { return i[0]; },
               .setsExtent = true});
  define(ops, {.name = "shape_of",
               .summary = "The extents of `data`; int32 unless `dtype` says otherwise.",
               .inputs = {"data"},
               .attrs = {{"dtype", Kind::DType, ""}},
               .infer = inferShapeOf,
               .expand = [](Builder& b, const Call& c) -> Value {
                 return tensorOfExtents(b, c.result().dtype(), c.result().shape(), c.type(0).extents());
               }});
  define(ops, {.name = "ndarray_size",
               .summary = "The number of elements of `data`; int32 unless `dtype` says otherwise.",
               .inputs = {"data"},
               .attrs = {{"dtype", Kind::DType, ""}},
               .infer =
                   [](const Call& c) {
                     return Type(requireCounts(c, dtypeIn(c, "dtype", kNumbers, DType::I32), c.type(0).count()), {});
                   },
               .expand = [](Builder& b, const Call& c) -> Value {
                 return tensorOfExtents(b, c.result().dtype(), {}, {c.type(0).count()});
               }});
}

}  // namespace

void defineCreation(Registry& ops) {
  defineFilled(ops, "zeros", 0);
  defineFilled(ops, "ones", 1);
  define(ops, {.name = "full",
               .summary = "A tensor whose elements are all `fill_value`.",
               .inputs = {"fill_value"},
               .attrs = shapeAndDType(),
               .infer = [](const Call& c) { return declaredType(c, requireOneElement(c, 0).dtype()); },
               .compute = [](const Call& c, const Exprs&) { return te::cast(c.result().dtype(), scalarInput(c, 0)); }});
  define(ops, {.name = "full_like",
               .summary = "A tensor of the type of `data` whose elements are all `fill_value`.",
               .inputs = {"data", "fill_value"},
               .infer =
                   [](const Call& c) {
                     requireOneElement(c, 1);
                     return c.type(0);
                   },
               .expand = [](Builder& b, const Call& c) { return b.call("full", {c[1]}, shapeAndDType(c.result())); }});
  define(ops, {.name = "arange",
               .summary = "`start`, `start + step` and so on, up to but without `stop`. The operands are constants, or "
                          "the attributes of their names repeat them, and may then be open extents.",
               .inputs = {"start", "stop", "step"},
               .attrs = {{"start", Kind::Any, Attr()},
                         {"stop", Kind::Any, Attr()},
                         {"step", Kind::Any, Attr()},
                         {"dtype", Kind::DType, ""}},
               .infer = inferArange,
               .compute = computeArange});
  define(ops, {.name = "one_hot",
               .summary = "Inserts an axis of `depth` that holds `on_value` at each index and `off_value` elsewhere.",
               .inputs = {"indices", "on_value", "off_value"},
               .attrs = {{"depth", Kind::Int, 1}, {"axis", Kind::Int, -1}, {"dtype", Kind::DType, ""}},
               .infer = inferOneHot,
               .compute = computeOneHot});
  defineExtentOperators(ops);
}

}  // namespace irc::ops
