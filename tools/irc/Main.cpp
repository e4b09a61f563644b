#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <map>
#include <new>

#include "Workbench.h"
#include "irc/driver/Plugin.h"
#include "runtime/Pool.h"

namespace irc::cli {
namespace {

/// Splits `NAME=VALUE`. A name may be written with its `%`.
std::pair<std::string, std::string> splitAssignment(const std::string& option, const std::string& text, size_t equals) {
  if (equals == std::string::npos || equals == 0) {
    const char* const hint = text.ends_with(".npz") ? "; a file of named inputs goes with --inputs" : "";
    throw CLI::ValidationError(option, "expected NAME=..., not " + text + hint);
  }
  const size_t start = text[0] == '%' ? 1 : 0;
  return {text.substr(start, equals - start), text.substr(equals + 1)};
}

Shape parseShape(const std::string& text) {
  Shape shape;
  const char* const end = text.data() + text.size();
  for (const char* next = text.data(); next != end;) {
    if (!shape.empty() && (*next == 'x' || *next == ',')) ++next;
    const auto [rest, status] = std::from_chars(next, end, shape.emplace_back());
    if (status != std::errc() || shape.back() < 0) {
      throw CLI::ValidationError("--shape",
                                 "expected extents such as 1x3x224x224, or a range such as 1..512, not " + text);
    }
    next = rest;
  }
  return shape;
}

/// `NAME=1x3`, `NAME=128` or `NAME=1..512`. The last word on a name counts.
void addShape(const std::string& text, LoadOptions& options) {
  const auto [name, value] = splitAssignment("--shape", text, text.rfind('='));
  options.shapes.erase(name);
  options.extents.erase(name);
  const size_t dots = value.find("..");
  if (dots == std::string::npos) {
    options.shapes[name] = parseShape(value);
    return;
  }
  const Shape min = parseShape(value.substr(0, dots));
  const Shape max = parseShape(value.substr(dots + 2));
  if (min.size() != 1 || max.size() != 1 || min[0] > max[0] || max[0] >= Extent::kLargest) {
    throw CLI::ValidationError(
        "--shape", fmt::format("expected a rising range below {}, such as 1..512, not {}", Extent::kLargest, value));
  }
  options.extents[name] = Extent::named(name, min[0], max[0]);
}

/// An option that may be repeated, and takes one value each time, so that it never swallows FILE.
CLI::Option* addRepeated(CLI::App& command, const std::string& name, const std::string& valueName,
                         const std::string& help, const std::function<void(const std::string&)>& each) {
  const auto all = [each](const std::vector<std::string>& values) {
    std::for_each(values.begin(), values.end(), each);
  };
  return command.add_option_function<std::vector<std::string>>(name, all, help)
      ->allow_extra_args(false)
      ->type_name(valueName);
}

CLI::Option* addList(CLI::App& command, const std::string& name, const std::string& valueName, const std::string& help,
                     std::vector<std::string>& values) {
  return addRepeated(command, name, valueName, help, [&values](const std::string& value) { values.push_back(value); });
}

template <typename Target>
CLI::Option* addAmount(CLI::App& command, const std::string& name, const std::string& help, Target& target) {
  const auto store = [name, &target](const double& value) {
    if (!std::isfinite(value) || value < 0) throw CLI::ValidationError(name, "expected a number that is not negative");
    target = value;
  };
  return command.add_option_function<double>(name, store, help);
}

/// Refuses a name that irc itself would read as another format, which is also how a model gets overwritten by a slip.
std::function<std::string(const std::string&)> writes(std::string format, std::vector<std::string> otherEndings) {
  return [format = std::move(format), endings = std::move(otherEndings)](const std::string& path) {
    const auto isEnding = [&](const std::string& ending) { return path.ends_with(ending); };
    const bool other = std::any_of(endings.begin(), endings.end(), isEnding);
    return other ? fmt::format("this command writes {}, not a file such as {}", format, path) : "";
  };
}

void addExtensions(CLI::App& command, Settings& s) {
  addList(command, "--lib", "FILE", "Operators, patterns and rewrites in text", s.libraries);
  addList(command, "--plugin", "FILE.so", "Operators, passes, patterns and back ends in C++", s.plugins);
}

/// The options of every command that reads a model.
void addShared(CLI::App& command, Settings& s) {
  command.add_option("FILE", s.file, "Relay text, or a .onnx model")->required()->type_name("");
  command.add_option("--entry", s.compiler.entry, "The function to use (default: main, else the one nothing calls)")
      ->type_name("NAME");
  addList(command, "--params", "FILE", "Binds parameters as constants (.npz, .safetensors, .params)", s.load.params);
  addExtensions(command, s);
  addRepeated(command, "--shape", "NAME=1x3x8", "An input's shape, or a named extent's value (128) or range (1..512)",
              [&s](const std::string& text) { addShape(text, s.load); });
  addRepeated(command, "--state", "IN=OUT", "Carries an output into an input from call to call, as past*=present*",
              [&s](const std::string& text) {
                const auto [input, output] = splitAssignment("--state", text, text.find('='));
                s.load.state[input] = output;
              });
  addList(command, "--inputs", "FILE", "Inputs by name (.npz), or a folder of input_N.pb", s.inputArchives);
  addRepeated(command, "--input", "NAME=X.npy", "One input", [&s](const std::string& text) {
    s.inputFiles.push_back(splitAssignment("--input", text, text.find('=')));
  });
  command.add_option("--threads", s.compiler.threads, "Default: one per CPU")
      ->check(CLI::Range(1, runtime::kMaxThreads));
  command.add_option("--target", s.compiler.triple, "Another architecture, such as aarch64-linux-gnu")
      ->type_name("TRIPLE");
  command.add_option("--cpu", s.compiler.cpu, "An LLVM CPU name (default: this machine's)")->type_name("NAME");
  command
      .add_option_function<std::string>(
          "--precision", [&s](const std::string& name) { s.compiler.bfloat16 = name == "bf16"; },
          "bf16 lets contractions round their operands")
      ->check(CLI::IsMember({"f32", "bf16"}));
  command.add_option("--choices", s.choices, "Schedules as irc tune has advised")->type_name("FILE");
  command.add_flag("--print-after-all", s.printAfterAll, "Prints the IR after each step that changed it, to stderr");
  command.add_option("--dump-dir", s.dumpDir, "Writes those dumps as numbered files")->type_name("DIR");
  command.add_flag("--diff", s.diff,
                   "Prints each dump as a diff from the one before; with --dump-dir, adds .diff files");
  command.add_flag("--time-passes", s.timePasses, "Prints the time of each step, to stderr");
}

void addPrinting(CLI::App& command, Settings& s) {
  command.add_option("-o,--output", s.output, "Writes to a file")->type_name("FILE")->check(writes("text", {".onnx"}));
  command.add_flag("--types", s.types, "Adds each value's type as a comment");
  command.add_flag("--summarise", s.summarise, "Leaves out the data of large constants, as on a terminal");
}

void addProfile(CLI::App& command, const std::string& names, const std::string& help, Settings& s) {
  command.add_flag_function(names, [&s](int64_t count) { s.profile = count > 0; }, help);
}

void addRunning(CLI::App& command, Settings& s) {
  command.add_flag("--random", s.random, "Makes up the inputs that are not given");
  CLI::Option* cacheDir =
      command.add_option("--cache-dir", s.compiler.cacheDir, "Keeps compiled models there, and reuses them")
          ->type_name("DIR");
  command.add_option("--cache-size", s.compiler.cacheBytes, "The most that the cache may take (default: 2GB)")
      ->transform(CLI::AsSizeValue(false).description(""))
      ->type_name("SIZE")
      ->needs(cacheDir);
  command.add_option("--seed", s.seed, "For random inputs (default: 0)");
  command.add_option("-o,--output", s.output, "Saves the outputs as out0, out1, ...")
      ->type_name("OUT.npz")
      ->check(writes(".npz or .npy", {".safetensors", ".params", ".pb", ".relay", ".onnx"}));
  CLI::Option* expect =
      command.add_option("--expect", s.expect, "Compares with a .npz file or a folder of output_N.pb")
          ->type_name("FILE");
  CLI::Option* byNorm =
      addAmount(command, "--tolerance", "For --expect, the largest norm(got - want) / norm(want)", s.tolerance.norm)
          ->needs(expect);
  addAmount(command, "--rtol", "The relative tolerance of --expect", s.tolerance.relative)
      ->needs(expect)
      ->excludes(byNorm);
  addAmount(command, "--atol", "The absolute tolerance of --expect", s.tolerance.absolute)
      ->needs(expect)
      ->excludes(byNorm);
}

/// What may be meant by `word`, which `command` does not take; empty if nothing comes to mind.
std::string argumentHint(const CLI::App& app, const CLI::App& command, const std::string& word) {
  if (!word.starts_with('-')) return word.ends_with(".npz") ? "inputs are given as --inputs " + word : "";
  const std::string option = word.substr(0, word.find('='));
  std::vector<std::string> owners;
  for (const CLI::App* other : app.get_subcommands({})) {
    if (other->get_option_no_throw(option)) owners.push_back("irc " + other->get_name());
  }
  if (!owners.empty()) return fmt::format("{} is an option of {}", option, fmt::join(owners, ", "));
  std::vector<std::string> names;
  for (const CLI::Option* each : command.get_options()) names.push_back(each->get_name());
  const std::optional<std::string> nearest = nearestName(option, names);
  return nearest ? fmt::format("did you mean '{}'?", *nearest) : "";
}

int wrongUsage(const CLI::App& app, const CLI::ParseError& failure) {
  const std::vector<CLI::App*> chosen = app.get_subcommands();
  const std::vector<std::string> unknown = app.remaining(true);
  Diagnostic diagnostic{.message = failure.what()};
  if (chosen.empty()) {
    diagnostic.message = unknown.empty() ? "a command is needed" : fmt::format("unknown command '{}'", unknown.front());
    std::vector<std::string> commands;
    for (const CLI::App* command : app.get_subcommands({})) commands.push_back(command->get_name());
    const std::optional<std::string> nearest = unknown.empty() ? std::nullopt : nearestName(unknown.front(), commands);
    diagnostic.hint = nearest ? fmt::format("did you mean '{}'?", *nearest)
                              : fmt::format("the commands are {}; see irc --help", fmt::join(commands, ", "));
  } else {
    if (!unknown.empty()) diagnostic.hint = argumentHint(app, *chosen.front(), unknown.front());
    if (diagnostic.hint.empty()) diagnostic.hint = fmt::format("see irc {} --help", chosen.front()->get_name());
  }
  printDiagnostic(diagnostic);
  return kWrongUsage;
}

int dispatch(int argc, char** argv) {
  Settings s;
  CLI::App app("irc compiles tensor programs, in Relay text or ONNX, to native code.", "irc");
  app.set_version_flag("--version", "irc " IRC_VERSION);
  app.require_subcommand(1, 1);
  std::map<const CLI::App*, int (*)(const Settings&)> actions;
  const auto add = [&](const std::string& name, int (*action)(const Settings&), const std::string& help) -> CLI::App& {
    CLI::App* command = app.add_subcommand(name, help);
    actions[command] = action;
    return *command;
  };

  addShared(add("check", check, "Reads and type-checks a model"), s);

  CLI::App& optCommand = add("opt", opt, "Runs graph passes on a model, or planning steps on a .stages file");
  addShared(optCommand, s);
  addList(optCommand, "--passes", "A,B", "The passes to run; 'default' is the whole pipeline", s.passes)
      ->delimiter(',');
  addPrinting(optCommand, s);

  CLI::App& gradCommand = add("grad", grad, "Prints a model's backward pass, as a model");
  addShared(gradCommand, s);
  addRepeated(gradCommand, "--wrt", "X,W", "The inputs whose gradients it gives",
              [&s](const std::string& name) { s.wrt.push_back(name.substr(name.starts_with('%') ? 1 : 0)); })
      ->delimiter(',')
      ->required();
  addPrinting(gradCommand, s);

  CLI::App& runCommand = add("run", run, "Compiles a model and runs it");
  addShared(runCommand, s);
  addRunning(runCommand, s);
  CLI::Option* interpret = runCommand.add_flag("--interpret", s.interpret, "Uses the reference interpreter");
  CLI::Option* verify =
      runCommand.add_flag("--verify", s.verify, "Checks each pass and kernel against the interpreter")
          ->excludes(interpret);
  runCommand.add_option("--reproducer", s.reproducer, "Where --verify saves a failing part (default: MODEL.repro)")
      ->type_name("STEM")
      ->needs(verify);
  addRepeated(runCommand, "--tap", "NAME", "Adds the value of that name to the outputs", [&s](const std::string& text) {
    const std::string name = text.substr(text.starts_with('%') ? 1 : 0);
    if (std::find(s.taps.begin(), s.taps.end(), name) == s.taps.end()) s.taps.push_back(name);
  });

  CLI::App& benchCommand = add("bench", bench, "Times a model, on random inputs where none are given");
  addShared(benchCommand, s);
  addRunning(benchCommand, s);
  addAmount(benchCommand, "--seconds", "How long to measure (default: 1)", s.seconds);
  addProfile(benchCommand, "--profile", "Adds a row per kernel", s);
  benchCommand.add_option("--trace", s.trace, "Writes the kernels' times in Chrome's trace format")->type_name("FILE");
  benchCommand.add_flag("--perf-map", s.perfMap, "Writes /tmp/perf-PID.map, from which perf names the kernels");
  benchCommand.add_flag("--json", s.json, "Prints JSON");

  CLI::App& tuneCommand = add("tune", tune, "Times each kernel's best few schedules, and writes the winners");
  addShared(tuneCommand, s);
  tuneCommand.remove_option(tuneCommand.get_option("--choices"));
  tuneCommand.add_option("-o,--output", s.output, "CHOICES.json, for --choices")
      ->required()
      ->type_name("FILE")
      ->check(writes("JSON", {".relay", ".onnx", ".npz"}));

  CLI::App& emitCommand = add("emit", emit, "Prints a stage of the compilation");
  addShared(emitCommand, s);
  emitCommand.add_option("--stage", s.stage, "graph, te, loops, llvm or asm")
      ->type_name("STAGE")
      ->required()
      ->check(CLI::IsMember({"graph", "te", "loops", "llvm", "asm"}));
  addPrinting(emitCommand, s);

  CLI::App& explainCommand = add("explain", explain, "Gives each decision and its reason, at its source line");
  addShared(explainCommand, s);
  explainCommand.add_flag("--json", s.json, "Prints JSON");

  CLI::App& viewCommand = add("view", view, "Draws the graph, or writes a page with every stage");
  addShared(viewCommand, s);
  viewCommand.callback([&s] { s.logsProgress = true; });
  const auto checkFormat = [](const std::string& path) {
    const bool known = path.ends_with(".html") || path.ends_with(".svg") || path.ends_with(".dot");
    return known ? "" : "expected a name that ends in .html, .svg or .dot, not " + path;
  };
  viewCommand.add_option("-o,--output", s.output, "OUT.html, OUT.svg or OUT.dot (default: prints DOT)")
      ->type_name("FILE")
      ->check(checkFormat);
  addProfile(viewCommand, "--profile,!--no-profile", "Runs the model, and colours it by time (default for .html)", s);

  CLI::App& buildCommand = add("build", build, "Compiles a model to a native library with a C header");
  addShared(buildCommand, s);
  buildCommand.add_option("-o,--output", s.output, "NAME.so or NAME.o; NAME.h goes beside it")
      ->required()
      ->type_name("FILE");
  buildCommand.get_option("--cpu")
      ->description("The CPUs to run on: LLVM's names, or all (default: this machine's)")
      ->type_name("A,B");
  buildCommand.add_option("--name", s.build.name, "What the C names start with (default: NAME)")->type_name("PREFIX");
  buildCommand.add_flag("--separate-weights", s.build.separateWeights, "Puts the weights into NAME.weights");

  CLI::App& opsCommand = add("ops", ops, "Lists the operators, or describes one");
  opsCommand.add_option("NAME", s.opName, "An operator, or a part of several names")->type_name("");
  opsCommand.add_flag("--markdown", s.markdown, "Prints the reference as Markdown");
  addExtensions(opsCommand, s);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& failure) {
    return failure.get_exit_code() == 0 ? app.exit(failure) : wrongUsage(app, failure);
  }

  Diagnostic diagnostic;
  try {
    return actions.at(app.get_subcommands().front())(s);
  } catch (const Error& failure) {
    diagnostic = failure.diagnostic();
  } catch (const std::bad_alloc&) {
    diagnostic.message = "out of memory";
  } catch (const std::exception& failure) {
    diagnostic.message = fmt::format("internal error: {}", failure.what());
    diagnostic.hint = "this is a fault in irc or in a plug-in, not in the input";
  }
  if (!diagnostic.loc && !s.file.empty()) diagnostic.loc = SourceLoc::named(s.file);
  printDiagnostic(diagnostic);
  return kFailure;
}

}  // namespace
}  // namespace irc::cli

int main(int argc, char** argv) {
  // A closed pipe or a full quota then fails the write, which is reported, instead of ending the process.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return irc::cli::dispatch(argc, argv);
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "error: %s\n", failure.what());
    return irc::cli::kFailure;
  }
}
