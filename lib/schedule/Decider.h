#pragma once

#include <span>
#include <string>
#include <vector>

#include "irc/loop/Program.h"
#include "stage/Stages.h"

/// Every choice of the schedule takes three steps: a search enumerates options and costs them, the `Decider` picks
/// one, and that one is applied. Only the last step changes anything.
namespace irc::schedule {

// Scheduling speaks of stages in every line.
using namespace plan;

/// How many options a search keeps.
inline constexpr size_t kMostOptions = 5;

/// Inserts `option` by its `cycles` into a list of the best few. Equal costs mostly mean equal code, so it skips those.
template <typename Option>
void keepIfGood(std::vector<Option>& best, Option option) {
  auto place = best.begin();
  while (place != best.end() && place->cycles < option.cycles) ++place;
  if (place != best.end() && place->cycles == option.cycles) return;
  best.insert(place, std::move(option));
  if (best.size() > kMostOptions) best.pop_back();
}

/// Such as "conv2d_bias_add_relu".
std::string kernelName(const std::vector<Origin>& origins);

class Decider {
 public:
  explicit Decider(const Choices& choices) : choices_(choices) {}

  /// Of `options`, which are best first and have a `text()`: the one that the choices name, or else the first.
  template <typename Option>
  Option pick(const char* topic, const Graph& graph, std::span<const Stage> stages, std::vector<Option> options) {
    std::vector<std::string> texts;
    for (const Option& option : options) texts.push_back(option.text());
    return std::move(options[decide(topic, graph, stages, std::move(texts))]);
  }

  std::vector<Decision> takeDecisions() { return std::move(decisions_); }

 private:
  size_t decide(const char* topic, const Graph& graph, std::span<const Stage> stages, std::vector<std::string> options);

  const Choices& choices_;
  std::vector<Decision> decisions_;
};

}  // namespace irc::schedule
