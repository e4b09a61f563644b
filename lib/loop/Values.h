#pragma once

#include <functional>
#include <map>
#include <optional>
#include <unordered_map>

#include "IrBuilder.h"
#include "irc/target/Machine.h"
#include "te/Simplify.h"
#include "te/Walk.h"

namespace irc::loop {

/// The lanes of a vector, as an axis. Its extent is the number of lanes that count; the others hold any value.
struct Lanes {
  te::Expr axis;
  int count = 1;

  int active() const { return axis.defined() ? static_cast<int>(axis.extent()) : 1; }
};

/// Where a tensor is, for one kernel.
struct Place {
  int buffer;
  int64_t offset;
  /// Its loads cannot move out of the block at this depth, in which it is written.
  int depth;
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
  Values(IrBuilder& ir, const Machine& target, std::function<Place(const te::Tensor&, bool written)> locate)
      : ir_(ir), target_(target), locate_(std::move(locate)) {}

  /// Says that `e`, an axis or a reduction, has this value for as long as that is visible.
  void bind(const te::Expr& e, Id value) { values_[e] = value; }
  /// A new axis that stands for `value`, which the caller knows to be below `extent` in the current block.
  te::Expr define(const std::string& name, int64_t extent, const te::Expr& value);
  bool has(const te::Expr& e) const;

  te::Expr laneAxis(int count, int active);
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
    int64_t stride;
  };

  Id compute(const te::Expr& e);
  /// The word that starts at `first`, a load that may be padded.
  Id word(const te::Expr& first);
  Id operation(te::Op op, DType dtype, const te::Expr& e, std::vector<Id> args);
  /// An int64 expression whose values fit, as int32: vectors of those are twice as dense, and multiply.
  Id narrow(const te::Expr& e);

  Id load(const te::Expr& e, DType dtype);
  Id loadStrided(const te::Tensor& tensor, te::Linear offset, const Lanes& lanes, int64_t stride);
  Id loadScattered(const te::Tensor& tensor, const te::Linear& offset, const Lanes& lanes);
  Id loadRow(const te::Tensor& tensor, const te::Linear& offset, Type type, int active, std::optional<Id> mask = {});
  Id laneIndices(const te::Expr& indices);
  void storeOne(const te::Expr& target, Id value, bool streams);
  void storeRun(const te::Tensor& tensor, const Run& run, std::vector<Id> columns, const Lanes& lanes);
  void storeRow(const te::Tensor& tensor, const te::Linear& offset, Id value, int active, bool streams = false);
  Instr access(Opcode opcode, const te::Tensor& tensor, const te::Linear& offset, Type type, int active);
  std::vector<Run> findRuns(const te::Exprs& accesses) const;

  IrBuilder& ir_;
  const Machine& target_;
  std::function<Place(const te::Tensor&, bool written)> locate_;
  te::ExprMap<Id> values_;
  te::ExprMap<Id> narrowed_;
  std::map<std::pair<int, int>, te::Expr> laneAxes_;
  std::unordered_map<uint64_t, int> laneCounts_;
};

}  // namespace irc::loop
