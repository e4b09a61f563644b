#pragma once

#include <string>

#include "Convolution.h"
#include "CookToom.h"

namespace irc::schedule {

/// How tiles cover the results of a convolution. Along a line with a dilation, the results of a tile lie that far
/// apart, and so many tiles take turns.
struct WinogradTiles {
  WinogradTiles(const Convolution& conv, CookToom algorithm);

  /// The positions that lie `offsets` from a tile's start, counted in its results.
  te::Exprs at(const te::Exprs& offsets) const;
  /// The offsets of number `cell` of a tile that has `side` along each axis.
  te::Exprs offsetsOf(int cell, int side) const;
  /// New axes over such a tile.
  te::Exprs cellAxes(const std::string& name, int side) const;
  /// The offsets of the data that a transform reads for the current part, given those within it.
  te::Exprs inPart(te::Exprs offsets) const;
  /// Whether those positions have results.
  te::Expr exist(const te::Exprs& positions) const;

  CookToom transforms;
  /// One for each of the convolution's positions.
  te::Exprs axes;
  /// A line of more taps than the transforms take is a sum of parts, the last of which is filled up with zeros. This
  /// is the axis of those, if there are several.
  te::Exprs parts;

 private:
  Extents sizes_;
  int64_t dilation_;
};

}  // namespace irc::schedule
