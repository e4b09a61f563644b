#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "irc/driver/Compiler.h"

/// Seeing what the compiler did, and checking it.
namespace irc::inspect {

/// A module on its way through the pipeline.
struct History {
  struct Step {
    /// The pass that gave the module. The first step is "read".
    std::string name;
    Module module;
    FunctionRef entry;
  };

  std::vector<Step> steps;
  Remarks remarks;

  /// Runs the pipeline. The compiler's observer still hears of it.
  static History record(Compiler compiler, Module module);
};

/// Tells places in the source apart.
using PlaceKey = std::pair<const Source*, size_t>;

/// What stands at one place in the source, and what became of it.
struct Place {
  SourceLoc loc;
  /// The operators as read, and as they are in the final graph.
  std::vector<std::string> written;
  std::vector<std::string> compiled;
  /// The pass after which none was left, if any.
  std::string removedBy;
  /// Positions in `Program::launches`.
  std::vector<int> launches;
  Remarks remarks;
};

/// All that there is to show of one compile, short of machine code.
class Compilation {
 public:
  /// A module whose constants lack their data goes through the graph passes only.
  Compilation(const Compiler& compiler, Module module);

  const History& history() const { return history_; }
  const Function& finalGraph() const { return *history_.steps.back().entry; }
  bool isLowered() const { return !stages_.empty(); }
  /// The name and the text of each planning step that changed something.
  const std::vector<std::pair<std::string, std::string>>& stages() const { return stages_; }
  const loop::Program& program() const { return program_; }
  const Machine& target() const { return target_; }

  /// Line by line, and within a line operands first.
  const std::vector<Place>& places() const { return places_; }
  /// Null if no operator or remark is there.
  const Place* placeAt(const SourceLoc& loc) const;

 private:
  Place& place(const SourceLoc& loc);
  void followOperators();
  void assignLaunches();
  void sortPlaces();

  History history_;
  std::vector<std::pair<std::string, std::string>> stages_;
  loop::Program program_;
  Machine target_;
  std::vector<Place> places_;
  std::map<PlaceKey, size_t> positions_;
};

/// Each source line with the kernels and schedules of its operators, and the reason for each decision.
std::string explanation(const Compilation& compilation, bool colour = false);
std::string explanationJson(const Compilation& compilation);
/// Why the operators of a place have no launch; empty if they have one.
std::string whyNoKernel(const Compilation& compilation, const Place& place);

}  // namespace irc::inspect
