#include <algorithm>
#include <cmath>
#include <functional>

#include "Site.h"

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

Term convertConstantOfShape(Site& site) {
  const Tensor value = site.has("value") ? site.attribute("value").tensor : Tensor::scalar(DType::F32, 0);
  if (!value.defined() || value.size() != 1) throw site.error("the attribute 'value' must be a tensor of one element");
  return full(site.constant(value), site.integersOf(0));
}

Term convertShape(Site& site) {
  const Term x = site[0];
  const int64_t rank = x.rank();
  const auto position = [&](int64_t at) { return std::clamp<int64_t>(at < 0 ? at + rank : at, 0, rank); };
  const int64_t start = position(site.integer("start", 0));
  const int64_t end = std::max(start, position(site.integer("end", rank)));
  return site.constant({end - start}, x.dims(start, end));
}

Term convertRange(Site& site) {
  const DType dtype = site[0].dtype();
  for (const Term& x : {site[0], site[1], site[2]}) {
    if (x.size() != 1 || x.dtype() != dtype)
      throw site.error("each input must be one {}, but one is {}", dtype, x.type());
  }
  site.ignore({"stash_type"});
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

Term convertEyeLike(Site& site) {
  const Term x = site[0];
  if (x.rank() != 2) throw site.error("the input must be a matrix, but is {}", x.type());
  const Term rows = site.constant({x.dim(0), 1}, iota(site.tableSize(x.dim(0))));
  const Term columns = site.constant({x.dim(1)}, iota(site.tableSize(x.dim(1))));
  return call("equal", {columns - rows, site.constant({}, {site.integer("k", 0)})})
      .cast(site.dtype("dtype", x.dtype()));
}

Term convertReshape(Site& site) {
  const Term x = site[0];
  const std::optional<Shape> wanted = site.integersOf(1, "shape");
  if (!wanted) throw site.error("the shape is missing");
  const auto misfit = [&] { return site.error("cannot reshape {} to {}", x.type(), shapeText(*wanted)); };
  const bool allowZero = site.flag("allowzero");
  Shape shape = *wanted;
  int64_t known = 1;
  for (int i = 0; i < std::ssize(shape); ++i) {
    if (shape[i] == 0 && !allowZero) shape[i] = i < x.rank() ? x.dim(i) : throw misfit();
    if (shape[i] < -1 || __builtin_mul_overflow(known, std::abs(shape[i]), &known)) throw misfit();
  }
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    if (known == 0 || x.size() % known != 0 || std::ranges::count(shape, -1) > 1) throw misfit();
    *open = x.size() / known;
  } else if (known != x.size()) {
    throw misfit();
  }
  return x.reshape(shape);
}

Term convertFlatten(Site& site) {
  const Term x = site[0];
  const int64_t given = site.integer("axis", 1);
  const int axis = given == x.rank() ? x.rank() : x.axis(given);
  if (axis == 1 && x.rank() > 2) return call("nn.batch_flatten", {x});
  return x.reshape({elementCount(x.dims(0, axis)), elementCount(x.dims(axis, x.rank()))});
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
  Shape shape = x.shape();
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
  Shape shape = site.integersOf(1);
  if (std::ssize(shape) < x.rank()) shape.insert(shape.begin(), x.rank() - shape.size(), 1);
  for (int back = 1; back <= x.rank(); ++back) {
    if (int64_t& extent = shape[shape.size() - back]; extent == 1) extent = x.dim(-back);
  }
  return broadcast(x, shape);
}

Term convertTile(Site& site) {
  const Term x = site[0];
  const Shape repeats = site.integersOf(1);
  if (std::ssize(repeats) != x.rank()) throw site.error("{} cannot be repeated {} times", x.type(), shapeText(repeats));
  return repeats == Shape(x.rank(), 1) ? x : call("tile", {x}, {{"reps", repeats}});
}

Term convertConcat(Site& site) {
  const Terms all = site.tensors();
  const int64_t axis = site.integer("axis", site.opset() < 4 ? std::optional(1) : std::nullopt);
  // PyTorch leaves in the empty vector that a cache starts as, whatever the rank of the rest.
  Terms parts;
  std::ranges::copy_if(all, std::back_inserter(parts), [](const Term& x) { return x.shape() != Shape{0}; });
  return parts.empty() ? all.front() : concatenate(parts, parts.front().axis(axis));
}

Terms splitInto(const Site& site, const Term& x, int axis, const Shape& sizes) {
  Terms parts;
  int64_t begin = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > x.dim(axis) - begin) break;
    parts.push_back(x.slice(axis, begin, begin + size));
    begin += size;
  }
  if (parts.size() != sizes.size() || begin != x.dim(axis)) {
    throw site.error("cannot split axis {} of {} into {}", axis, x.type(), shapeText(sizes));
  }
  return parts;
}

/// `count` parts of `size`, as far as `extent` goes.
Shape evenSizes(int64_t extent, int64_t size, int64_t count) {
  Shape sizes(count);
  for (int64_t& part : sizes) extent -= part = std::min(size, extent);
  return sizes;
}

Outputs convertSplit(Site& site) {
  const Term x = site[0];
  const int axis = x.axis(site.integer("axis", 0));
  const auto count = static_cast<int64_t>(site.outputCount());
  if (const auto sizes = site.integersOf(1, "split")) {
    if (std::ssize(*sizes) != count) throw site.error("{} outputs cannot have the sizes {}", count, shapeText(*sizes));
    return splitInto(site, x, axis, *sizes);
  }
  if (count == 0 || (site.has("num_outputs") ? site.integer("num_outputs") != count : x.dim(axis) % count != 0)) {
    throw site.error("cannot split axis {} of {} into {} outputs", axis, x.type(), count);
  }
  return splitInto(site, x, axis, evenSizes(x.dim(axis), (x.dim(axis) + count - 1) / count, count));
}

Term convertSplitToSequence(Site& site) {
  const Term x = site[0];
  const int axis = x.axis(site.integer("axis", 0));
  const bool keepAxis = site.flag("keepdims", true) || site.has(1);
  Shape sizes = site.has(1) ? site.integersOf(1) : Shape{1};
  if (!site.has(1) || site[1].rank() == 0) {
    if (sizes[0] < 1) throw site.error("cannot split into parts of {}", sizes[0]);
    const int64_t count = x.dim(axis) / sizes[0] + (x.dim(axis) % sizes[0] != 0 ? 1 : 0);
    site.spend(count);
    sizes = evenSizes(x.dim(axis), sizes[0], count);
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
  const Term apart = deep.reshape({x.dim(0), block * block, x.dim(1), deep.dim(2), deep.dim(3)});
  return transpose(apart, {0, 2, 1, 3, 4}).reshape(deep.shape());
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
  table["Size"] = [](Site& site) { return site.constant({}, {site[0].size()}); };
  table["SpaceToDepth"] = convertSpaceToDepth;
  table["Split"] = convertSplit;
  table["SplitToSequence"] = convertSplitToSequence;
  table["Squeeze"] = convertSqueeze;
  table["Tile"] = convertTile;
  table["Transpose"] = convertTranspose;
  table["Unsqueeze"] = convertUnsqueeze;
}

}  // namespace irc::onnx
