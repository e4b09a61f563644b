#pragma once

#include <cstdint>
#include <vector>

#include "FusionRoles.h"
#include "irc/passes/Pass.h"

namespace irc::passes {

struct FusionPlan {
  std::vector<Placement> places;
  /// In an order in which they can run. A step is the members of one group, rising, or one node that the function
  /// keeps.
  std::vector<Values> steps;
};

/// Decides which operators of `fn` share a group.
FusionPlan planFusion(const Function& fn, StructureCache& structures, const PassContext& context);

}  // namespace irc::passes
