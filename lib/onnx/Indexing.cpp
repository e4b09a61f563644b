#include <algorithm>

#include "CheckedIndices.h"
#include "Site.h"

namespace irc::onnx {
namespace {

Term convertGather(Site& site) {
  const Term x = site[0];
  const int axis = x.axis(site.integer("axis", 0));
  return call("take", {x, checkedIndices(site, site[1], {x.dim(axis)})}, {{"axis", axis}});
}

Term convertGatherElements(Site& site) {
  const Term x = site[0];
  const int axis = x.axis(site.integer("axis", 0));
  return call("gather", {x, checkedIndices(site, site[1], {x.dim(axis)})}, {{"axis", axis}});
}

/// The extents of `x` that the coordinates in the last axis of `indices` pick from.
Shape pickedExtents(const Site& site, const Term& x, const Term& indices, int64_t first) {
  if (first < 0 || first >= indices.rank() || indices.dim(-1) < 1 || indices.dim(-1) > x.rank() - first) {
    throw site.error("indices {} do not fit {} after {} batch axes", indices.type(), x.type(), first);
  }
  return x.dims(first, first + indices.dim(-1));
}

Term convertGatherND(Site& site) {
  const Term x = site[0];
  const int64_t batchAxes = site.integer("batch_dims", 0);
  const Term indices = checkedIndices(site, site[1], pickedExtents(site, x, site[1], batchAxes));
  // Relay has the coordinates in the first axis.
  const Term coordinates = transpose(indices, joined({indices.rank() - 1}, iota(indices.rank() - 1)));
  return call("gather_nd", {x, coordinates}, {{"batch_dims", batchAxes}});
}

Term scatter(Site& site, const Term& x, const Term& indices, const Term& updates, int axis) {
  const std::string reduction = site.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  const auto combined = [&](const Term& into, const Term& values, const std::string& how) {
    return call("scatter_elements", {into, indices, values}, {{"axis", axis}, {"reduction", how}});
  };
  if (reduction != "mean" || isFloat(x.dtype()))
    return combined(x, updates, reduction == "none" ? "update" : reduction);
  // A mean of integers rounds down in ONNX, and toward zero in Relay.
  const Term one = site.scalar(x.dtype() == DType::U64 ? DType::U64 : DType::I64, 1);
  const Term sums = combined(x.cast(one.dtype()), updates.cast(one.dtype()), "add");
  const Term counts = combined(full(one, x.shape()), full(one, updates.shape()), "add");
  return call("floor_divide", {sums, counts}).cast(x.dtype());
}

Term convertScatterElements(Site& site) {
  const Term x = site[0];
  const int axis = x.axis(site.integer("axis", 0));
  return scatter(site, x, checkedIndices(site, site[1], {x.dim(axis)}), site[2], axis);
}

/// Scatters whole rows of the data, seen as a matrix.
Term convertScatterND(Site& site) {
  const Term x = site[0];
  const Shape extents = pickedExtents(site, x, site[1], 0);
  const Term indices = checkedIndices(site, site[1], extents).cast(DType::I64);
  const Shape places = indices.dims(0, indices.rank() - 1);
  const Shape row = x.dims(std::ssize(extents), x.rank());
  if (site[2].shape() != joined(places, row)) {
    throw site.error("the updates are {}, but must have the shape {}", site[2].type(), shapeText(joined(places, row)));
  }
  const Term strides = site.constant({std::ssize(extents)}, denseStrides(extents));
  const Shape matrix{elementCount(places), elementCount(row)};
  const Term rows = reduce("sum", indices * strides, {indices.rank() - 1}, false).reshape({matrix[0], 1});
  const Term flat = x.reshape({elementCount(extents), matrix[1]});
  return scatter(site, flat, broadcast(rows, matrix), site[2].reshape(matrix), 0).reshape(x.shape());
}

Term convertSlice(Site& site) {
  Term x = site[0];
  const Shape starts = site.integersOf(1, "starts").value_or(Shape());
  const Shape ends = site.integersOf(2, "ends").value_or(Shape());
  const Shape axes = site.distinctAxes(site.integersOf(3, "axes").value_or(iota(std::ssize(starts))), x.rank());
  const Shape steps = site.has(4) ? site.integersOf(4) : Shape(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size()) {
    throw site.error("starts {}, ends {}, axes {} and steps {} differ in length", shapeText(starts), shapeText(ends),
                     shapeText(axes), shapeText(steps));
  }
  Shape begin;
  Shape end;
  Shape strides;
  Shape cutAxes;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (steps[i] == 0) throw site.error("the step along axis {} is 0", axes[i]);
    const int64_t n = x.dim(axes[i]);
    if (n == 0) continue;
    const int64_t step = std::clamp(steps[i], -n, n);
    const auto position = [&](int64_t at, int64_t low) {
      return std::clamp(at < 0 ? at + n : at, low, step < 0 ? n - 1 : n);
    };
    const int64_t first = position(starts[i], 0);
    const int64_t last = position(ends[i], step < 0 ? -1 : 0);
    if (first == 0 && last == n && step == 1) continue;
    // Relay refuses a range that points the wrong way, and reads -1 as the last element.
    const bool empty = step > 0 ? first >= last : first <= last;
    begin.push_back(empty ? 0 : first);
    end.push_back(empty ? 0 : last < 0 ? -n - 1 : last);
    strides.push_back(empty ? 1 : step);
    cutAxes.push_back(axes[i]);
  }
  if (cutAxes.empty()) return x;
  return call("strided_slice", {x}, {{"begin", begin}, {"end", end}, {"strides", strides}, {"axes", cutAxes}});
}

/// Padding that goes round the axis, or is reflected more than once.
Term padByTable(const Site& site, const Term& x, int axis, int64_t before, int64_t after, bool reflect) {
  const int64_t n = x.dim(axis);
  if (before == 0 && after == 0) return x;
  if (n == 0) throw site.error("axis {} of {} has no elements to pad with", axis, x.type());
  const int64_t period = reflect ? std::max<int64_t>(2 * n - 2, 1) : n;
  Shape sources =
      iota(site.tableSize(static_cast<double>(before) + static_cast<double>(after) + static_cast<double>(n)));
  for (int64_t& source : sources) {
    source = ((source - before) % period + period) % period;
    if (source >= n) source = period - source;
  }
  return call("take", {x, site.constant({std::ssize(sources)}, sources)}, {{"axis", axis}});
}

Term convertPad(Site& site) {
  Term x = site[0];
  const std::string mode = site.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Shape pads = site.integersOf(1, "pads").value_or(Shape());
  const Term value = site.has(2) && site[2].size() > 0 ? site[2].reshape({}) : x.scalar(site.real("value", 0));
  const Shape axes = site.has(3) ? site.distinctAxes(site.integersOf(3), x.rank()) : iota(x.rank());
  if (pads.size() != 2 * axes.size()) throw site.error("pads {} do not fit {} axes", shapeText(pads), axes.size());

  const Shape none{0, 0};
  Attr::List widths(x.rank(), none);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = static_cast<int>(axes[i]);
    const int64_t before = pads[i];
    const int64_t after = pads[i + axes.size()];
    const int64_t n = x.dim(axis);
    if (before < -n || after < -n || std::min<int64_t>(before, 0) + std::min<int64_t>(after, 0) < -n) {
      throw site.error("pads {} remove more than axis {} of {} has", shapeText(pads), axis, x.type());
    }
    x = x.slice(axis, std::max<int64_t>(-before, 0), n + std::min<int64_t>(after, 0));
    const Shape width{std::max<int64_t>(before, 0), std::max<int64_t>(after, 0)};
    if (mode == "wrap" || (mode == "reflect" && std::max(before, after) >= x.dim(axis))) {
      x = padByTable(site, x, axis, width[0], width[1], mode == "reflect");
    } else {
      widths[axis] = width;
    }
  }
  if (widths == Attr::List(x.rank(), none)) return x;
  return call("nn.pad", {x, value}, {{"pad_width", widths}, {"pad_mode", mode}});
}

Term convertOneHot(Site& site) {
  const int64_t depth = site.integerOf(1);
  const Term values = site[2];
  if (values.shape() != Shape{2}) throw site.error("the values must be [off, on], but are {}", values.type());
  // An index that is out of range switches nothing on.
  const Term given = site[0].cast(DType::I64);
  const Term indices = call("where", {given < 0, given + site.constant({}, {depth}), given});
  const int64_t axis = site.distinctAxes({site.integer("axis", -1)}, indices.rank() + 1).front();
  return call("one_hot", {indices, site.folded(pick(values, 0, 1)), site.folded(pick(values, 0, 0))},
              {{"depth", depth}, {"axis", axis}, {"dtype", values.dtype()}});
}

Term convertTrilu(Site& site) {
  const Term diagonal = site.has(1) ? site[1].reshape({}) : site.constant({}, {0});
  return call("trilu", {site[0], diagonal}, {{"upper", site.flag("upper", true)}});
}

/// The flat positions of the elements of an input that are not zero.
Shape nonZeroPositions(Site& site, size_t input) {
  const Tensor data = site.valueOf(input);
  Shape positions;
  for (int64_t i = 0, size = site.tableSize(data.size()); i < size; ++i) {
    if (data.real(i) != 0) positions.push_back(i);
  }
  return positions;
}

Term convertNonZero(Site& site) {
  const Term x = site[0];
  const Shape positions = nonZeroPositions(site, 0);
  const Shape strides = denseStrides(x.shape());
  Shape coordinates;
  coordinates.reserve(site.tableSize(x.rank() * std::ssize(positions)));
  for (int axis = 0; axis < x.rank(); ++axis) {
    for (const int64_t position : positions) coordinates.push_back(position / strides[axis] % x.dim(axis));
  }
  return site.constant({x.rank(), std::ssize(positions)}, coordinates);
}

Term convertCompress(Site& site) {
  const Term x = site.has("axis") ? site[0] : site[0].reshape({site[0].size()});
  const int axis = x.axis(site.integer("axis", 0));
  const Shape kept = nonZeroPositions(site, 1);
  return call("take", {x, checkedIndices(site, site.constant({std::ssize(kept)}, kept), {x.dim(axis)})},
              {{"axis", axis}});
}

Term convertReverseSequence(Site& site) {
  const Term x = site.withRank(0, 2);
  const Shape axes = site.distinctAxes({site.integer("time_axis", 0), site.integer("batch_axis", 1)}, 2);
  const int64_t steps = site.tableSize(x.dim(axes[0]));
  const Term time = site.constant({steps}, iota(steps)).along(static_cast<int>(axes[0]), x.rank());
  const Term lengths = site[1].cast(DType::I64).along(static_cast<int>(axes[1]), x.rank());
  const Term source = call("where", {time < lengths, lengths - 1 - time, time});
  return call("gather", {x, broadcast(source, x.shape())}, {{"axis", axes[0]}});
}

}  // namespace

void addIndexing(Converters& table) {
  table["Compress"] = convertCompress;
  table["Gather"] = convertGather;
  table["GatherElements"] = convertGatherElements;
  table["GatherND"] = convertGatherND;
  table["NonZero"] = convertNonZero;
  table["OneHot"] = convertOneHot;
  table["Pad"] = convertPad;
  table["ReverseSequence"] = convertReverseSequence;
  table["Scatter"] = table["ScatterElements"] = convertScatterElements;
  table["ScatterND"] = convertScatterND;
  table["Slice"] = convertSlice;
  table["Trilu"] = convertTrilu;
}

}  // namespace irc::onnx
