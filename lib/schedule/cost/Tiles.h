#pragma once

#include <vector>

#include "schedule/search/Tiles.h"
#include "stage/DotSteps.h"
#include "te/Walk.h"

/// What the reductions of a stage take in register tiles of a given size, from the instructions that they issue.
namespace irc::schedule {

/// How a window moves over an operand along one axis.
struct Slide {
  /// In positions of the window.
  double step;
  double window;
  /// Steps of the reduction that must be unrolled for the results to share loads.
  double unrolled;
};

/// An operand of a reduction, under one choice of vector axis.
struct TileOperand {
  te::Expr expr;
  double loads;
  double operations;
  bool isVector;
  /// By the axis along which a window slides over it.
  te::ExprMap<Slide> slides = {};
  bool isStrip = false;
};

struct TileSum {
  std::vector<TileOperand> operands;
  double steps;
  /// For each step and accumulator.
  double operations;
  int spareRegisters;
  const DotStep* step;
  /// Reductions over the same axes run in one loop. This many do, with this one.
  int inLoop;
};

/// For the whole stage, in tiles of `a` by `b` results with `ways` accumulators each; infinite if those do not fit the
/// registers. `a` counts vectors if `lanes` is above 1. `perResult` is what each takes outside the reductions.
double tiledCycles(const Machine& machine, const Stage& stage, const Setting& setting, const std::vector<TileSum>& sums,
                   const Unrolled& a, int lanes, const Unrolled& b, double perResult, int ways = 1);

}  // namespace irc::schedule
