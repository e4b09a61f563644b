#include "irc/inspect/Compilation.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <set>
#include <tuple>

#include "Graphs.h"
#include "irc/driver/Timed.h"
#include "irc/inspect/Text.h"
#include "irc/support/Terminal.h"

namespace irc::inspect {
namespace {

bool hasAllConstants(const Function& fn) {
  bool complete = true;
  forEachNode(fn, [&](const Node& node) { complete &= node.kind != NodeKind::Constant || node.constant.defined(); });
  return complete;
}

/// `FILE:LINE`, or the name of a place without text.
std::string lineName(const SourceLoc& loc) {
  if (!loc) return "(no place in the source)";
  return loc.line() == 0 ? loc.str() : fmt::format("{}:{}", loc.source->name, loc.line());
}

std::string lineText(const SourceLoc& loc) {
  constexpr size_t kLongest = 140;
  if (loc.line() == 0) return {};
  std::string_view text = loc.source->text;
  text.remove_prefix(text.rfind('\n', loc.offset) + 1);
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return shortened(text.substr(0, text.find_first_of("\r\n")), kLongest);
}

std::string operatorsText(const Place& place) {
  std::string text = fmt::format("{}", fmt::join(place.written.empty() ? place.compiled : place.written, ", "));
  const bool changed = !place.written.empty() && !place.compiled.empty() && place.compiled != place.written;
  return changed ? fmt::format("{}, now {}", text, fmt::join(place.compiled, ", ")) : text;
}

/// Writes the explanation. A kernel's schedule is given where the kernel first appears.
class Explainer {
 public:
  Explainer(const Compilation& compilation, bool colour)
      : compilation_(compilation), launches_(compilation.program().launches), colour_(colour) {}

  std::string run() {
    std::string line;
    for (const Place& place : compilation_.places()) {
      if (std::string name = lineName(place.loc); name != line) {
        const std::string code = lineText(place.loc);
        heading(name, code.empty() ? "" : " " + highlight(code, colour_));
        line = std::move(name);
      }
      explain(place);
    }
    if (shown_.size() < launches_.size()) heading("(no operator)", "");
    for (int launch = 0; launch < std::ssize(launches_); ++launch) {
      text_ += newSchedule(launch);
    }
    const plan::Target& target = compilation_.target();
    if (!compilation_.isLowered()) return text_ + "\nNo kernels: the data of some constants is missing.\n";
    return fmt::format("{}\n{} kernel{}, for {} with {} thread{}.\n", text_, launches_.size(),
                       launches_.size() == 1 ? "" : "s", target.cpu, target.threads, target.threads == 1 ? "" : "s");
  }

 private:
  void heading(const std::string& name, const std::string& rest) {
    text_ += fmt::format("{}{}\n", paint(printable(name) + ":", "1", colour_), rest);
  }

  std::string detail(const std::string& topic, const std::string& message) const {
    return fmt::format("    {} {}\n", paint(printable(topic) + ":", "36", colour_), printable(message));
  }

  std::string newSchedule(int launch) {
    if (!shown_.insert(launch).second) return {};
    return detail(fmt::format("kernel {} ({})", launch, launches_[launch].name), launches_[launch].schedule);
  }

  void explain(const Place& place) {
    if (const std::string operators = printable(operatorsText(place)); !operators.empty()) {
      const std::vector<int>& launches = place.launches;
      const std::string kernels =
          fmt::format("kernel{} {}", launches.size() == 1 ? "" : "s", fmt::join(launches, ", "));
      text_ +=
          fmt::format("  {} -> {}\n", operators,
                      launches.empty() ? printable(whyNoKernel(compilation_, place)) : paint(kernels, "32", colour_));
    }
    for (const Remark& remark : place.remarks) text_ += detail(remark.topic, remark.message);
    for (const int launch : place.launches) text_ += newSchedule(launch);
  }

  const Compilation& compilation_;
  const std::vector<loop::Launch>& launches_;
  bool colour_;
  std::set<int> shown_;
  std::string text_;
};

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
  history_ = History::record(compiler, std::move(module));
  options.remarks = &history_.remarks;
  options.dump = [&, earlier = options.dump](const std::string& step, const std::string& text) {
    if (earlier) earlier(step, text);
    stages_.emplace_back(step, text);
  };
  if (hasAllConstants(finalGraph())) {
    program_ = timed(compiler.observer(), "lower", [&] { return schedule::lower(finalGraph(), options); });
  }
  followOperators();
  assignLaunches();
  std::set<std::tuple<Key, std::string_view, std::string_view>> said;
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
  std::map<std::pair<Key, std::string>, const Function*> called;
  forEachNode(finalGraph(), [&](const Node& node) {
    if (node.callee) called[{keyOf(node.loc), "@" + node.callee->name()}] = node.callee.get();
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

std::string whyNoKernel(const Compilation& compilation, const Place& place) {
  if (!place.launches.empty()) return {};
  if (place.removedBy == "fold-constants") return "no kernel: computed at compile time";
  if (!place.removedBy.empty())
    return fmt::format("no kernel: {} merged it into another or removed it", place.removedBy);
  return compilation.isLowered() ? "no kernel: a call has nothing left to compute for it" : "not compiled";
}

std::string explanation(const Compilation& compilation, bool colour) { return Explainer(compilation, colour).run(); }

std::string explanationJson(const Compilation& compilation) {
  using Json = nlohmann::ordered_json;
  Json places = Json::array();
  for (const Place& place : compilation.places()) {
    Json remarks = Json::array();
    for (const Remark& remark : place.remarks)
      remarks.push_back({{"topic", remark.topic}, {"message", remark.message}});
    places.push_back({{"source", place.loc ? place.loc.source->name : ""},
                      {"line", place.loc.line()},
                      {"column", place.loc.column()},
                      {"operators", place.written},
                      {"compiled_as", place.compiled},
                      {"removed_by", place.removedBy.empty() ? Json() : Json(place.removedBy)},
                      {"kernels", place.launches},
                      {"remarks", std::move(remarks)}});
  }
  Json kernels = Json::array();
  for (const loop::Launch& launch : compilation.program().launches) {
    Json operators = Json::array();
    for (const loop::Origin& origin : launch.origins) operators.push_back(origin.op);
    kernels.push_back({{"name", launch.name}, {"operators", std::move(operators)}, {"schedule", launch.schedule}});
  }
  const Json all = {{"cpu", compilation.target().cpu},
                    {"threads", compilation.target().threads},
                    {"places", std::move(places)},
                    {"kernels", std::move(kernels)}};
  return all.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace irc::inspect
