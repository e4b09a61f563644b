#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "irc/driver/Compiler.h"
#include "irc/support/Compare.h"

namespace irc::cli {

inline constexpr int kSuccess = 0;
/// Diagnosed input, or a comparison that failed.
inline constexpr int kFailure = 1;
inline constexpr int kWrongUsage = 2;

/// Everything that the command line can say. Each command reads its part.
struct Settings {
  std::string file;
  std::string output;
  Options compiler;
  LoadOptions load;
  std::vector<std::string> libraries;
  std::vector<std::string> plugins;
  std::string choices;
  bool printAfterAll = false;
  std::string dumpDir;
  bool diff = false;
  bool timePasses = false;
  /// Whether slow steps are named even where the standard error is no terminal.
  bool logsProgress = false;

  std::vector<std::string> passes;
  std::vector<std::string> wrt;
  std::string stage;
  bool types = false;
  bool summarise = false;

  std::vector<std::string> inputArchives;
  /// Each input's name and file.
  std::vector<std::pair<std::string, std::string>> inputFiles;
  bool random = false;
  uint64_t seed = 0;
  std::string expect;
  Tolerance tolerance;
  bool interpret = false;
  bool verify = false;
  std::string reproducer;
  std::vector<std::string> taps;

  double seconds = 1;
  /// Each command has its own default.
  std::optional<bool> profile;
  std::string trace;
  bool json = false;

  BuildOptions build;
  bool perfMap = false;

  std::string opName;
  bool markdown = false;
};

// Each command returns its exit status, or throws `Error`.
int check(const Settings& settings);
int opt(const Settings& settings);
int grad(const Settings& settings);
int emit(const Settings& settings);
int build(const Settings& settings);
int run(const Settings& settings);
int bench(const Settings& settings);
int tune(const Settings& settings);
int explain(const Settings& settings);
int view(const Settings& settings);
int ops(const Settings& settings);

}  // namespace irc::cli
