#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "CheckedIndices.h"
#include "GraphImporter.h"
#include "Sizes.h"

namespace irc::onnx {
namespace {

Term convertGather(Site& site) {
  const Term x = site[0];
  const int axis = x.axis(site.integer("axis", 0));
  return call("take", {x, checkedIndices(site, site[1], {x.extent(axis)})}, {{"axis", axis}});
}

Term convertGatherElements(Site& site) {
  const Term x = site[0];
  const int axis = x.axis(site.integer("axis", 0));
  return call("gather", {x, checkedIndices(site, site[1], {x.extent(axis)})}, {{"axis", axis}});
}

/// The extents of `x` that the coordinates in the last axis of `indices` pick from.
Extents pickedExtents(const Site& site, const Term& x, const Term& indices, int64_t first) {
  if (first < 0 || first >= indices.rank() || indices.dim(-1) < 1 || indices.dim(-1) > x.rank() - first) {
    throw site.error("indices {} do not fit {} after {} batch axes", indices.type(), x.type(), first);
  }
  return x.extents(first, first + indices.dim(-1));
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
  const Term counts = combined(full(one, x.extents()), full(one, updates.extents()), "add");
  return call("floor_divide", {sums, counts}).cast(x.dtype());
}

Term convertScatterElements(Site& site) {
  const Term x = site[0];
  const int axis = x.axis(site.integer("axis", 0));
  return scatter(site, x, checkedIndices(site, site[1], {x.extent(axis)}), site[2], axis);
}

/// What `x` is made of, as far as that takes only the operators `ops`.
Term sourceOf(Term x, std::initializer_list<std::string_view> ops) {
  const auto makes = [&](std::string_view op) { return x.builder()[x.value()].is(op); };
  while (std::ranges::any_of(ops, makes)) x = {x.builder(), x.builder()[x.value()].operands[0]};
  return x;
}

/// Whether each element of `coordinate`, which has the elements of a tensor of `shape`, is its own place along `axis`.
bool countsAlong(const Term& coordinate, const Extents& shape, size_t axis) {
  const Term spread = sourceOf(coordinate, {"expand_dims", "reshape"});
  if (spread.extents() != shape) return false;
  const Term line = sourceOf(spread, {"broadcast_to"});
  Extents alone(shape.size(), 1);
  alone[axis] = shape[axis];
  if (chained(Extents(shape.size() - line.rank(), 1), line.extents()) != alone) return false;
  const Term numbers = sourceOf(line, {"expand_dims", "reshape"});
  if (const Tensor data = numbers.constant(); data.defined()) {
    return std::ranges::all_of(iota(data.size()), [&](int64_t i) { return data.integer(i) == i; });
  }
  // Only `positions` makes one with this attribute.
  const irc::Node& node = numbers.builder()[numbers.value()];
  return node.is("arange") && node.attrs["stop"].is<Extent>();
}

/// Whether `indices` name each place of `shape` in order, which is how PyTorch exports an assignment to a whole slice.
bool namesEachPlace(const Term& indices, const Extents& shape) {
  Builder& builder = indices.builder();
  const irc::Node& node = builder[indices.value()];
  if (!shape.isOpen() || !node.is("concatenate") || node.attrs["axis"].integer() != indices.rank() - 1) return false;
  const Values coordinates = builder[node.operands[0]].operands;
  if (coordinates.size() != shape.size() || indices.extents(0, indices.rank() - 1) != shape) return false;
  return std::ranges::all_of(iota(std::ssize(shape)),
                             [&](int64_t axis) { return countsAlong({builder, coordinates[axis]}, shape, axis); });
}

/// Scatters whole rows of the data, seen as a matrix.
Term convertScatterND(Site& site) {
  const Term x = site[0];
  const Extents extents = pickedExtents(site, x, site[1], 0);
  const int depth = static_cast<int>(extents.size());
  const Term indices = checkedIndices(site, site[1], extents).cast(DType::I64);
  const Extents places = indices.extents(0, indices.rank() - 1);
  const Extents row = x.extents(depth, x.rank());
  if (differ(site[2].extents(), chained(places, row))) {
    throw site.error("the updates are {}, but must have the shape {}", site[2].type(), chained(places, row).str());
  }
  if (namesEachPlace(site[1], extents) && site[2].type() == x.type() && site.text("reduction", "none") == "none")
    return site[2];
  Extents steps;
  for (int axis = 1; axis <= depth; ++axis) steps.push_back(x.extents(axis, depth).product());
  const Term strides = extentsTensor(site.builder(), steps, {depth});
  const Extents matrix{places.product(), row.product()};
  const Term rows = reduce("sum", indices * strides, {indices.rank() - 1}, false).reshape({matrix[0], 1});
  const Term flat = x.reshape({extents.product(), matrix[1]});
  return scatter(site, flat, broadcast(rows, matrix), site[2].reshape(matrix), 0).reshape(x.extents());
}

Term convertOneHot(Site& site) {
  if (site[1].count() != 1) throw site.error("the depth must be one number, but is {}", site[1].type());
  const bool isGiven = site.importer().evaluator().dependenceOf(site[1].value()).isKnown(Dependence::Given);
  const Extent depth = isGiven ? site.integerOf(1) : sizeOf(site, site[1]);
  const Term values = site[2];
  if (values.shape() != Shape{2}) throw site.error("the values must be [off, on], but are {}", values.type());
  // An index that is out of range switches nothing on.
  const Term given = site[0].cast(DType::I64);
  const Term indices = call("where", {given < 0, given + number(site.builder(), depth), given});
  const int64_t axis = site.distinctAxes({site.integer("axis", -1)}, indices.rank() + 1).front();
  return call("one_hot", {indices, site.folded(pick(values, 0, 1)), site.folded(pick(values, 0, 0))},
              {{"depth", depth}, {"axis", axis}, {"dtype", values.dtype()}});
}

Term convertTrilu(Site& site) {
  const Term diagonal = site.has(1) ? site[1].reshape({}) : site.constant({}, {0});
  return call("trilu", {site[0], diagonal}, {{"upper", site.flag("upper", true)}});
}

/// One row for each element of an input that is not zero, with its coordinates.
Term nonZeroPlaces(Site& site, size_t input) {
  const Term x = site[input];
  if (!isComputedNow(site, x)) {
    Term& listed = site.importer().listedMasks()[x.value()];
    if (listed) return listed;
    const Term mask = (x.rank() == 0 ? x.reshape({1}) : x).cast(DType::Bool);
    const Term places = call("argwhere", {mask}, {{"extent", extentSetByData(site, x.count())}});
    return listed = places.cast(DType::I64).slice(1, 0, x.rank());
  }
  const Tensor data = site.valueOf(input);
  Shape positions;
  for (int64_t i = 0, size = site.tableSize(data.size()); i < size; ++i) {
    if (data.real(i) != 0) positions.push_back(i);
  }
  const Shape strides = denseStrides(x.shape());
  Shape coordinates;
  coordinates.reserve(site.tableSize(x.rank() * std::ssize(positions)));
  for (const int64_t position : positions) {
    for (int axis = 0; axis < x.rank(); ++axis) coordinates.push_back(position / strides[axis] % x.dim(axis));
  }
  return site.constant({std::ssize(positions), x.rank()}, coordinates);
}

Term convertNonZero(Site& site) { return site.folded(transpose(nonZeroPlaces(site, 0), {1, 0})); }

Term convertCompress(Site& site) {
  const Term x = site.has("axis") ? site[0] : site[0].reshape({site[0].count()});
  const int axis = x.axis(site.integer("axis", 0));
  if (site[1].rank() != 1) throw site.error("the condition must be a vector, but is {}", site[1].type());
  const Term places = nonZeroPlaces(site, 1);
  Term kept = places.reshape({places.extent(0)});
  if (!Condition::atMost(site[1].count(), x.extent(axis)).alwaysHolds()) {
    kept = checkedIndices(site, kept, {x.extent(axis)});
  }
  return call("take", {x, kept}, {{"axis", axis}});
}

Outputs convertUnique(Site& site) {
  const Term x = site[0];
  const Attr axis = site.has("axis") ? Attr(site.integer("axis")) : Attr();
  const Extent count = extentSetByData(site, axis.isNone() ? x.count() : x.extent(axis.integer()));
  return call("unique", {x}, {{"extent", count}, {"axis", axis}, {"sorted", site.flag("sorted", true)}}).fields();
}

Term convertReverseSequence(Site& site) {
  const Term x = site.withRank(0, 2);
  const Shape axes = site.distinctAxes({site.integer("time_axis", 0), site.integer("batch_axis", 1)}, 2);
  const Term time = positions(site, x.extent(axes[0])).along(static_cast<int>(axes[0]), x.rank());
  const Term lengths = site[1].cast(DType::I64).along(static_cast<int>(axes[1]), x.rank());
  const Term source = call("where", {time < lengths, lengths - 1 - time, time});
  return call("gather", {x, broadcast(source, x.extents())}, {{"axis", axes[0]}});
}

}  // namespace

void addIndexing(Converters& table) {
  table["Compress"] = convertCompress;
  table["Gather"] = convertGather;
  table["GatherElements"] = convertGatherElements;
  table["GatherND"] = convertGatherND;
  table["NonZero"] = convertNonZero;
  table["OneHot"] = convertOneHot;
  table["ReverseSequence"] = convertReverseSequence;
  table["Scatter"] = table["ScatterElements"] = convertScatterElements;
  table["ScatterND"] = convertScatterND;
  table["Trilu"] = convertTrilu;
  table["Unique"] = convertUnique;
}

}  // namespace irc::onnx
