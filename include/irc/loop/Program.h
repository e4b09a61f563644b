#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "irc/ir/IndexCheck.h"
#include "irc/ir/Op.h"
#include "irc/ir/Origin.h"
#include "irc/loop/Ir.h"

namespace irc {

/// For some questions of the schedule, the option to take instead of the one that the cost model prefers.
using Choices = std::map<std::string, std::string>;

/// A question that was answered while scheduling. Stages of the same operators and extents get the same one.
struct Decision {
  std::string question;
  /// The best few, in the cost model's order.
  std::vector<std::string> options;
  size_t taken = 0;
  /// The operators whose time depends on the answer.
  std::vector<Origin> origins;
};

}  // namespace irc

namespace irc::loop {

struct Buffer {
  enum class Kind : uint8_t {
    Input,      ///< The caller's input number `index`.
    Output,     ///< The caller's output number `index`.
    Constant,   ///< `data`.
    Prepared,   ///< Written by the program's `setup`, over zeros, such as packed weights.
    Temporary,  ///< Lives in the workspace from its first launch to its last.
    Extent,     ///< An int64: this call's value of the named extent `name`.
  };

  std::string name;
  Kind kind = Kind::Temporary;
  Extent bytes;
  int index = 0;
  Tensor data;
};

using irc::Origin;

/// One run of a kernel or of external code, or a step that steers the others.
struct Launch {
  enum class Control : uint8_t {
    None,
    SetExtent,   ///< The named `extent` takes the value of the int64 in its one buffer, for the launches that follow.
    Jump,        ///< Goes on at `target`.
    JumpUnless,  ///< Does so unless the bool in its one buffer is true.
  };

  /// A position in `Program::kernels`; -1 with `external` or `control`.
  int kernel = -1;
  /// Positions in `Program::buffers`, one per kernel parameter. For `external`: its inputs, then its outputs.
  std::vector<int> buffers;
  /// The kernel gets each buffer from this many bytes in; empty for zeros.
  std::vector<int64_t> offsets;
  ExternalKernel external;
  int externalInputs = 0;

  /// For profiles and explanations.
  std::string name;
  std::vector<Origin> origins;
  std::string schedule;
  /// The tensor expressions that the kernel computes, printed; empty unless asked for.
  std::string stages;
  /// The arithmetic that it does, counting a multiply-add as two, and the dtype of its operands.
  Extent operations = {};
  DType operandType = DType::F32;
  /// Whether `operations` are mostly the terms of reductions. Elementwise ones are only an estimate.
  bool reduces = false;

  Control control = Control::None;
  /// A position in `Program::launches`, or their end.
  int target = 0;
  Extent extent = {};

  int64_t offsetOf(size_t parameter) const { return offsets.empty() ? 0 : offsets[parameter]; }
};

/// A call fails unless the uint64 that its launches leave in a temporary buffer is an offset inside `range`.
struct Check {
  int buffer;
  IndexRange range;
};

/// An output that a session feeds into an input of its next call.
struct State {
  int input;
  int output;
  /// Whether the two are one buffer, of which the launches write only what changes.
  bool isInPlace = false;
  /// If the output is the input with steps appended: their axis, and the named extent that the buffer's rows are laid
  /// out for along it. Whoever calls picks its value, which must be at least the output's extent there.
  int axis = -1;
  Extent capacity = {};
};

/// A whole model. Launches that are the same but for their buffers and offsets share a kernel.
struct Program {
  std::vector<Buffer> buffers;
  std::vector<Kernel> kernels;
  /// Run once, in order, before the first call. They read constants and write prepared buffers.
  std::vector<Launch> setup;
  /// Run in order on each call.
  std::vector<Launch> launches;
  /// Tested in order after the last launch.
  std::vector<Check> checks;
  std::vector<Decision> decisions;
  /// The launches may run only where these hold, and each named extent is in its range.
  std::vector<Requirement> requirements;
  std::vector<State> states;
};

}  // namespace irc::loop
