#include "Window.h"

namespace irc::ops {

Expr Window::inputIndex(const Expr& position, const Expr& cell) const {
  const Expr index = (stride == 1 ? position : position * stride) + (dilation == 1 ? cell : cell * dilation);
  return before == 0 ? index : index - before;
}

Ints perAxis(const Call& call, std::string_view name, size_t count, int64_t low) {
  Ints values = integersIn(call, name, low);
  if (values.size() == 1) values.resize(count, values[0]);
  if (values.size() == count) return values;
  throw call.error("{}={} must have an entry for each of the {} spatial axes", name, call.attr(name).str(), count);
}

std::vector<Window> windowsOf(const Call& call, const Shape& sizes) {
  const size_t count = sizes.size();
  const Ints strides = perAxis(call, "strides", count, 1);
  const Ints dilation = perAxis(call, "dilation", count, 1);
  const Ints padding = integersIn(call, "padding", 0);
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

Shape windowCounts(const Call& call, const std::vector<Window>& windows, const Shape& extents, bool overhang) {
  Shape counts;
  for (const Window& window : windows) {
    const int64_t extent = extents[counts.size()];
    const int64_t padded = window.before + extent + window.after;
    const int64_t slack = padded - window.span() + (overhang ? window.stride - 1 : 0);
    if (slack < 0 && extent > 0) {
      throw call.error("the window spans {} elements, but spatial axis {} of {} has only {} with its padding",
                       window.span(), counts.size(), shapeText(call.type(0).shape()), padded);
    }
    counts.push_back(slack < 0 ? 0 : slack / window.stride + 1);
  }
  return counts;
}

Exprs cellAxes(const std::vector<Window>& windows) {
  Exprs axes;
  for (const Window& window : windows) {
    axes.push_back(te::axis({'k', "dhw"[3 - windows.size() + axes.size()]}, window.size));
  }
  return axes;
}

}  // namespace irc::ops
