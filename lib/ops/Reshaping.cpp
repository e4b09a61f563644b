#include <algorithm>

#include "Families.h"
#include "Layout.h"
#include "Support.h"

namespace irc::ops {
namespace {

/// The axes of a shape whose extent is not 1.
struct LongAxes {
  explicit LongAxes(const Extents& shape) {
    for (size_t d = 0; d < shape.size(); ++d) {
      if (shape[d] == 1) continue;
      positions.push_back(d);
      extents.push_back(shape[d]);
    }
  }

  std::vector<size_t> positions;
  Extents extents;
};

/// The fewest leading extents of `from` and of `to` that have one product. Failing that, all that are not the same at
/// the end: their products are equal by the operator's requirement.
std::pair<size_t, size_t> firstGroup(const Extents& from, const Extents& to) {
  Extent taken = 1;
  for (size_t a = 0; a < from.size(); ++a) {
    taken *= from[a];
    Extent given = 1;
    for (size_t b = 0; b < to.size(); ++b) {
      given *= to[b];
      if (taken == given) return {a + 1, b + 1};
    }
  }
  std::pair counts(from.size(), to.size());
  while (counts.first > 1 && counts.second > 1 && from[counts.first - 1] == to[counts.second - 1]) {
    counts = {counts.first - 1, counts.second - 1};
  }
  return counts;
}

/// The element at the same row-major position. Each group of axes is split or merged apart from the others.
Expr computeReshape(const Call& c, const Exprs& i) {
  const LongAxes from(c.type(0).extents());
  const LongAxes to(c.result().extents());
  Exprs index(c.type(0).rank(), Expr(0));
  for (size_t a = 0, b = 0; a < from.extents.size() && b < to.extents.size();) {
    const auto [taken, given] = firstGroup(slice(from.extents, a), slice(to.extents, b));
    Exprs outer;
    for (size_t k = 0; k < given; ++k) outer.push_back(i[to.positions[b + k]]);
    const Expr position = te::flatten(outer, slice(to.extents, b, b + given));
    const Exprs inner = taken == 1 ? Exprs{position} : te::unflatten(position, slice(from.extents, a, a + taken));
    for (const Expr& each : inner) index[from.positions[a++]] = each;
    b += given;
  }
  return c.input(0)(index);
}

/// The product of the extents but -1.
Extent knownCount(const Call& c, const Extents& shape) {
  Extent count = 1;
  for (const Extent& extent : shape) count = checkedProduct(c, count, extent == -1 ? 1 : extent);
  return count;
}

Type reshaped(const Call& c, const Extents& shape) {
  const Type& data = c.type(0);
  const Extent count = knownCount(c, shape);
  requireEqual(c, {data.count()}, {count}, [&] {
    return fmt::format("cannot reshape {}, which has {} elements, to {}, which has {}", data.extents().str(),
                       data.count(), shape.str(), count);
  });
  return {data.dtype(), shape};
}

/// Spells out the codes of `newshape` against the extents `from`, all but -1.
Extents decodeShape(const Call& c, const Extents& codes, const Extents& from, bool allowZero) {
  const auto misfit = [&](std::string_view why) {
    return fmt::format("newshape={} does not fit {}: {}", c.attr("newshape").str(), c.type(0).extents().str(), why);
  };
  size_t cursor = 0;
  const auto take = [&] {
    if (cursor >= from.size()) throw c.error("{}", misfit("it refers to an axis past the last"));
    return from[cursor++];
  };
  Extents to;
  for (size_t k = 0; k < codes.size(); ++k) {
    const Extent& code = codes[k];
    if (code == 0 && !allowZero) {
      to.push_back(take());
    } else if (code == -2) {
      while (cursor < from.size()) to.push_back(take());
    } else if (code == -3) {
      const Extent first = take();
      to.push_back(first * take());
    } else if (code == -4) {
      if (k + 2 >= codes.size()) throw c.error("{}", misfit("-4 takes two entries after it"));
      const Extent whole = take();
      Extent outer = codes[++k];
      Extent inner = codes[++k];
      if (outer == -1 && inner > 0) outer = floorDiv(whole, inner);
      if (inner == -1 && outer > 0) inner = floorDiv(whole, outer);
      const std::string message =
          misfit(fmt::format("{} does not split into {} and {}", whole, codes[k - 1], codes[k]));
      c.require(Condition::atMost(0, minimum(outer, inner)), "{}", message);
      c.require(Condition::equal(checkedProduct(c, outer, inner), whole), "{}", message);
      to.insert(to.end(), {outer, inner});
    } else {
      // An open entry must not turn into a code, unless that is a 0 that copies the same extent.
      if (code.isOpen() && (cursor >= from.size() || from[cursor] != code)) {
        c.require(
            Condition::atMost(allowZero ? 0 : 1, code), "{}",
            misfit(fmt::format("{} must be {}", code, allowZero ? "at least 0" : "at least 1 without allowzero")));
      }
      to.push_back(code);
      ++cursor;
    }
  }
  if (std::count(to.begin(), to.end(), -1) > 1) throw c.error("{}", misfit("only one entry can be -1"));
  return to;
}

/// What -1 stands for in `to`. Beside a 0 any extent would do. Leaving out first the extents that both shapes have
/// keeps the meaning of (0, -1) for an empty batch.
Extent inferredExtent(const Call& c, const Extents& to) {
  Extents from = c.type(0).extents();
  Extents others;
  for (const Extent& extent : to) {
    if (const auto same = std::ranges::find(from, extent); same != from.end()) {
      from.erase(same);
    } else {
      others.push_back(extent);
    }
  }
  std::erase(others, 0);
  const Extent known = knownCount(c, others);
  c.require(Condition::atMost(1, known), "-1 has no one meaning in {} where {} is 0", to.str(), known);
  return floorDiv(from.product(), known);
}

Type inferReshape(const Call& c, bool fromRight) {
  const auto oriented = [&](const Extents& s) { return fromRight ? Extents(s.rbegin(), s.rend()) : s; };
  const Type& data = c.type(0);
  Extents to = oriented(
      decodeShape(c, oriented(extentsIn(c, "newshape", -4)), oriented(data.extents()), c.attr("allowzero").flag()));
  if (const auto unknown = std::find(to.begin(), to.end(), -1); unknown != to.end()) {
    const Extent known = knownCount(c, to);
    const Extent inferred = inferredExtent(c, to);
    requireEqual(c, {data.count()}, {known * inferred}, [&] {
      return fmt::format("cannot reshape {} to {}: {} elements are no multiple of {}", data.extents().str(), to.str(),
                         data.count(), known);
    });
    *unknown = inferred;
    return {data.dtype(), to};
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
  const Extents own = c.type(0).extents();
  const Extents middle = slice(c.type(1).extents(), bound("rhs_begin", 1), bound("rhs_end", 1));
  return reshaped(c, joined(joined(slice(own, 0, bound("lhs_begin", 0)), middle), slice(own, bound("lhs_end", 0))));
}

Type inferSqueeze(const Call& c) {
  const Type& data = c.type(0);
  Extents shape = data.extents();
  if (c.attr("axis").isNone()) {
    std::erase(shape, 1);
    for (const Extent& extent : shape) {
      if (extent.isOpen()) c.require(Condition::atMost(2, extent), "the rank depends on whether {} is 1", extent);
    }
    return {data.dtype(), shape};
  }
  for (const int axis : axesOf(c, "axis", data.rank())) {
    c.require(Condition::equal(shape[axis], 1), "axis {} of {} has {} elements, not 1", axis, data, shape[axis]);
    shape[axis] = -1;
  }
  std::erase(shape, -1);
  return {data.dtype(), shape};
}

Type inferExpandDims(const Call& c) {
  Extents shape = c.type(0).extents();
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
    return Type(data.dtype(), {data.extent(0), slice(data.extents(), 1).product()});
  });
  define(ops,
         {.name = "reshape_like",
          .summary = "Reshapes a range of the axes of `data` to a range of those of `like`; by default all.",
          .inputs = {"data", "like"},
          .attrs = {{"lhs_begin", Kind::Int, 0},
                    {"lhs_end", Kind::Int, Attr()},
                    {"rhs_begin", Kind::Int, 0},
                    {"rhs_end", Kind::Int, Attr()}},
          .infer = inferReshapeLike,
          .expand = [](Builder& b, const Call& c) -> Value { return Term(b, c[0]).reshape(c.result().extents()); }});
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
  Extents shape;
  for (const int axis : permutation(c)) shape.push_back(c.type(0).extent(axis));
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
  const Extents logical = transformLayout(c, "src_layout").logicalShape(c, 0);
  return {c.type(0).dtype(), transformLayout(c, "dst_layout").paddedShape(logical)};
}

Expr computeLayoutTransform(const Call& c, const Exprs& i) {
  const Exprs logical = transformLayout(c, "dst_layout").logicalIndex(i);
  return te::padded(c.input(0), transformLayout(c, "src_layout").index(logical), te::integer(c.result().dtype(), 0));
}

Type broadcastTo(const Call& c, const Extents& shape) {
  const Type& data = c.type(0);
  Extents common = broadcastShapes(c, data.extents(), shape);
  // Where the target is longer than 1, that has compared the two already.
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] != 1) common[d] = shape[d];
  }
  requireEqual(c, common, shape,
               [&] { return fmt::format("{} does not broadcast to {}", data.extents().str(), shape.str()); });
  return {data.dtype(), shape};
}

Type inferTile(const Call& c) {
  const Extents reps = extentsIn(c, "reps", 0);
  const Extents own = c.type(0).extents();
  Extents shape = joined(Extents(std::max(reps.size(), own.size()) - own.size(), 1), own);
  auto extent = shape.rbegin();
  for (auto times = reps.rbegin(); times != reps.rend(); ++times, ++extent) {
    *extent = checkedProduct(c, *extent, *times);
  }
  return {c.type(0).dtype(), shape};
}

Expr computeTile(const Call& c, const Exprs& i) {
  const Extents own = c.type(0).extents();
  Exprs index = slice(i, i.size() - own.size());
  for (size_t d = 0; d < own.size(); ++d) {
    if (!liesWithin(index[d], 0, own[d])) index[d] = te::floorMod(index[d], maximum(own[d], 1));
  }
  return c.input(0)(index);
}

Type inferRepeat(const Call& c) {
  const Type& data = c.type(0);
  const Extent repeats = extentIn(c, "repeats", 0);
  if (c.attr("axis").isNone()) return {data.dtype(), {checkedProduct(c, data.count(), repeats)}};
  const int axis = axisOf(c);
  return {data.dtype(), replaced(data.extents(), axis, checkedProduct(c, data.extent(axis), repeats))};
}

Expr computeRepeat(const Call& c, const Exprs& i) {
  const Extent repeats = maximum(c.attr("repeats").extent(), 1);
  if (c.attr("axis").isNone()) return c.input(0)(te::unflatten(te::floorDiv(i[0], repeats), c.type(0).extents()));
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
               .infer = [](const Call& c) { return broadcastTo(c, extentsIn(c, "shape", 0)); },
               .compute = [](const Call& c, const Exprs& i) { return broadcastInput(c, 0, i); }});
  define(ops,
         {.name = "broadcast_to_like",
          .summary = "`broadcast_to` the shape of `like`.",
          .inputs = {"data", "like"},
          .infer = [](const Call& c) { return broadcastTo(c, c.type(1).extents()); },
          .expand = [](Builder& b,
                       const Call& c) { return b.call("broadcast_to", {c[0]}, {{"shape", c.result().extents()}}); }});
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
