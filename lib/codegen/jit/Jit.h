#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "irc/loop/Program.h"
#include "irc/target/Machine.h"
#include "runtime/Pool.h"

namespace irc::codegen {

/// Object files, as bytes.
struct ProgramObjects {
  std::vector<std::string> setup;
  std::vector<std::string> launches;
};

/// Compiles the kernels of the setup launches and, with `withLaunches`, those of each call, on all usable CPUs.
ProgramObjects compileObjects(const loop::Program& program, const Machine& target, bool withLaunches = true);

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
