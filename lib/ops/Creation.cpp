#include <algorithm>
#include <cmath>

#include "Families.h"
#include "Support.h"

namespace irc::ops {
namespace {

std::vector<AttrDef> shapeAndDType() { return {{"shape", Kind::Ints}, {"dtype", Kind::DType, ""}}; }

Attrs shapeAndDType(const Type& type) { return {{"shape", type.shape()}, {"dtype", type.dtype()}}; }

Type declaredType(const Call& c, DType otherwise) { return {c.dtype("dtype", otherwise), integersIn(c, "shape", 0)}; }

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
  if (repeated.is<int64_t>() || repeated.is<double>()) return repeated;
  throw c.error("{} must be a constant, because it decides the result's shape", name);
}

Type inferArange(const Call& c) {
  const Attr start = rangeBound(c, 0);
  const Attr stop = rangeBound(c, 1);
  const Attr step = rangeBound(c, 2);
  // A long double holds every int64.
  const auto exact = [](const Attr& a) { return a.is<int64_t>() ? static_cast<long double>(a.integer()) : a.real(); };
  if (exact(step) == 0) throw c.error("step must not be 0");
  long double count = (exact(stop) - exact(start)) / exact(step);
  // In its own precision, so that 0f to 0.3f by 0.1f has three elements.
  if (c.type(2).dtype() == DType::F32) count = static_cast<float>(count);
  if (c.type(2).dtype() == DType::F64) count = static_cast<double>(count);
  if (!std::isfinite(count) || count > kMaxExtent) {
    throw c.error("there are too many steps of {} from {} to {}", step.str(), start.str(), stop.str());
  }
  return {dtypeIn(c, "dtype", kNumbers, c.type(0).dtype()), {static_cast<int64_t>(std::max(std::ceil(count), 0.0L))}};
}

Expr computeArange(const Call& c, const Exprs& i) {
  const DType dtype = c.result().dtype();
  const DType step = c.type(2).dtype();
  const DType working = workingDType(isFloat(step) && !isFloat(dtype) ? step : dtype);
  const Expr offset = te::cast(working, i[0]) * te::cast(working, scalarInput(c, 2));
  return te::cast(dtype, te::cast(working, scalarInput(c, 0)) + offset);
}

Type inferOneHot(const Call& c) {
  Shape shape = requireDType(c, 0, kNumbers).shape();
  requireOneElement(c, 1);
  requireOneElement(c, 2);
  shape.insert(shape.begin() + axisOf(c, c.type(0).rank() + 1), integerIn(c, "depth", 0));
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
  for (const int64_t extent : c.type(0).shape()) requireCounts(c, dtype, extent);
  return {dtype, {c.type(0).rank()}};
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
               .summary = "`start`, `start + step` and so on, up to but without `stop`. The operands are constants.",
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
  define(ops, {.name = "shape_of",
               .summary = "The extents of `data`; int32 unless `dtype` says otherwise.",
               .inputs = {"data"},
               .attrs = {{"dtype", Kind::DType, ""}},
               .infer = inferShapeOf,
               .expand = [](Builder& b, const Call& c) {
                 return b.constant(Tensor::fromIntegers(c.result().dtype(), c.result().shape(), c.type(0).shape()));
               }});
}

}  // namespace irc::ops
