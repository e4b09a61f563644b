#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "Values.h"
#include "irc/loop/Schedule.h"
#include "stage/Stages.h"

namespace irc::loop {

/// The loops of a schedule over some of its axes. They visit tiles whose sizes are constants: where a remainder makes
/// sizes differ, the body is emitted once for each size. What an open axis leaves over is done in masked vectors,
/// in shorter tiles, or step by step.
class Nest {
 public:
  /// The steps of one axis that a tile covers.
  struct Span {
    te::Expr start = 0;
    int64_t size = 0;
    /// If defined, the span is one vector, and the axis ends this many steps after its start.
    te::Expr remaining = {};
  };
  using Tile = std::vector<Span>;

  /// A point of a tile, or a vector of points.
  struct Element {
    /// For each axis.
    te::Exprs indices;
    /// If the nest has a vector loop: the lanes, and which of the tile's vectors along that axis this is.
    Lanes lanes = {};
    int vector = 0;
  };

  Nest(IrBuilder& ir, Values& values, const StageSchedule& schedule, std::span<const te::Expr> axes);

  const te::Exprs& axes() const { return axes_; }
  /// The extents of the parallel loops.
  Extents taskShape() const;
  /// The lanes of the vector loop, or 1, and the most vectors that a tile has along it.
  int lanes() const;
  int vectors() const;
  bool isVector(size_t axis) const { return plans_[axis].vectorSize > 1; }

  /// Makes `run` call `endBlock` before an element's lane has been visited more than `length` times since the last
  /// call, and at the end. Gives the number of blocks; if that is 1, there is no call.
  double divideIntoBlocks(int64_t length, std::function<void()> endBlock);
  /// Whether it is one loop around a tile.
  bool isOneLoop() const { return axes_.size() == 1 && outer_.size() == 1; }
  /// Makes `run` on such a nest visit only the steps from `begin` up to `end`, of an axis that has `steps`.
  void limit(const te::Expr& begin, const te::Expr& end, const Extent& steps) { limit_ = {begin, end, steps}; }
  /// Emits the loops around `body`. `taskIndices` are the values of the parallel loops.
  void run(const te::Exprs& taskIndices, const std::function<void(const Tile&)>& body);
  std::vector<Element> elements(const Tile& tile) const;

 private:
  /// `count` tiles of `size` steps, of which the first is tile number `first` and starts at `start`.
  struct Segment {
    int64_t first;
    Extent count;
    int64_t start;
    int64_t size;
  };
  struct Axis {
    int64_t tileSize = 1;
    int vectorSize = 0;
    bool balanced = false;
    /// Whether a step may be done twice.
    bool mayRepeat = false;

    /// The other size of an open axis's tiles, as 7 rows are two tiles of 4 that share one; 1 if there is none.
    int64_t shortTile() const;
  };
  struct Outer {
    size_t axis;
    const StageSchedule::Level* level;
    bool isLast = true;
    /// Above 0, a block ends after this many turns.
    int64_t blockTurns = 0;
  };

  struct Limit {
    te::Expr begin;
    te::Expr end;
    Extent steps;
  };

  void walkLimited();
  /// Of an open axis.
  Extent wholeTiles(size_t axis) const;
  /// `start`, or an earlier one from which `size` steps fit an open axis.
  te::Expr movedBack(size_t axis, const te::Expr& start, int64_t size);
  std::vector<Segment> segments(size_t axis) const;
  void descend(size_t depth, const te::Exprs& tileNumbers, const Tile& tile);
  void walkSegment(size_t depth, const te::Exprs& tileNumbers, Tile tile, const Segment& segment);
  /// Of an open axis: the steps after its last whole tile.
  void walkRemainder(size_t depth, const te::Exprs& tileNumbers, Tile tile);
  void forEach(const Outer& outer, const te::Expr& begin, const te::Expr& end,
               const std::function<void(const te::Expr&)>& body);
  void loop(const std::string& name, const te::Expr& begin, const te::Expr& end,
            const std::function<void(const te::Expr&)>& body);

  IrBuilder& ir_;
  Values& values_;
  te::Exprs axes_;
  std::vector<Axis> plans_;
  std::vector<Outer> outer_;
  /// The axes that vary within a tile, slowest first.
  std::vector<size_t> inner_;
  te::Exprs taskIndices_;
  std::function<void(const Tile&)> body_;
  std::function<void()> endBlock_;
  std::optional<Limit> limit_;
};

}  // namespace irc::loop
