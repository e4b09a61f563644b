#include <algorithm>

#include "Families.h"
#include "Layout.h"
#include "Surrogates.h"
#include "Window.h"

namespace irc::ops {
namespace {

enum class Pool : uint8_t { Max, Average };

const char* nameOf(Pool pool) { return pool == Pool::Max ? "max" : "avg"; }

DType pooledDType(const Call& c, Pool pool) {
  return requireDType(c, 0, pool == Pool::Max ? kAnyDType : kNumbers).dtype();
}

/// The maximum of `element` over `cells`, or its sum over `count`.
Expr pooled(Pool pool, const Exprs& cells, const Expr& element, const Expr& count) {
  if (pool == Pool::Max) return firstMaximum(cells, element);
  return te::cast(element.dtype(), average(te::sum(cells, widened(element)), count));
}

/// How many cells of window number `position` lie from `low` up to `high`.
Expr cellsWithin(const Window& window, const Expr& position, const Extent& low, const Extent& high) {
  const Expr start = position * window.stride - window.before;
  const auto cellsBefore = [&](const Extent& limit) {
    const Expr gap = limit - start;
    return window.dilation == 1 ? gap : te::floorDiv(gap + (window.dilation - 1), window.dilation);
  };
  if (liesWithin(start, low, high - window.span() + 1)) return window.size;
  return te::maximum(te::minimum(cellsBefore(high), window.size) - te::maximum(cellsBefore(low), 0), 0);
}

std::vector<Window> poolWindows(const Call& c, int spatialAxes) {
  const Shape sizes = perAxis(c, "pool_size", spatialAxes, 1).values();
  Extent cells = 1;
  for (const int64_t size : sizes) cells = checkedProduct(c, cells, size);
  return windowsOf(c, sizes);
}

Expr computePool(const Call& c, const Exprs& i, Pool pool, int spatialAxes) {
  const ImageLayouts image(c, spatialAxes);
  const std::vector<Window> windows = poolWindows(c, spatialAxes);
  const bool countsPadding = pool == Pool::Average && c.attr("count_include_pad").flag();
  const Exprs cells = cellAxes(windows);
  Exprs at = image.out.logicalIndex(i);
  Expr count = 1;
  for (size_t d = 0; d < windows.size(); ++d) {
    const Window& window = windows[d];
    const Extent& extent = image.shape[image.leading + d];
    Expr& position = at[image.leading + d];
    count = count * (countsPadding ? cellsWithin(window, position, -window.before, extent + window.after)
                                   : cellsWithin(window, position, 0, extent));
    position = window.inputIndex(position, cells[d]);
  }
  const DType dtype = c.result().dtype();
  Expr fill = te::integer(dtype, 0);
  if (pool == Pool::Max) fill = c.attr("ignore_padding").flag() ? te::identity(te::Op::Max, dtype) : te::lowest(dtype);
  return pooled(pool, cells, te::padded(c.input(0), image.in.index(at), fill), te::maximum(count, 1));
}

std::vector<AttrDef> layoutAttrs(int spatialAxes) {
  return {{"layout", Kind::String, "NC" + spatialLetters(spatialAxes)}, {"out_layout", Kind::String, ""}};
}

OpDef slidingPool(Pool pool, int spatialAxes) {
  std::vector<AttrDef> attrs = joined({{"pool_size", Kind::Ints},
                                       {"strides", Kind::Ints, Ints(spatialAxes, 1)},
                                       {"dilation", Kind::Ints, Ints(spatialAxes, 1)},
                                       {"padding", Kind::Ints, Ints(spatialAxes, 0)}},
                                      layoutAttrs(spatialAxes));
  attrs.push_back({"ceil_mode", Kind::Bool, false});
  attrs.push_back({pool == Pool::Average ? "count_include_pad" : "ignore_padding", Kind::Bool, false});
  return {
      .name = fmt::format("nn.{}_pool{}d", nameOf(pool), spatialAxes),
      .summary = pool == Pool::Max
                     ? "The maximum of each window; padding is the lowest finite value, or with `ignore_padding` "
                       "minus infinity. `ceil_mode` adds a last "
                       "window that reaches past the padding."
                     : "The average of each window's cells inside the input, or with `count_include_pad` inside its "
                       "padding. Integers are summed in their own dtype and truncate.",
      .inputs = {"data"},
      .attrs = std::move(attrs),
      .infer =
          [=](const Call& c) {
            const ImageLayouts image(c, spatialAxes);
            const bool overhang = c.attr("ceil_mode").flag();
            const Extents counts = windowCounts(c, poolWindows(c, spatialAxes), image.spatialShape(), overhang);
            return Type(pooledDType(c, pool), image.resultShape(c, counts));
          },
      .compute = [=](const Call& c, const Exprs& i) { return computePool(c, i, pool, spatialAxes); }};
}

Type inferMaxPositions(const Call& c) {
  const Type& data = c.type(0);
  if (data.rank() < 3 || data.rank() > 5) throw c.error("data {} must have 1 to 3 spatial axes", data);
  requireSameDType(c, 1, 0);
  const Type& maxima = requireRank(c, 1, data.rank());
  const Extents counts = windowCounts(c, poolWindows(c, data.rank() - 2), slice(data.extents(), 2), true);
  const Extents most = joined(slice(data.extents(), 0, 2), counts);
  for (int d = 0; d < data.rank(); ++d) {
    c.require(Condition::atMost(maxima.extent(d), most[d]), "maxima {} are more than the windows over data {}", maxima,
              data);
  }
  return {DType::I64, maxima.extents()};
}

Expr computeMaxPositions(const Call& c, const Exprs& i) {
  const std::vector<Window> windows = poolWindows(c, c.type(0).rank() - 2);
  const Exprs cells = cellAxes(windows);
  Exprs at = i;
  Expr inside = te::integer(DType::Bool, 1);
  for (size_t d = 0; d < windows.size(); ++d) {
    at[d + 2] = windows[d].inputIndex(i[d + 2], cells[d]);
    inside = inside && at[d + 2] >= 0 && at[d + 2] < c.type(0).extent(static_cast<int>(d) + 2);
  }
  const Expr x = te::padded(c.input(0), at, te::integer(c.type(0).dtype(), 0));
  const Expr isMaximum = inside && (te::eq(x, c.input(1)(i)) || te::ne(x, x));
  return te::reduce(te::Op::Min, cells, te::select(isMaximum, te::flatten(at, c.type(0).extents()), c.type(0).count()));
}

/// The result's spatial extents: `output_size`, or ones for a global pool.
Extents adaptiveShape(const Call& c, const ImageLayouts& image) {
  Extents own = image.spatialShape();
  if (!c.attrs().find("output_size")) return Extents(own.size(), 1);
  if (c.attr("output_size").list().empty()) return own;
  Extents wanted = perAxis(c, "output_size", own.size(), 1);
  for (size_t d = 0; d < own.size(); ++d) checkedProduct(c, own[d], wanted[d]);
  return wanted;
}

Expr computeAdaptivePool(const Call& c, const Exprs& i, Pool pool, int spatialAxes) {
  const ImageLayouts image(c, spatialAxes);
  const Extents own = image.spatialShape();
  const Extents wanted = adaptiveShape(c, image);
  const auto even = [&](size_t d) { return wanted[d] == 0 || floorMod(own[d], wanted[d]) == 0; };
  Extents sizes;
  for (size_t d = 0; d < own.size(); ++d) {
    const Extent size = floorDiv(own[d], wanted[d]);
    // An uneven window is rounded outwards at both ends.
    sizes.push_back(even(d) ? size : minimum(size + 2, own[d]));
  }
  const Exprs cells = cellAxes(sizes);
  Exprs at = image.out.logicalIndex(i);
  Expr count = 1;
  Expr inside;
  for (size_t d = 0; d < own.size(); ++d) {
    Expr& position = at[image.leading + d];
    if (even(d)) {
      count = count * sizes[d];
      position = wanted[d] == 1 ? cells[d] : (sizes[d] == 1 ? position : position * sizes[d]) + cells[d];
      continue;
    }
    const Expr start = te::floorDiv(position * own[d], wanted[d]);
    const Expr length = te::floorDiv((position + 1) * own[d] + (wanted[d] - 1), wanted[d]) - start;
    count = count * length;
    inside = inside.defined() ? inside && cells[d] < length : cells[d] < length;
    position = te::minimum(start + cells[d], own[d] - 1);
  }
  Expr element = c.input(0)(image.in.index(at));
  if (inside.defined()) {
    element = te::select(inside, element, te::identity(pool == Pool::Max ? te::Op::Max : te::Op::Add, element.dtype()));
  }
  return pooled(pool, cells, element, count);
}

OpDef adaptivePool(Pool pool, int spatialAxes, bool global) {
  const char* noun = pool == Pool::Max ? "maximum" : "average";
  std::vector<AttrDef> attrs = layoutAttrs(spatialAxes);
  if (!global) attrs.insert(attrs.begin(), {"output_size", Kind::Ints, Ints()});
  return {.name = fmt::format("nn.{}_{}_pool{}d", global ? "global" : "adaptive", nameOf(pool), spatialAxes),
          .summary = global
                         ? fmt::format("The {} over the spatial axes, which stay with extent 1.", noun)
                         : fmt::format("The {} of `output_size` windows: number `i` of `o` over `n` elements runs from "
                                       "`floor(i*n/o)` up to `ceil((i+1)*n/o)`.",
                                       noun),
          .inputs = {"data"},
          .attrs = std::move(attrs),
          .infer =
              [=](const Call& c) {
                const ImageLayouts image(c, spatialAxes);
                return Type(pooledDType(c, pool), image.resultShape(c, adaptiveShape(c, image)));
              },
          .compute = [=](const Call& c, const Exprs& i) { return computeAdaptivePool(c, i, pool, spatialAxes); }};
}

}  // namespace

void definePooling(Registry& ops) {
  for (const Pool pool : {Pool::Max, Pool::Average}) {
    for (const int spatialAxes : {1, 2, 3}) {
      define(ops, slidingPool(pool, spatialAxes));
      define(ops, adaptivePool(pool, spatialAxes, false));
    }
    define(ops, adaptivePool(pool, 2, true));
  }
  define(ops, {.name = "nn.max_pool_positions",
               .summary = "For the `maxima` of a max pool with channels first, the position in the flattened `data` "
                          "of the first cell that holds each.",
               .inputs = {"data", "maxima"},
               .attrs = {{"pool_size", Kind::Ints},
                         {"strides", Kind::Ints, Ints{1}},
                         {"dilation", Kind::Ints, Ints{1}},
                         {"padding", Kind::Ints, Ints{0}}},
               .infer = inferMaxPositions,
               .compute = computeMaxPositions});
}

}  // namespace irc::ops
