#pragma once

#include "Plan.h"

/// The planning steps. Plan.cpp has their order.
namespace irc::plan {

/// Turns counts of thresholds into branch-free searches of a sorted table.
void searchThresholds(Graph& graph);

/// Turns running sums and products, which as reductions take quadratic time, into sequential stages.
void findScans(Graph& graph);

/// Multiplies 8-bit weights in pairs of bytes, where so few pairs could saturate that those can be taken apart.
void multiplyBytePairs(Graph& graph);
/// Writes a sum whose constant factors are decoded from integers as one product of data and weights.
void gatherWeights(Graph& graph);
/// Stores a large float32 table that rows are taken from in 16 bits, if those hold all its values.
void narrowTables(Graph& graph);
/// Contracts a product of several tensors two at a time, in the order that multiplies least.
void factorSums(Graph& graph);

/// Computes values where they are read instead of storing them, where that repeats no costly work. A stage that
/// joins tensors is cut into one stage for each part.
void inlineProducers(Graph& graph);

/// Makes each phase of a sum that repeats along an axis, as in a transposed convolution, a dense contraction.
void splitPhases(Graph& graph);

/// Moves elementwise stages into the stage that writes their operand, and removes stores that nothing reads.
void mergeConsumers(Graph& graph);

/// Carries the two axes of grouped heads from a product through the stages after it, so that all can share a kernel.
void splitGroups(Graph& graph);

/// Costs a product with constant weights for many rows, where its only rows are an open batch.
void expectManyRows(Graph& graph);

/// Makes contractions of small integers, or of their multiples, integer sums over narrow copies of their operands.
void narrowContractions(Graph& graph);

/// Finds the minimum and maximum of a whole tensor row by row, in one pass that can share its producer's kernel.
void findRangesByRows(Graph& graph);

/// Stores the 16-bit floats that a contraction multiplies by many weights as float32, so that each is widened once.
void widenOperands(Graph& graph);

/// Puts float32 contractions on bfloat16 dot products.
void useBfloatDots(Graph& graph);

/// Turns costly functions of one 8-bit value into look-ups.
void tabulateBytes(Graph& graph);

/// Gives constant subexpressions, and reductions that many results share, stages of their own.
void hoistInvariants(Graph& graph);

/// Puts the integer contractions that are still direct on dot products of 32-bit words.
void useDotProducts(Graph& graph);

/// Sends a contraction through a temporary where it could write an output only one element at a time.
void stageScatteredOutputs(Graph& graph);

/// Picks each temporary's contiguous axis, and gives it a border in place of its readers' bounds checks.
void chooseLayouts(Graph& graph);

/// Lets a convolution skip the taps that lie in the border, where those are many, as with a wide dilation.
void skipPadding(Graph& graph);

/// Computes long reductions with few results in parts, which threads can share and caches can hold.
void splitLongReductions(Graph& graph);

/// Makes one axis of short runs that lie side by side, where all that keeps them apart is a small value for each run.
void joinRuns(Graph& graph);

}  // namespace irc::plan
