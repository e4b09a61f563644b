#pragma once

#include "irc/plan/Plan.h"

/// The planning steps. Plan.cpp has their order.
namespace irc::plan {

/// What one more kernel costs each of its threads.
inline constexpr double kLaunchCycles = 3000;

/// One stage for each operator with a tensor expression, after expansion and inlining, and a copy to each output.
Plan buildStages(const Function& fn, const Options& options);

/// Turns counts of thresholds into branch-free searches of a sorted table.
void searchThresholds(Graph& graph);

/// Turns running sums and products, which as reductions take quadratic time, into sequential stages.
void findScans(Graph& graph);

/// Contracts a product of several tensors two at a time, in the order that multiplies least.
void factorSums(Graph& graph);

/// Computes values where they are read instead of storing them, where that repeats no costly work. A stage that
/// joins tensors is cut into one stage for each part.
void inlineProducers(Graph& graph);

/// Makes each phase of a sum that repeats along an axis, as in a transposed convolution, a dense contraction.
void splitPhases(Graph& graph);

/// Moves elementwise stages into the stage that writes their operand, and removes stores that nothing reads.
void mergeConsumers(Graph& graph);

/// Puts contractions of small integers, or of their multiples, on integer dot products.
void useIntegerDots(Graph& graph);

/// Puts float32 contractions on bfloat16 dot products.
void useBfloatDots(Graph& graph);

/// Turns costly functions of one 8-bit value into look-ups.
void tabulateBytes(Graph& graph);

/// Gives constant subexpressions, and reductions that many results share, stages of their own.
void hoistInvariants(Graph& graph);

/// Replaces 3x3 convolutions by Winograd's transforms around smaller contractions, where that is faster.
void useWinograd(Graph& graph);

/// Sends a contraction through a temporary where it could write an output only one element at a time.
void stageScatteredOutputs(Graph& graph);

/// Picks each temporary's contiguous axis, and gives it a border in place of its readers' bounds checks.
void chooseLayouts(Graph& graph);

/// Computes long reductions with few results in parts, which threads can share.
void splitLongReductions(Graph& graph);

/// Groups the stages into kernels. Stages of one kernel pass blocks of rows to each other through scratch memory.
std::vector<Kernel> formKernels(Graph& graph);

/// Rewrites float32 products with constant matrices so that additions take over a quarter of the multiplications.
void crossPairs(Graph& graph, Kernel& kernel);

}  // namespace irc::plan
