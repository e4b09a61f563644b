#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <exception>
#include <string>

#include "Checks.h"
#include "Shrink.h"
#include "inspect/Course.h"
#include "irc/interp/Interpreter.h"
#include "irc/support/TensorFile.h"
#include "irc/text/Printer.h"
#include "support/Files.h"

namespace irc::differential {
namespace {

/// How many graphs go between two lines of progress.
constexpr uint64_t kBatch = 250;

struct Options {
  uint64_t first = 0;
  uint64_t count = 100;
  int maxFailures = 10;
  std::string folder = ".";
  bool shrinks = true;
  bool prints = false;
  CheckOptions checks;
};

/// Writes what `irc run` needs to repeat a failure.
void save(const Case& test, const Failure& failure, const std::string& stem) {
  writeFile(stem + ".relay", fmt::format("// Fails: {}\n{}", failure.check, printRelay(test.module)));
  NamedTensors inputs;
  const std::vector<Tensor> call = callsOf(test).at(failure.call);
  for (const Value param : test.main().params()) inputs[test.main()[param].name] = call[param.id];
  writeNpz(stem + ".in.npz", inputs);
  fmt::print("  irc run {0}.relay --inputs {0}.in.npz", stem);
  // Without a range, the inputs would fix the extent.
  const ExtentValues ranges = namedExtents(test.main());
  for (const auto& [name, value] : inspect::extentsOfInputs(test.main(), call))
    fmt::print(" --shape {}={}..{}", name, ranges.at(name).min(), ranges.at(name).max());
  if (failure.check != "interpreter") {
    NamedTensors outputs;
    for (const Tensor& output : interpret(test.main(), call))
      outputs.emplace(fmt::format("out{}", outputs.size()), output);
    writeNpz(stem + ".want.npz", outputs);
    fmt::print(" --expect {}.want.npz", stem);
  }
  const size_t target = failure.check.find(" --cpu");
  fmt::print("{}\n", target == std::string::npos ? "" : failure.check.substr(target));
}

void report(Failure failure, const Options& options) {
  fmt::print("seed {}: {}: {}\n", failure.seed, failure.check, failure.message);
  if (failure.check == kGenerating) return;
  Case test = options.checks.caseOf(failure.seed);
  // Shrinking runs the interpreter in this process.
  if (options.shrinks && failure.check != "interpreter") {
    CheckOptions checks = options.checks;
    checks.only = failure.check;
    test = shrink(std::move(test), [&](const Case& smaller) {
      std::optional<Failure> again = check(smaller, failure.seed, checks);
      if (!again || again->check != checks.only) return false;
      failure = std::move(*again);
      return true;
    });
    fmt::print("shrunk: {}\n{}\n", failure.message, printRelay(test.module, {.summarise = true}));
  }
  try {
    save(test, failure, fmt::format("{}/seed-{}", options.folder, failure.seed));
  } catch (const Error& refusal) {
    fmt::print("\n  no expected outputs: {}\n", refusal.diagnostic().message);
  }
}

int run(int argc, char** argv) {
  Options options;
  CheckOptions& checks = options.checks;
  CLI::App app("Checks the passes, the printer and compiled code against the interpreter, on random graphs.");
  app.add_option("first", options.first, "The first seed")->capture_default_str();
  app.add_option("count", options.count, "How many seeds")->capture_default_str();
  app.add_option("-o,--out", options.folder, "Where failing cases go")->check(CLI::ExistingDirectory);
  app.add_option("--max-failures", options.maxFailures, "Stop after this many")->capture_default_str();
  app.add_option("--cpu", checks.cpus, "The CPUs to compile for")->delimiter(',')->capture_default_str();
  app.add_option("--threads", checks.threads, "The thread counts")->delimiter(',')->capture_default_str();
  app.add_option("--timeout", checks.timeoutSeconds, "Seconds of CPU time for one graph")->capture_default_str();
  app.add_flag("--every-target", checks.everyTarget, "Every CPU with every thread count, not two pairs per graph");
  app.add_flag("--verify", checks.verifier, "Also check that irc run --verify raises no false alarm");
  app.add_flag("!--no-passes", checks.passes, "Do not check the passes and the printer");
  app.add_flag("!--no-compile", checks.compiled, "Do not check compiled code");
  app.add_flag("!--no-shrink", options.shrinks, "Save failing cases as they are");
  app.add_flag("!--no-fork", checks.isolated, "Stay in one process, for a debugger");
  app.add_flag_callback(
      "--hostile", [&] { checks.generate = generateHostileCase; }, "Only large sums of hostile values");
  app.add_flag_callback("--open", [&] { checks.openPeriod = 1; }, "Open extents in every graph, not in one of three");
  app.add_flag_callback("--fixed", [&] { checks.openPeriod = 0; }, "Open extents in no graph's inputs");
  app.add_flag("--print", options.prints, "Print each graph");
  CLI11_PARSE(app, argc, argv);

  int failures = 0;
  for (uint64_t done = 0; done < options.count && failures < options.maxFailures;) {
    const uint64_t first = options.first + done;
    const uint64_t count = options.prints ? 1 : std::min(kBatch - done % kBatch, options.count - done);
    if (options.prints) {
      fmt::print("// seed {}\n{}\n", first,
                 printRelay(checks.caseOf(first).module, {.types = true, .summarise = true}));
    }
    const std::optional<Failure> failure = checkSeeds(first, count, checks);
    done += failure ? failure->seed + 1 - first : count;
    if (failure) {
      ++failures;
      report(*failure, options);
    }
    fmt::print("{} graphs, {} failed\n", done, failures);
  }
  return failures == 0 ? 0 : 1;
}

}  // namespace
}  // namespace irc::differential

int main(int argc, char** argv) {
  try {
    return irc::differential::run(argc, argv);
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "%s\n", failure.what());
    return 1;
  }
}
