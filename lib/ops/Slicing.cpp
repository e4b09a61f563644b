#include "Slicing.h"

#include <algorithm>

#include "Families.h"

namespace irc::ops {
namespace {

struct Range {
  Extent begin = 0;
  int64_t stride = 1;
  Extent length = 0;
};

/// Whether `index` is negative. An open one is required to keep the sign that it typically has.
bool isNegative(const Call& c, const Extent& index) {
  const bool negative = index.typical() < 0;
  c.require(negative ? Condition::atMost(index, -1) : Condition::atMost(0, index), "the bound {} must {}be negative",
            index, negative ? "" : "not ");
  return negative;
}

/// `index` counted from the front. One that is past the limit of all extents gives the end that it lies beyond.
Extent fromFront(const Call& c, const Extent& index, const Extent& extent) {
  if (index.min() > kMaxExtent) return extent;
  if (index.max() < -kMaxExtent) return -1;
  return isNegative(c, index) ? index + extent : index;
}

Extent clamped(const Extent& value, const Extent& low, const Extent& high) {
  return maximum(minimum(value, high), low);
}

Range rangeToEnd(const Call& c, const Extent& extent, const Extent& begin, const Extent& end, int64_t stride) {
  if (stride == 0) throw c.error("strides={} must not hold 0", c.attr("strides").str());
  const Extent from = fromFront(c, begin, extent);
  const Extent to = fromFront(c, end, extent);
  const int64_t shift = stride < 0 ? 1 : 0;
  const Extent first = clamped(from, -shift, extent - shift);
  const Extent last = clamped(to, -shift, extent - shift);
  const Extent distance = stride > 0 ? last - first : first - last;
  if (distance.isOpen() && distance.typical() == 1 && stride > 0 && to - from == 1) {
    // Only a fixed extent of 1 broadcasts, so a slice of one element demands that it is there.
    for (const Condition& inside : {Condition::atMost(0, from), Condition::atMost(to, extent)}) {
      c.require(inside, "there is no element {} among {}", begin, extent);
    }
    return {from, 1, 1};
  }
  c.require(Condition::atMost(0, distance), "the range from {} to {} of {} elements runs against its stride of {}",
            begin, end, extent, stride);
  const int64_t longest = std::min(extent.max(), kMaxExtent) + 1;
  const int64_t step = std::clamp(stride, -longest, longest);
  return {first, step, ceilDiv(distance, std::abs(step))};
}

Range rangeOfSize(const Call& c, const Extent& extent, const Extent& begin, const Extent& size) {
  const Extent first = clamped(fromFront(c, begin, extent), 0, extent);
  return {first, 1, isNegative(c, size) || size.min() > kMaxExtent ? extent - first : minimum(size, extent - first)};
}

std::vector<Range> sliceRanges(const Call& c) {
  const Type& data = c.type(0);
  const bool bySize = oneOf(c, "slice_mode", {"end", "size"}) == "size";
  const Extents begin = c.attr("begin").extents();
  const Extents end = c.attr("end").extents();
  const Ints strides = bySize ? Ints() : c.attr("strides").integers();
  std::vector<int> axes = axesOf(c, "axes", data.rank());
  if (c.attr("axes").isNone()) {
    // TVM prints strides=[1] even for a scalar.
    if (std::max(begin.size(), end.size()) > data.extents().size() ||
        (data.rank() > 0 && strides.size() > data.rank())) {
      throw c.error("begin={}, end={} and strides={} must have at most one entry for each axis of {}",
                    c.attr("begin").str(), c.attr("end").str(), c.attr("strides").str(), data);
    }
    for (int axis = 0; axis < data.rank(); ++axis) axes.push_back(axis);
  } else if (begin.size() != axes.size() || end.size() != axes.size() || strides.size() > axes.size()) {
    throw c.error("begin={}, end={} and strides={} must have one entry for each of axes={}", c.attr("begin").str(),
                  c.attr("end").str(), c.attr("strides").str(), c.attr("axes").str());
  }

  std::vector<Range> ranges;
  for (const Extent& extent : data.extents()) ranges.push_back({.length = extent});
  for (size_t k = 0; k < axes.size(); ++k) {
    const Extent extent = data.extent(axes[k]);
    const int64_t stride = k < strides.size() ? strides[k] : 1;
    const Extent first = k < begin.size() ? begin[k] : (stride > 0 ? 0 : INT64_MAX);
    const Extent last = k < end.size() ? end[k] : (stride > 0 ? INT64_MAX : INT64_MIN);
    ranges[axes[k]] = bySize ? rangeOfSize(c, extent, first, last) : rangeToEnd(c, extent, first, last, stride);
  }
  return ranges;
}

Type inferSlice(const Call& c) {
  Extents shape;
  for (const Range& range : sliceRanges(c)) shape.push_back(range.length);
  return {c.type(0).dtype(), shape};
}

Expr computeSlice(const Call& c, const Exprs& i) {
  Exprs index;
  for (const Range& range : sliceRanges(c)) {
    const Expr steps = range.stride == 1 ? i[index.size()] : i[index.size()] * range.stride;
    index.push_back(range.begin == 0 ? steps : steps + range.begin);
  }
  return c.input(0)(index);
}

Type inferSliceLike(const Call& c) {
  const Type& data = c.type(0);
  const Type& like = c.type(1);
  std::vector<int> axes = axesOf(c, "axes", data.rank());
  if (c.attr("axes").isNone()) {
    for (int axis = 0; axis < std::min(data.rank(), like.rank()); ++axis) axes.push_back(axis);
  }
  Extents shape = data.extents();
  for (const int axis : axes) {
    const std::string message =
        fmt::format("cannot cut axis {} of {} to that of {}", axis, data.extents().str(), like.extents().str());
    if (axis >= like.rank()) throw c.error("{}", message);
    c.require(Condition::atMost(like.extent(axis), shape[axis]), "{}", message);
    shape[axis] = like.extent(axis);
  }
  return {data.dtype(), shape};
}

/// Where each section starts, and where the last one ends.
Extents splitPoints(const Call& c) {
  const int axis = axisOf(c);
  const Extent extent = c.type(0).extent(axis);
  const Attr& cuts = c.attr("indices_or_sections");
  Extents points{0};
  if (cuts.is<int64_t>() || cuts.is<Extent>()) {
    const int64_t sections = integerIn(c, "indices_or_sections", 1, kMaxTupleFields);
    c.require(divides(sections, extent), "axis {} has {} elements, which do not split into {} equal sections", axis,
              extent, sections);
    for (int64_t k = 1; k <= sections; ++k) points.push_back(k * floorDiv(extent, sections));
    return points;
  }
  if (cuts.isNone()) throw c.error("indices_or_sections must be a count or a list of cut points, not None");
  const std::string written = cuts.str();
  for (const Extent& cut : cuts.extents()) {
    for (const Condition& inside : {Condition::atMost(0, cut), Condition::atMost(cut, extent)}) {
      c.require(inside, "the entries of indices_or_sections must be from 0 to {}, not {}", extent, written);
    }
    c.require(Condition::atMost(points.back(), cut), "the cut points {} must rise", written);
    points.push_back(cut);
  }
  points.push_back(extent);
  return points;
}

Type inferSplit(const Call& c) {
  const Extents points = splitPoints(c);
  std::vector<Type> sections;
  for (size_t k = 1; k < points.size(); ++k) {
    sections.emplace_back(c.type(0).dtype(), replaced(c.type(0).extents(), axisOf(c), points[k] - points[k - 1]));
  }
  return Type::tuple(std::move(sections));
}

Value expandSplit(Builder& b, const Call& c) {
  const Extents points = splitPoints(c);
  Values sections;
  for (size_t k = 1; k < points.size(); ++k) {
    sections.push_back(Term(b, c[0]).slice(axisOf(c), points[k - 1], points[k]));
  }
  return b.tuple(std::move(sections));
}

/// The fields of the first operand: one or more tensors of one dtype and rank.
const std::vector<Type>& parts(const Call& c) {
  const std::vector<Type>& fields = c.type(0).fields();
  if (fields.empty()) throw c.error("the tuple is empty");
  for (size_t k = 0; k < fields.size(); ++k) {
    if (!fields[k].isTensor()) throw c.error("field {} must be a tensor, but is the tuple {}", k, fields[k]);
    if (fields[k].dtype() != fields[0].dtype() || fields[k].rank() != fields[0].rank()) {
      throw c.error("the fields must have one dtype and rank, but 0 is {} and {} is {}", fields[0], k, fields[k]);
    }
  }
  return fields;
}

Expr computeConcatenate(const Call& c, const Exprs& i) {
  const int axis = axisOf(c, c.result().rank());
  std::vector<Piece> pieces;
  Extent start = 0;
  for (const te::Tensor& part : c.inputs(0)) {
    if (part.extents()[axis] == 0) continue;
    pieces.push_back({start, part(start == 0 ? i : replaced(i, axis, i[axis] - start))});
    start += part.extents()[axis];
  }
  return pieces.empty() ? te::integer(c.result().dtype(), 0) : pick(pieces, i[axis]);
}

Type inferStack(const Call& c) {
  const std::vector<Type>& fields = parts(c);
  Extents shape = fields[0].extents();
  for (size_t k = 0; k < fields.size(); ++k) {
    shape = requireEqual(c, shape, fields[k].extents(),
                         [&] { return fmt::format("field 0 is {} but field {} is {}", fields[0], k, fields[k]); });
  }
  shape.insert(shape.begin() + axisOf(c, fields[0].rank() + 1), static_cast<int64_t>(fields.size()));
  return {fields[0].dtype(), shape};
}

Value expandStack(Builder& b, const Call& c) {
  const Attrs axis{{"axis", c.attr("axis")}};
  Values layers;
  for (size_t k = 0; k < c.type(0).fields().size(); ++k) {
    layers.push_back(b.call("expand_dims", {b.field(c[0], static_cast<int>(k))}, axis));
  }
  return b.call("concatenate", {b.tuple(std::move(layers))}, axis);
}

Expr computeReverse(const Call& c, const Exprs& i) {
  Exprs index = i;
  for (int axis = 0; axis < c.result().rank(); ++axis) {
    if (c.attr("axis").isNone() || axis == axisOf(c)) index[axis] = c.result().extent(axis) - 1 - i[axis];
  }
  return c.input(0)(index);
}

struct Margin {
  Extent before;
  Extent after;
};

std::vector<Margin> margins(const Call& c) {
  const Attr& widths = c.attr("pad_width");
  const auto malformed = [&] {
    return c.error("pad_width={} must have one [before, after] for each axis of {}", widths.str(), c.type(0));
  };
  if (!widths.is<Attr::List>() || widths.list().size() != c.type(0).extents().size()) throw malformed();
  std::vector<Margin> result;
  for (const Attr& entry : widths.list()) {
    const Extents pair = entry.extents();
    if (pair.size() != 2) throw malformed();
    for (const Extent& width : pair) {
      if (width.max() < -kMaxExtent || width.min() > kMaxExtent)
        throw c.error("a width of {} is past the size limit", width);
    }
    result.push_back({pair[0], pair[1]});
  }
  return result;
}

Type paddedType(const Call& c, bool copiesElements) {
  Extents shape;
  for (const Margin& margin : margins(c)) {
    const size_t axis = shape.size();
    const Extent extent = c.type(0).extent(static_cast<int>(axis));
    shape.push_back(margin.before + extent + margin.after);
    if (shape.back() == extent) continue;
    c.require(Condition::atMost(0, shape.back()), "pad_width={} cuts more than the {} elements of axis {}",
              c.attr("pad_width").str(), extent, axis);
    if (copiesElements) c.require(canPick(shape.back(), extent), "axis {} has no elements to pad with", axis);
  }
  return {c.type(0).dtype(), shape};
}

/// Which of `extent` elements stands at `position`, which may lie outside them.
Expr borderIndex(const Expr& position, const Extent& extent, std::string_view mode) {
  if (mode == "constant" || liesWithin(position, 0, extent)) return position;
  if (mode == "wrap") return te::floorMod(position, maximum(extent, 1));
  if (mode == "edge" || extent == 1) return te::clamp(position, 0, extent - 1);
  const int64_t repeated = mode == "symmetric" ? 1 : 0;
  const Extent period = 2 * (extent - 1 + repeated);
  const Expr folded = liesWithin(position, 1 - extent, 2 * extent - 1) ? te::maximum(position, -repeated - position)
                                                                       : te::floorMod(position, maximum(period, 1));
  return te::clamp(te::minimum(folded, period - repeated - folded), 0, extent - 1);
}

Exprs paddedIndex(const Call& c, const Exprs& i, std::string_view mode) {
  Exprs index;
  for (const Margin& margin : margins(c)) {
    const size_t d = index.size();
    index.push_back(borderIndex(margin.before == 0 ? i[d] : i[d] - margin.before, c.type(0).extents()[d], mode));
  }
  return index;
}

Type inferPad(const Call& c) {
  requireOneElement(c, 1);
  return paddedType(c, oneOf(c, "pad_mode", {"constant", "edge", "reflect", "wrap"}) != "constant");
}

void definePadding(Registry& ops) {
  const AttrDef widths{"pad_width", Kind::Any};
  const AttrDef mode{"pad_mode", Kind::String, "constant"};
  define(ops,
         {.name = "nn.pad",
          .summary = "Adds `[before, after]` elements to each axis; a negative width cuts. They are `pad_value`, or "
                     "the border (`edge`), a mirror image without it (`reflect`) or the other end (`wrap`).",
          .inputs = {"data", "pad_value"},
          .attrs = {widths, mode},
          .infer = inferPad,
          .compute = [](const Call& c, const Exprs& i) {
            const Expr fill = te::cast(c.result().dtype(), scalarInput(c, 1));
            return te::padded(c.input(0), paddedIndex(c, i, c.attr("pad_mode").text()), fill);
          }});
  define(ops, {.name = "nn.mirror_pad",
               .summary = "Pads with a mirror image that repeats the border (`SYMMETRIC`) or does not (`REFLECT`).",
               .inputs = {"data"},
               .attrs = {{"mode", Kind::String, "SYMMETRIC"}, widths},
               .infer =
                   [](const Call& c) {
                     oneOf(c, "mode", {"SYMMETRIC", "REFLECT"});
                     return paddedType(c, true);
                   },
               .compute =
                   [](const Call& c, const Exprs& i) {
                     return c.input(0)(paddedIndex(c, i, c.attr("mode").text() == "REFLECT" ? "reflect" : "symmetric"));
                   }});
}

}  // namespace

Expr pick(std::span<const Piece> pieces, const Expr& position) {
  if (pieces.size() == 1) return pieces[0].element;
  const size_t half = pieces.size() / 2;
  return te::select(position < pieces[half].start, pick(pieces.first(half), position),
                    pick(pieces.subspan(half), position));
}

Type inferConcatenate(const Call& call) {
  const std::vector<Type>& fields = parts(call);
  const int axis = axisOf(call, fields[0].rank());
  Extents across = replaced(fields[0].extents(), axis, 0);
  Extent total = 0;
  for (size_t k = 0; k < fields.size(); ++k) {
    across = requireEqual(call, across, replaced(fields[k].extents(), axis, 0), [&] {
      return fmt::format("field 0 has shape {} and field {} has {}, but they may differ only along axis {}",
                         fields[0].extents().str(), k, fields[k].extents().str(), axis);
    });
    total += fields[k].extent(axis);
    if (total.min() > kMaxExtent) throw call.error("axis {} grows past the limit of {} elements", axis, kMaxExtent);
  }
  return {fields[0].dtype(), replaced(across, axis, total)};
}

void defineSlicing(Registry& ops) {
  definePadding(ops);
  define(ops, {.name = "strided_slice",
               .summary = "Every `strides`-th element from `begin` up to `end`, along `axes` or the leading axes. "
                          "Negative bounds count from the end. With `slice_mode=\"size\"`, `end` holds lengths.",
               .inputs = {"data"},
               .attrs = {{"begin", Kind::Ints},
                         {"end", Kind::Ints},
                         {"strides", Kind::Ints, Attr()},
                         {"slice_mode", Kind::String, "end"},
                         {"axes", Kind::Ints, Attr()}},
               .infer = inferSlice,
               .compute = computeSlice});
  define(ops, {.name = "slice_like",
               .summary = "Cuts `axes` of `data`, or with None the leading ones, to their extents in `like`.",
               .inputs = {"data", "like"},
               .attrs = {{"axes", Kind::Ints, Attr()}},
               .infer = inferSliceLike,
               .expand = [](Builder& b, const Call& c) {
                 return b.call("strided_slice", {c[0]}, {{"begin", Ints()}, {"end", c.result().extents()}});
               }});
  define(ops, {.name = "split",
               .summary = "A tuple of sections along `axis`: a number of equal ones, or those between cut points.",
               .inputs = {"data"},
               .attrs = {{"indices_or_sections", Kind::Any}, {"axis", Kind::Int, 0}},
               .infer = inferSplit,
               .expand = expandSplit});
  define(ops, {.name = "concatenate",
               .summary = "Joins a tuple of tensors along `axis`.",
               .inputs = {"data..."},
               .attrs = {{"axis", Kind::Int, 0}},
               .infer = inferConcatenate,
               .compute = computeConcatenate});
  define(ops, {.name = "stack",
               .summary = "Joins a tuple of tensors of one type along a new `axis`.",
               .inputs = {"data..."},
               .attrs = {{"axis", Kind::Int, 0}},
               .infer = inferStack,
               .expand = expandStack});
  define(ops, {.name = "reverse",
               .summary = "Reverses the order of the elements along `axis`, or with None along every axis.",
               .inputs = {"data"},
               .attrs = {{"axis", Kind::Int, Attr()}},
               .infer =
                   [](const Call& c) {
                     if (!c.attr("axis").isNone()) axisOf(c);
                     return c.type(0);
                   },
               .compute = computeReverse});
}

}  // namespace irc::ops
