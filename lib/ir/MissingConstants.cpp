#include "MissingConstants.h"

#include <fmt/format.h>

#include <string>
#include <unordered_set>
#include <vector>

namespace irc {

void requireConstants(const Function& fn) {
  constexpr size_t kListed = 8;
  std::vector<std::string> missing;
  SourceLoc first;
  std::unordered_set<const Function*> seen;
  for (std::vector<const Function*> pending{&fn}; !pending.empty();) {
    const Function* current = pending.back();
    pending.pop_back();
    for (const Node& node : current->nodes()) {
      if (node.callee && seen.insert(node.callee.get()).second) pending.push_back(node.callee.get());
      if (node.kind != NodeKind::Constant || node.constant.defined()) continue;
      if (missing.empty()) first = node.loc;
      missing.push_back(node.name);
    }
  }
  if (missing.empty()) return;
  if (const size_t count = missing.size(); count > kListed + 1) {
    missing.resize(kListed);
    missing.push_back(fmt::format("and {} more", count - kListed));
  }
  throw error(first, "cannot run without the data of {}", fmt::join(missing, ", "))
      .hint("the dump was printed without its metadata");
}

}  // namespace irc
