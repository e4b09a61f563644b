#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "irc/loop/Program.h"
#include "irc/plan/Target.h"
#include "irc/runtime/Pool.h"

namespace irc::codegen {

/// The name of a kernel's function, as debuggers and profilers show it.
std::string kernelSymbol(const loop::Program& program, int kernel);

/// Object files, as bytes.
struct ProgramObjects {
  std::vector<std::string> setup;
  std::vector<std::string> launches;
};

/// Compiles the kernels of the setup launches and, with `withLaunches`, those of each call, on all usable CPUs.
ProgramObjects compileObjects(const loop::Program& program, const plan::Target& target, bool withLaunches = true);

/// Object files linked into this process, and known to gdb, for as long as this lives.
class LoadedCode {
 public:
  explicit LoadedCode(std::span<const std::string> objects);
  ~LoadedCode();

  runtime::KernelFunction kernel(const std::string& symbol) const;
  /// One line for each kernel that has been looked up, in the format of perf's map files.
  std::string perfMap() const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace irc::codegen
