#include "Window.h"

namespace irc::ops {

Expr Window::inputIndex(const Expr& position, const Expr& cell) const {
  const Expr index = (stride == 1 ? position : position * stride) + (dilation == 1 ? cell : cell * dilation);
  return before == 0 ? index : index - before;
}

Extents perAxis(const Call& call, std::string_view name, size_t count, int64_t low) {
  Extents values = extentsIn(call, name, low);
  if (values.size() == 1) return Extents(count, values[0]);
  if (values.size() == count) return values;
  throw call.error("{}={} must have an entry for each of the {} spatial axes", name, call.attr(name).str(), count);
}

std::vector<Window> windowsOf(const Call& call, const Shape& sizes) {
  const size_t count = sizes.size();
  const Ints strides = perAxis(call, "strides", count, 1).values();
  const Ints dilation = perAxis(call, "dilation", count, 1).values();
  const Extents padding = extentsIn(call, "padding", 0);
  if (padding.size() != 1 && padding.size() != count && padding.size() != 2 * count) {
    throw call.error("padding={} must have one entry, one for each of the {} spatial axes, or one for each side",
                     call.attr("padding").str(), count);
  }
  std::vector<Window> windows;
  for (size_t d = 0; d < count; ++d) {
    if (sizes[d] == 0) throw call.error("the window {} is empty", shapeText(sizes));
    checkedProduct(call, sizes[d] - 1, dilation[d]);
    windows.push_back(
        {sizes[d], strides[d], dilation[d], padding[d % padding.size()], padding[(d + count) % padding.size()]});
  }
  return windows;
}

Extents windowCounts(const Call& call, const std::vector<Window>& windows, const Extents& extents, bool overhang) {
  Extents counts;
  for (const Window& window : windows) {
    const Extent& extent = extents[counts.size()];
    const Extent padded = window.before + extent + window.after;
    const Extent slack = padded - window.span() + (overhang ? window.stride - 1 : 0);
    // An empty axis has no windows, however long they are. Where one element is enough, the formula says so too.
    if (extent != 0 && !Condition::atMost(extent - 1, slack).alwaysHolds()) {
      call.require(Condition::atMost(0, slack),
                   "the window spans {} elements, but spatial axis {} of {} has only {} with its padding",
                   window.span(), counts.size(), call.type(0).extents().str(), padded);
    }
    const Extent count = floorDiv(slack, window.stride) + 1;
    counts.push_back(extent == 0 ? maximum(count, 0) : count);
  }
  return counts;
}

Exprs cellAxes(const Extents& sizes) {
  Exprs axes;
  for (const Extent& size : sizes) axes.push_back(te::axis({'k', "dhw"[3 - sizes.size() + axes.size()]}, size));
  return axes;
}

Exprs cellAxes(const std::vector<Window>& windows) {
  Extents sizes;
  for (const Window& window : windows) sizes.emplace_back(window.size);
  return cellAxes(sizes);
}

}  // namespace irc::ops
