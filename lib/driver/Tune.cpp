#include <algorithm>
#include <chrono>
#include <set>

#include "Ranges.h"
#include "Timed.h"
#include "codegen/Target.h"
#include "interp/MatchExtents.h"
#include "ir/MissingConstants.h"
#include "irc/driver/Compiler.h"
#include "irc/ir/Builder.h"
#include "irc/ir/Signature.h"

namespace irc {
namespace {

/// An option wins only if it takes at most this share of the time, which is beyond the noise.
constexpr double kWinningShare = 0.97;
/// A question is not worth a round if its kernels take less of a call than this.
constexpr double kLeastShareOfCall = 0.005;

bool overlap(const std::vector<Origin>& a, const std::vector<Origin>& b) {
  return std::ranges::find_first_of(a, b) != a.end();
}

double median(std::vector<double> values) {
  std::ranges::nth_element(values, values.begin() + std::ssize(values) / 2);
  return values[values.size() / 2];
}

/// The model, compiled with some choices.
struct Candidate {
  Choices choices;
  std::vector<Decision> decisions;
  Executable code;
};

/// One option, and the operators whose kernels it changes.
struct Trial {
  std::string question;
  std::string option;
  std::vector<Origin> origins;
};

/// Calls of two candidates in turn, so that a change in the machine's speed hits both alike.
class Race {
 public:
  Race(const Candidate& first, const Candidate& second, std::span<const Tensor> inputs, double seconds) {
    constexpr size_t kFewestTurns = 5;
    constexpr size_t kMostTurns = 201;
    const std::vector<Tensor> outputs = first.code.run(inputs);
    const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
    while (calls_[0].size() < kFewestTurns ||
           (calls_[0].size() < kMostTurns && std::chrono::steady_clock::now() < end)) {
      for (const size_t side : {0, 1}) {
        const Executable& code = side == 0 ? first.code : second.code;
        code.run(inputs, outputs);  // Brings its own weights back into the caches.
        calls_[side].push_back(code.profile(inputs, outputs));
      }
    }
  }

  /// Of the kernels of `origins`, or of all.
  double microseconds(size_t side, const std::vector<Origin>* origins = nullptr) const {
    std::vector<double> times;
    for (const Call& call : calls_[side]) times.push_back(timeOf(call, origins));
    return median(std::move(times));
  }

  /// Whether the second candidate clearly takes less time than the first, and does so in most turns.
  bool secondWins(double share, const std::vector<Origin>* origins = nullptr) const {
    std::vector<double> ratios;
    for (size_t turn = 0; turn < calls_[0].size(); ++turn)
      ratios.push_back(timeOf(calls_[1][turn], origins) / std::max(timeOf(calls_[0][turn], origins), 1e-3));
    std::ranges::sort(ratios);
    return ratios[ratios.size() / 2] < share && ratios[ratios.size() * 3 / 4] < 1;
  }

 private:
  using Call = std::vector<LaunchProfile>;

  static double timeOf(const Call& call, const std::vector<Origin>* origins) {
    double total = 0;
    for (const LaunchProfile& launch : call) {
      if (origins == nullptr || overlap(launch.origins, *origins)) total += launch.microseconds;
    }
    return total;
  }

  std::vector<Call> calls_[2];
};

/// Each round tries one more option for as many questions as do not share a kernel.
class Tuner {
 public:
  Tuner(const Function& fn, schedule::LowerOptions options, std::span<const Tensor> inputs)
      : fn_(fn), options_(std::move(options)), inputs_(inputs) {}

  Tuning run() {
    constexpr double kRoundSeconds = 0.5;
    constexpr double kFinalSeconds = 3;
    constexpr double kLeastGain = 0.01;
    const Candidate original = compile({});
    Candidate best = original;
    std::vector<LaunchProfile> launches;
    for (int call = 0; call < 3; ++call) launches = best.code.profile(inputs_, best.code.run(inputs_));
    for (std::vector<Trial> trials; !(trials = nextTrials(best, launches)).empty();) {
      Choices tried = best.choices;
      for (const Trial& trial : trials) tried[trial.question] = trial.option;
      const Race race(best, compile(tried), inputs_, kRoundSeconds);
      Choices winners = best.choices;
      for (const Trial& trial : trials) {
        if (race.secondWins(kWinningShare, &trial.origins)) winners[trial.question] = trial.option;
      }
      if (winners != best.choices) best = compile(winners);
    }
    const Race race(original, best, inputs_, kFinalSeconds);
    const bool gains = !best.choices.empty() && race.secondWins(1 - kLeastGain);
    return {gains ? best.choices : Choices(), optionsTried_, race.microseconds(0), race.microseconds(gains ? 1 : 0)};
  }

 private:
  /// Keeps only the choices that still overrule the cost model, since one may remove another's question.
  Candidate compile(Choices choices) {
    options_.choices = std::move(choices);
    loop::Program program = schedule::lower(fn_, options_);
    std::vector<Decision> decisions = std::move(program.decisions);
    Choices used;
    for (const Decision& decision : decisions) {
      if (decision.taken > 0) used[decision.question] = decision.options[decision.taken];
    }
    return {used, std::move(decisions), Executable::compile(std::move(program), Signature::of(fn_), options_.target)};
  }

  std::vector<Trial> nextTrials(const Candidate& best, const std::vector<LaunchProfile>& launches) {
    double whole = 0;
    for (const LaunchProfile& launch : launches) whole += launch.microseconds;
    std::vector<Trial> trials;
    std::vector<bool> isTaken(launches.size());
    for (const Decision& decision : best.decisions) {
      seen_.emplace(decision.question, decision.options[decision.taken]);
      const auto option = std::ranges::find_if(
          decision.options, [&](const std::string& each) { return !seen_.contains({decision.question, each}); });
      if (option == decision.options.end()) continue;
      Trial trial{decision.question, *option, {}};
      for (const Decision& other : best.decisions) {
        if (other.question == decision.question)
          trial.origins.insert(trial.origins.end(), other.origins.begin(), other.origins.end());
      }
      std::vector<size_t> affected;
      double time = 0;
      for (size_t i = 0; i < launches.size(); ++i) {
        if (!overlap(launches[i].origins, trial.origins)) continue;
        affected.push_back(i);
        time += launches[i].microseconds;
      }
      if (time < kLeastShareOfCall * whole || std::ranges::any_of(affected, [&](size_t i) { return isTaken[i]; }))
        continue;
      for (const size_t i : affected) isTaken[i] = true;
      seen_.emplace(trial.question, trial.option);
      ++optionsTried_;
      trials.push_back(std::move(trial));
    }
    return trials;
  }

  const Function& fn_;
  schedule::LowerOptions options_;
  std::span<const Tensor> inputs_;
  std::set<std::pair<std::string, std::string>> seen_;
  int optionsTried_ = 0;
};

}  // namespace

Tuning Compiler::tune(Module module, std::span<const Tensor> inputs) const {
  schedule::LowerOptions options = lowerOptions();
  codegen::requireHostRuns(options.target);
  options.dump = nullptr;
  options.remarks = nullptr;
  const auto tuneFor = [&](Module sized) {
    const FunctionRef fn = optimisedEntry(std::move(sized));
    requireConstants(*fn);
    options.states = statesOf(*fn);
    return timed(observer_, "tune", [&] { return Tuner(*fn, options, inputs).run(); });
  };
  if (!hasOpenInputs(*entry(module))) return tuneFor(std::move(module));

  const std::vector<TensorSpec> declared = Signature::of(*entry(module)).inputs;
  const ExtentValues seen = matchExtents(declared, inputs);
  for (ExtentValues ranges = generousRanges(declared, stateNamesOf(*entry(module)), seen);;) {
    try {
      return tuneFor(compilerStep([&] { return bindExtents(module, narrowedByRequirements(*entry(module), ranges)); }));
    } catch (const NeedsFixedExtent& need) {
      const ExtentValues before = ranges;
      for (const std::string& name : need.cause().names()) {
        if (seen.contains(name)) ranges[name] = seen.at(name);
      }
      if (ranges == before) throw;
      module = withState(module, entry(module), {});
    }
  }
}

}  // namespace irc
