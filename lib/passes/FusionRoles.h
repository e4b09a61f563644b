#pragma once

#include <cstdint>
#include <vector>

#include "Structure.h"

namespace irc::passes {

constexpr int kMaxGroupSize = 256;

/// Where a node goes when its function is fused.
enum class Role : uint8_t {
  Outside,  ///< Stays in the function: a parameter, a tensor constant, a call, control flow, a barrier or a setter.
  Copied,   ///< Repeated in each group that reads it, never stored: a scalar, a tuple, a view or a widening cast.
  Member,   ///< An operator in exactly one group.
  Field,    ///< A field of a member, in that member's group.
};

struct Placement {
  Role role = Role::Outside;
  /// The function itself needs the value. A scalar or a tuple may be both needed and copied.
  bool needed = false;
  /// The operators that the node brings into a group: itself and the copies that it reads.
  int weight = 0;
  /// Of an operator.
  const Structure* structure = nullptr;
};

inline bool isFusionBarrier(const Node& node) { return node.is("annotation.stop_fusion"); }

std::vector<Placement> placeNodes(const Function& fn, const std::vector<Values>& users, StructureCache& structures);

}  // namespace irc::passes
