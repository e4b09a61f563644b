#pragma once

#include <functional>
#include <map>
#include <optional>
#include <unordered_map>

#include "Access.h"
#include "IrBuilder.h"
#include "irc/target/Machine.h"
#include "te/Simplify.h"
#include "te/Walk.h"

namespace irc::loop {

/// The lanes of a vector, as an axis. Its extent is the number of lanes that count; the others hold any value.
struct Lanes {
  te::Expr axis;
  int count = 1;
  /// At the end of an open axis: the vector of bools that says which of those lanes count in this call.
  std::optional<Id> mask = {};

  int active() const { return axis.defined() ? static_cast<int>(axis.extent()) : 1; }
};

/// Where a tensor is, for one kernel.
struct Place {
  int buffer;
  Extent offset;
  /// Its loads cannot move out of the block at this depth, in which it is written.
  int depth;
  /// Of an open tensor: whether its accesses have been proved inside, and whether `kSpareBytes` follow it.
  bool isProved = false;
  bool hasSpareBytes = false;
};

/// What a kernel's values are read from.
struct Sources {
  std::function<Place(const te::Tensor&, bool written)> locate;
  /// The buffer that holds a named extent.
  std::function<int(const Extent&)> bufferOf;
};

/// One element, or one vector of elements, to be stored.
struct Assignment {
  te::Expr target;
  te::Expr value;
  te::Expr guard;
};

/// Turns expressions over bound axes into instructions. An expression that depends on a lane axis becomes a vector.
class Values {
 public:
  Values(IrBuilder& ir, const Machine& target, Sources sources)
      : ir_(ir), target_(target), sources_(std::move(sources)) {}

  /// Says that `e`, an axis or a reduction, has this value for as long as that is visible.
  void bind(const te::Expr& e, Id value) { values_[e] = value; }
  /// A new axis that stands for `value`, which the caller knows to be below `extent` in the current block.
  te::Expr define(const std::string& name, const Extent& extent, const te::Expr& value);
  bool has(const te::Expr& e) const;

  te::Expr laneAxis(int count, int active);
  /// Of whose active lanes only the first `remaining` count.
  te::Expr maskedLaneAxis(int count, int active, const te::Expr& remaining);
  Lanes lanesOf(const te::Expr& e) const;

  /// Every reduction in `e` must be bound.
  Id emit(const te::Expr& e);

  // Memory.cpp

  /// Finds loads in `roots` that together form a transposed block, and loads those by rows.
  void loadBlocks(const te::Exprs& roots);
  /// Each element of the tile has `perElement` assignments in a row.
  void store(const std::vector<Assignment>& assignments, size_t perElement, bool streams);
  void prefetch(const te::Expr& load);

 private:
  /// Accesses of one tensor whose lanes are `stride` apart and which start at consecutive elements.
  struct Run {
    std::vector<size_t> members;
    te::Linear offset;
    Extent stride;

    bool isNarrow() const { return !stride.isOpen() && std::abs(stride.value()) <= kWidestStride; }
    te::Linear offsetOf(int lane) const;
  };

  Id compute(const te::Expr& e);
  Id extentValue(const Extent& extent);
  /// The word that starts at `first`, a load that may be padded.
  Id word(const te::Expr& first);
  Id operation(te::Op op, DType dtype, const te::Expr& e, std::vector<Id> args);
  /// An int64 expression whose values fit, as int32: vectors of those are twice as dense, and multiply.
  Id narrow(const te::Expr& e);

  /// Whether the active lanes of an access at `offset` lie inside its tensor.
  bool isSafe(const te::Expr& access, const te::Linear& offset) const;
  /// Whether `count` elements may be read from a safe `offset`.
  bool mayRead(const te::Tensor& tensor, const te::Linear& offset, int count) const;
  /// Appends a load, as far out as it may go.
  Id read(Instr instr, const te::Tensor& tensor);
  /// `vector` with its first lane in place of those that are masked.
  Id withFirstLaneWhereMasked(Id vector, const Lanes& lanes);
  Id load(const te::Expr& e, DType dtype);
  Id loadStrided(const te::Tensor& tensor, te::Linear offset, const Lanes& lanes, int64_t stride);
  Id loadScattered(const te::Tensor& tensor, const te::Linear& offset, const Lanes& lanes);
  Id loadRow(const te::Tensor& tensor, const te::Linear& offset, Type type, int active, std::optional<Id> mask = {});
  Id laneIndices(const te::Expr& indices, const Lanes& lanes);
  void storeOne(const te::Expr& target, Id value, bool streams);
  void storeRun(const te::Tensor& tensor, const Run& run, std::vector<Id> columns, const Lanes& lanes);
  void storeRow(const te::Tensor& tensor, const te::Linear& offset, Id value, int active, bool streams = false,
                std::optional<Id> mask = {});
  Instr access(Opcode opcode, const te::Tensor& tensor, const te::Linear& offset, Type type, int active);
  std::vector<Run> findRuns(const te::Exprs& accesses) const;

  IrBuilder& ir_;
  const Machine& target_;
  Sources sources_;
  te::ExprMap<Id> values_;
  te::ExprMap<Id> narrowed_;
  std::map<std::pair<int, int>, te::Expr> laneAxes_;
  std::unordered_map<uint64_t, Lanes> lanesByAxis_;
};

}  // namespace irc::loop
