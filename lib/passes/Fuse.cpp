#include "Fuse.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <utility>

#include "Common.h"
#include "Expand.h"
#include "FusionPlan.h"
#include "irc/ir/Builder.h"

namespace irc {
namespace {

using passes::FusionPlan;
using passes::Role;

/// Builds the function that a plan describes.
class Emitter {
 public:
  Emitter(const Function& fn, FusionPlan plan)
      : fn_(fn),
        plan_(std::move(plan)),
        outer_(fn.registry(), fn.name(), fn.attrs(), fn.loc()),
        outerValues_(fn.nodes().size()),
        innerValues_(fn.nodes().size()),
        seenBy_(fn.nodes().size(), SIZE_MAX),
        stored_(fn.nodes().size()),
        fields_(fn.nodes().size()) {}

  FunctionRef run() {
    for (uint32_t id = 0; id < fn_.nodes().size(); ++id) {
      const Node& node = fn_.nodes()[id];
      stored_[id] = plan_.places[id].needed;
      if (role({id}) == Role::Field) fields_[node.operands[0].id].push_back({id});
      if (node.kind == NodeKind::Param) {
        outer_.setLoc(node.loc);
        outerValues_[id] = outer_.param(node.name, node.type);
      } else if (node.kind == NodeKind::Constant) {
        outerValues_[id] = outer_.append(node);
      }
    }
    std::vector<Contents> groups(plan_.steps.size());
    for (size_t step = 0; step < groups.size(); ++step) {
      if (role(plan_.steps[step][0]) == Role::Member) groups[step] = contentsOf(step);
    }
    for (size_t step = 0; step < groups.size(); ++step) {
      if (groups[step].nodes.empty()) {
        emitOutside(plan_.steps[step][0]);
      } else {
        emitGroup(groups[step]);
      }
    }
    return outer_.finish(outerValues_[fn_.result().id]);
  }

 private:
  struct Contents {
    Values nodes;
    Values inputs;
  };

  Role role(Value value) const { return plan_.places[value.id].role; }

  /// Also marks what the group reads as stored.
  Contents contentsOf(size_t step) {
    Contents contents;
    for (const Value member : plan_.steps[step]) {
      contents.nodes.push_back(member);
      contents.nodes.insert(contents.nodes.end(), fields_[member.id].begin(), fields_[member.id].end());
    }
    for (const Value value : contents.nodes) seenBy_[value.id] = step;
    for (size_t next = 0; next < contents.nodes.size(); ++next) {
      for (const Value operand : fn_[contents.nodes[next]].operands) {
        if (std::exchange(seenBy_[operand.id], step) == step) continue;
        if (role(operand) == Role::Copied) {
          contents.nodes.push_back(operand);
        } else {
          stored_[operand.id] = true;
        }
      }
    }
    std::sort(contents.nodes.begin(), contents.nodes.end());
    // Parameters go in order of first use.
    for (const Value value : contents.nodes) seenBy_[value.id] = SIZE_MAX;
    for (const Value value : contents.nodes) {
      for (const Value operand : fn_[value].operands) {
        if (std::exchange(seenBy_[operand.id], SIZE_MAX) == step) contents.inputs.push_back(operand);
      }
    }
    return contents;
  }

  static Node renamed(Node node, const Values& values) {
    for (Value& operand : node.operands) operand = values[operand.id];
    return node;
  }

  void emitOutside(Value value) {
    const Node& node = fn_[value];
    if (node.kind == NodeKind::Param || node.kind == NodeKind::Constant) return;
    outerValues_[value.id] =
        passes::isFusionBarrier(node) ? outerValues_[node.operands[0].id] : outer_.append(renamed(node, outerValues_));
  }

  void emitGroup(const Contents& contents) {
    Values results;
    std::copy_if(contents.nodes.begin(), contents.nodes.end(), std::back_inserter(results),
                 [&](Value value) { return role(value) != Role::Copied && stored_[value.id]; });
    const SourceLoc& loc = fn_[results.back()].loc;
    Builder inner(fn_.registry(), {}, {{"Primitive", 1}}, loc);
    inner.setLoc(loc);
    Values arguments;
    for (const Value input : contents.inputs) {
      innerValues_[input.id] = inner.param(fmt::format("p{}", arguments.size()), fn_[input].type);
      arguments.push_back(outerValues_[input.id]);
    }
    for (const Value value : contents.nodes) innerValues_[value.id] = inner.append(renamed(fn_[value], innerValues_));
    Values innerResults;
    for (const Value result : results) innerResults.push_back(innerValues_[result.id]);
    const bool isSingle = results.size() == 1;
    FunctionRef group = inner.finish(isSingle ? innerResults[0] : inner.tuple(innerResults));

    outer_.setLoc(loc);
    const Value call = outer_.call(std::move(group), std::move(arguments));
    for (size_t i = 0; i < results.size(); ++i) {
      const Node& result = fn_[results[i]];
      outer_.setLoc(result.loc);
      outerValues_[results[i].id] = isSingle ? call : outer_.field(call, static_cast<int>(i));
      outer_.setName(outerValues_[results[i].id], result.name);
    }
  }

  const Function& fn_;
  FusionPlan plan_;
  Builder outer_;
  /// By node of `fn_`.
  Values outerValues_;
  Values innerValues_;
  std::vector<size_t> seenBy_;
  std::vector<bool> stored_;
  std::vector<Values> fields_;
};

}  // namespace

Module fuseOps(const Module& module, const PassContext& context) {
  passes::StructureCache structures(module.registry);
  return passes::mapOpenFunctions(module, context, [&](const FunctionRef& fn) {
    const bool hasOperators =
        std::any_of(fn->nodes().begin(), fn->nodes().end(), [](const Node& node) { return node.kind == NodeKind::Op; });
    if (!hasOperators || fn->attrs().find("Primitive") != nullptr) return fn;
    const FunctionRef plain = passes::expandSetters(fn);
    return Emitter(*plain, passes::planFusion(*plain, structures, context)).run();
  });
}

}  // namespace irc
