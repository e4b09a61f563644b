#pragma once

#include <cmath>

#include "schedule/Decider.h"

/// Choosing a stage's register tile from a model of the instructions that each candidate would issue.
namespace irc::schedule {

/// More rows than this compete for the ways of one cache set.
inline constexpr int kMostRows = 8;
/// A reduced axis up to this extent is unrolled whole, for as long as the loop's body keeps to so many terms.
inline constexpr int64_t kWidestWindow = 7;
inline constexpr int64_t kMostUnrolledTerms = 72;

/// When constant weights get the form in which they are multiplied.
enum class Widening : uint8_t {
  Ahead,        ///< Once, before the first call.
  InRegisters,  ///< In each tile that loads them.
  PerTask,      ///< A task widens its panel into scratch memory, for all its rows.
};

inline const char* wideningText(Widening widening) {
  constexpr const char* kTexts[] = {"widened ahead", "widened in registers", "widened once for each task"};
  return kTexts[static_cast<int>(widening)];
}

struct Unrolled {
  te::Expr axis;
  int count = 1;
};

struct Tiling {
  /// The spatial axis along which vectors run. Undefined if they run along `reducedVectors`, or there are none.
  te::Expr vector;
  /// One axis of each reduction, or none.
  te::Exprs reducedVectors;
  int lanes = 1;
  /// How many vectors a tile has along the vector axis.
  int vectors = 1;
  /// Other spatial axes in the tile, outermost first.
  std::vector<Unrolled> unrolled;
  /// If defined, a wide window's axis, of which so many steps are unrolled so that the tile's rows share loads.
  Unrolled taps = {};
  /// Operands to be copied into the order in which the tile reads them.
  te::Exprs packed;
  /// Whether strided accesses go through transposes in registers.
  bool transposes = false;
  /// For the whole stage, on one core, with its operands in cache.
  double cycles = INFINITY;

  int count(const te::Expr& axis) const;
  /// The innermost spatial axis of the tile; undefined if it has none.
  te::Expr columnAxis() const;
  /// Such as "m 6, n 2x8".
  std::string text() const;
};

/// How far an access moves for a step of `axis`, away from the edges that clamp it; nothing if that varies.
std::optional<int64_t> strideAlong(const te::Expr& access, const te::Expr& axis);

struct Setting {
  /// Of the kernel that runs the stage once for each of their points.
  te::Exprs taskAxes;
  /// That share the stage's tiles.
  int threads = 1;
  /// The furthest that any axis but the vector axis is unrolled.
  int mostRows = 1;
  /// If defined, each thread is to get its own stretch of this axis.
  te::Expr splitAxis = {};
  /// Unless they are widened ahead, the stage has one panel of weights, along which its vectors run.
  Widening widening = Widening::Ahead;
};

/// The best few, best first; never none.
std::vector<Tiling> searchTiles(const Graph& graph, const Stage& stage, const Setting& setting);

}  // namespace irc::schedule
