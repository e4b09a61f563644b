#include "SetExtents.h"

#include <algorithm>
#include <map>
#include <string>
#include <unordered_map>
#include <utility>

#include "irc/ir/Op.h"

namespace irc {
namespace {

/// Looks into each function once, however often it is called.
class NameFinder {
 public:
  ExtentValues setBy(const Node& node) {
    if (node.kind == NodeKind::Call) return setIn(*node.callee);
    const bool sets = node.kind == NodeKind::Loop || (node.op && node.op->setsExtent);
    const Attr* attr = sets ? node.attrs.find("extent") : nullptr;
    if (!attr || !attr->is<Extent>() || attr->extent().kind() != Extent::Kind::Named) return {};
    return {{attr->extent().name(), attr->extent()}};
  }

  const ExtentValues& setIn(const Function& fn) {
    if (const auto found = set_.find(&fn); found != set_.end()) return found->second;
    ExtentValues names;
    for (const Node& node : fn.nodes()) names.merge(setBy(node));
    return set_[&fn] = std::move(names);
  }

  ExtentValues mentionedBy(const Node& node) {
    ExtentValues names = namedExtents(node);
    if (!node.callee) return names;
    const auto [entry, isNew] = mentioned_.try_emplace(node.callee.get());
    if (isNew) entry->second = namedExtents(*node.callee);
    names.insert(entry->second.begin(), entry->second.end());
    return names;
  }

 private:
  std::unordered_map<const Function*, ExtentValues> set_;
  std::unordered_map<const Function*, ExtentValues> mentioned_;
};

void markNeeded(const std::vector<Node>& nodes, Value root, std::vector<char>& isNeeded, Values& marked) {
  for (Values pending{root}; !pending.empty();) {
    const Value value = pending.back();
    pending.pop_back();
    if (std::exchange(isNeeded[value.id], 1) != 0) continue;
    marked.push_back(value);
    pending.insert(pending.end(), nodes[value.id].operands.begin(), nodes[value.id].operands.end());
  }
}

}  // namespace

ExtentValues extentsSetBy(const Node& node) { return NameFinder().setBy(node); }

ExtentValues extentsSetIn(const Function& fn) { return NameFinder().setIn(fn); }

std::vector<Values> extentSetters(const std::vector<Node>& nodes, Value result) {
  NameFinder finder;
  std::map<std::string, Values> candidates;
  for (uint32_t id = 0; id < nodes.size(); ++id) {
    for (const auto& entry : finder.setBy(nodes[id])) candidates[entry.first].push_back({id});
  }
  for (const Node& node : nodes) {
    if (candidates.empty()) return {};
    if (node.kind != NodeKind::Param) continue;
    for (const auto& entry : namedExtents(node)) candidates.erase(entry.first);
  }

  std::vector<Values> setters(nodes.size());
  std::vector<char> isNeeded(nodes.size());
  Values users;
  markNeeded(nodes, result, isNeeded, users);
  for (size_t next = 0; next < users.size(); ++next) {
    const Value user = users[next];
    const ExtentValues own = finder.setBy(nodes[user.id]);
    for (const auto& entry : finder.mentionedBy(nodes[user.id])) {
      const auto found = candidates.find(entry.first);
      if (found == candidates.end() || own.contains(entry.first)) continue;
      // A builder may still hold earlier forms of the node, which a rewrite has replaced.
      Values& forms = found->second;
      const auto used = std::ranges::find_if(forms, [&](Value form) { return isNeeded[form.id] != 0; });
      const Value setter = used == forms.end() ? forms.back() : *used;
      forms = {setter};
      setters[user.id].push_back(setter);
      markNeeded(nodes, setter, isNeeded, users);
    }
  }
  return setters;
}

Values neededInOrder(const std::vector<Node>& nodes, Value result, const std::vector<Values>& setters) {
  enum State : uint8_t { Unneeded, Needed, Open, Placed };
  std::vector<State> states(nodes.size(), Unneeded);
  states[result.id] = Needed;
  for (const Values& each : setters) {
    for (const Value setter : each) states[setter.id] = Needed;
  }
  for (size_t id = nodes.size(); id-- > 0;) {
    if (states[id] == Unneeded) continue;
    for (const Value operand : nodes[id].operands) states[operand.id] = Needed;
    if (nodes[id].kind == NodeKind::Param) states[id] = Placed;
  }

  Values order;
  // Each node on the path, and how many of its operands and setters have been seen to.
  std::vector<std::pair<Value, size_t>> path;
  const auto enter = [&](Value value) {
    if (states[value.id] == Open)
      throw error(nodes[path.back().first.id].loc,
                  "this value has a named extent that is computed from the value itself");
    if (states[value.id] != Needed) return;
    states[value.id] = Open;
    path.emplace_back(value, 0);
  };
  for (uint32_t id = 0; id < nodes.size(); ++id) {
    for (enter({id}); !path.empty();) {
      const Value value = path.back().first;
      const size_t seen = path.back().second++;
      const Values& operands = nodes[value.id].operands;
      if (seen < operands.size()) {
        enter(operands[seen]);
      } else if (!setters.empty() && seen < operands.size() + setters[value.id].size()) {
        enter(setters[value.id][seen - operands.size()]);
      } else {
        states[value.id] = Placed;
        order.push_back(value);
        path.pop_back();
      }
    }
  }
  return order;
}

}  // namespace irc
