#pragma once

#include "Nest.h"

namespace irc::loop {

/// Emits one scheduled stage. All elements of a tile are computed in step, so a reduction becomes one loop nest that
/// updates an accumulator for each of them, and what they have in common is loaded once.
class StageEmitter {
 public:
  StageEmitter(IrBuilder& ir, Values& values, const StageSchedule& schedule)
      : ir_(ir), values_(values), schedule_(schedule), nest_(ir, values, schedule, schedule.stage().axes) {}

  Shape taskShape() const { return nest_.taskShape(); }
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
  void emitReductions(const te::Exprs& roots);
  void emitReductionGroup(const te::Exprs& group);
  void expandPairs(std::vector<Update>& updates) const;
  /// One, or two whose instructions take turns.
  void emitUpdates(std::span<const Update> updates);
  /// `operands` are the accumulator's value, then the term or its two factors.
  Id combined(const Update& update, const std::vector<Id>& operands);
  /// Binds the hints to a tile, and emits those that no later loop moves. Gives the hints as they were.
  te::Exprs advanceHints(const Nest& nest, const Nest::Tile& tile);

  IrBuilder& ir_;
  Values& values_;
  const StageSchedule& schedule_;
  Nest nest_;
  te::Exprs hints_;
};

}  // namespace irc::loop
