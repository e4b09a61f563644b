#pragma once

#include <span>
#include <vector>

#include "Facts.h"
#include "OpenBounds.h"

namespace irc::te {

/// Proves that a read's index is inside its axis for all values of the open extents. It takes the atoms out of a sum
/// one by one, each for a bound that a guard or its own form gives, until only extents are left.
class OpenProof {
 public:
  /// The axes of `load` have at least one step, or it would not run.
  OpenProof(const Expr& load, const Facts& guards, std::span<const Condition> given);

  /// With `mayAssume`, a last step that the ranges do not prove is assumed, unless it never holds.
  bool provesInside(const Expr& index, const Extent& extent, bool mayAssume);
  const std::vector<Condition>& assumed() const { return assumed_; }

 private:
  /// Sums that are at least zero.
  using Known = std::vector<OpenLinear>;

  void learn(const Extent& fact);
  static void learn(const Linear& fact, Known& known);
  bool follows(const Extent& goal) const;
  bool contradict(const Known& known);

  /// Each of these shows that a sum is at least zero. That in parts is `factor * atom + rest`.
  bool proves(const OpenLinear& goal, const Known& known);
  bool search(const OpenLinear& goal, const Known& known);
  bool provesOfExtents(const Extent& goal, const Known& known);
  bool provesByGuard(const Expr& atom, const Extent& factor, const OpenLinear& rest, bool rises, const Known& known);
  bool provesByForm(const Expr& atom, const Extent& factor, const OpenLinear& rest, bool rises, const Known& known);
  bool provesOfDivision(const Expr& atom, const Extent& factor, const OpenLinear& rest, bool rises, const Known& known);
  bool provesWith(const Expr& value, const Extent& factor, const OpenLinear& rest, const Known& known);

  Known guards_;
  /// Extents that are at least zero, and the narrower ranges of names that follow from that.
  std::vector<Extent> facts_;
  ExtentValues narrowed_;
  std::vector<Condition> assumed_;
  bool mayAssume_ = false;
  bool isRefuting_ = false;
  int steps_ = 0;
};

}  // namespace irc::te
