#pragma once

#include <string>
#include <utility>
#include <vector>

#include "irc/support/Diagnostic.h"
#include "irc/target/Machine.h"
#include "irc/te/Expr.h"

namespace irc::plan {
class Graph;
struct Kernel;
struct Stage;
}  // namespace irc::plan

namespace irc::loop {

/// One loop of a schedule.
struct Loop {
  int id = -1;
};

/// What a split does when its factor does not divide the extent.
enum class Tail : uint8_t {
  Peel,     ///< The last tile is shorter; in a vector, its missing lanes are masked.
  Balance,  ///< Tiles differ by at most one step, so that none is left with too little work. Not for vectors.
};

/// The order in which one stage's points are computed. No schedule changes a result, beyond the order of a reduction.
///
/// A stage starts as one serial loop for each of its axes, around one for each reduced axis. In the end the spatial
/// loops must read, from the outside: parallel, serial, then the tile, which is unrolled loops and at most one vector
/// loop. Reduction loops run between the serial loops and the tile, which keeps one accumulator per element in
/// registers. A step that is not legal throws an `Error` with the reason.
class StageSchedule {
 public:
  enum class Kind : uint8_t { Parallel, Serial, Unrolled, Vector };

  /// `axis` moves by `step` on each of the loop's `extent` turns.
  struct Level {
    int id;
    std::string name;
    te::Expr axis;
    bool reduces;
    int64_t step;
    int64_t extent;
    Kind kind = Kind::Serial;
    Tail tail = Tail::Peel;
    /// The outermost loop of an open axis takes as many turns as that needs, and `extent` is their typical number.
    bool isOpen = false;

    Extent turns() const { return isOpen ? ceilDiv(axis.size(), step) : extent; }
  };

  /// `kernel` holds `stage`, which the steps change in place. The stages that pack its operands go to `packs`.
  StageSchedule(plan::Graph& graph, const plan::Kernel& kernel, plan::Stage& stage, std::vector<plan::Stage>& packs);

  const Machine& target() const;
  /// The outermost loop of the result's axis `i`, and of the `i`-th reduced axis.
  Loop axis(size_t i) const;
  Loop reduction(size_t i) const;
  Loop loopOf(const te::Expr& axis) const;
  const te::Expr& axisOf(Loop loop) const { return levels_[positionOf(loop)].axis; }
  int64_t extent(Loop loop) const { return levels_[positionOf(loop)].extent; }

  /// `for i < n` becomes `for outer < ceil(n / factor): for inner < factor`. Only an axis's outermost loop may have
  /// a remainder.
  std::pair<Loop, Loop> split(Loop loop, int64_t factor, Tail tail = Tail::Peel);
  /// Two whole axes become one, which counts `inner` within `outer`.
  Loop fuse(Loop outer, Loop inner);
  /// The reverse of `fuse`: one whole axis becomes `parts` equal parts, each of which may be split with a remainder.
  std::pair<Loop, Loop> divide(Loop loop, int64_t parts);
  /// Puts these loops in this order, outermost first, in the places that they had between them.
  StageSchedule& reorder(const std::vector<Loop>& loops);
  StageSchedule& parallel(Loop loop);
  StageSchedule& unroll(Loop loop);
  /// A vector of a reduction loop holds partial results, and its unrolled copies do too.
  StageSchedule& vectorize(Loop loop);
  /// Copies an operand into the order in which the loops, as they are now, read it: at compile time if it is constant.
  /// Gives the load of the copy.
  te::Expr pack(const te::Expr& operand);
  /// Packs the operator's input number `i`.
  StageSchedule& pack(size_t i);
  /// Asks for the element `load` on each turn of the innermost loop that its indices depend on. They may be outside.
  StageSchedule& prefetch(const te::Expr& load);
  /// Writes the results past the cache.
  StageSchedule& stream();

  /// Throws unless the loops are in a legal order.
  void check() const;
  /// Such as "parallel(n.o < 48) for(m.o < 22) reduce(k < 768) unrolled(m.i < 6) vector(n.i < 8)".
  std::string describe() const;

  const plan::Kernel& kernel() const { return kernel_; }
  const plan::Stage& stage() const { return stage_; }
  const std::vector<Level>& levels() const { return levels_; }
  const te::Exprs& prefetches() const { return prefetches_; }
  bool streams() const { return streams_; }
  /// How many steps of `axis` one tile covers.
  int64_t tileSize(const te::Expr& axis) const;

 private:
  size_t positionOf(Loop loop) const;
  bool isWholeAxis(const Level& level) const;
  StageSchedule& mark(Loop loop, Kind kind);
  Error refusal(const std::string& reason) const;

  plan::Graph& graph_;
  const plan::Kernel& kernel_;
  plan::Stage& stage_;
  std::vector<plan::Stage>& packs_;
  std::vector<Level> levels_;
  te::Exprs prefetches_;
  bool streams_ = false;
  int nextId_ = 0;
};

}  // namespace irc::loop
