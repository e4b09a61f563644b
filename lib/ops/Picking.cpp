#include <algorithm>

#include "Families.h"
#include "Formulas.h"
#include "Support.h"

/// NumPy's advanced indexing, and views with any strides.
namespace irc::ops {
namespace {

/// The first two operands of `index` and `index_put`.
struct Picks {
  explicit Picks(const Call& c) : data(c.type(0).extents()), axes(axesOf(c, "axes", c.type(0).rank())) {
    const std::vector<Type>& indices = c.type(1).fields();
    if (indices.empty() || indices.size() != axes.size() || !std::ranges::is_sorted(axes)) {
      throw c.error("axes={} must rise, and have an entry for each of {} indices", c.attr("axes").str(),
                    indices.size());
    }
    for (const Type& each : indices) {
      if (!each.isTensor() || !isInteger(each.dtype())) throw c.error("indices must be integers, not {}", each);
      points = broadcastShapes(c, points, each.extents());
    }
    for (int axis = 0; axis < std::ssize(data); ++axis) {
      if (std::ranges::count(axes, axis) == 0) others.push_back(axis);
    }
    // The points stand where the picked axes did, unless others lie between those.
    place = axes.back() - axes.front() + 1 == std::ssize(axes) ? axes.front() : 0;
    c.require(canPick(shape(points).product(), pickedShape().product()), "cannot pick from the empty {}", c.type(0));
  }

  Extents pickedShape() const {
    Extents picked;
    for (const int axis : axes) picked.push_back(data[axis]);
    return picked;
  }

  /// The extents of the other axes, with `middle` in the place of the points.
  Extents shape(const Extents& middle) const {
    Extents all;
    for (const int64_t axis : others) all.push_back(data[axis]);
    all.insert(all.begin() + place, middle.begin(), middle.end());
    return all;
  }

  /// The order of the axes in which the picked ones stand together at `place`.
  Ints order() const {
    Ints all = others;
    all.insert(all.begin() + place, axes.begin(), axes.end());
    return all;
  }

  Extents data;
  std::vector<int> axes;
  Ints others;
  Extents points;
  int place = 0;
};

Terms checkedIndices(Builder& b, const Call& c, const Picks& picks) {
  Terms indices = Term(b, c[1]).fields();
  for (size_t i = 0; i < indices.size(); ++i) {
    indices[i] = indices[i].call("check_indices", {{"extents", picks.data[picks.axes[i]]}, {"node", c.attr("node")}});
  }
  return indices;
}

/// Each point's position among the flattened picked axes.
Term flatPositions(Builder& b, const Call& c, const Picks& picks) {
  const Terms indices = checkedIndices(b, c, picks);
  Term position = indices[0];
  for (size_t i = 1; i < indices.size(); ++i) position = position * number(b, picks.data[picks.axes[i]]) + indices[i];
  return position;
}

/// The data with its picked axes flattened into one, at `place`.
Term flattened(const Term& data, const Picks& picks) {
  return transpose(data, picks.order()).reshape(picks.shape({picks.pickedShape().product()}));
}

Value expandIndex(Builder& b, const Call& c) {
  const Picks picks(c);
  return call("take", {flattened({b, c[0]}, picks), flatPositions(b, c, picks)}, {{"axis", picks.place}});
}

Type inferIndexPut(const Call& c) {
  const Picks picks(c);
  const Extents shape = picks.shape(picks.points);
  const Type& updates = requireSameDType(c, 2, 0);
  requireEqual(c, broadcastShapes(c, shape, updates.extents()), shape,
               [&] { return fmt::format("the updates {} do not broadcast to {}", updates, shape.str()); });
  return requireDType(c, 0, oneOf(c, "reduction", {"update", "add"}) == "add" ? kNumbers : kAnyDType);
}

Value expandIndexPut(Builder& b, const Call& c) {
  const Picks picks(c);
  const Term data(b, c[0]);
  const Extents rows = picks.shape({picks.points.product()});
  const Extents column = replaced(Extents(rows.size(), 1), picks.place, picks.points.product());
  const Term targets = broadcast(flatPositions(b, c, picks).reshape(column), rows);
  const Term updates = broadcast({b, c[2]}, picks.shape(picks.points)).reshape(rows);
  const Term scattered = call("scatter_elements", {flattened(data, picks), targets, updates},
                              {{"axis", picks.place}, {"reduction", c.attr("reduction")}});
  const Ints order = picks.order();
  Ints back(order.size());
  for (int64_t i = 0; i < std::ssize(order); ++i) back[order[i]] = i;
  return transpose(scattered.reshape(picks.shape(picks.pickedShape())), back);
}

Type inferStridedView(const Call& c) {
  const Extents shape = extentsIn(c, "shape", 0), strides = extentsIn(c, "strides", 0);
  if (shape.size() != strides.size())
    throw c.error("shape={} and strides={} differ in rank", shape.str(), strides.str());
  Extent last = extentIn(c, "offset", 0);
  for (size_t i = 0; i < shape.size(); ++i) last += (shape[i] - 1) * strides[i];
  if (shape.product() != 0) {
    c.require(Condition::atMost(last + 1, c.type(0).count()), "element {} is past the end of {}", last, c.type(0));
  }
  return {c.type(0).dtype(), shape};
}

Expr computeStridedView(const Call& c, const Exprs& i) {
  if (c.result().count() == 0) return te::integer(c.result().dtype(), 0);
  const Extents strides = c.attr("strides").extents();
  Expr position = c.attr("offset").extent();
  for (size_t d = 0; d < i.size(); ++d) position = position + i[d] * strides[d];
  const Extent count = c.type(0).count();
  if (!liesWithin(position, 0, count)) position = te::clamp(position, 0, count - 1);
  return c.input(0)(te::unflatten(position, c.type(0).extents()));
}

}  // namespace

void definePicking(Registry& ops) {
  const AttrDef axes{"axes", Kind::Ints};
  const AttrDef node{"node", Kind::String, ""};
  define(ops, {.name = "index",
               .summary = "NumPy's `data[indices]`, with an index tensor for each of the rising `axes`. The indices "
                          "broadcast, and go through `check_indices`.",
               .inputs = {"data", "indices..."},
               .attrs = {axes, node},
               .infer =
                   [](const Call& c) {
                     const Picks picks(c);
                     return Type(c.type(0).dtype(), picks.shape(picks.points));
                   },
               .expand = expandIndex,
               .isInline = true});
  define(ops, {.name = "index_put",
               .summary = "`data` with `updates` put where `index` would read: replacing (`update`, the last one wins) "
                          "or combined by `add`.",
               .inputs = {"data", "indices...", "updates"},
               .attrs = {axes, {"reduction", Kind::String, "update"}, node},
               .infer = inferIndexPut,
               .expand = expandIndexPut,
               .isInline = true});
  define(ops, {.name = "strided_view",
               .summary = "Element `i` of the result is number `offset + sum(i * strides)` of the flattened `data`.",
               .inputs = {"data"},
               .attrs = {{"shape", Kind::Ints}, {"strides", Kind::Ints}, {"offset", Kind::Int, 0}},
               .infer = inferStridedView,
               .compute = computeStridedView});
}

}  // namespace irc::ops
