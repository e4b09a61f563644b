#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "GraphImporter.h"
#include "Sizes.h"

namespace irc::onnx {
namespace {

Term convertConstant(Site& site) {
  const auto reals = [&](const Shape& shape, const std::vector<double>& values) {
    return site.constant(Tensor::fromReals(DType::F32, shape, values));
  };
  if (site.has("value_float")) return reals({}, {site.real("value_float")});
  if (site.has("value_floats")) return reals({std::ssize(site.reals("value_floats"))}, site.reals("value_floats"));
  if (site.has("value_int")) return site.constant({}, {site.integer("value_int")});
  if (site.has("value_ints"))
    return site.constant({std::ssize(site.integers("value_ints"))}, site.integers("value_ints"));
  if (!site.has("value") || !site.attribute("value").tensor.defined()) {
    throw site.error("only dense tensors of numbers are supported");
  }
  return site.constant(site.attribute("value").tensor);
}

IntegerList requiredList(Site& site, size_t input, Dependence::Inputs least = Dependence::Fixed) {
  if (!site.has(input)) throw site.error("input {} is missing", input);
  return {site, input, {}, least};
}

Term convertConstantOfShape(Site& site) {
  const Tensor value = site.has("value") ? site.attribute("value").tensor : Tensor::scalar(DType::F32, 0);
  if (!value.defined() || value.size() != 1) throw site.error("the attribute 'value' must be a tensor of one element");
  return full(site.constant(value), requiredList(site, 0).sizes());
}

Term convertShape(Site& site) {
  const Term x = site[0];
  const int64_t rank = x.rank();
  const auto position = [&](int64_t at) { return std::clamp<int64_t>(at < 0 ? at + rank : at, 0, rank); };
  const int64_t start = position(site.integer("start", 0));
  const int64_t end = std::max(start, position(site.integer("end", rank)));
  return extentsTensor(site.builder(), x.extents(start, end), {end - start});
}

Term constantRange(Site& site) {
  const DType dtype = site[0].dtype();
  const Tensor start = site.valueOf(0);
  const Tensor limit = site.valueOf(1);
  const Tensor delta = site.valueOf(2);
  if (delta.real(0) == 0) throw site.error("the step is 0");
  const auto countFor = [&](auto steps) {
    return site.tableSize(steps < 0 ? 0 : static_cast<double>(std::ceil(steps)));
  };
  if (isFloat(dtype)) {
    std::vector<double> values(countFor((limit.real(0) - start.real(0)) / delta.real(0)));
    for (size_t i = 0; i < values.size(); ++i) values[i] = start.real(0) + static_cast<double>(i) * delta.real(0);
    return site.constant(Tensor::fromReals(dtype, {std::ssize(values)}, values));
  }
  Shape values(countFor((static_cast<long double>(limit.integer(0)) - start.integer(0)) / delta.integer(0)));
  for (size_t i = 0; i < values.size(); ++i) values[i] = i == 0 ? start.integer(0) : values[i - 1] + delta.integer(0);
  return site.constant(Tensor::fromIntegers(dtype, {std::ssize(values)}, values));
}

bool isConstantly(const Term& x, double value) { return x.constant().defined() && x.constant().real(0) == value; }

Term convertRange(Site& site) {
  const DType dtype = site[0].dtype();
  const Terms operands{site[0], site[1], site[2]};
  for (const Term& x : operands) {
    if (x.size() != 1 || x.dtype() != dtype)
      throw site.error("each input must be one {}, but one is {}", dtype, x.type());
  }
  site.ignore({"stash_type"});
  const auto isKnown = [&](const Term& x) { return site.importer().evaluator().dependenceOf(x.value()).isKnown(); };
  if (std::ranges::all_of(operands, isKnown)) return constantRange(site);

  const DType wide = isFloat(dtype) ? DType::F64 : DType::I64;
  const auto scalar = [&](size_t input) { return site.folded(operands[input].reshape({}).cast(wide)); };
  const Term start = scalar(0);
  const Term limit = scalar(1);
  const Term delta = scalar(2);
  if (isConstantly(delta, 0)) throw site.error("the step is 0");
  Term steps = isFloat(dtype) ? call("ceil", {(limit - start) / delta}).cast(DType::I64)
                              : 0 - call("floor_divide", {start - limit, delta});
  steps = call("maximum", {steps, steps.scalar(0)});
  // No size is negative, so a step of 0 fails the call.
  if (!delta.constant().defined()) steps = where(equals(delta, 0), steps.scalar(-1), steps);
  Term values = positions(site, sizeOf(site, steps)).cast(wide);
  if (!isConstantly(delta, 1)) values = values * delta;
  return (isConstantly(start, 0) ? values : values + start).cast(dtype);
}

Term convertEyeLike(Site& site) {
  const Term x = site[0];
  if (x.rank() != 2) throw site.error("the input must be a matrix, but is {}", x.type());
  const Term rows = positions(site, x.extent(0)).reshape({x.extent(0), 1});
  const Term columns = positions(site, x.extent(1));
  return call("equal", {columns - rows, site.constant({}, {site.integer("k", 0)})})
      .cast(site.dtype("dtype", x.dtype()));
}

/// The entries of a Reshape's shape, with what 0 stands for in its place. A -1 stays only if it is a constant.
Extents wantedExtents(const Site& site, const Term& x, const IntegerList& wanted, bool copiesAtZero) {
  Builder& builder = site.builder();
  Extents shape(wanted.size());
  std::map<int, Term> runTime;
  for (int i = 0; i < std::ssize(shape); ++i) {
    const bool mayCopy = copiesAtZero && i < x.rank();
    if (wanted.formula(i)) {
      shape[i] = mayCopy && *wanted.formula(i) == 0 ? x.extent(i) : *wanted.formula(i);
      continue;
    }
    const Term entry = wanted.term(i);
    runTime[i] = mayCopy ? where(equals(entry, 0), number(builder, x.extent(i)), entry) : entry;
    shape[i] = 1;
  }
  if (!runTime.empty() && std::ranges::count(shape, Extent(-1)) == 0) {
    Term known = number(builder, shape.product());
    for (const auto& entry : runTime) known = known * call("abs", {entry.second});
    const Term rest = number(builder, x.count()) / known;
    for (auto& entry : runTime) entry.second = where(equals(entry.second, -1), rest, entry.second);
  }
  for (const auto& [axis, size] : runTime) shape[axis] = sizeOf(site, size);
  return shape;
}

/// Of the two products. Equal factors go first, since an extent such as `height - 2` has no proved sign.
Extent quotientOf(Extents dividend, Extents divisor) {
  for (Extent& factor : divisor) {
    const auto same = std::ranges::find(dividend, factor);
    if (same != dividend.end()) *same = factor = 1;
  }
  return floorDiv(dividend.product(), maximum(divisor.product(), 0));
}

Term convertReshape(Site& site) {
  const Term x = site[0];
  if (!site.has(1) && !site.has("shape")) throw site.error("the shape is missing");
  // A shape from the data opens every axis, and few layers can follow that. So a value that was given is used.
  const IntegerList wanted(site, 1, "shape", Dependence::Given);
  const auto misfit = [&] { return site.error("cannot reshape {} to {}", x.type(), wanted.str()); };
  const bool copiesAtZero = !site.flag("allowzero");
  for (size_t i = x.rank(); copiesAtZero && i < wanted.size(); ++i) {
    if (wanted.formula(i) == Extent(0)) throw misfit();
  }
  Extents shape = wantedExtents(site, x, wanted, copiesAtZero);
  if (std::ranges::any_of(shape, [](const Extent& extent) { return extent.max() < -1; })) throw misfit();
  if (const auto inferred = std::ranges::find(shape, Extent(-1)); inferred != shape.end()) {
    *inferred = 1;
    if (shape.product() == 0 || std::ranges::count(shape, Extent(-1)) > 0) throw misfit();
    *inferred = quotientOf(x.extents(), shape);
  }
  if (differ(shape.product(), x.count())) throw misfit();
  return x.reshape(shape);
}

Term convertFlatten(Site& site) {
  const Term x = site[0];
  const int64_t given = site.integer("axis", 1);
  const int axis = given == x.rank() ? x.rank() : x.axis(given);
  if (axis == 1 && x.rank() > 2) return call("nn.batch_flatten", {x});
  return x.reshape({x.extents(0, axis).product(), x.extents(axis, x.rank()).product()});
}

Term convertSqueeze(Site& site) {
  const Term x = site[0];
  const std::optional<Shape> axes = site.integersOf(1, "axes");
  if (!axes || axes->empty()) return call("squeeze", {x});
  return call("squeeze", {x}, {{"axis", site.distinctAxes(*axes, x.rank())}});
}

Term convertUnsqueeze(Site& site) {
  const Term x = site[0];
  const std::optional<Shape> given = site.integersOf(1, "axes");
  if (!given) throw site.error("the axes are missing");
  Shape axes = site.distinctAxes(*given, x.rank() + std::ssize(*given));
  if (axes.size() == 1) return call("expand_dims", {x}, {{"axis", axes[0]}});
  std::ranges::sort(axes);
  Extents shape = x.extents();
  for (const int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return x.reshape(shape);
}

Term convertTranspose(Site& site) {
  const Term x = site[0];
  Shape reversed = iota(x.rank());
  std::ranges::reverse(reversed);
  return transpose(x, site.integers("perm", reversed));
}

/// Unlike `broadcast_to`, the input may be the larger side.
Term convertExpand(Site& site) {
  const Term x = site[0];
  const IntegerList wanted = requiredList(site, 1);
  const int rank = std::max(x.rank(), static_cast<int>(wanted.size()));
  Extents shape = chained(Extents(rank - x.rank(), 1), x.extents());
  // What the entries that depend on data ask for. Beside an extent of `x` it can only be checked.
  Extents asked = shape;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const size_t axis = rank - wanted.size() + i;
    if (wanted.formula(i) == Extent(1)) continue;
    if (wanted.formula(i) || shape[axis] == 1) {
      asked[axis] = shape[axis] = wanted.sizeAt(i);
    } else {
      const Term entry = wanted.term(i);
      asked[axis] = sizeOf(site, where(equals(entry, 1), number(site.builder(), shape[axis]), entry));
    }
  }
  return broadcast(x, asked).reshape(shape);
}

Term convertTile(Site& site) {
  const Term x = site[0];
  const IntegerList list = requiredList(site, 1, Dependence::Given);
  if (std::ssize(list) != x.rank()) throw site.error("{} cannot be repeated {} times", x.type(), list.str());
  const Extents repeats = list.sizes();
  return repeats == Extents(x.rank(), 1) ? x : call("tile", {x}, {{"reps", repeats}});
}

Term convertConcat(Site& site) {
  const Terms all = site.tensors();
  const int64_t axis = site.integer("axis", site.opset() < 4 ? std::optional(1) : std::nullopt);
  // PyTorch leaves in the empty vector that a cache starts as, whatever the rank of the rest.
  Terms parts;
  std::ranges::copy_if(all, std::back_inserter(parts), [](const Term& x) { return x.rank() != 1 || x.count() != 0; });
  return parts.empty() ? all.front() : concatenate(parts, parts.front().axis(axis));
}

Terms splitInto(const Site& site, const Term& x, int axis, const Extents& sizes) {
  const Extent extent = x.extent(axis);
  const auto misfit = [&] { return site.error("cannot split axis {} of {} into {}", axis, x.type(), sizes.str()); };
  Extent total;
  for (const Extent& size : sizes) {
    if (size.max() < 0 || size.min() > extent.max()) throw misfit();
    total += size;
  }
  if (differ(total, extent)) throw misfit();
  Extents shape = x.extents();
  shape[axis] = total;
  const Term whole = x.reshape(shape);
  Terms parts;
  Extent begin;
  for (const Extent& size : sizes) parts.push_back(section(whole, axis, std::exchange(begin, begin + size), size));
  return parts;
}

/// `count` parts of `size`, as far as `extent` goes.
Extents evenSizes(const Extent& extent, const Extent& size, int64_t count) {
  Extents sizes;
  for (int64_t i = 0; i < count; ++i) {
    sizes.push_back((i + 1 == count ? extent : minimum(size * (i + 1), extent)) - minimum(size * i, extent));
  }
  return sizes;
}

Outputs convertSplit(Site& site) {
  const Term x = site[0];
  const int axis = x.axis(site.integer("axis", 0));
  const auto count = static_cast<int64_t>(site.outputCount());
  if (site.has(1) || site.has("split")) {
    const IntegerList sizes(site, 1, "split", Dependence::Given);
    if (std::ssize(sizes) != count) throw site.error("{} outputs cannot have the sizes {}", count, sizes.str());
    return splitInto(site, x, axis, sizes.sizes());
  }
  const Extent extent = x.extent(axis);
  const bool isEven = !site.has("num_outputs");
  if (count == 0 || (isEven ? differ(floorMod(extent, count), 0) : site.integer("num_outputs") != count)) {
    throw site.error("cannot split axis {} of {} into {} outputs", axis, x.type(), count);
  }
  if (isEven) return splitInto(site, x, axis, Extents(count, floorDiv(extent, count)));
  return splitInto(site, x, axis, evenSizes(extent, ceilDiv(extent, count), count));
}

Term convertSplitToSequence(Site& site) {
  const Term x = site[0];
  const int axis = x.axis(site.integer("axis", 0));
  const bool keepAxis = site.flag("keepdims", true) || site.has(1);
  Extents sizes = site.has(1) ? requiredList(site, 1, Dependence::Given).sizes() : Extents{1};
  if (!site.has(1) || site[1].rank() == 0) {
    const int64_t size = sizes[0].value();
    if (size < 1) throw site.error("cannot split into parts of {}", size);
    const int64_t count = x.dim(axis) / size + (x.dim(axis) % size != 0 ? 1 : 0);
    site.spend(count);
    sizes = evenSizes(x.dim(axis), size, count);
  }
  Terms parts = splitInto(site, x, axis, sizes);
  for (Term& part : parts) part = keepAxis ? part : pick(part, axis, 0);
  return tuple(site.builder(), parts);
}

Term convertSpaceToDepth(Site& site) {
  const Term x = site[0];
  const int64_t block = site.integer("blocksize");
  Term deep = call("nn.space_to_depth", {x}, {{"block_size", block}});
  if (site.choice("mode", {"DCR", "CRD"}) == "DCR") return deep;
  const Term apart = deep.reshape({x.extent(0), block * block, x.extent(1), deep.extent(2), deep.extent(3)});
  return transpose(apart, {0, 2, 1, 3, 4}).reshape(deep.extents());
}

}  // namespace

void addShapes(Converters& table) {
  table["Concat"] = convertConcat;
  table["Constant"] = convertConstant;
  table["ConstantOfShape"] = convertConstantOfShape;
  table["DepthToSpace"] = [](Site& site) {
    return call("nn.depth_to_space", {site[0]},
                {{"block_size", site.integer("blocksize")}, {"mode", site.choice("mode", {"DCR", "CRD"})}});
  };
  table["Expand"] = convertExpand;
  table["EyeLike"] = convertEyeLike;
  table["Flatten"] = convertFlatten;
  table["Range"] = convertRange;
  table["Reshape"] = convertReshape;
  table["Shape"] = convertShape;
  table["Size"] = [](Site& site) { return number(site.builder(), site[0].count()); };
  table["SpaceToDepth"] = convertSpaceToDepth;
  table["Split"] = convertSplit;
  table["SplitToSequence"] = convertSplitToSequence;
  table["Squeeze"] = convertSqueeze;
  table["Tile"] = convertTile;
  table["Transpose"] = convertTranspose;
  table["Unsqueeze"] = convertUnsqueeze;
}

}  // namespace irc::onnx
