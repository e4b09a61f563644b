#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "irc/te/Expr.h"

/// The loop IR: structured loops over explicit vectors. What is written here is what runs.
namespace irc::loop {

/// A scalar has one lane. Any number of lanes is allowed, also more than a register holds.
struct Type {
  DType dtype = DType::I64;
  int lanes = 1;

  bool operator==(const Type&) const = default;
};

/// An instruction of a kernel, by its position in `Kernel::instrs`, and the value that it gives.
using Id = int32_t;
using Block = std::vector<Id>;

/// Memory operations address `buffer` at an int64 offset in bytes, at any alignment. A bool is a byte in memory.
enum class Opcode : uint8_t {
  Const,      ///< `bits` (a float's are those of a double) in every lane.
  Iota,       ///< The lane numbers 0, 1, 2, ... in an integer dtype.
  Apply,      ///< `op` lane by lane. All operands have the result's lanes, but a Select may have a scalar condition.
  Intrinsic,  ///< The machine-level operation number `bits`, lane by lane.
  Splat,      ///< (scalar) in every lane.
  Shuffle,    ///< (a) or (a, b) of one type: the lanes `pattern` of the two joined; -1 is any value.
  Bitcast,    ///< (value) as a type of the same size, which may have other lanes.
  Fold,       ///< (vector): its lanes combined by `op`, in any order.
  Lookup,     ///< (table, index): lane i is the table's lane index[i]. Indices are unsigned or int32, as wide as the
              ///< entries; one outside the table gives any value. The table has 2^n lanes, within the target's limit.
  Load,       ///< (offset[, mask]): consecutive elements. Only the first `active` lanes, and of those only the ones
              ///< in the mask, touch memory; the others get any value.
  Store,      ///< (offset, value[, mask]): those lanes. With `bits` 1, a hint to bypass the cache.
  Gather,     ///< (offset, indices): lane i is element indices[i], int32 or int64, after offset; `active` lanes.
  Scatter,    ///< (offset, indices, value).
  Prefetch,   ///< (offset), which need not be valid. `bits` is the cache level, 1 or 2.
  Variable,   ///< (initial): a mutable register, named by this instruction.
  Read,       ///< (variable).
  Write,      ///< (variable, value).
  For,        ///< (begin, end): runs `body` with this instruction's value going from begin up to end - 1.
  If,         ///< (scalar condition): runs `body` or `otherwise`.
  TaskBegin,  ///< The range of tasks that this call of the kernel does.
  TaskEnd,
};

/// An instruction's value may be used later in its block and in the blocks nested there.
struct Instr {
  Opcode opcode = Opcode::Const;
  /// Of the value; for a store, of the value stored.
  Type type;
  std::vector<Id> args;
  te::Op op = te::Op::Const;
  int64_t bits = 0;
  /// A position in `Kernel::params`, or `kScratch`.
  int buffer = 0;
  int active = 0;
  std::vector<int> pattern;
  /// Neighbouring instructions with a strand above 0 have no effects, and the machine instructions of different
  /// strands take turns. A CPU looks only so far ahead, so long dependent chains overlap only if they are interleaved.
  int strand = 0;
  Block body;
  Block otherwise;
  /// For the printer: a loop's or a variable's name, or the tensor that is accessed.
  std::string name;
};

/// The calling thread's own memory: `Kernel::scratchBytes`, 64-byte aligned. It keeps its contents from one task of
/// a launch to the next, and its first int64 is 0 before the first.
inline constexpr int kScratch = -1;

/// A function over buffers that do not overlap where they are written. Its tasks may run in any order, and at once.
struct Kernel {
  struct Param {
    std::string name;
    bool written = false;
  };

  std::string name;
  std::vector<Param> params;
  std::vector<Instr> instrs;
  Block body;
  Extent tasks = 1;
  Extent scratchBytes;
};

}  // namespace irc::loop
