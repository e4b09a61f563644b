#include "irc/inspect/Compilation.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "Graphs.h"
#include "driver/State.h"
#include "driver/Timed.h"

namespace irc::inspect {
namespace {

bool hasAllConstants(const Function& fn) {
  bool complete = true;
  forEachNode(fn, [&](const Node& node) { complete &= node.kind != NodeKind::Constant || node.constant.defined(); });
  return complete;
}

}  // namespace

History History::record(Compiler compiler, Module module) {
  History history;
  // Passes add and remove functions, which could change the default entry.
  const std::string entry = compiler.entry(module)->name();
  Observer& observer = compiler.observer();
  Remarks* const wanted = std::exchange(observer.remarks, &history.remarks);
  observer.graph = [&, earlier = observer.graph](const std::string& pass, const Module& result) {
    if (earlier) earlier(pass, result);
    history.steps.push_back({pass, result, result.entry(entry)});
  };
  compiler.optimise(std::move(module));
  if (wanted) wanted->insert(wanted->end(), history.remarks.begin(), history.remarks.end());
  return history;
}

Compilation::Compilation(const Compiler& compiler, Module module) {
  schedule::LowerOptions options = compiler.lowerOptions();
  target_ = options.target;
  history_ = History::record(compiler, compiler.settleExtents(std::move(module)));
  options.remarks = &history_.remarks;
  options.states = statesOf(finalGraph());
  options.dump = [&, earlier = options.dump](const std::string& step, const std::string& text) {
    if (earlier) earlier(step, text);
    stages_.emplace_back(step, text);
  };
  if (hasAllConstants(finalGraph())) {
    program_ = timed(compiler.observer(), "lower", [&] { return schedule::lower(finalGraph(), options); });
  }
  followOperators();
  assignLaunches();
  std::set<std::tuple<PlaceKey, std::string_view, std::string_view>> said;
  for (const Remark& remark : history_.remarks) {
    if (said.emplace(keyOf(remark.loc), remark.topic, remark.message).second)
      place(remark.loc).remarks.push_back(remark);
  }
  sortPlaces();
}

Place& Compilation::place(const SourceLoc& loc) {
  const auto [entry, isNew] = positions_.try_emplace(keyOf(loc), places_.size());
  if (isNew) places_.push_back({loc});
  return places_[entry->second];
}

const Place* Compilation::placeAt(const SourceLoc& loc) const {
  const auto found = positions_.find(keyOf(loc));
  return found == positions_.end() ? nullptr : &places_[found->second];
}

void Compilation::followOperators() {
  const std::vector<History::Step>& steps = history_.steps;
  for (size_t i = 0; i < steps.size(); ++i) {
    forEachNode(*steps[i].entry, [&](const Node& node) {
      const std::string name = operatorName(node);
      if (name.empty()) return;
      Place& at = place(node.loc);
      if (i == 0) addOnce(at.written, name);
      if (i + 1 == steps.size()) addOnce(at.compiled, name);
      // The last step that still has the operator has the last word.
      at.removedBy = i + 1 < steps.size() ? steps[i + 1].name : "";
    });
  }
}

void Compilation::assignLaunches() {
  // External code stands for all the operators of the function that it replaces.
  std::map<std::pair<PlaceKey, std::string>, const Function*> called;
  forEachNode(finalGraph(), [&](const Node& node) {
    if (node.kind == NodeKind::Call) called[{keyOf(node.loc), "@" + node.callee->name()}] = node.callee.get();
  });
  for (int launch = 0; launch < std::ssize(program_.launches); ++launch) {
    const auto add = [&](const SourceLoc& loc) {
      std::vector<int>& launches = place(loc).launches;
      if (launches.empty() || launches.back() != launch) launches.push_back(launch);
    };
    for (const loop::Origin& origin : program_.launches[launch].origins) {
      const auto region = called.find({keyOf(origin.loc), origin.op});
      if (region == called.end()) {
        add(origin.loc);
        continue;
      }
      forEachNode(*region->second, [&](const Node& node) {
        if (!operatorName(node).empty()) add(node.loc);
      });
    }
  }
}

void Compilation::sortPlaces() {
  // Sources keep the order in which they were met: each node of an ONNX model is one.
  std::map<const Source*, size_t> ranks;
  for (const Place& each : places_) ranks.try_emplace(each.loc.source.get(), ranks.size());
  std::vector<std::tuple<size_t, int, size_t>> order;
  for (const Place& each : places_) order.emplace_back(ranks.at(each.loc.source.get()), each.loc.line(), order.size());
  std::sort(order.begin(), order.end());
  std::vector<Place> sorted;
  for (const auto& [rank, line, position] : order) {
    positions_[keyOf(places_[position].loc)] = sorted.size();
    sorted.push_back(std::move(places_[position]));
  }
  places_ = std::move(sorted);
}

}  // namespace irc::inspect
