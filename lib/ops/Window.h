#pragma once

#include <string_view>
#include <vector>

#include "Support.h"

namespace irc::ops {

/// How the window of a convolution or a pool slides along one spatial axis.
struct Window {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  Extent before = 0;
  Extent after = 0;

  /// The distance that the cells cover.
  int64_t span() const { return (size - 1) * dilation + 1; }
  /// Where `cell` of window number `position` lies in the input.
  Expr inputIndex(const Expr& position, const Expr& cell) const;
};

/// The attribute `name` with an entry of at least `low` for each of `count` axes; a single entry serves them all.
Extents perAxis(const Call& call, std::string_view name, size_t count, int64_t low);
/// Windows of `sizes`, by the attributes `strides`, `dilation` and `padding`.
std::vector<Window> windowsOf(const Call& call, const Shape& sizes);
/// How many windows fit along each of the `extents`; with `overhang`, a last one may reach past the padding.
Extents windowCounts(const Call& call, const std::vector<Window>& windows, const Extents& extents, bool overhang);
/// A reduction axis over the cells of each window: `kw`, `kh` and `kw`, or `kd`, `kh` and `kw`.
Exprs cellAxes(const Extents& sizes);
Exprs cellAxes(const std::vector<Window>& windows);

}  // namespace irc::ops
