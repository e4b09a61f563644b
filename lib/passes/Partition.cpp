#include "Partition.h"

#include <algorithm>
#include <map>
#include <queue>
#include <set>
#include <unordered_map>
#include <utility>

#include "Common.h"
#include "GroupGraph.h"
#include "ir/Branches.h"
#include "ir/SetExtents.h"
#include "irc/ir/Builder.h"

namespace irc {
namespace {

using passes::GroupGraph;

/// A third group that kept two apart may join one of them later. A bound on the rounds keeps time linear.
constexpr int kMaxRounds = 16;

/// The back end of a call of a composite; empty for any other node.
std::string_view backendOf(const Node& node) {
  const Attr* name = node.kind == NodeKind::Call ? node.callee->attrs().find("Composite") : nullptr;
  if (!name || !name->is<std::string>()) return {};
  return std::string_view(name->text()).substr(0, name->text().find('.'));
}

class Partitioner {
 public:
  /// Names a region of that back end.
  using Namer = std::function<std::string(std::string_view backend)>;

  explicit Partitioner(const Function& fn)
      : fn_(fn), users_(usersOf(fn)), groups_(users_.size()), backends_(users_.size()), branches_(branchesOf(fn)) {
    const std::vector<Values> setters = extentSetters(fn.nodes(), fn.result());
    for (uint32_t id = 0; id < backends_.size(); ++id) {
      for (Value operand : fn[{id}].operands) {
        const NodeKind kind = fn[operand].kind;
        if (kind != NodeKind::Param && kind != NodeKind::Constant) groups_.addEdge(operand.id, id);
      }
      if (setters.empty()) continue;
      for (Value setter : setters[id]) groups_.addEdge(setter.id, id);
    }
    assignBackends();
    for (int round = 0; round < kMaxRounds; ++round) {
      if (!joinNeighbours()) break;
    }
  }

  void explain(Remarks& remarks) {
    for (uint32_t id = 0; id < backends_.size(); ++id) {
      for (Value operand : neighbours(id)) {
        const bool cycle = cycles_.contains({operand.id, id});
        remarks.push_back(
            {fn_[{id}].loc, "partition",
             fmt::format("not in one {} region with the operand at {}: {}", backends_[id], fn_[operand].loc.str(),
                         cycle ? "a path from there leaves the region and comes back" : GroupGraph::kTooFarReason)});
      }
    }
  }

  /// The function with each region called in its place. The regions' functions are added to `regions`.
  FunctionRef lift(const Namer& nameFor, std::vector<FunctionRef>& regions) {
    Builder b(fn_.registry(), fn_.name(), fn_.attrs(), fn_.loc());
    Values renamed(backends_.size());
    for (const Values& members : groupsInOrder()) {
      b.setLoc(fn_[members.back()].loc);
      if (std::any_of(members.begin(), members.end(), [&](Value v) { return !backendOf(fn_[v]).empty(); })) {
        regions.push_back(callRegion(b, members, nameFor(backends_[members.front().id]), renamed));
        continue;
      }
      for (Value value : members) {
        Node node = fn_[value];
        for (Value& operand : node.operands) operand = renamed[operand.id];
        renamed[value.id] = b.append(std::move(node));
      }
    }
    return b.finish(renamed[fn_.result().id]);
  }

 private:
  /// Joins the groups at the two ends of an edge, unless a path through a third may lead from one to the other.
  bool join(uint32_t producer, uint32_t consumer) {
    const uint32_t first = groups_.find(producer), second = groups_.find(consumer);
    if (first == second) return false;
    const GroupGraph::Merge outcome = groups_.merge(first, second);
    if (outcome == GroupGraph::Merge::Cycle) cycles_.emplace(producer, consumer);
    return outcome == GroupGraph::Merge::Done;
  }

  /// Composites joined by a tuple are neighbours: a field goes with its tuple, and a tuple with its users.
  void assignBackends() {
    for (uint32_t id = 0; id < backends_.size(); ++id) {
      const Node& node = fn_[{id}];
      backends_[id] = node.kind == NodeKind::Field ? backends_[node.operands[0].id] : backendOf(node);
      if (node.kind == NodeKind::Field && !backends_[id].empty()) join(node.operands[0].id, id);
    }
    for (size_t id = backends_.size(); id-- > 0;) {
      const Values& users = users_[id];
      if (fn_.nodes()[id].kind != NodeKind::Tuple || users.empty()) continue;
      const std::string_view backend = backends_[users.front().id];
      if (std::all_of(users.begin(), users.end(), [&](Value user) { return backends_[user.id] == backend; })) {
        backends_[id] = backend;
        if (!backend.empty()) join(id, users.front().id);
      }
    }
  }

  /// The operands that have the node's back end and branch but another group, the latest first.
  Values neighbours(uint32_t id) {
    if (backends_[id].empty()) return {};
    Values operands = fn_[{id}].operands;
    std::erase_if(operands, [&](Value operand) {
      return backends_[operand.id] != backends_[id] || branches_[operand.id] != branches_[id] ||
             groups_.find(operand.id) == groups_.find(id);
    });
    std::sort(operands.begin(), operands.end(), [&](Value a, Value b) {
      return std::pair(groups_.position(a.id), a) > std::pair(groups_.position(b.id), b);
    });
    return operands;
  }

  bool joinNeighbours() {
    bool joined = false;
    for (uint32_t id = 0; id < backends_.size(); ++id) {
      for (Value operand : neighbours(id)) joined = join(operand.id, id) || joined;
    }
    return joined;
  }

  /// The members of each group, producers first and otherwise in the function's order.
  std::vector<Values> groupsInOrder() {
    std::vector<Values> members(backends_.size());
    std::vector<size_t> waiting(backends_.size());
    for (uint32_t id = 0; id < backends_.size(); ++id) {
      const uint32_t group = groups_.find(id);
      members[group].push_back({id});
      for (Value operand : fn_[{id}].operands) waiting[group] += groups_.find(operand.id) != group;
    }
    std::priority_queue<Value, Values, std::greater<>> ready;
    for (uint32_t group = 0; group < members.size(); ++group) {
      if (!members[group].empty() && waiting[group] == 0) ready.push(members[group].front());
    }
    std::vector<Values> ordered;
    while (!ready.empty()) {
      const uint32_t group = groups_.find(ready.top().id);
      ready.pop();
      ordered.push_back(std::move(members[group]));
      for (Value member : ordered.back()) {
        for (Value user : users_[member.id]) {
          const uint32_t other = groups_.find(user.id);
          if (other != group && --waiting[other] == 0) ready.push(members[other].front());
        }
      }
    }
    return ordered;
  }

  /// Makes the function of `members`, calls it in `outer`, and gives their outputs their new values in `renamed`.
  FunctionRef callRegion(Builder& outer, const Values& members, const std::string& name, Values& renamed) {
    const uint32_t group = groups_.find(members.front().id);
    const Attrs attrs{{"Codegen", std::string(backends_[group])}, {"global_symbol", name}};
    Builder b(fn_.registry(), name, attrs, outer.loc());
    b.setLoc(outer.loc());
    std::unordered_map<uint32_t, Value> inside;
    Values arguments, outputs, results;
    for (Value member : members) {
      Node node = fn_[member];
      for (Value& operand : node.operands) {
        const auto [entry, isNew] = inside.try_emplace(operand.id);
        if (isNew && fn_[operand].kind == NodeKind::Constant) {
          entry->second = b.append(fn_[operand]);
        } else if (isNew) {
          entry->second = b.param(fmt::format("in{}", arguments.size()), fn_[operand].type);
          arguments.push_back(renamed[operand.id]);
        }
        operand = entry->second;
      }
      inside[member.id] = b.append(std::move(node));
      const Values& users = users_[member.id];
      if (member == fn_.result() ||
          std::any_of(users.begin(), users.end(), [&](Value user) { return groups_.find(user.id) != group; })) {
        outputs.push_back(member);
        results.push_back(inside[member.id]);
      }
    }
    FunctionRef region = b.finish(results.size() == 1 ? results.front() : b.tuple(results));
    const Value call = outer.call(region, std::move(arguments));
    for (size_t i = 0; i < outputs.size(); ++i) {
      renamed[outputs[i].id] = outputs.size() == 1 ? call : outer.field(call, static_cast<int>(i));
    }
    return region;
  }

  const Function& fn_;
  std::vector<Values> users_;
  GroupGraph groups_;
  std::vector<std::string_view> backends_;
  std::vector<uint32_t> branches_;
  /// The edges along which joining would have made a cycle.
  std::set<std::pair<uint32_t, uint32_t>> cycles_;
};

}  // namespace

Module partition(const Module& module, const PassContext& context) {
  std::set<std::string> names;
  for (const FunctionRef& fn : module.functions) names.insert(fn->name());
  std::map<std::string, int> counts;
  const auto nameFor = [&](std::string_view backend) {
    int& count = counts[std::string(backend)];
    for (;;) {
      std::string name = fmt::format("{}_{}", backend, count++);
      if (names.insert(name).second) return name;
    }
  };

  std::vector<FunctionRef> regions;
  Module result = passes::mapOpenFunctions(module, context, [&](const FunctionRef& fn) {
    const bool hasComposite =
        std::any_of(fn->nodes().begin(), fn->nodes().end(), [](const Node& node) { return !backendOf(node).empty(); });
    if (!hasComposite || fn->attrs().find("Primitive")) return fn;
    Partitioner partitioner(*fn);
    if (context.remarks) partitioner.explain(*context.remarks);
    return partitioner.lift(nameFor, regions);
  });
  if (regions.empty()) return result;

  for (const FunctionRef& region : regions) {
    passes::remark(context, "partition", region->loc(), "ends the region @{}", region->name());
  }
  // Lists the global functions again, callees first.
  std::vector<FunctionRef> functions;
  mapFunctions(result, [&](const FunctionRef& fn) {
    if (!fn->name().empty()) functions.push_back(fn);
    return fn;
  });
  result.functions = std::move(functions);
  return result;
}

}  // namespace irc
