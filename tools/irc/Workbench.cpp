#include "Workbench.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <future>
#include <mutex>
#include <optional>
#include <thread>

#include "driver/CallTensors.h"
#include "driver/OpenModel.h"
#include "driver/Ranges.h"
#include "driver/Timed.h"
#include "inspect/Text.h"
#include "interp/MatchExtents.h"
#include "irc/ir/Builder.h"
#include "irc/text/Printer.h"
#include "onnx/Importer.h"
#include "support/Files.h"
#include "support/Process.h"
#include "support/Terminal.h"

namespace irc::cli {
namespace {

void printError(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

bool printsDumps(const Settings& s) { return s.printAfterAll || (s.diff && s.dumpDir.empty()); }

bool isTerminal(std::FILE* stream) {
  const char* terminal = std::getenv("TERM");
  return isatty(fileno(stream)) != 0 && terminal && std::strcmp(terminal, "dumb") != 0;
}

/// Writing would be refused too, but only after the work, and not for an input that is still to be read.
void refuseToReplaceNamedInputs(const Settings& s) {
  for (const auto* paths : {&s.load.params, &s.libraries, &s.plugins, &s.inputArchives}) {
    std::for_each(paths->begin(), paths->end(), ProtectedInputs::add);
  }
  for (const auto& input : s.inputFiles) ProtectedInputs::add(input.second);
  for (const std::string& path : {s.file, s.expect, s.choices}) ProtectedInputs::add(path);
  for (const std::string& path : {s.output, s.trace}) ProtectedInputs::requireOther(path);
}

Options compilerOptions(const Settings& settings) {
  Options options = settings.compiler;
  if (!settings.choices.empty()) options.choices = readChoices(settings.choices);
  return options;
}

/// Changes `options` so that the model is read with a value for `names`, and tells whether anything was left to try.
bool fixExtents(const std::vector<std::string>& names, const std::optional<ExtentValues>& ofInputs, bool hasInputs,
                LoadOptions& options) {
  const ExtentValues before = options.extents;
  for (const std::string& name : names) {
    const auto given = options.extents.find(name);
    if (ofInputs) {
      if (ofInputs->contains(name)) options.extents[name] = ofInputs->at(name);
    } else if (given == options.extents.end()) {
      options.extents[name] = Extent::named(name).typical();
    } else if (hasInputs && given->second.isOpen()) {
      options.extents.erase(given);
    } else {
      given->second = given->second.typical();
    }
  }
  return options.extents != before || (hasInputs && !std::exchange(options.specialisesOnValues, true));
}

}  // namespace

/// Names the running step once a compile has taken long enough for someone to wonder: on a terminal's last line, or in
/// a log with a line for each step.
class ProgressLine {
 public:
  explicit ProgressLine(bool isLog) : isLog_(isLog) {
    // The thread inherits this for good, or it would take the signals that the main thread delays.
    const InterruptDelay delay;
    thread_ = std::thread([this] { tick(); });
  }
  ~ProgressLine() {
    show({});
    stop_.set_value();
    thread_.join();
  }

  /// With no step, the line is erased, so that other output can follow.
  void show(const std::string& step) {
    const std::lock_guard lock(mutex_);
    step_ = printable(step);
    if (step.empty() && std::exchange(visible_, false)) printError("\r\033[K");
  }

 private:
  void tick() {
    using namespace std::chrono_literals;
    const auto start = std::chrono::steady_clock::now();
    for (auto pause = isLog_ ? 2000ms : 700ms; stopped_.wait_for(pause) == std::future_status::timeout; pause = 100ms) {
      const std::lock_guard lock(mutex_);
      if (step_.empty()) continue;
      const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
      const std::string line = fmt::format("irc: {} ({:.1f} s)", step_, elapsed.count());
      printError(isLog_ ? line + "\n" : "\r" + line + "\033[K");
      visible_ = !isLog_;
      if (isLog_) step_.clear();
    }
  }

  const bool isLog_;
  std::mutex mutex_;
  std::string step_;
  bool visible_ = false;
  std::promise<void> stop_;
  std::future<void> stopped_ = stop_.get_future();
  std::thread thread_;
};

bool takesColour(std::FILE* stream) { return isTerminal(stream) && !std::getenv("NO_COLOR"); }

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) return;
  // A reader such as `head` that has seen enough is no failure.
  if (errno != EPIPE) throw error({}, "cannot write to the standard output: {}", std::strerror(errno));
}

void printNote(const Note& note) { printError(note.render(takesColour(stderr))); }

void printDiagnostic(const Diagnostic& diagnostic) { printError(diagnostic.render(takesColour(stderr))); }

Workbench::Workbench(const Settings& settings) : settings_(settings), compiler_(compilerOptions(settings)) {
  refuseToReplaceNamedInputs(settings);
  Observer& observer = compiler_.observer();
  observer.note = printNote;
  if ((isTerminal(stderr) || settings.logsProgress) && !printsDumps(settings)) {
    progress_ = std::make_unique<ProgressLine>(!isTerminal(stderr));
    observer.start = [this](const std::string& step) { progress_->show(step); };
  }
  observer.time = [this](const std::string& step, double milliseconds) {
    if (progress_) progress_->show({});
    if (settings_.timePasses) times_.emplace_back(step, milliseconds);
  };
  if (printsDumps(settings) || !settings.dumpDir.empty()) {
    observer.graph = [this](const std::string& pass, const Module& module) { dumpGraph(pass, module); };
    observer.stage = [this](const std::string& step, const std::string& text) { dumpStage(step, text); };
  }
  for (const std::string& path : settings.plugins) compiler_.addPlugin(path);
  for (const std::string& path : settings.libraries) compiler_.addLibrary(path);
}

Workbench::~Workbench() {
  progress_.reset();
  double total = 0;
  for (const auto& [step, milliseconds] : times_) {
    std::fprintf(stderr, "%10.2f ms  %s\n", milliseconds, step.c_str());
    total += milliseconds;
  }
  if (!times_.empty()) std::fprintf(stderr, "%10.2f ms  total\n", total);
}

void Workbench::dumpGraph(const std::string& pass, const Module& module) {
  const std::string summary = printRelay(module, {.types = settings_.types, .summarise = true});
  // Large constants are worth their bytes only in a file that can be run again.
  std::string whole = settings_.dumpDir.empty() ? summary : printRelay(module, {.types = settings_.types});
  if (whole == lastGraph_) return;
  dump(pass, ".relay", std::exchange(lastSummary_, summary), summary, whole);
  lastGraph_ = std::move(whole);
}

void Workbench::dumpStage(const std::string& step, const std::string& text) {
  dump(step, step == "loops" ? ".txt" : ".stages", step == "loops" ? "" : std::exchange(lastStages_, text), text, text);
}

void Workbench::dump(const std::string& step, const std::string& extension, const std::string& earlier,
                     const std::string& text, const std::string& whole) {
  const std::string changes = settings_.diff && !earlier.empty() ? inspect::diff(earlier, text) : "";
  if (printsDumps(settings_)) {
    const std::string shown = fmt::format("// ----- after {} -----\n{}\n", step, changes.empty() ? text : changes);
    printError(inspect::highlight(shown, takesColour(stderr)));
  }
  save(step + extension, whole);
  if (!changes.empty()) save(step + ".diff", changes);
  ++saved_;
}

void Workbench::save(const std::string& name, const std::string& text) const {
  if (settings_.dumpDir.empty()) return;
  std::error_code failure;
  std::filesystem::create_directories(settings_.dumpDir, failure);
  if (failure) throw error(SourceLoc::named(settings_.dumpDir), "cannot make the folder: {}", failure.message());
  std::string file = fmt::format("{:02}-{}", saved_, name);
  std::replace_if(file.begin(), file.end(), [](char c) { return c == '/' || c == ' '; }, '-');
  writeFile(settings_.dumpDir + "/" + file, text);
}

Inputs Workbench::readInputs() const {
  // Files without names go by position, so the names are needed before the model is read with its inputs.
  const auto inputNames = [this] {
    if (hasExtension(settings_.file, ".onnx")) return onnxInputNames(settings_.file);
    std::vector<std::string> names;
    for (TensorSpec& spec : Signature::of(*compiler_.entry(load({}))).inputs) names.push_back(std::move(spec.name));
    return names;
  };
  Inputs inputs;
  for (const std::string& path : settings_.inputArchives) {
    std::error_code ignored;
    std::vector<std::pair<std::string, Tensor>> files;
    if (std::filesystem::is_directory(path, ignored)) {
      files = readTensorFolder(path, "input");
    } else if (hasExtension(path, ".npy")) {
      files.emplace_back(path, readTensor(path));
    } else {
      inputs.addArchive(path);
      continue;
    }
    const std::vector<std::string> names = inputNames();
    if (files.size() > names.size()) {
      throw error(SourceLoc::named(path), "it holds {} inputs, but the model takes {}", files.size(), names.size());
    }
    for (size_t i = 0; i < files.size(); ++i) inputs.add(names[i], files[i].second, files[i].first);
  }
  for (const auto& [name, path] : settings_.inputFiles) inputs.add(name, readTensor(path), path);
  return inputs;
}

Module Workbench::load(const Inputs& inputs) const { return load(inputs, settings_.load); }

Module Workbench::load(const Inputs& inputs, const LoadOptions& withoutInputs) const {
  LoadOptions options = withoutInputs;
  options.inputs = inputs.tensors();
  try {
    return compiler_.load(settings_.file, options);
  } catch (const Error&) {
    if (options.inputs.empty()) throw;
    // A reader does not know an input's file. If the model is sound without its inputs, say which file is wrong.
    std::optional<Module> alone;
    try {
      alone = compiler_.load(settings_.file, withoutInputs);
    } catch (const Error&) {
      alone.reset();
    }
    if (alone) inputs.checkTypes(*compiler_.entry(*alone));
    throw;
  }
}

int Workbench::specialising(const Inputs& inputs, const std::function<int(Module)>& work,
                            const std::function<void(const Note&)>& hear) const {
  LoadOptions options = settings_.load;
  while (true) {
    // Of the inputs' named extents; unknown while the model cannot be read.
    std::optional<ExtentValues> values;
    const auto fix = [&](const OpenExtent& cause) {
      if (!fixExtents(cause.names(), values, !inputs.tensors().empty(), options)) throw NeedsFixedExtent(cause);
      hear(specialisingNote(cause.reason()));
    };
    try {
      Module module = load(inputs, options);
      const std::vector<TensorSpec> declared = Signature::of(*compiler_.entry(module)).inputs;
      values = typicalValues(*compiler_.entry(module), extentsKnownFrom(declared, inputs.tensors()));
      return work(std::move(module));
    } catch (const NeedsFixedExtent& need) {
      fix(need.cause());
    } catch (const OpenExtent& cause) {
      fix(cause);
    }
  }
}

Module Workbench::sizedFor(Module module, std::span<const Tensor> arguments) const {
  const FunctionRef fn = compiler_.entry(module);
  if (!hasOpenInputs(*fn)) return module;
  const std::vector<TensorSpec> declared = Signature::of(*fn).inputs;
  const ExtentValues names = namedExtents(declared);
  const ExtentValues ofState = extentsOfState(declared, stateNamesOf(*fn));
  ExtentValues values = matchExtents(declared, arguments);
  std::erase_if(values,
                [&](const auto& entry) { return hasRange(names.at(entry.first)) || ofState.contains(entry.first); });
  if (values.empty()) return module;
  return compilerStep([&] { return bindExtents(module, values); });
}

std::vector<Tensor> Workbench::arguments(const Module& module, const Inputs& inputs, bool random) const {
  std::vector<Note> notes;
  std::vector<Tensor> values =
      inputs.arguments(*compiler_.entry(module), random ? std::optional(settings_.seed) : std::nullopt, &notes);
  std::for_each(notes.begin(), notes.end(), printNote);
  return values;
}

}  // namespace irc::cli
