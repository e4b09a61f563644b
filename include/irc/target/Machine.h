#pragma once

#include <cstdint>
#include <string>

#include "irc/support/DType.h"

namespace irc {

/// How fast a core is. The defaults are those of a recent x86 core with AVX2.
struct Microarchitecture {
  /// How many operations of each kind start in a cycle, on the widest vectors.
  double fmaPorts = 2;
  double vectorPorts = 3;
  double loadPorts = 2;
  /// The float additions among them that leave the FMA ports free.
  double addPorts = 0;
  double fmaLatency = 4;
  /// Whether loading a number into all lanes of a register takes a vector port too, unless it is a memory operand.
  bool broadcastTakesPort = false;

  int64_t l1Bytes = 32 << 10;
  int64_t l2Bytes = 512 << 10;
  /// The last-level cache that one core reaches, which it shares with others.
  int64_t l3Bytes = 32 << 20;
  /// What one core can stream from each level.
  double l2BytesPerCycle = 32;
  double l3BytesPerCycle = 8;
  double memoryBytesPerCycle = 4.5;

  /// What handing a kernel to other threads, and waiting for them, costs each of them.
  double forkJoinCycles = 3000;
};

/// All that planning, scheduling and code generation know about the CPU that they compile for.
struct Machine : Microarchitecture {
  static constexpr int kCacheLineBytes = 64;

  std::string triple;
  std::string cpu;
  /// LLVM's feature string. Code generation picks instructions by this alone, so a test can plan for one CPU's
  /// registers and run on another.
  std::string features;

  int vectorBytes = 16;
  int vectorRegisters = 16;
  /// The most entries that `loop::Opcode::Lookup` handles faster than a gather, for elements of 1 and of 4 bytes.
  int byteLookupEntries = 0;
  int wordLookupEntries = 0;
  /// Which dot products are single instructions: of four bytes, of pairs of bytes or int16s, of two bfloat16s.
  bool dotBytes = false;
  bool dotPairs = false;
  bool dotBfloats = false;

  /// How many threads will share each kernel.
  int threads = 1;

  int lanes(DType dtype) const { return vectorBytes / byteSize(dtype); }
};

}  // namespace irc
