#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "Text.h"
#include "ir/SetExtents.h"
#include "irc/inspect/Compilation.h"
#include "support/Terminal.h"

namespace irc::inspect {
namespace {

/// Longer lines are broken. A sentence gets more room, so that a search finds most of them whole.
constexpr size_t kScheduleColumns = 120;
constexpr size_t kSentenceColumns = 160;

/// `text` in lines of up to `columns`, of which the first already has `used`. It breaks at spaces outside brackets.
std::string wrapped(std::string_view text, size_t used, size_t columns) {
  constexpr std::string_view kBreak = "\n        ";
  std::string lines;
  int depth = 0;
  for (size_t start = 0, end = 0; end <= text.size(); ++end) {
    if (end < text.size()) depth += text[end] == '(' ? 1 : text[end] == ')' ? -1 : 0;
    if (end < text.size() && (text[end] != ' ' || depth > 0)) continue;
    const bool breaks = start > 0 && used + end - start > columns;
    if (start > 0) lines += breaks ? kBreak : " ";
    lines += text.substr(start, end - start);
    used = (breaks ? kBreak.size() - 1 : used) + end - start + 1;
    start = end + 1;
  }
  return lines;
}

/// Such as "0, 1, 5..9".
std::string numberList(const std::vector<int>& numbers) {
  constexpr size_t kShortestRange = 4;
  std::vector<std::string> parts;
  for (size_t first = 0, end = 0; first < numbers.size(); first = end) {
    for (end = first + 1; end < numbers.size() && numbers[end] == numbers[end - 1] + 1;) ++end;
    if (end - first < kShortestRange) end = first + 1;
    parts.push_back(end == first + 1 ? fmt::to_string(numbers[first])
                                     : fmt::format("{}..{}", numbers[first], numbers[end - 1]));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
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

bool steers(const loop::Launch& launch) { return launch.control != loop::Launch::Control::None; }

/// A kernel's schedule, or what a launch that steers the others does.
std::string scheduleText(const loop::Launch& launch) {
  switch (launch.control) {
    case loop::Launch::Control::SetExtent: return fmt::format("sets the extent {}", launch.extent);
    case loop::Launch::Control::Jump: return fmt::format("goes on at {}", launch.target);
    case loop::Launch::Control::JumpUnless:
      return fmt::format("goes on at {} unless its condition holds", launch.target);
    default: return launch.schedule;
  }
}

/// What each call is checked for, without the guards that lowering adds to it.
std::vector<Requirement> requirementsOf(const Compilation& compilation) {
  std::vector<Requirement> all;
  std::set<std::string> seen;
  for (Requirement each : compilation.program().requirements) {
    ExtentValues guards;
    for (const Extent& name : (each.condition.left() + each.condition.right()).names()) {
      if (name.name().starts_with("guard.")) guards.emplace(name.name(), 1);
    }
    each.condition = each.condition.with(guards);
    if (seen.insert(each.condition.str()).second) all.push_back(std::move(each));
  }
  return all;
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
    explainExtents();
    const Machine& target = compilation_.target();
    const auto kernels = std::ssize(launches_) - std::ranges::count_if(launches_, steers);
    if (!compilation_.isLowered()) return text_ + "\nNo kernels: the data of some constants is missing.\n";
    return fmt::format("{}\n{} kernel{}, for {} with {} thread{}.\n", text_, kernels, kernels == 1 ? "" : "s",
                       target.cpu, target.threads, target.threads == 1 ? "" : "s");
  }

 private:
  void heading(const std::string& name, const std::string& rest) {
    text_ += fmt::format("{}{}\n", paint(printable(name) + ":", "1", colour_), rest);
  }

  std::string label(const std::string& topic) const { return "    " + paint(printable(topic) + ":", "36", colour_); }

  std::string detail(const std::string& topic, const std::string& message) const {
    return fmt::format("{} {}\n", label(topic), wrapped(printable(message), topic.size() + 6, kSentenceColumns));
  }

  /// A schedule that does not fit beside its kernel's name has a line for each loop nest.
  std::string newSchedule(int number) {
    if (!shown_.insert(number).second) return {};
    const loop::Launch& launch = launches_[number];
    const std::string topic = fmt::format("{} {} ({})", steers(launch) ? "step" : "kernel", number, launch.name);
    const std::string schedule = printable(scheduleText(launch));
    if (topic.size() + 6 + schedule.size() <= kScheduleColumns) return detail(topic, schedule);
    std::string lines = label(topic) + "\n";
    for (std::string_view rest = schedule; !rest.empty();) {
      const size_t tasks = rest.find(": ");
      const size_t nest = std::min(rest.find("; "), rest.size());
      lines += fmt::format("      {}\n", wrapped(rest.substr(0, tasks < nest ? tasks + 1 : nest), 6, kScheduleColumns));
      rest.remove_prefix(std::min(std::min(tasks, nest) + 2, rest.size()));
    }
    return lines;
  }

  void explainExtents() {
    const ExtentValues open = namedExtents(compilation_.finalGraph());
    if (open.empty()) return;
    heading("(open extents)", "");
    const ExtentValues byData = extentsSetIn(compilation_.finalGraph());
    for (const auto& [name, extent] : open) {
      text_ += detail(name, fmt::format("{}one compile serves {}..{}, and is planned for {}",
                                        byData.contains(name) ? "set by the data; " : "", extent.min(), extent.max(),
                                        extent.typical()));
    }
    for (const Requirement& each : requirementsOf(compilation_))
      text_ += detail("checked at each call", fmt::format("{}, for {}", each.condition.str(), lineName(each.loc)));
  }

  void explain(const Place& place) {
    if (const std::string operators = printable(operatorsText(place)); !operators.empty()) {
      const std::vector<int>& launches = place.launches;
      const std::string kernels = wrapped((launches.size() == 1 ? "kernel " : "kernels ") + numberList(launches),
                                          operators.size() + 6, kScheduleColumns);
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
    kernels.push_back({{"name", launch.name}, {"operators", std::move(operators)}, {"schedule", scheduleText(launch)}});
  }
  Json extents = Json::array();
  for (const auto& [name, extent] : namedExtents(compilation.finalGraph()))
    extents.push_back({{"name", name}, {"min", extent.min()}, {"max", extent.max()}, {"typical", extent.typical()}});
  Json requirements = Json::array();
  for (const Requirement& each : requirementsOf(compilation))
    requirements.push_back({{"condition", each.condition.str()}, {"message", each.message}, {"line", each.loc.line()}});
  const Json all = {{"cpu", compilation.target().cpu}, {"threads", compilation.target().threads},
                    {"places", std::move(places)},     {"kernels", std::move(kernels)},
                    {"extents", std::move(extents)},   {"requirements", std::move(requirements)}};
  return all.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace irc::inspect
