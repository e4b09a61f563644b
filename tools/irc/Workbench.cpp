#include "Workbench.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <optional>

#include "irc/onnx/Importer.h"
#include "irc/support/Files.h"
#include "irc/text/Printer.h"

namespace irc::cli {
namespace {

void printError(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

void printDump(const std::string& step, const std::string& text) {
  printError(fmt::format("// ----- after {} -----\n{}\n", step, text));
}

}  // namespace

bool takesColour(std::FILE* stream) {
  const char* terminal = std::getenv("TERM");
  return isatty(fileno(stream)) != 0 && !std::getenv("NO_COLOR") && terminal && std::strcmp(terminal, "dumb") != 0;
}

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) return;
  // A reader such as `head` that has seen enough is no failure.
  if (errno != EPIPE) throw error({}, "cannot write to the standard output: {}", std::strerror(errno));
}

void printNote(const Note& note) { printError(note.render(takesColour(stderr))); }

Workbench::Workbench(const Settings& settings) : settings_(settings), compiler_(settings.compiler) {
  Observer& observer = compiler_.observer();
  observer.note = printNote;
  if (settings.timePasses) {
    observer.time = [this](const std::string& step, double milliseconds) { times_.emplace_back(step, milliseconds); };
  }
  if (settings.printAfterAll || !settings.dumpDir.empty()) {
    observer.graph = [this](const std::string& pass, const Module& module) { dumpGraph(pass, module); };
    observer.stage = [this](const std::string& step, const std::string& text) { dumpStage(step, text); };
  }
  for (const std::string& path : settings.plugins) compiler_.addPlugin(path);
  for (const std::string& path : settings.libraries) compiler_.addLibrary(path);
}

Workbench::~Workbench() {
  double total = 0;
  for (const auto& [step, milliseconds] : times_) {
    std::fprintf(stderr, "%10.2f ms  %s\n", milliseconds, step.c_str());
    total += milliseconds;
  }
  if (!times_.empty()) std::fprintf(stderr, "%10.2f ms  total\n", total);
}

void Workbench::dumpGraph(const std::string& pass, const Module& module) {
  // Large constants are worth their bytes only in a file that can be run again.
  const bool whole = !settings_.dumpDir.empty();
  std::string text = printRelay(module, {.types = settings_.types, .summarise = !whole});
  if (text == lastGraph_) return;
  if (settings_.printAfterAll) {
    printDump(pass, whole ? printRelay(module, {.types = settings_.types, .summarise = true}) : text);
  }
  save(pass + ".relay", text);
  lastGraph_ = std::move(text);
}

void Workbench::dumpStage(const std::string& step, const std::string& text) {
  if (settings_.printAfterAll) printDump(step, text);
  save(step + ".txt", text);
}

void Workbench::save(const std::string& name, const std::string& text) {
  if (settings_.dumpDir.empty()) return;
  std::error_code failure;
  std::filesystem::create_directories(settings_.dumpDir, failure);
  if (failure) throw error(SourceLoc::named(settings_.dumpDir), "cannot make the folder: {}", failure.message());
  std::string file = fmt::format("{:02}-{}", saved_++, name);
  std::replace_if(file.begin(), file.end(), [](char c) { return c == '/' || c == ' '; }, '-');
  writeFile(settings_.dumpDir + "/" + file, text);
}

Inputs Workbench::readInputs() const {
  // Files without names go by position, so the names are needed before the model is read with its inputs.
  const auto inputNames = [this] {
    if (settings_.file.ends_with(".onnx")) return onnxInputNames(settings_.file);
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
    } else if (path.ends_with(".npy")) {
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

Module Workbench::load(const Inputs& inputs) const {
  LoadOptions options = settings_.load;
  options.inputs = inputs.tensors();
  try {
    return compiler_.load(settings_.file, options);
  } catch (const Error&) {
    if (options.inputs.empty()) throw;
    // A reader does not know an input's file. If the model is sound without its inputs, say which file is wrong.
    std::optional<Module> alone;
    try {
      alone = compiler_.load(settings_.file, settings_.load);
    } catch (const Error&) {
      alone.reset();
    }
    if (alone) inputs.checkTypes(*compiler_.entry(*alone));
    throw;
  }
}

std::vector<Tensor> Workbench::arguments(const Module& module, const Inputs& inputs, bool random) const {
  std::vector<Note> notes;
  std::vector<Tensor> values =
      inputs.arguments(*compiler_.entry(module), random ? std::optional(settings_.seed) : std::nullopt, &notes);
  std::for_each(notes.begin(), notes.end(), printNote);
  return values;
}

}  // namespace irc::cli
