#include "WinogradTiles.h"

#include <utility>

namespace irc::schedule {

using te::Expr;
using te::Exprs;

WinogradTiles::WinogradTiles(const Convolution& conv, CookToom algorithm)
    : transforms(std::move(algorithm)), sizes_(sizes(conv.positions)), dilation_(conv.dilation) {
  for (const Expr& position : conv.positions)
    axes.push_back(te::axis(position.name(), ceilDiv(position.size(), transforms.outputs() * dilation_) * dilation_));
  if (const int64_t count = ceilDiv(conv.taps[0].extent(), transforms.window()); count > 1)
    parts = {te::axis("part", count)};
}

Exprs WinogradTiles::at(const Exprs& offsets) const {
  Exprs positions;
  for (const Expr& tile : axes) {
    const Expr& offset = offsets[positions.size()];
    positions.push_back(dilation_ == 1 ? tile * transforms.outputs() + offset
                                       : (te::floorDiv(tile, dilation_) * transforms.outputs() + offset) * dilation_ +
                                             te::floorMod(tile, dilation_));
  }
  return positions;
}

Exprs WinogradTiles::offsetsOf(int cell, int side) const {
  return axes.size() == 1 ? Exprs{cell} : Exprs{cell / side, cell % side};
}

Exprs WinogradTiles::cellAxes(const std::string& name, int side) const {
  return te::axes(name, Extents(axes.size(), side));
}

Exprs WinogradTiles::inPart(Exprs offsets) const {
  if (!parts.empty()) offsets[0] = offsets[0] + parts[0] * transforms.window();
  return offsets;
}

Expr WinogradTiles::exist(const Exprs& positions) const {
  Expr all = positions[0] < sizes_[0];
  for (size_t i = 1; i < positions.size(); ++i) all = all && positions[i] < sizes_[i];
  return all;
}

}  // namespace irc::schedule
