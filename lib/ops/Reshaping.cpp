#include <algorithm>

#include "Families.h"
#include "Layout.h"
#include "Support.h"

namespace irc::ops {
namespace {

Shape withoutOnes(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

/// The element at the same row-major position.
Expr computeReshape(const Call& c, const Exprs& i) {
  const Shape& from = c.type(0).shape();
  const Shape& to = c.result().shape();
  if (withoutOnes(from) != withoutOnes(to)) return c.input(0)(te::unflatten(te::flatten(i, to), from));
  Exprs index;
  size_t next = 0;
  for (const int64_t extent : from) {
    while (extent != 1 && to[next] == 1) ++next;
    index.push_back(extent == 1 ? Expr(0) : i[next++]);
  }
  return c.input(0)(index);
}

/// The product of the extents but -1.
int64_t knownCount(const Call& c, const Shape& shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) count = checkedProduct(c, count, extent == -1 ? 1 : extent);
  return count;
}

Type reshaped(const Call& c, const Shape& shape) {
  const Type& data = c.type(0);
  if (knownCount(c, shape) == data.size()) return {data.dtype(), shape};
  throw c.error("cannot reshape {}, which has {} elements, to {}, which has {}", shapeText(data.shape()), data.size(),
                shapeText(shape), knownCount(c, shape));
}

/// Spells out the codes of `newshape` against the extents `from`, all but -1.
Shape decodeShape(const Call& c, const Ints& codes, const Shape& from, bool allowZero) {
  const auto invalid = [&](std::string_view why) {
    return c.error("newshape={} does not fit {}: {}", c.attr("newshape").str(), shapeText(c.type(0).shape()), why);
  };
  size_t cursor = 0;
  const auto take = [&] {
    if (cursor >= from.size()) throw invalid("it refers to an axis past the last");
    return from[cursor++];
  };
  Shape to;
  for (size_t k = 0; k < codes.size(); ++k) {
    const int64_t code = codes[k];
    if (code == 0 && !allowZero) {
      to.push_back(take());
    } else if (code == -2) {
      while (cursor < from.size()) to.push_back(take());
    } else if (code == -3) {
      const int64_t first = take();
      to.push_back(first * take());
    } else if (code == -4) {
      if (k + 2 >= codes.size()) throw invalid("-4 takes two entries after it");
      const int64_t whole = take();
      int64_t outer = codes[++k];
      int64_t inner = codes[++k];
      if (outer == -1 && inner > 0) outer = whole / inner;
      if (inner == -1 && outer > 0) inner = whole / outer;
      if (outer < 0 || inner < 0 || checkedProduct(c, outer, inner) != whole) {
        throw invalid(fmt::format("{} does not split into {} and {}", whole, codes[k - 1], codes[k]));
      }
      to.insert(to.end(), {outer, inner});
    } else {
      to.push_back(code);
      ++cursor;
    }
  }
  if (std::count(to.begin(), to.end(), -1) > 1) throw invalid("only one entry can be -1");
  return to;
}

Type inferReshape(const Call& c, bool fromRight) {
  const auto oriented = [&](const Shape& s) { return fromRight ? Shape(s.rbegin(), s.rend()) : s; };
  const Type& data = c.type(0);
  Shape to = oriented(
      decodeShape(c, oriented(integersIn(c, "newshape", -4)), oriented(data.shape()), c.attr("allowzero").flag()));
  if (const auto open = std::find(to.begin(), to.end(), -1); open != to.end()) {
    const int64_t known = knownCount(c, to);
    if (known == 0 ? data.size() != 0 : data.size() % known != 0) {
      throw c.error("cannot reshape {} to {}: {} elements are no multiple of {}", shapeText(data.shape()),
                    shapeText(to), data.size(), known);
    }
    // Beside a 0 any extent would do. Leaving the zeros out keeps the meaning of (0, -1) for an empty batch.
    const auto nonzero = [&](Shape shape) {
      std::erase(shape, 0);
      return knownCount(c, shape);
    };
    *open = known != 0 ? data.size() / known : nonzero(data.shape()) / nonzero(to);
  }
  return reshaped(c, to);
}

Type inferReshapeLike(const Call& c) {
  const auto bound = [&](const char* name, size_t operand) -> size_t {
    const int rank = c.type(operand).rank();
    if (c.attr(name).isNone()) return rank;
    const int64_t value = integerIn(c, name, -rank, rank);
    return value < 0 ? value + rank : value;
  };
  if (bound("lhs_begin", 0) > bound("lhs_end", 0) || bound("rhs_begin", 1) > bound("rhs_end", 1)) {
    throw c.error("the ranges of axes {} to {} and {} to {} must not run backwards", bound("lhs_begin", 0),
                  bound("lhs_end", 0), bound("rhs_begin", 1), bound("rhs_end", 1));
  }
  const Shape& own = c.type(0).shape();
  const Shape middle = slice(c.type(1).shape(), bound("rhs_begin", 1), bound("rhs_end", 1));
  return reshaped(c, joined(joined(slice(own, 0, bound("lhs_begin", 0)), middle), slice(own, bound("lhs_end", 0))));
}

Type inferSqueeze(const Call& c) {
  const Type& data = c.type(0);
  if (c.attr("axis").isNone()) return {data.dtype(), withoutOnes(data.shape())};
  Shape shape = data.shape();
  for (const int axis : axesOf(c, "axis", data.rank())) {
    if (shape[axis] != 1) throw c.error("axis {} of {} has {} elements, not 1", axis, data, shape[axis]);
    shape[axis] = -1;
  }
  std::erase(shape, -1);
  return {data.dtype(), shape};
}

Type inferExpandDims(const Call& c) {
  Shape shape = c.type(0).shape();
  shape.insert(shape.begin() + axisOf(c, c.type(0).rank() + 1), integerIn(c, "num_newaxis", 0, kMaxRank), 1);
  return {c.type(0).dtype(), shape};
}

void defineReshapes(Registry& ops) {
  const auto reshape = [&](const char* name, const char* summary, std::vector<AttrDef> attrs,
                           Type (*infer)(const Call&)) {
    define(ops, {name, summary, {"data"}, std::move(attrs), infer, computeReshape});
  };
  const std::vector<AttrDef> newShape{{"newshape", Kind::Ints}, {"allowzero", Kind::Bool, false}};
  reshape("reshape",
          "The same elements in another shape. In `newshape`, 0 copies an extent (unless `allowzero`), -1 is inferred, "
          "-2 copies the rest, -3 merges two extents and -4 splits one into the next two entries.",
          newShape, [](const Call& c) { return inferReshape(c, false); });
  reshape("contrib_reverse_reshape", "`reshape` with `newshape` read from the right.", newShape,
          [](const Call& c) { return inferReshape(c, true); });
  reshape("squeeze", "Drops the listed axes of extent 1, or all such axes.", {{"axis", Kind::Ints, Attr()}},
          inferSqueeze);
  reshape("expand_dims", "Inserts `num_newaxis` axes of extent 1 at `axis`.",
          {{"axis", Kind::Int}, {"num_newaxis", Kind::Int, 1}}, inferExpandDims);
  reshape("nn.batch_flatten", "Keeps axis 0 and merges the others.", {}, [](const Call& c) {
    const Type& data = requireMinRank(c, 0, 1);
    return Type(data.dtype(), {data.dim(0), elementCount(slice(data.shape(), 1))});
  });
  define(ops, {.name = "reshape_like",
               .summary = "Reshapes a range of the axes of `data` to a range of those of `like`; by default all.",
               .inputs = {"data", "like"},
               .attrs = {{"lhs_begin", Kind::Int, 0},
                         {"lhs_end", Kind::Int, Attr()},
                         {"rhs_begin", Kind::Int, 0},
                         {"rhs_end", Kind::Int, Attr()}},
               .infer = inferReshapeLike,
               .expand = [](Builder& b, const Call& c) -> Value { return Term(b, c[0]).reshape(c.result().shape()); }});
}

std::vector<int> permutation(const Call& c) {
  const int rank = c.type(0).rank();
  if (c.attr("axes").isNone()) {
    const Ints all = allAxes(rank);
    return {all.rbegin(), all.rend()};
  }
  if (c.attr("axes").list().size() != static_cast<size_t>(rank)) {
    throw c.error("axes={} must list each of the {} axes of {}", c.attr("axes").str(), rank, c.type(0));
  }
  return axesOf(c, "axes", rank);
}

Type inferTranspose(const Call& c) {
  Shape shape;
  for (const int axis : permutation(c)) shape.push_back(c.type(0).dim(axis));
  return {c.type(0).dtype(), shape};
}

Expr computeTranspose(const Call& c, const Exprs& i) {
  Exprs index(i.size());
  auto next = i.begin();
  for (const int axis : permutation(c)) index[axis] = *next++;
  return c.input(0)(index);
}

Layout transformLayout(const Call& c, const char* name) {
  return Layout::of(c, name, Layout::orderEndingIn(c.attr("src_layout").text(), ""));
}

Type inferLayoutTransform(const Call& c) {
  const Shape logical = transformLayout(c, "src_layout").logicalShape(c, 0);
  return {c.type(0).dtype(), transformLayout(c, "dst_layout").paddedShape(logical)};
}

Expr computeLayoutTransform(const Call& c, const Exprs& i) {
  const Exprs logical = transformLayout(c, "dst_layout").logicalIndex(i);
  return te::padded(c.input(0), transformLayout(c, "src_layout").index(logical), te::integer(c.result().dtype(), 0));
}

Type broadcastTo(const Call& c, const Shape& shape) {
  const Type& data = c.type(0);
  if (broadcastShapes(c, data.shape(), shape) == shape) return {data.dtype(), shape};
  throw c.error("{} does not broadcast to {}", shapeText(data.shape()), shapeText(shape));
}

Type inferTile(const Call& c) {
  const Ints reps = integersIn(c, "reps", 0);
  const Shape& own = c.type(0).shape();
  Shape shape = joined(Shape(std::max(reps.size(), own.size()) - own.size(), 1), own);
  auto extent = shape.rbegin();
  for (auto times = reps.rbegin(); times != reps.rend(); ++times, ++extent) {
    *extent = checkedProduct(c, *extent, *times);
  }
  return {c.type(0).dtype(), shape};
}

Expr computeTile(const Call& c, const Exprs& i) {
  const Shape& own = c.type(0).shape();
  Exprs index = slice(i, i.size() - own.size());
  for (size_t d = 0; d < own.size(); ++d) {
    if (index[d].bounds().max >= own[d]) index[d] = te::floorMod(index[d], own[d]);
  }
  return c.input(0)(index);
}

Type inferRepeat(const Call& c) {
  const Type& data = c.type(0);
  const int64_t repeats = integerIn(c, "repeats", 0);
  if (c.attr("axis").isNone()) return {data.dtype(), {checkedProduct(c, data.size(), repeats)}};
  const int axis = axisOf(c);
  return {data.dtype(), replaced(data.shape(), axis, checkedProduct(c, data.dim(axis), repeats))};
}

Expr computeRepeat(const Call& c, const Exprs& i) {
  const int64_t repeats = c.attr("repeats").integer();
  if (c.attr("axis").isNone()) return c.input(0)(te::unflatten(te::floorDiv(i[0], repeats), c.type(0).shape()));
  return c.input(0)(replaced(i, axisOf(c), te::floorDiv(i[axisOf(c)], repeats)));
}

}  // namespace

void defineReshaping(Registry& ops) {
  defineReshapes(ops);
  define(ops, {.name = "transpose",
               .summary = "Axis `i` of the result is axis `axes[i]` of `data`. With None, reverses the axes.",
               .inputs = {"data"},
               .attrs = {{"axes", Kind::Ints, Attr()}},
               .infer = inferTranspose,
               .compute = computeTranspose});
  define(ops, {.name = "layout_transform",
               .summary = "Moves axes by their letters, as from `NCHW` to `NCHW4c`. Zeros fill up a last block.",
               .inputs = {"data"},
               .attrs = {{"src_layout", Kind::String}, {"dst_layout", Kind::String}},
               .infer = inferLayoutTransform,
               .compute = computeLayoutTransform});
  define(ops, {.name = "broadcast_to",
               .summary = "Repeats `data` along its axes of extent 1, and along new leading ones, to fill `shape`.",
               .inputs = {"data"},
               .attrs = {{"shape", Kind::Ints}, {"dtype", Kind::DType, ""}},
               .infer = [](const Call& c) { return broadcastTo(c, integersIn(c, "shape", 0)); },
               .compute = [](const Call& c, const Exprs& i) { return broadcastInput(c, 0, i); }});
  define(ops,
         {.name = "broadcast_to_like",
          .summary = "`broadcast_to` the shape of `like`.",
          .inputs = {"data", "like"},
          .infer = [](const Call& c) { return broadcastTo(c, c.type(1).shape()); },
          .expand = [](Builder& b,
                       const Call& c) { return b.call("broadcast_to", {c[0]}, {{"shape", c.result().shape()}}); }});
  define(ops, {.name = "tile",
               .summary = "Repeats the whole tensor `reps` times along its last axes.",
               .inputs = {"data"},
               .attrs = {{"reps", Kind::Ints}},
               .infer = inferTile,
               .compute = computeTile});
  define(ops, {.name = "repeat",
               .summary = "Repeats each element along `axis`, or with None along the flattened tensor.",
               .inputs = {"data"},
               .attrs = {{"repeats", Kind::Int}, {"axis", Kind::Int, Attr()}},
               .infer = inferRepeat,
               .compute = computeRepeat});
}

}  // namespace irc::ops
