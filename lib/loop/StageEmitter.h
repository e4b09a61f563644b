#pragma once

#include "Nest.h"
#include "stage/DotSteps.h"

namespace irc::loop {

/// Emits one scheduled stage. All elements of a tile are computed in step, so a reduction becomes one loop nest that
/// updates an accumulator for each of them, and what they have in common is loaded once.
class StageEmitter {
 public:
  StageEmitter(IrBuilder& ir, Values& values, const StageSchedule& schedule)
      : ir_(ir), values_(values), schedule_(schedule), nest_(ir, values, schedule, schedule.stage().axes) {}

  Extents taskShape() const { return nest_.taskShape(); }
  void emit(const te::Exprs& taskIndices);

 private:
  /// One term of one accumulator.
  struct Update {
    Id accumulator;
    te::Op combiner;
    te::Expr term;
    Lanes lanes;
  };

  /// The adjoining ranges of one axis's tile number that get code of their own.
  struct Versions {
    size_t axis;
    te::Expr index;
    std::vector<te::Interval> ranges;
  };

  void emitVersions(const Nest::Tile& tile, const std::vector<te::Interval>& interior);
  /// Branches to code for range number `choice` of the first axis, or a later one, and so on for the other axes.
  void emitNarrowed(const Nest::Tile& tile, std::span<const Versions> versions, size_t choice);
  void emitTile(const Nest::Tile& tile);
  /// Whether that operand holds for any lane of any of the calls.
  Id anyHolds(const te::Exprs& calls, size_t operand);
  /// Branches on each `AnyInTile` in `parts`, which are the target, value and guard of each store of each element.
  void emitBranches(const Nest::Tile& tile, const te::Exprs& parts);
  /// Emits both sides, with `roots` in which the `tests` are all true, and all false.
  void branch(Id condition, const te::Exprs& tests, const te::Exprs& roots,
              const std::function<void(const te::Exprs&)>& emitSide);
  void emitStores(const Nest::Tile& tile, const te::Exprs& parts);
  void emitReductions(const te::Exprs& roots);
  void emitReductionGroup(const te::Exprs& group);
  /// Does that if data limits the steps of a group of reductions to one range. Otherwise it gives false.
  bool emitRaggedGroup(Nest& nest, const te::Exprs& group);
  /// Emits the loops of `nest` around new accumulators, and gives each reduction's result in every lane.
  std::vector<Id> accumulate(Nest& nest, const te::Exprs& group);
  /// Emits the loops of `nest`. Each reduction has `nest.vectors()` accumulators in a row.
  void emitTerms(Nest& nest, const te::Exprs& group, const std::vector<Id>& accumulators);
  /// One turn of the innermost loop, with the terms of that many reductions.
  void emitStep(const Nest& nest, const Nest::Tile& tile, std::vector<Update> updates, size_t reductions);
  void expandSteps(const plan::DotStep& step, std::vector<Update>& updates) const;
  /// One, or two whose instructions take turns.
  void emitUpdates(std::span<const Update> updates);
  /// `operands` are the accumulator's value, then the term or its two factors.
  Id combined(const Update& update, const std::vector<Id>& operands);
  Id read(Id variable);
  void write(Id variable, Id value);
  /// Binds the hints to a tile, and emits those that no later loop moves. Gives the hints as they were.
  te::Exprs advanceHints(const Nest& nest, const Nest::Tile& tile);

  IrBuilder& ir_;
  Values& values_;
  const StageSchedule& schedule_;
  Nest nest_;
  te::Exprs hints_;
  bool branches_ = false;
};

}  // namespace irc::loop
