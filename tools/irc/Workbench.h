#pragma once

#include <cstdio>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "Commands.h"
#include "irc/driver/Inputs.h"
#include "support/Files.h"

namespace irc::cli {

/// Whether `stream` is a terminal that wants colour.
bool takesColour(std::FILE* stream);
/// Writes to the standard output; throws `Error` if that fails.
void print(std::string_view text);
// These two write to the standard error.
void printNote(const Note& note);
void printDiagnostic(const Diagnostic& diagnostic);

/// From the file that `irc tune` writes.
Choices readChoices(const std::string& path);

class ProgressLine;

/// A compiler that is set up as the command line says, with its dumps and timings. While it lives, no output can
/// replace an input.
class Workbench {
 public:
  explicit Workbench(const Settings& settings);
  Workbench(const Workbench&) = delete;
  Workbench& operator=(const Workbench&) = delete;
  /// Prints the times, if they were asked for.
  ~Workbench();

  const Compiler& compiler() const { return compiler_; }
  /// The tensors that `--inputs` and `--input` name.
  Inputs readInputs() const;
  /// The model, with the shapes that `inputs` decide.
  Module load(const Inputs& inputs) const;
  /// Gives `work` the model. If reading it or `work` needs the value of a named extent, it starts again with that name
  /// at its value in `inputs`, or else at its typical one, and tells `hear` why.
  int specialising(const Inputs& inputs, const std::function<int(Module)>& work,
                   const std::function<void(const Note&)>& hear = printNote) const;
  /// `module` with the values of `arguments` in place of the named extents, but for those with a range and the state's.
  Module sizedFor(Module module, std::span<const Tensor> arguments) const;
  /// The entry's inputs, in order. Those not given are an error, unless `random`.
  std::vector<Tensor> arguments(const Module& module, const Inputs& inputs, bool random) const;

 private:
  Module load(const Inputs& inputs, const LoadOptions& withoutInputs) const;
  void dumpGraph(const std::string& pass, const Module& module);
  void dumpStage(const std::string& step, const std::string& text);
  /// Shows `text` as a diff from `earlier`, if that is asked for and there is one, and saves it or else `whole`.
  void dump(const std::string& step, const std::string& extension, const std::string& earlier, const std::string& text,
            const std::string& whole);
  void save(const std::string& name, const std::string& text) const;

  const Settings& settings_;
  ProtectedInputs protectedInputs_;
  Compiler compiler_;
  std::vector<std::pair<std::string, double>> times_;
  std::unique_ptr<ProgressLine> progress_;
  /// The last dumps: of the graph, whole and without large constants, and of the tensor expressions.
  std::string lastGraph_;
  std::string lastSummary_;
  std::string lastStages_;
  int saved_ = 0;
};

}  // namespace irc::cli
