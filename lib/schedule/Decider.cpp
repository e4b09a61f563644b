#include "Decider.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "stage/Contractions.h"
#include "support/Polling.h"

namespace irc::schedule {

std::string kernelName(const std::vector<Origin>& origins) {
  constexpr size_t kMostParts = 4;
  std::vector<std::string> parts;
  for (const Origin& origin : origins) {
    std::string part = origin.op.substr(origin.op.starts_with("nn.") ? 3 : 0);
    std::replace_if(part.begin(), part.end(), [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
    if (parts.size() < kMostParts && std::find(parts.begin(), parts.end(), part) == parts.end()) parts.push_back(part);
  }
  std::string name;
  for (const std::string& part : parts) name += (name.empty() ? "" : "_") + part;
  return name.empty() ? "copy" : name;
}

size_t Decider::decide(const char* topic, const Graph& graph, std::span<const Stage> stages,
                       std::vector<std::string> options) {
  pollForStop();
  if (options.size() == 1 || graph.isKnown(stages[0])) return 0;
  Stage all;
  std::vector<std::string> shapes;
  for (const Stage& stage : stages) {
    all.addOrigins(stage.origins);
    const std::vector<Reduction> sums = reductionsOf(graph, stage);
    shapes.push_back(shapeText(typicalShape(stage.axes)) +
                     (sums.empty() ? "" : " over " + shapeText(typicalShape(sums[0].axes))));
  }
  Decision decision{fmt::format("{} of {} {}", topic, kernelName(all.origins), fmt::join(shapes, ", ")),
                    std::move(options), 0, std::move(all.origins)};
  if (const auto given = choices_.find(decision.question); given != choices_.end()) {
    const auto found = std::ranges::find(decision.options, given->second);
    if (found != decision.options.end()) decision.taken = found - decision.options.begin();
  }
  return decisions_.emplace_back(std::move(decision)).taken;
}

}  // namespace irc::schedule
