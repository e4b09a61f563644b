#pragma once

#include <stdint.h>

#include "Formula.h"
#include "Pool.h"

/// Runs compiled models. The runtime needs only libc, so that built libraries can carry it.
namespace irc::runtime {

// Every field of the tables is 8 bytes wide, so that code generation can write them without knowing about padding.

// The compiler's limits on a tensor.
inline constexpr int kMostAxes = 32;
inline constexpr int64_t kMostTensorBytes = int64_t{1} << 46;

template <typename T>
struct Table {
  const T* items;
  int64_t size;

  const T& operator[](int64_t index) const { return items[index]; }
  const T* begin() const { return items; }
  const T* end() const { return items + size; }
};

/// The blocks of memory that a call has: these, then each of the model's `tensors`, then each of its `regions`.
enum FixedBlock : int64_t { WeightsBlock, ValuesBlock, FirstTensorBlock };

/// Where one buffer of a launch is.
struct Argument {
  int64_t block;
  /// In bytes from the block's start.
  Quantity position;
  /// The bytes from the buffer's start to the address that the kernel gets.
  int64_t offset = 0;
};

struct Launch {
  enum Action : int64_t {
    Kernel,      ///< Of `operand` tasks, which is a `Quantity`.
    External,    ///< `Call::external`.
    SetExtent,   ///< Makes the `updates` from number `operand` on, with the int64 in its buffer.
    Jump,        ///< To launch number `operand`.
    JumpUnless,  ///< The same, unless the bool in its buffer is true.
    CallNumber,  ///< Writes `Call::earlierCalls`, as this call found it, to its buffer.
  };

  KernelFunction kernel;
  Action action;
  int64_t operand;
  int64_t firstArgument;
};

/// A call fails unless the uint64 that its launches leave at `position` in the arena is below `limit`.
struct Check {
  Quantity position;
  Quantity limit;
};

/// No launch runs on extents for which `value` is outside these bounds.
struct Guard {
  Quantity value;
  Quantity least;
  Quantity most;
};

/// An input or output.
struct Port {
  Quantity bytes;
  int64_t elementBytes;
  int64_t rank;
  /// In `Model::extents`.
  int64_t firstExtent;
};

/// A part of the workspace, which is sized as a whole.
struct Region {
  enum Use : int64_t {
    Shared,     ///< By temporaries that take turns.
    PerThread,  ///< Each thread has `bytes`.
    Kept,       ///< By one temporary, whose contents outlast a change of its size.
  };

  Use use;
  Quantity bytes;
};

/// The regions that every model has. The arena holds all temporaries whose sizes follow from the inputs' shapes.
enum FixedRegion : int64_t { ArenaRegion, ScratchRegion };

/// As `loop::State`.
struct State {
  int64_t isInPlace;
  /// The rows are laid out for `capacity` steps along it. For a dense state the two are -1 and 1.
  int64_t axis;
  Quantity capacity;
  /// Of the input, in that layout.
  Quantity bytes;
};

/// One consequence of a `SetExtent`, for number `index` of the table that its kind names. They come in this order.
struct Update {
  enum Kind : int64_t { Assign, OfFormula, OfGuard, OfRegion, OfOutput, OfArgument, End };

  Kind kind;
  int64_t index;
};

struct Model {
  Table<Launch> launches;
  Table<Argument> arguments;
  Table<Check> checks;
  /// None if all extents are fixed.
  Table<Formula> formulas;
  Table<Guard> guards;
  Table<Update> updates;
  Table<Region> regions;
  /// The caller's inputs, the states' inputs, the caller's outputs, and the states' outputs.
  Table<Port> tensors;
  Table<Quantity> extents;
  Table<State> states;
  /// The caller's.
  int64_t inputCount;
  int64_t outputCount;

  // Positions in `tensors`.
  int64_t stateInput(int64_t state) const { return inputCount + state; }
  int64_t output(int64_t index) const { return inputCount + states.size + index; }
  int64_t stateOutput(int64_t state) const { return output(outputCount + state); }

  Table<Quantity> shapeOf(int64_t tensor) const {
    return {extents.items + tensors[tensor].firstExtent, tensors[tensor].rank};
  }
  int64_t regionBlock(int64_t region) const { return FirstTensorBlock + tensors.size + region; }
  bool isLate(Quantity quantity) const { return !isNumber(quantity) && formulas[~quantity].isLate; }
};

/// The numbers are those of a built library's header.
enum Status : int {
  Success = 0,
  UnsupportedCpu = 1,
  OutOfMemory = 2,
  NullTensor = 3,
  OverlappingTensors = 4,
  SmallWorkspace = 5,
  BadWeights = 6,
  BadIndex = 7,
  ExternalFailure = 8,
  BadExtent = 9,
  SmallOutput = 10,
  NoSuchState = 11,
};

struct Block {
  char* start;
  int64_t bytes;
};

}  // namespace irc::runtime
