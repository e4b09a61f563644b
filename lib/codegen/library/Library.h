#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "irc/ir/Signature.h"
#include "irc/loop/Program.h"
#include "irc/target/Machine.h"

namespace irc::codegen {

struct LibraryOptions {
  /// A C identifier, with which the exported names start.
  std::string prefix;
  /// The name, without a folder, of the file that holds the weights. If empty, they are inside the code.
  std::string weightsFile;
  /// How many threads a call uses unless the program says otherwise; 0 for one per usable CPU.
  int defaultThreads = 0;
  /// The name, without a folder, by which programs ask for the shared library. If empty, the code is an object file.
  std::string soname;
};

/// How the header and the weights file of every version of irc start.
inline constexpr std::string_view kHeaderStart = "/* A model compiled by irc";
inline constexpr std::string_view kWeightsStart = "irc-wts";

/// The bytes of each file.
struct LibraryFiles {
  std::string code;
  std::string header;
  std::string weights;
};

/// A model as it is lowered for one CPU.
struct LibraryVariant {
  Machine target;
  loop::Program program;
};

/// Compiles the variants, with the runtime, to code that needs only libc, libm and pthreads, and that runs the best of
/// them for the CPU that it finds. Their targets may be any CPUs of one architecture.
LibraryFiles buildLibrary(std::vector<LibraryVariant> variants, const Signature& signature,
                          const LibraryOptions& options);

}  // namespace irc::codegen
