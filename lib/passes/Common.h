#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "irc/passes/Pass.h"

namespace irc::passes {

/// Whether `fn` belongs to a pattern or a back end, which expects to find its body as it was matched.
bool isSealed(const Function& fn);

/// Applies `change` to every function that is not sealed, callees first. A global function whose last call goes away is
/// dropped, so that it cannot be mistaken for the entry. Requirements outlast the nodes that made them.
Module mapOpenFunctions(const Module& module, const PassContext& context,
                        const std::function<FunctionRef(const FunctionRef&)>& change);

/// Drops the global functions that `roots` do not reach.
Module keepReachable(Module module, const std::vector<FunctionRef>& roots);

/// The data of a constant; null for any other node, and for a constant that a dump left out.
inline const Tensor* dataOf(const Node& node) {
  return node.kind == NodeKind::Constant && node.constant.defined() ? &node.constant : nullptr;
}

/// The number of elements in all the tensors of `type`, with open extents at their sample values.
double elementsOf(const Type& type);

inline void mix(size_t& hash, size_t value) { hash ^= value + 0x9E3779B97F4A7C15 + (hash << 6) + (hash >> 2); }
size_t hashOf(const Attrs& attrs);
size_t hashOf(const Type& type);

/// Records a decision, if anybody asked.
template <typename... Args>
void remark(const PassContext& context, const char* topic, const SourceLoc& loc, fmt::format_string<Args...> format,
            Args&&... args) {
  if (context.remarks != nullptr) {
    context.remarks->push_back({loc, topic, fmt::format(format, std::forward<Args>(args)...)});
  }
}

}  // namespace irc::passes
