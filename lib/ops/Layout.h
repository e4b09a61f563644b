#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "Support.h"

namespace irc::ops {

/// How the axes of a tensor hold some logical axes. In "NCHW4c" each capital is a logical axis, and `4c` is an inner
/// block of four of `C`. Logical shapes and indices follow `order`, a string of those capitals.
class Layout {
 public:
  /// Nothing unless `text` has exactly the capitals of `order`.
  static std::optional<Layout> parse(std::string_view text, std::string_view order);
  /// The attribute `name` or, if that is empty, the attribute `otherwise`.
  static Layout of(const Call& call, std::string_view name, std::string_view order, std::string_view otherwise = {});
  /// The capitals of `text` with those of `last` moved to the end.
  static std::string orderEndingIn(std::string_view text, std::string_view last);

  int rank() const { return static_cast<int>(axes_.size()); }
  bool isBlocked() const { return axes_.size() > order_.size(); }
  /// Nothing if `shape` has another rank or other blocks.
  std::optional<Extents> logicalShape(const Extents& shape) const;
  /// The logical shape of an operand, which must fit.
  Extents logicalShape(const Call& call, size_t operand) const;
  /// With the last block of each axis filled up.
  Extents paddedShape(const Extents& logical) const;
  /// Refuses an extent that is no multiple of its block.
  Extents shape(const Call& call, const Extents& logical) const;
  Exprs logicalIndex(const Exprs& index) const;
  Exprs index(const Exprs& logical) const;

 private:
  struct Axis {
    size_t logical;
    /// The extent of an inner block; 0 for the outer axis.
    int64_t block;
    /// How far the logical index moves with each step.
    int64_t stride;
  };

  std::string text_;
  std::string order_;
  std::vector<Axis> axes_;
};

/// "W", "HW" or "DHW".
inline std::string spatialLetters(int count) { return std::string("DHW").substr(3 - count); }

/// The attributes `layout` and `out_layout` of an operator that changes only the spatial axes of its first operand.
/// Logical indices have the other axes first.
struct ImageLayouts {
  ImageLayouts(const Call& call, int spatialAxes);

  Extents spatialShape() const { return slice(shape, leading); }
  /// The result's shape, given its spatial extents.
  Extents resultShape(const Call& call, const Extents& spatial) const {
    return out.shape(call, joined(slice(shape, 0, leading), spatial));
  }

  std::string order;
  Layout in;
  Layout out;
  /// The operand's logical shape, and how many of its axes are not spatial.
  Extents shape;
  size_t leading;
};

}  // namespace irc::ops
