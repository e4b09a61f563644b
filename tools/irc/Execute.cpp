// The commands that compile a model to native code: build, run and bench.

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "Outputs.h"
#include "Workbench.h"
#include "codegen/Isa.h"
#include "codegen/Target.h"
#include "irc/inspect/Profile.h"
#include "irc/inspect/Verify.h"
#include "irc/support/TensorFile.h"
#include "irc/text/Printer.h"
#include "support/Files.h"

namespace irc::cli {
namespace {

using Clock = std::chrono::steady_clock;

/// getrusage would also count what the parent process held before `exec`.
int64_t peakResidentBytes() {
  std::ifstream status("/proc/self/status");
  int64_t kilobytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kilobytes;
  }
  return kilobytes * 1024;
}

double microsecondsSince(Clock::time_point start) {
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

nlohmann::ordered_json profileJson(const inspect::Profile& profile) {
  nlohmann::ordered_json rows = nlohmann::ordered_json::array();
  for (const inspect::KernelProfile& kernel : profile) {
    rows.push_back({{"kernel", kernel.name},
                    {"operators", kernel.operators()},
                    {"schedule", kernel.schedule},
                    {"median_us", kernel.microseconds},
                    {"share", kernel.share},
                    {"operations", kernel.operations},
                    {"bytes", kernel.bytes},
                    {"limit_us", kernel.limitMicroseconds},
                    {"limited_by", kernel.limitedByMemory ? "memory" : "compute"}});
  }
  return rows;
}

/// Saves the part of the model that fails, and gives the command that shows it.
std::string saveReproducer(const Settings& settings, const inspect::Fault& fault) {
  const std::string stem = settings.reproducer.empty() ? std::filesystem::path(settings.file).stem().string() + ".repro"
                                                       : settings.reproducer;
  writeNpz(stem + ".npz", fault.inputs);
  writeFile(stem + ".relay", printRelay(fault.module));
  const Options& options = settings.compiler;
  std::string command = fmt::format("irc run {0}.relay --inputs {0}.npz --verify", stem);
  for (const std::string& plugin : settings.plugins) command += " --plugin " + plugin;
  if (!options.cpu.empty()) command += " --cpu " + options.cpu;
  if (options.threads > 0) command += fmt::format(" --threads {}", options.threads);
  return options.bfloat16 ? command + " --precision bf16" : command;
}

std::string summaryOf(const inspect::Verdict& verdict) {
  if (verdict.inconclusive) {
    return "inconclusive: every output is NaN, in the interpreter too, so wrong code would agree as well; "
           "give other inputs";
  }
  return fmt::format("verified: {} passes, {} kernel{} and the whole model agree with the interpreter", verdict.passes,
                     verdict.kernels, verdict.kernels == 1 ? "" : "s");
}

/// The compiled model's outputs, if every pass and kernel is right.
std::vector<Tensor> runVerified(const Settings& settings, const Compiler& compiler, Module module,
                                const std::vector<Tensor>& arguments) {
  inspect::Verdict verdict = inspect::verifyModel(compiler, std::move(module), arguments);
  if (!verdict.fault) {
    printNote({SourceLoc::named(settings.file), summaryOf(verdict)});
    for (const Note& note : verdict.blindSpots) printNote(note);
    return std::move(verdict.outputs);
  }
  Diagnostic diagnostic = verdict.fault->diagnostic;
  try {
    diagnostic.notes.push_back({{}, "to see it again: " + saveReproducer(settings, *verdict.fault)});
  } catch (const Error& failure) {
    diagnostic.notes.push_back({failure.diagnostic().loc, "no reproducer is saved: " + failure.diagnostic().message});
  }
  throw Error(std::move(diagnostic));
}

int runModule(const Settings& settings, const Workbench& workbench, const Inputs& inputs, Module module) {
  const Compiler& compiler = workbench.compiler();
  const std::vector<Tensor> arguments = workbench.arguments(module, inputs, settings.random);
  module = workbench.sizedFor(std::move(module), arguments);
  Outputs destination(settings, *compiler.entry(module));
  if (!settings.taps.empty()) {
    module = inspect::withTaps(compiler, module, settings.taps);
    destination.addTaps(compiler.entry(module)->resultType());
  }
  const std::vector<Tensor> outputs =
      settings.interpret ? compiler.interpret(module, arguments)
      : settings.verify  ? runVerified(settings, compiler, compiler.settleExtents(std::move(module)), arguments)
                         : compiler.compile(std::move(module)).run(arguments);
  if (settings.output.empty()) print(destination.summary(outputs));
  return destination.deliver(outputs);
}

/// Calls of a session with the same inputs. It goes back to the first state now and then, so that a cache that grows
/// keeps a size that does not depend on how long the calls are timed.
class SessionCalls {
 public:
  SessionCalls(const Executable& model, std::span<const Tensor> arguments) : session_(model.session()) {
    const std::vector<std::string> names = model.inputNames();
    const std::vector<std::string> stateNames = session_.stateNames();
    for (size_t i = 0; i < names.size(); ++i) {
      if (std::ranges::count(stateNames, names[i]) > 0) {
        firstState_[names[i]] = arguments[i];
      } else {
        inputs_.push_back(arguments[i]);
      }
    }
  }

  bool hasState() const { return !firstState_.empty(); }

  void next() {
    if (done_ == callsInARow_) done_ = 0;
    if (done_ == 0) {
      session_.reset();
      for (const auto& [name, value] : firstState_) session_.setState(name, value);
    }
    try {
      session_.run(inputs_);
      ++done_;
    } catch (const Error&) {
      if (done_ == 0) throw;
      callsInARow_ = done_;  // The state has reached the end of its range.
      next();
    }
  }

 private:
  Session session_;
  std::vector<Tensor> inputs_;
  NamedTensors firstState_;
  int callsInARow_ = 64;
  int done_ = 0;
};

int benchModule(const Settings& settings, const Workbench& workbench, const Inputs& inputs, Module module,
                double compileUs) {
  const std::vector<Tensor> arguments = workbench.arguments(module, inputs, true);
  const Outputs destination(settings, *workbench.compiler().entry(module));
  const Clock::time_point start = Clock::now();
  module = workbench.sizedFor(std::move(module), arguments);
  const Executable general = workbench.compiler().compile(std::move(module));
  const Executable model = general.specialise(arguments);
  compileUs += microsecondsSince(start);

  if (settings.perfMap) model.writePerfMap();
  const std::vector<Tensor> outputs = model.run(arguments);
  SessionCalls session(general, arguments);
  const auto call = [&] { session.hasState() ? session.next() : model.run(arguments, outputs); };
  inspect::timeCalls(settings.seconds / 4, 1, call);
  const std::vector<double> times = inspect::timeCalls(settings.seconds, 5, call);
  const double median = inspect::quantile(times, 0.5);
  const double fastest = times.front();
  const double slow = inspect::quantile(times, 0.9);
  const bool showsProfile = settings.profile.value_or(false);
  inspect::Profile profile;
  if (showsProfile || !settings.trace.empty()) {
    profile =
        inspect::profileKernels(model, workbench.compiler().lowerOptions().target, arguments, settings.seconds / 2);
  }
  if (!settings.trace.empty()) writeFile(settings.trace, inspect::chromeTrace(profile));

  if (settings.json) {
    nlohmann::ordered_json report = {{"median_us", median},
                                     {"min_us", fastest},
                                     {"p90_us", slow},
                                     {"calls", times.size()},
                                     {"threads", model.threads()},
                                     {"compile_ms", compileUs / 1e3},
                                     {"kernels", model.kernelCount()},
                                     {"arena_bytes", model.arenaBytes()},
                                     {"scratch_bytes", model.scratchBytes()},
                                     {"weight_bytes", model.weightBytes()},
                                     {"peak_bytes", peakResidentBytes()}};
    if (showsProfile) report["profile"] = profileJson(profile);
    print(report.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
  } else {
    print(fmt::format("{}: {:.2f} us a call (median of {}; fastest {:.2f}, 90% within {:.2f}), threads: {}\n",
                      settings.file, median, times.size(), fastest, slow, model.threads()));
    print(fmt::format(
        "  compiled in {:.1f} ms; kernels: {}, arena: {} bytes, scratch: {} bytes a thread, weights: {} bytes\n",
        compileUs / 1e3, model.kernelCount(), model.arenaBytes(), model.scratchBytes(), model.weightBytes()));
    if (showsProfile) print("\n" + inspect::profileTable(profile));
  }
  return destination.deliver(outputs);
}

/// A library is for the CPU that built it unless the user says otherwise, which is easy to miss until it is deployed.
Note cpuNote(const Settings& settings) {
  const Machine target = codegen::describeTarget({}, settings.compiler.threads, settings.compiler.triple);
  const std::string features = codegen::featureList(codegen::Isa(target).features(), "", " ");
  return {SourceLoc::named(settings.output),
          fmt::format("built for the CPU {}, and {}; with --cpu all, it picks the best code for any CPU", target.cpu,
                      features.empty() ? "needs only the architecture's baseline" : "needs one with " + features)};
}

}  // namespace

int build(const Settings& settings) {
  const Workbench workbench(settings);
  workbench.compiler().build(workbench.load(workbench.readInputs()), settings.output, settings.build);
  if (settings.compiler.cpu.empty()) printNote(cpuNote(settings));
  return kSuccess;
}

int run(const Settings& settings) {
  const Workbench workbench(settings);
  const Inputs inputs = workbench.readInputs();
  return workbench.specialising(
      inputs, [&](Module module) { return runModule(settings, workbench, inputs, std::move(module)); });
}

int bench(const Settings& settings) {
  // Compile time runs from the file to a callable; reading and making inputs is no part of it.
  Clock::time_point start = Clock::now();
  const Workbench workbench(settings);
  const double setupUs = microsecondsSince(start);
  const Inputs inputs = workbench.readInputs();
  start = Clock::now();
  return workbench.specialising(inputs, [&](Module module) {
    return benchModule(settings, workbench, inputs, std::move(module), setupUs + microsecondsSince(start));
  });
}

}  // namespace irc::cli
