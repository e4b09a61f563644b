#include "Layout.h"

#include <algorithm>

namespace irc::ops {

std::optional<Layout> Layout::parse(std::string_view text, std::string_view order) {
  Layout layout;
  layout.text_ = text;
  layout.order_ = order;
  int64_t block = 0;
  for (const char letter : text) {
    if (letter >= '0' && letter <= '9') {
      block = block * 10 + (letter - '0');
      if (block == 0 || block > kMaxExtent) return std::nullopt;
      continue;
    }
    const bool inner = letter >= 'a' && letter <= 'z';
    const char capital = inner ? static_cast<char>(letter - 'a' + 'A') : letter;
    const size_t logical = order.find(capital);
    if (logical == std::string_view::npos || inner != (block > 0)) return std::nullopt;
    if (std::count(text.begin(), text.end(), capital) != 1) return std::nullopt;
    layout.axes_.push_back({logical, block, 1});
    block = 0;
  }
  const auto outer = std::count_if(layout.axes_.begin(), layout.axes_.end(), [](Axis a) { return a.block == 0; });
  if (block != 0 || static_cast<size_t>(outer) != order.size()) return std::nullopt;

  Shape strides(order.size(), 1);
  for (auto axis = layout.axes_.rbegin(); axis != layout.axes_.rend(); ++axis) {
    if (axis->block == 0) continue;
    axis->stride = strides[axis->logical];
    if (axis->block > kMaxExtent / axis->stride) return std::nullopt;
    strides[axis->logical] *= axis->block;
  }
  for (Axis& axis : layout.axes_) {
    if (axis.block == 0) axis.stride = strides[axis.logical];
  }
  return layout;
}

Layout Layout::of(const Call& call, std::string_view name, std::string_view order, std::string_view otherwise) {
  if (!otherwise.empty() && (!call.attrs().find(name) || call.attr(name).text().empty())) name = otherwise;
  if (std::optional<Layout> layout = parse(call.attr(name).text(), order)) return std::move(*layout);
  throw call.error("{}={} is not a layout of the axes {}", name, call.attr(name).str(), order)
      .hint("each capital appears once, in any order; an inner block is a size and a small letter, as in NCHW4c");
}

std::string Layout::orderEndingIn(std::string_view text, std::string_view last) {
  std::string order;
  for (const char letter : text) {
    const bool known = last.find(letter) != std::string_view::npos || order.find(letter) != std::string::npos;
    if (letter >= 'A' && letter <= 'Z' && !known) order += letter;
  }
  return order.append(last);
}

std::optional<Extents> Layout::logicalShape(const Extents& shape) const {
  if (shape.size() != axes_.size()) return std::nullopt;
  Extents logical(order_.size(), 1);
  for (size_t d = 0; d < shape.size(); ++d) {
    if (axes_[d].block != 0 && axes_[d].block != shape[d].value()) return std::nullopt;
    logical[axes_[d].logical] *= shape[d];
  }
  return logical;
}

Extents Layout::logicalShape(const Call& call, size_t operand) const {
  const Extents shape = call.type(operand).extents();
  if (std::optional<Extents> logical = logicalShape(shape)) return std::move(*logical);
  throw call.error("{} has shape {}, which does not fit the layout {}", call.op().inputs[operand], shape.str(), text_);
}

Extents Layout::paddedShape(const Extents& logical) const {
  Extents shape;
  for (const Axis& axis : axes_) {
    shape.push_back(axis.block != 0 ? axis.block : ceilDiv(logical[axis.logical], axis.stride));
  }
  return shape;
}

Extents Layout::shape(const Call& call, const Extents& logical) const {
  for (const Axis& axis : axes_) {
    if (axis.block != 0) continue;
    call.require(divides(axis.stride, logical[axis.logical]),
                 "axis {} of the result has {} elements, which the layout {} cannot split into blocks of {}",
                 order_[axis.logical], logical[axis.logical], text_, axis.stride);
  }
  return paddedShape(logical);
}

Exprs Layout::logicalIndex(const Exprs& index) const {
  Exprs logical(order_.size());
  for (size_t d = 0; d < axes_.size(); ++d) {
    const Expr term = axes_[d].stride == 1 ? index[d] : index[d] * axes_[d].stride;
    Expr& sum = logical[axes_[d].logical];
    sum = sum.defined() ? sum + term : term;
  }
  return logical;
}

Exprs Layout::index(const Exprs& logical) const {
  Exprs index;
  for (const Axis& axis : axes_) {
    const Expr steps = axis.stride == 1 ? logical[axis.logical] : te::floorDiv(logical[axis.logical], axis.stride);
    index.push_back(axis.block == 0 ? steps : te::floorMod(steps, axis.block));
  }
  return index;
}

ImageLayouts::ImageLayouts(const Call& call, int spatialAxes)
    : order(Layout::orderEndingIn(call.attr("layout").text(), spatialLetters(spatialAxes))),
      in(Layout::of(call, "layout", order)),
      out(Layout::of(call, "out_layout", order, "layout")),
      shape(in.logicalShape(call, 0)),
      leading(shape.size() - spatialAxes) {}

}  // namespace irc::ops
